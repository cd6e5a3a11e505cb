import json
import subprocess
import sys

import pytest

from tests.support import fakes
from tests.support.sessions import H100, IN_EFFECT, ON_H100
from tunegate.store.runs import Run


def test_a_suite_that_does_not_use_the_plugin_loads_nothing_more(pytester):
    pytester.makepyfile(
        "import sys\ndef test_it():\n"
        "    assert sorted(m for m in sys.modules if m.startswith('tunegate')) == "
        "['tunegate', 'tunegate.plugin', 'tunegate.plugin.markers']"
    )
    result = pytester.runpytest_subprocess("-q")
    assert (result.ret, "tunegate" in str(result.stdout)) == (0, False)


def test_a_bare_pytest_launches_nothing(session):
    assert "runs only with -m cpu" in session(IN_EFFECT).text
    assert fakes.starts() == []


def test_the_plan_launches_nothing(session):
    result = session(IN_EFFECT, "-m", "h100", "--tunegate-plan", cases=ON_H100)
    assert (result.ret, fakes.starts()) == (0, [])
    assert "4 to 32 launches" in result.text
    assert "-np 1" in result.text


@pytest.mark.parametrize(
    ("options", "bill"),
    [
        ([], "at least 0.8, likely 2, at most 6.4"),
        (["--tunegate-launches=8"], "at least 3.2, likely 3.2, at most 6.4"),
        (["--tunegate-smoke"], "0.4"),
    ],
)
def test_the_plan_gives_gpu_hours(session, options, bill):
    # A block is two launches of six minutes on two GPUs.
    cases = "fakes.case(hardware=Hardware('h100', gpus=2), launch_minutes=6)"
    result = session(IN_EFFECT, "-m", "h100", "--tunegate-plan", *options, cases=cases)
    assert f"GPU-hours in all: {bill}. " in result.text


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("assert case.tuned['load'].holds_baseline()", "tunegate baseline refresh -m cpu"),
        ("pytest.skip('not today')", "not today"),
    ],
)
def test_what_was_not_measured_fails_in_strict_mode(session, body, reason):
    lenient, strict = (session(body, "-m", "cpu", "-rsx", *mode) for mode in ([], ["--tunegate-strict"]))
    assert (lenient.ret, strict.ret) == (0, 1)
    assert reason in lenient.text
    assert reason in strict.text


def test_a_spent_budget_fails_in_any_mode(session):
    result = session("assert case.tuned['load'].does_not_regress()", "-m", "cpu", "--tunegate-budget=0s")
    assert result.ret == 1
    assert "budget is spent" in result.text


def test_an_empty_selection_fails_in_strict_mode(pytester):
    pytester.makepyfile("def test_it(): assert 1")
    assert pytester.runpytest_subprocess("--tunegate-strict").ret == 1


@pytest.mark.parametrize(
    ("body", "cases", "message"),
    [
        ("assert True", "fakes.case()", "made no claim"),
        ("case.tuned.resolves('n_parallel', 9)", "fakes.case()", "To reproduce: pytest -m cpu"),
        (IN_EFFECT, "fakes.case(tuned='--fault dies')", "the weights are damaged"),
        (
            "assert case.tuned.answers('drift').agree()",
            "fakes.case('--say a', '--say b', tasks=[Task('drift')])",
            "FAIL",
        ),
    ],
)
def test_these_always_fail(session, body, cases, message):
    result = session(body, "-m", "cpu", cases=cases)
    assert (result.ret, message in result.text) == (1, True)


def test_a_marker_cannot_disagree_with_the_case(session):
    assert "its case runs on cpu" in session(IN_EFFECT, "-m", "h100", mark="@pytest.mark.h100").text


def test_a_mistyped_variable_is_named(session, monkeypatch):
    monkeypatch.setenv("TUNEGATE_BASELINE", "x")
    assert "Did you mean 'TUNEGATE_BASELINES'" in session(IN_EFFECT, "-m", "cpu").text


@pytest.mark.parametrize(
    ("names", "visible", "reason"),
    [
        (["NVIDIA A100", "NVIDIA GH100X"], None, "Needs 2 x H100, but"),
        ([H100, H100], "1", "Needs 2 x H100, but"),
        ([H100, H100 + "*"], None, "GPU-1 is in use by process 4242"),
        ([H100, H100 + ":mig"], None, "GPU-1 is in MIG mode"),
        ([H100, H100 + ":refuses"], None, "GPU-1 cannot be shown to be idle"),
    ],
)
def test_gpus_that_do_not_fit_skip_with_the_reason(session, gpus, monkeypatch, names, visible, reason):
    gpus(*names)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    result = session(IN_EFFECT, "-m", "h100", cases=ON_H100)
    assert (result.parseoutcomes(), reason in result.text) == ({"skipped": 1}, True)


