"""A report shows a failure's own cause, and cuts no line out of a longer message."""

from xml.etree import ElementTree

import pytest

from tests.support import fakes
from tests.support.stored import run_folder
from tunegate.model.outcomes import Outcome
from tunegate.report import document, junit
from tunegate.report.lead import lead
from tunegate.store.runs import Run


@pytest.mark.parametrize(
    ("message", "cause", "shown"),
    [
        ("def test():\n>   assert 0\nt.py:2: AssertionError", "t.py:2: AssertionError", "t.py:2: AssertionError"),
        ("uv failed. From a.log:\n    No such version", "", "uv failed. From a.log: No such version"),
    ],
)
def test_a_traceback_is_shown_by_its_cause_and_our_own_message_whole(tmp_path, message, cause, shown):
    run = run_folder(tmp_path)
    failed = Outcome(test="t.py::other", status="failed", message=message, cause=cause)
    run.update(outcomes=[*run.record().outcomes, failed])
    assert lead([run]).reasons == [f"Failed: {shown}"]
    (failure,) = ElementTree.fromstring(junit.render(document.read([run]))).iter("failure")
    assert " ".join(failure.get("message").split()) == shown
    assert failure.text == message


def test_a_sweeps_table_shows_the_engines_first_error(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEGATE_INSTALL_LLAMACPP", fakes.ENGINE)
    printed = cli("sweep", "--model", fakes.ENGINE, "--vary", "-np=many,few", "--output-len=2").out
    (run,) = Run.all_in(tmp_path / "runs")
    cause = "fake_engine.py: error: argument -np: invalid int value: 'many'"
    assert f"failed: {cause}" in printed
    assert any(cause in launch.cause for launch in run.case("sweep").launches())
