import subprocess
import sys

import pytest

from tests.support import fakes
from tests.support.in_process import run_session, write_suite
from tests.support.sessions import IN_EFFECT
from tunegate.store.runs import Run

GOOD = "def test_good(case):\n    assert holds(case)\n"
IN_TEARDOWN = "@pytest.fixture(autouse=True)\ndef late(case):\n    yield\n    {}\n"


@pytest.fixture
def ending(tmp_path):
    def run(text, *args, **suite):
        write_suite(tmp_path, text, **suite)
        result = run_session(tmp_path, *args)
        verdict = result.run.record().verdict
        assert f"Verdict: {verdict} (" in result.text
        run.text = result.text
        return result.status, verdict

    return run


@pytest.mark.parametrize(
    ("body", "args", "expected"),
    [
        ("assert holds(case)", [], (0, "pass")),
        ("assert is_open(case)", [], (1, "inconclusive")),
        ("assert is_open(case) and holds(case)", [], (1, "inconclusive")),
        ("assert not is_open(case)", [], (1, "inconclusive")),
        ("assert bool(is_open(case)) is False", [], (1, "inconclusive")),
        ("is_open(case); pytest.skip()", [], (1, "inconclusive")),
        ("is_open(case); pytest.xfail()", [], (1, "inconclusive")),
        ("is_open(case); case.tuned['load'].holds_baseline()", [], (1, "inconclusive")),
        ("is_open(case); case.tuned['load'].gains(atleast=5)", [], (1, "fail")),
        ("assert is_open(case)", ["--tunegate-strict"], (1, "inconclusive")),
        ("is_open(case); assert is_false(case)", [], (1, "fail")),
        ("assert case.tuned['load'].holds_baseline(); assert is_false(case)", [], (1, "fail")),
        ("assert case.tuned['load'].holds_baseline().ratio > 1", [], (0, "pass")),
        ("assert is_false(case)", ["--reruns=1"], (1, "fail")),
        ("holds(case); assert os.path.exists('again') or not os.mkdir('again') is None", ["--reruns=1"], (1, "fail")),
        ("holds(case); pytest.exit('enough', returncode=0)", [], (1, "invalid")),
    ],
)
def test_how_a_test_ends(ending, body, args, expected):
    assert ending(f"{GOOD}def test_it(case):\n    {body}", *args) == expected


@pytest.mark.parametrize(
    ("fixture", "expected"),
    [
        (IN_TEARDOWN.format("is_false(case)"), (1, "fail")),
        (IN_TEARDOWN.format("assert is_open(case)"), (1, "inconclusive")),
        ("@pytest.fixture(autouse=True)\ndef early(case):\n    is_false(case); pytest.skip()\n", (1, "fail")),
    ],
)
def test_a_claim_in_a_fixture_decides_the_test(ending, fixture, expected):
    assert ending(fixture + GOOD) == expected


def test_a_skip_keeps_the_status_and_is_named_in_the_verdict_line(ending):
    assert ending(f"{GOOD}def test_stored(case):\n    assert case.tuned['load'].holds_baseline()") == (0, "pass")
    assert "Verdict: pass (1 pass, 1 not judged). Not measured: test_stored[fake]." in ending.text


def test_strict_mode_allows_no_skip_of_a_test_without_a_case(ending):
    assert ending(f"{GOOD}@pytest.mark.cpu\ndef test_plain():\n    pytest.skip()", "--tunegate-strict") == (1, "fail")


def test_an_interrupted_run_is_finished_only_by_its_own_tests(ending):
    suite = f"{GOOD}def test_late(case):\n    {{}}\n    assert holds(case)"
    assert ending(suite.format("raise KeyboardInterrupt")) == (2, "invalid")
    assert ending(suite.format("pass"), "-k", "good") == (1, "invalid")
    assert "Not measured: test_late[fake]." in ending.text
    assert ending(suite.format("pass"), "-k", "late") == (0, "pass")


def test_a_failure_outlasts_a_resume_that_leaves_it_out_or_skips_it(ending):
    suite = f"{GOOD}def test_bad(case):\n    {{}}"
    assert ending(suite.format("assert is_false(case)")) == (1, "fail")
    assert ending(suite.format("assert is_false(case)"), "-k", "good") == (1, "fail")
    assert ending(suite.format("pytest.skip()")) == (1, "fail")
    assert "still stands: test_it.py::test_bad[fake]" in ending.text


def test_a_test_that_is_only_set_up_has_not_run(ending, tmp_path):
    assert ending(f"{GOOD}def test_bad(case):\n    is_false(case)") == (1, "fail")
    assert run_session(tmp_path, "--setup-only").run.record().verdict == "fail"
    assert [run_session(tmp_path, "--tunegate-strict", only).status for only in ("--setup-only", "--setup-plan")] == [
        1,
        1,
    ]


def test_a_module_that_skips_itself_is_named(ending, tmp_path):
    (tmp_path / "test_more.py").write_text("import pytest\npytest.importorskip('absent')")
    assert (ending(GOOD), "Not measured: test_more.py." in ending.text) == ((0, "pass"), True)


