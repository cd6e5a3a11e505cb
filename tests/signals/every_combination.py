"""Too long for every change, so only `make test-signals` runs it."""

import pytest

from tests.signals import scenario


@pytest.mark.parametrize(
    ("command", "phase", "rig", "number"), scenario.ALL, ids=lambda value: getattr(value, "name", None)
)
def test_no_process_remains_and_the_run_resumes(tmp_path, command, phase, rig, number):
    scenario.check(tmp_path, command, phase, rig, number)
