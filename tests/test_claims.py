import contextlib

import pytest

from cases import deepseek_v4
from perf_tests import test_deepseek_v4
from tests.support import fakes
from tests.support.simulation import baseline_of, launches_of, order_of, simulated, speeds
from tunegate import Knob, Task
from tunegate.claims.sweep import Ranks
from tunegate.errors import InputError, UnavailableError
from tunegate.model.records import Answer, Evaluation
from tunegate.readers.sweeps import read_sweep_tables
from tunegate.readers.sweeps.columns import Columns
from tunegate.report.claims import explain
from tunegate.store.records import write_record
from tunegate.studies.sweep import SweepPlanner


def test_arms_alternate_and_launches_are_shared_between_claims(tmp_path):
    with simulated(fakes.case(), speeds(control=100, tuned=150), tmp_path) as (case, _):
        assert case.tuned["load"].gains(at_least=0.2)
        assert case.tuned["load"].does_not_regress()
        assert order_of(case) == "ct tc ct"


def test_noise_ends_inconclusive_at_the_limit(tmp_path):
    with simulated(fakes.case(max_launches=3), speeds(control=100, tuned=100), tmp_path, noise=0.3) as (case, _):
        assert case.tuned["load"].does_not_regress().verdict == "inconclusive"
        assert order_of(case) == "ct tc ct"


@pytest.mark.parametrize(("declared", "verdict"), [(False, "invalid"), (True, "pass")])
def test_equal_arms_are_invalid_unless_declared(tmp_path, declared, verdict):
    same = {"control": {"a": 1}, "tuned": {"a": 1}}
    figures = speeds(control=100, tuned=100)
    with simulated(fakes.case(same_against_same=declared), figures, tmp_path, settings=same) as (case, _):
        assert case.tuned["load"].does_not_regress().verdict == verdict


def test_a_failure_is_enough_to_act_on(tmp_path):
    with simulated(fakes.case(), speeds(control=100, tuned=50), tmp_path, noise=0) as (case, _):
        text = explain(case.tuned["load"].does_not_regress())
    for part in (
        "FAIL",
        "within 5%",
        "tuned 50, control 100",
        "50% slower, between",
        "arm control -> tuned",
        "tuned-3.log",
    ):
        assert part in text


def test_log_claims_need_the_line_in_one_arm_only(tmp_path):
    logs = {"control": "ready\n", "tuned": "ready\nusing 4 slots\n"}
    with simulated(fakes.case(), {}, tmp_path, logs=logs) as (case, _):
        assert case.tuned.logs(r"using (?P<n>\d) slots").values == {"n": "4"}
        assert "has the line too" in case.tuned.logs("ready").notes[0]
        assert not case.tuned.logs("absent")
        assert not case.tuned.never_logs("slots")
        assert not case.tuned.resolves("arm", "other")
        with pytest.raises(InputError, match="Did you mean 'arm'"):
            case.tuned.resolves("arn", 1)


@pytest.mark.parametrize("odd_launch", [1, 2, 3])
def test_one_launch_in_three_is_enough_to_fail_a_log_claim(tmp_path, odd_launch):
    logs = {
        "control": lambda index: "fused\n" if index == odd_launch else "ready\n",
        "tuned": lambda index: "fused\n" + ("fallback\n" if index == odd_launch else "override\n"),
    }
    with simulated(fakes.case(), speeds(control=100, tuned=100), tmp_path, logs=logs) as (case, _):
        baseline_of(case, 3)
        claims = [case.tuned.logs("override"), case.tuned.logs("fused"), case.tuned.never_logs("fallback")]
    assert [claim.verdict for claim in claims] == ["fail"] * 3
    assert claims[0].notes[0] == f"No line in the log of launch {odd_launch} of tuned matches."


def test_a_setting_can_be_read_without_making_a_claim(tmp_path):
    with simulated(fakes.case(), {}, tmp_path, settings={"tuned": {"fraction": 0.874}}) as (case, claims):
        assert (case.tuned.setting("fraction"), claims) == (0.874, [])
        with pytest.raises(InputError, match="Did you mean 'fraction'"):
            case.tuned.setting("fracton")