def test_xdist_shares_eight_gpus_without_overlap(session, gpus, pytester):
    gpus(*[H100] * 8)
    cases = "*(fakes.case('', '--step-ms 300', f'c{n}', hardware=Hardware('h100', gpus=2 + n % 2)) for n in range(6))"
    options = ["-m", "h100", "-n", "4", "--tunegate-run=run", "--benchmark-json=out.json", "--junit-xml=out.xml"]
    twice = "@pytest.mark.parametrize('again', [1, 2])\n@pytest.mark.usefixtures('again')"
    # The fake engine dies if another holds one of its GPUs.
    assert session(IN_EFFECT, *options, cases=cases, mark=twice).parseoutcomes()["passed"] == 12
    assert sorted(len(each["gpus"].split(",")) for each in fakes.starts()) == [2, 2, 2, 3, 3, 3]
    run = Run(pytester.path / "run")
    assert run.record().verdict == "pass"
    assert run.case("c0").launches()[0].gpus[0]["throttling"] == ["power cap"]
    benchmarks = json.loads((pytester.path / "out.json").read_text())["benchmarks"]
    assert [len(each["extra_info"]["output_throughput"]) for each in benchmarks] == [1] * 6
    assert 'n_parallel to 4: verdict" value="pass"' in (pytester.path / "out.xml").read_text()


def test_a_crashed_worker_frees_its_gpus(session, gpus, pytester):
    gpus(H100, H100)
    cases = "*(fakes.case(name=name, hardware=Hardware('h100', gpus=2)) for name in 'ab')"
    crash_once = f"{IN_EFFECT}\n    os.path.exists('crashed') or (open('crashed', 'w'), os._exit(1))"
    result = session(crash_once, "-m", "h100", "-n", "2", "--tunegate-run=run", cases=cases)
    assert (result.ret, result.parseoutcomes()["passed"] >= 1, len(fakes.starts())) == (1, True, 2)
    assert Run(pytester.path / "run").record().verdict != "pass"


def test_saved_benchmarks_can_be_compared(session, pytester):
    session(IN_EFFECT, "-m", "cpu", "--benchmark-autosave")
    listing = subprocess.run([sys.executable, "-m", "pytest_benchmark", "compare"], capture_output=True, text=True)
    assert "fake[load-tuned]" in listing.stdout


def test_a_module_that_skips_itself_fails_in_strict_mode(session, pytester):
    pytester.makepyfile(test_more="import pytest\npytest.importorskip('absent')")
    result = session(IN_EFFECT, "-m", "cpu", "--tunegate-strict", "--tunegate-run=run")
    assert (result.ret, "test_more.py was skipped whole" in result.text) == (1, True)
    assert Run(pytester.path / "run").record().verdict == "fail"


@pytest.mark.parametrize(
    ("body", "mark"),
    [
        (IN_EFFECT, "@pytest.fixture(autouse=True)\ndef early(case): case.tuned.resolves('n_parallel', 9)"),
        ("case.tuned.resolves('n_parallel', 9); pytest.skip()", ""),
        ("assert case.tuned.resolves('n_parallel', 9)", "@pytest.mark.xfail"),
    ],
)
def test_a_failed_claim_cannot_be_hidden(session, body, mark):
    assert (session(body, mark=mark).ret, fakes.starts()) == (0, [])
    assert session(body, "-m", "cpu", mark=mark).ret == 1


SPEED = "assert case.tuned['load'].gains(at_least=0.5)"
FASTER = "fakes.case('-np 1 --step-ms 200', '{}')"


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_a_forbidden_line_in_a_later_launch_turns_an_earlier_test_red(session, pytester, workers):
    earlier = "def test_log(case):\n    assert case.tuned.never_logs('slow kernel')"
    cases = FASTER.format("--fault warns --on-start 2")
    result = session(
        SPEED, "-m", "cpu", "--tunegate-run=run", "--junit-xml=out.xml", *workers, cases=cases, mark=earlier
    )
    assert (result.ret, Run(pytester.path / "run").record().verdict) == (1, "fail")
    assert "Log: falling back to a slow kernel" in result.text
    assert 'errors="1"' in (pytester.path / "out.xml").read_text()