@pytest.mark.parametrize("output", [">/dev/full", "| true"])
def test_output_that_cannot_be_written_is_one_message_and_loses_no_run(tmp_path, output):
    write_suite(tmp_path, f"def test_it(case):\n    {IN_EFFECT}")
    command = f"set -o pipefail; {sys.executable} -m pytest -m cpu --tunegate-run=run {output}"
    done = subprocess.run(["bash", "-c", command], cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "Traceback" in done.stderr, "could not be written" in done.stderr) == (4, False, True)
    assert Run(tmp_path / "run").record().verdict == "pass"


def test_a_file_that_did_not_import_stands_until_it_is_collected(ending, tmp_path):
    (tmp_path / "test_more.py").write_text("import absent")
    assert ending(GOOD, "--continue-on-collection-errors") == (2, "invalid")
    assert ending(GOOD, "test_it.py") == (1, "invalid")
    (tmp_path / "test_more.py").write_text("")
    assert ending(GOOD) == (0, "pass")


def test_a_file_that_does_not_import_under_xdist_is_no_pass(session, pytester):
    pytester.makepyfile(test_more="import absent")
    result = session(IN_EFFECT, "-m", "cpu", "-n2", "--tunegate-run=run")
    assert (result.ret, Run(pytester.path / "run").record().verdict) == (2, "invalid")


def test_another_plugins_failure_is_in_the_verdict(tmp_path):
    class Coverage:
        def pytest_sessionfinish(self, session):
            session.exitstatus = 1

    write_suite(tmp_path, GOOD)
    assert run_session(tmp_path, plugins=[Coverage()]).run.record().verdict == "fail"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_a_resume_that_is_refused_leaves_the_run_untouched(session, pytester, workers):
    body = f"{IN_EFFECT} and case.control.resolves('n_parallel', 1)"
    cases = "fakes.case('--fault replaces-value -np 1', '{}')"
    assert session(body, "-m", "cpu", "--tunegate-run=run", cases=cases.format("")).ret == 1
    before = contents(pytester.path / "run")
    result = session(body, "-m", "cpu", "--tunegate-resume=run", *workers, cases=cases.format("--say new"))
    assert (result.ret, "cannot be resumed" in result.text, contents(pytester.path / "run")) == (4, True, before)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("@pytest.mark.needs('lod')\ndef test_it(case): holds(case)", "Did you mean 'load'"),
        ("def test_it(case): case.tuned['load'].measures('p95_ttft', at_most=1)", "Unknown metric 'p95_ttft'"),
        ("def test_it(case): case.tuned['load'].measures('duration', at_least=2, at_most=1)", "above at_most"),
        ("def test_it(case): case.tuned['load'].gains(at_least='20%')", "at_least must be a number"),
        ("def test_it(case): case.tuned.logs('')", "matches every line"),
        ("def test_it(case): case.tuned.logs('a|')", "matches every line"),
        ("def test_it(case): case.tuned.logs('a', unlike='tuned')", "cannot be compared with itself"),
        ("Workload(input_len=1, output_len=1, num_prompts=10**8)", "test_it.py:11: num_prompts must be"),
    ],
)
def test_a_mistake_is_one_message_before_any_launch(tmp_path, text, words):
    write_suite(tmp_path, text)
    result = run_session(tmp_path)
    assert (result.status != 0, words in result.text, "Traceback" in result.text) == (True, True, False)
    assert ("fields.py" in result.text, list(tmp_path.glob("run/*/*.launch.json"))) == (False, [])


def test_a_bad_case_in_a_conftest_is_one_message(session, pytester):
    pytester.makeconftest("from tunegate import Arm\nArm('vllm', 'm', env='A=1')")
    result = session(IN_EFFECT, "-m", "cpu")
    assert (result.ret, result.text.strip().splitlines()[0][:31]) == (4, "ERROR: conftest.py:2: Arm's env")


def test_a_folder_that_cannot_be_written_is_one_message_and_no_failure(tmp_path):
    write_suite(tmp_path, GOOD)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/fake").touch()
    result = run_session(tmp_path)
    assert (result.status, "The run cannot go on" in result.text, "Traceback" in result.text) == (4, True, False)
    assert result.run.record().verdict == "invalid"


def test_a_case_on_an_h100_needs_one_even_without_a_count(session, gpus):
    gpus("NVIDIA A100")
    result = session(IN_EFFECT, "-m", "h100", cases="fakes.case(hardware=Hardware('h100'))")
    assert ("Needs 1 x H100" in result.text, fakes.starts()) == (True, [])


def test_an_install_that_no_arm_uses_is_named(session, monkeypatch):
    monkeypatch.setenv("TUNEGATE_INSTALL_SGLAGN", "/opt/new")
    monkeypatch.setenv("TUNEGATE_INSTALL_VLLM", "/opt/vllm")
    text = session(IN_EFFECT, "-m", "cpu").text
    assert ("Caution: TUNEGATE_INSTALL_SGLAGN is set" in text, "INSTALL_VLLM" in text) == (True, False)
