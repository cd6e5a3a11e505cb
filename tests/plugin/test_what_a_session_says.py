"""Reasons are shown as they were given, and a run is finished only by all of its tests."""

import json
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.in_process import pytest_here, run_session, write_suite
from tests.support.simulation import SimulatedRig, speeds

GOOD = "def test_good(case):\n    assert holds(case)\n"


@pytest.mark.parametrize(
    ("body", "args", "summary"),
    [
        ("pytest.skip('No card.\\nBuy one.')", [], "skipped: No card.\nBuy one."),
        ("pytest.skip('No card.\\nBuy.')", ["--tunegate-strict"], "failed: Strict mode allows no skip: No card.\nBuy."),
        ("raise errors.UnavailableError('Skipped: a step')", [], "skipped: Skipped: a step"),
        ("raise errors.InvalidError('It broke:\\nline 9')", [], "failed: It broke:\nline 9"),
        ("1 / 0", [], "failed: test_it.py:13: ZeroDivisionError"),
    ],
)
def test_a_reason_is_shown_whole_and_a_traceback_by_its_last_line(tmp_path, body, args, summary):
    write_suite(tmp_path, f"from tunegate import errors\ndef test_it(case):\n    {body}")
    assert f"\n1 {summary}\n" in run_session(tmp_path, *args).text


def test_an_interrupted_run_with_launches_does_not_say_that_nothing_was_measured(tmp_path):
    class Interrupted(SimulatedRig):
        def run(self, *args):
            yield from super().run(*args)
            raise KeyboardInterrupt

    write_suite(tmp_path, GOOD)
    text = run_session(tmp_path, rig=Interrupted).text
    assert "No claim was judged." in text
    assert "Nothing was measured." not in text


def test_claims_in_subtests_are_the_tests_claims(tmp_path):
    write_suite(tmp_path, "def test_it(case, subtests):\n    with subtests.test():\n        assert holds(case)")
    result = run_session(tmp_path)
    assert result.status == 0
    assert result.run.record().verdict == "pass"


PASSED = {"test": "test_it.py::test_good[fake]", "status": "passed"}
SKIPPED = {"test": "test_skipped.py", "status": "skipped"}


@pytest.mark.parametrize(
    "asked",
    [
        {"format": 1, "command": "pytest -m cpu test_it.py more"},
        {"format": 1, "command": "pytest -m cpu test_it.py more", "outcomes": [PASSED]},
        {"format": 2, "spec": {"marker": "cpu", "files": ["test_it.py", "more"]}},
        {"format": 2, "spec": {"marker": "cpu", "files": ["test_it.py", "more"]}, "outcomes": [SKIPPED]},
    ],
)
def test_a_run_that_kept_no_list_of_its_tests_is_resumed_with_all_of_them(tmp_path, asked):
    def rig(case, context, *_, **__):
        return SimulatedRig(case, context.run.case(case.name).path, speeds(control=100, tuned=200), noise=0.002)

    write_suite(tmp_path, GOOD)
    run = run_session(tmp_path).run
    stopped = asked | {"started": run.record().started, "tunegate_version": "0.1.0"}
    (run.path / "run.json").write_text(json.dumps(stopped))
    with chdir(tmp_path), patch("tunegate.experiment.session.EngineRig", rig):
        Path("more").mkdir()
        Path("more/test_bad.py").write_text(Path("test_it.py").read_text().replace("holds(case)\n", "is_false(case)\n"))
        Path("pytest.ini").write_text("[pytest]\ntestpaths = test_it.py")
        for part in (["-k", "good"], ["-m", "cpu", "test_it.py"], ["-m", "h100"]):
            assert pytest_here("--tunegate-resume=run", *part).status == pytest.ExitCode.USAGE_ERROR
        pytest_here("--tunegate-resume=run")
    assert run.record().verdict == "fail"


def test_a_case_that_is_skipped_imports_no_rig(pytester):
    pytester.makeconftest(
        "import sys\ndef pytest_unconfigure():\n    print('rig:', 'tunegate.experiment.rigs' in sys.modules)"
    )
    pytester.makepyfile(
        test_it="from tunegate import Arm, Case, Hardware\nfrom tunegate.plugin import case_fixture\n"
        "case = case_fixture(Case('a', hardware=Hardware('cpu'), arms={'tuned': Arm('vllm', 'm')}))\n"
        "def test_it(case): pass"
    )
    result = pytester.runpytest_subprocess()
    assert result.parseoutcomes() == {"skipped": 1}
    assert "rig: False" in result.outlines