def test_a_crash_among_the_launches_asked_for_is_no_plain_pass(session, pytester):
    cases = FASTER.format("--fault dies-under-load --on-start 3")
    result = session(IN_EFFECT, "-m", "cpu", "--tunegate-launches=4", "--tunegate-run=run", cases=cases)
    assert "Verdict: pass, with 1 engine crash" in result.text
    assert "Launch 3 of tuned crashed" in result.text
    sound = [launch.block for launch in Run(pytester.path / "run").case("fake").launches() if not launch.problems]
    assert sum(sound.count(block) == 2 for block in set(sound)) == 4


def test_an_arm_that_cannot_give_the_launches_asked_for_is_invalid(session):
    result = session(IN_EFFECT, "-m", "cpu", "--tunegate-launches=2", cases="fakes.case('--fault dies')")
    assert (result.ret, "control crashed twice" in result.text) == (1, True)


def test_one_test_can_use_two_cases_on_the_same_hardware(session):
    body = "\n    ".join([IN_EFFECT, IN_EFFECT.replace("case", "other"), IN_EFFECT])
    both = f"other = case_fixture(fakes.case(name='other'))\ndef test_both(case, other):\n    {body}"
    assert session(IN_EFFECT, "-m", "cpu", mark=both).parseoutcomes() == {"passed": 2}


@pytest.mark.parametrize(("slots", "used"), [("auto", 3), ("2", 2)])
def test_blocks_run_side_by_side_each_within_one_slot(session, gpus, pytester, slots, used):
    gpus(*[H100] * 6, "NVIDIA H100 PCIe", H100 + "*", H100)
    cases = "fakes.case('-np 1 --step-ms 200', hardware=Hardware('h100', gpus=2))"
    result = session(SPEED, "-m", "h100", f"--tunegate-slots={slots}", "--tunegate-run=run", cases=cases)
    assert (result.ret, f"side by side on {used} slots" in result.text) == (0, True)
    devices = {}
    for launch in Run(pytester.path / "run").case("fake").launches():
        devices.setdefault(launch.block, set()).add(launch.commands[0].env["CUDA_VISIBLE_DEVICES"])
    assert [devices[block + 1] for block in range(used)] == [{f"GPU-{2 * n},GPU-{2 * n + 1}"} for n in range(used)]


@pytest.mark.parametrize("slots", ["0", "-1", "many"])
def test_a_bad_number_of_slots_is_named(session, slots):
    assert "--tunegate-slots takes a count" in session(IN_EFFECT, "-m", "cpu", f"--tunegate-slots={slots}").text


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_is_judged_again_without_hardware_and_left_as_it_was(session, gpus, pytester):
    gpus(H100, H100)
    cases = "fakes.case('-np 1 --step-ms 200', '{}', hardware=Hardware('h100', gpus=2))"
    mistyped = SPEED.replace("0.5", "5000")
    assert session(mistyped, "-m", "h100", "--tunegate-run=run", cases=cases.format("")).ret == 1
    before, starts = contents(pytester.path / "run"), fakes.starts()
    gpus("no such card")

    def rejudge(body, *args, tuned=""):
        return session(body, "--tunegate-rejudge=run", "-rx", *args, cases=cases.format(tuned))

    result = rejudge(f"{SPEED} and case.tuned.logs('alias', unlike=None)", "-m", "h100", "--tunegate-run=again")
    assert (result.ret, "Judged again from run" in result.text) == (0, True)
    assert Run(pytester.path / "again").record().verdict == "pass"
    ratio = Run(pytester.path / "run").record().claims[0].ratio
    unsettled = rejudge(SPEED.replace("0.5", str(ratio - 1)))
    assert (unsettled.parseoutcomes()["failed"], "Verdict: inconclusive" in unsettled.text) == (1, True)
    changed = rejudge(SPEED, "--tunegate-strict", tuned="--say new")
    assert (changed.ret, "Changed since that run, and so not judged: tuned" in changed.text) == (1, True)
    assert "To reproduce: pytest -m h100 'test_it.py::test_it[fake]' --tunegate-rejudge=run" in changed.text
    assert "inconclusive: The launches in run do not settle this" in changed.text
    assert "must go elsewhere" in rejudge(SPEED, "--tunegate-run=run/inside").text
    assert (contents(pytester.path / "run"), fakes.starts()) == (before, starts)


def test_the_doctors_cautions_are_said_before_the_first_launch_and_kept(session, gpus, pytester):
    gpus("NVIDIA GB200:holds")
    cases = "fakes.case(hardware=Hardware('gb200', gpus=1))"
    result = session(IN_EFFECT, "-m", "gb200", "--tunegate-run=run", cases=cases)
    assert (result.ret, "caution: GPU-0 has 32768 MiB in use" in result.text) == (0, True)
    assert any("page cache" in caution for caution in Run(pytester.path / "run").case("fake").record().cautions)