@pytest.mark.parametrize(("control", "blame"), [(100, "suspect the tuning"), (50, "control arm fell too")])
def test_a_missed_baseline_says_whether_the_control_fell_too(tmp_path, control, blame):
    with simulated(fakes.case(), speeds(control=100, tuned=200), tmp_path) as (case, _):
        with pytest.raises(UnavailableError, match="tunegate baseline refresh -m cpu"):
            case.tuned["load"].holds_baseline()
        stored = baseline_of(case, 3)
    write_record(tmp_path / "cpu/fake.json", stored)
    with simulated(fakes.case(), speeds(control=control, tuned=100), tmp_path, baselines=tmp_path) as (case, _):
        claim = case.tuned["load"].holds_baseline()
    assert claim.verdict == "fail"
    assert blame in explain(claim)


@pytest.mark.parametrize(("slowdown", "verdict"), [(1, "pass"), (0.88, "fail")])
def test_the_deepseek_default_is_near_the_published_best(tmp_path, slowdown, verdict):
    path = fakes.ROOT / "baselines/deepseek_v4_quoted.csv"
    table = read_sweep_tables([path], Columns())[path]["GB200"]
    figures = {a: {"long": {"output_throughput": table[v][0]}} for a, v in deepseek_v4.GB200.knob.values.items()}
    figures["tuned"]["long"]["output_throughput"] *= slowdown
    with simulated(deepseek_v4.GB200, figures, tmp_path, noise=0.01, baselines=fakes.ROOT / "baselines") as (case, _):
        assert case.tuned["long"].is_near_best(within=0.05).verdict == verdict
        if slowdown == 1:
            test_deepseek_v4.test_the_default_keeps_its_place_beside_its_neighbour(case)
            test_deepseek_v4.test_the_default_is_near_the_old_one(case, "output_throughput")


@pytest.mark.parametrize(("neighbour", "verdict"), [(100, "pass"), (106, "fail")])
def test_the_deepseek_default_may_tie_with_its_neighbour_and_not_fall_behind(tmp_path, neighbour, verdict):
    figures = {"tuned": {"long": {"output_throughput": 100}}, "at_2048": {"long": {"output_throughput": neighbour}}}
    baselines = fakes.ROOT / "baselines"
    experiment = simulated(deepseek_v4.GB300, figures, tmp_path, noise=0.01, baselines=baselines)
    with experiment as (case, claims), contextlib.suppress(AssertionError):
        test_deepseek_v4.test_the_default_keeps_its_place_beside_its_neighbour(case)
    assert [claim.verdict for claim in claims] == [verdict]


def scoring(right):
    marks = [Answer(id=str(n), correct=n < right, choice="A", expected="A", reply=f"of {right}") for n in range(500)]
    return Evaluation(protocol="p", chance=0.26, answers=marks)


@pytest.mark.parametrize(
    ("control", "tuned", "verdict"), [(390, 389, "pass"), (390, 365, "fail"), (128, 128, "invalid"), (0, 0, "invalid")]
)
def test_parity_is_judged_question_by_question(tmp_path, control, tuned, verdict):
    answers = {"control": scoring(control), "tuned": scoring(tuned)}
    with simulated(fakes.case(tasks=[Task("mmlu")]), {}, tmp_path, answers=answers) as (case, _):
        claim = case.tuned.answers("mmlu").match()
        assert order_of(case) == "ct"
    assert claim.verdict == verdict
    assert [(f.control_reply, f.tuned_reply) for f in claim.flips] == [("of 390", f"of {tuned}")] * (control - tuned)


@pytest.mark.parametrize(
    ("right", "verdict", "noted"), [(360, "pass", False), (359, "fail", False), (421, "pass", True)]
)
def test_a_quoted_score_fails_below_and_is_noted_far_above(tmp_path, right, verdict, noted):
    with simulated(fakes.case(tasks=[Task("mmlu")]), {}, tmp_path, answers={"tuned": scoring(right)}) as (case, _):
        claim = case.tuned.answers("mmlu").score_about(0.78, within=0.06)
    assert (claim.verdict, "far above the quoted" in " ".join(claim.notes)) == (verdict, noted)
    assert not claim.warning


def test_a_sweep_stops_launching_values_that_are_clearly_behind(tmp_path):
    figures = speeds(a=50, b=100, c=100, d=70)
    knob = Knob("-x", {arm: arm for arm in figures}, "load")
    swept = fakes.case(arms={arm: fakes.arm() for arm in figures}, knob=knob)
    with simulated(swept, figures, tmp_path, planner=SweepPlanner(seed=0)) as (case, claims):
        case.loop.ask([Ranks(knob=knob, limit=8)])
        blocks = order_of(case).split()
        assert [sum(launch.arm == arm for launch in launches_of(case)) for arm in "abcd"] == [2, 10, 10, 2]
    assert blocks[1] == blocks[0][::-1]
    assert "tied within noise" in claims[0].statement
