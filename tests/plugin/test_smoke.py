import pytest

from tests.support import fakes
from tests.support.sessions import H100, IN_EFFECT, ON_H100
from tunegate.store.runs import Run

SMOKE = ["-m", "cpu", "--tunegate-smoke", "--tunegate-run=run"]
THREE_ARMS = "fakes.case(arms={{'control': fakes.arm('-np 1'), 'tuned': fakes.arm(), 'other': {}}})"


def test_each_arm_starts_once_with_a_few_requests_and_no_speed_is_judged(session, pytester):
    cases = "fakes.case(tuned='--step-ms 20', workloads={'load': Workload(input_len=8, output_len=4, num_prompts=80)})"
    result = session("assert case.tuned['load'].does_not_regress()", *SMOKE, cases=cases)
    run = Run(pytester.path / "run")
    launches = run.case("fake").launches()
    assert (result.ret, len(fakes.starts())) == (0, 2)
    assert [launch.measurements["load"].metrics["total_output_tokens"] for launch in launches] == [16, 16]
    assert {claim.kind for claim in run.record().claims} == {"launch"}
    assert "1 skipped: A smoke run judges no speed" in result.text


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("fakes.arm('--fault dies')", "the weights are damaged"),
        ("fakes.arm('--fault dies-under-load')", "CUDA out of memory"),
        ("Arm('vllm', fakes.ENGINE, install='absent')", "vllm was not found"),
    ],
)
def test_a_broken_arm_fails_it_even_if_no_test_names_that_arm(session, other, cause):
    result = session(IN_EFFECT, *SMOKE, cases=THREE_ARMS.format(other))
    assert (result.ret, cause in result.text) == (1, True)


@pytest.mark.parametrize(("names", "cause"), [([H100], "Needs 2 x H100"), ([H100, H100 + "*"], "is in use by")])
def test_gpus_that_cannot_be_had_fail_it(session, gpus, names, cause):
    gpus(*names)
    result = session(IN_EFFECT, "-m", "h100", "--tunegate-smoke", cases=ON_H100)
    assert (result.ret, cause in result.text) == (1, True)


def test_questions_that_cannot_be_had_fail_it(session, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    result = session(IN_EFFECT, *SMOKE, cases="fakes.case(tasks=[Task('mmlu')])", mark="@pytest.mark.needs('mmlu')")
    assert (result.ret, "mmlu cannot run" in result.text) == (1, True)


def test_it_is_never_a_pass(session, pytester, cli, monkeypatch):
    monkeypatch.chdir(pytester.path)
    assert session(IN_EFFECT, *SMOKE).ret == 0
    folder = pytester.path / "run"
    assert Run(folder).record().verdict == "inconclusive"
    for option in ("--tunegate-resume=run", "--tunegate-rejudge=run"):
        result = session(IN_EFFECT, "-m", "cpu", option)
        assert (result.ret, "is a smoke run" in result.text) == (4, True)
    refresh = cli("baseline", "refresh", "-m", "cpu", "--run", folder)
    assert (refresh.status, "smoke run" in refresh.err) == (2, True)
    assert "<failure" in cli("report", folder, "--format", "junit").out


def test_strict_mode_refuses_it(session):
    result = session(IN_EFFECT, *SMOKE, "--tunegate-strict")
    assert (result.ret, "proves nothing" in result.text, fakes.starts()) == (4, True, [])
