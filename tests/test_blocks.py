"""Order and pairing: what is compared with what, whatever the order of the claims."""

import itertools
import re
import time
from dataclasses import replace

import pytest

from tests.support import fakes
from tests.support.simulation import baseline_of, launches_of, order_of, simulated, speeds
from tests.support.stored import run_folder
from tunegate import Cost, Knob, TunegateError
from tunegate.claims.ranking import Race
from tunegate.claims.review import as_data
from tunegate.claims.settings import Resolves
from tunegate.claims.sweep import Ranks
from tunegate.errors import UnavailableError
from tunegate.experiment.rigs import Obstacles
from tunegate.model.builds import Build
from tunegate.model.outcomes import Outcome
from tunegate.model.specs import RunSpec
from tunegate.report.claims import closing_table, explain
from tunegate.stats.choice import choose
from tunegate.store.records import write_record
from tunegate.store.runs import Run
from tunegate.studies.sweep import SweepPlanner


def case_of(*arms, **fields):
    return fakes.case(arms={name: fakes.arm() for name in arms}, **fields)


def store_baseline(folder, case, figures, blocks=4, **world):
    with simulated(case, figures, folder, seed="stored", **world) as (experiment, _):
        write_record(folder / "cpu/fake.json", baseline_of(experiment, blocks))


CLAIMS = {
    "baseline": lambda case: case.tuned["load"].holds_baseline(),
    "control": lambda case: case.tuned["load"].does_not_regress(),
    "third": lambda case: case.other["load"].does_not_regress(),
    "setting": lambda case: case.tuned.resolves("arm", "tuned"),
}


@pytest.mark.parametrize("order", list(itertools.permutations(CLAIMS)))
@pytest.mark.parametrize("drift", [1.03, 0.97])
def test_a_slower_arm_fails_on_a_drifting_machine_in_any_order(tmp_path, order, drift):
    case, figures = (
        case_of("control", "tuned", "other", baseline_tolerance=0.6),
        speeds(control=100, tuned=90, other=88),
    )
    store_baseline(tmp_path, case, figures, noise=0.005)
    world = {"baselines": tmp_path, "noise": 0.005, "machine": lambda slot, nth: drift**nth}
    with simulated(case, figures, tmp_path, **world) as (experiment, _):
        verdicts = {name: CLAIMS[name](experiment).verdict for name in order}
    assert (verdicts["control"], verdicts["third"]) == ("fail", "fail")


def test_launches_that_share_no_block_are_not_compared(tmp_path):
    with simulated(fakes.case(), speeds(control=100, tuned=300), tmp_path) as (case, _):
        assert case.tuned.resolves("arm", "tuned")
        claim = case.tuned["load"].gains(at_least=0.2)
        assert (order_of(case), claim.launches) == ("t ct tc", 2)


def test_every_arm_starts_once_and_is_repeated_only_for_an_open_claim(tmp_path):
    with simulated(case_of("control", "tuned", "vllm"), speeds(control=1, tuned=3, vllm=9), tmp_path) as (case, _):
        assert case.tuned["load"].gains(at_least=0.2)
        assert case.vllm["load"].gains(at_least=0.2, over="tuned")
        assert order_of(case) == "ctv tc vt"


def test_equal_counts_are_decided_at_once(tmp_path):
    figures = {arm: {"load": {"peak_running_requests": 11}} for arm in ("control", "tuned")}
    with simulated(fakes.case(), figures, tmp_path, noise=0) as (case, _):
        beats = case.tuned["load"].gains("peak_running_requests", at_least=0)
        holds = case.tuned["load"].does_not_regress("peak_running_requests")
        assert order_of(case) == "ct tc"
    assert (beats.verdict, holds.verdict, beats.low < 1 < beats.high) == ("fail", "pass", True)
    assert "exactly the same figure" in explain(beats)


@pytest.mark.parametrize(("minutes", "order"), [(0, ""), (7, "ct")])
def test_the_budget_takes_whole_blocks_only(tmp_path, minutes, order):
    # A simulated launch takes no time and reports 5 minutes, so after the first block there is room for one launch.
    deadline = time.time() + 60 * minutes
    with simulated(fakes.case(), speeds(control=100, tuned=100), tmp_path, deadline=deadline) as (case, _):
        claim = case.tuned["load"].does_not_regress()
        assert order_of(case) == order
    assert (claim.verdict, "budget is spent" in claim.notes[0]) == ("inconclusive", True)


def test_a_crash_is_retried_once_with_its_whole_block(tmp_path):
    with simulated(fakes.case(), speeds(control=100, tuned=300), tmp_path, crashes={("tuned", 2)}) as (case, _):
        claim = case.tuned["load"].gains(at_least=0.2)
        assert order_of(case) == "ct tc tc"
    assert (claim.verdict, claim.launches, claim.ratio) == ("pass", 2, pytest.approx(3, rel=0.05))


def test_a_second_crash_is_invalid(tmp_path):
    crashes = {("tuned", 1), ("tuned", 3)}
    with simulated(fakes.case(), speeds(control=100, tuned=300), tmp_path, crashes=crashes) as (case, _):
        claim = case.tuned["load"].gains(at_least=0.2)
    assert (claim.verdict, "tuned crashed twice" in claim.notes[0]) == ("invalid", True)


@pytest.mark.parametrize("form", ["markdown", "html", "json", "junit"])
@pytest.mark.parametrize("crashes", [[2], [2, 3]], ids=["retried", "resumed"])
def test_every_report_shows_a_crash(cli, tmp_path, form, crashes):
    run = run_folder(tmp_path, crashes={("tuned", index) for index in crashes})
    run.case("fake").set_aside_invalid()
    assert "Launch 2 of tuned crashed: The engine exited" in cli("report", run.path, "--format", form).out


def test_a_refresh_after_a_crash_asks_for_a_reason(cli, tmp_path):
    run = run_folder(tmp_path, crashes={("tuned", 2)})
    assert "tuned arm crashed in this run" in cli("baseline", "refresh", "--run", run.path).err
    assert cli("baseline", "refresh", "--run", run.path, "--reason", "a neighbour took the memory").status == 0


@pytest.mark.parametrize(
    ("crashes", "verdict", "best"), [([2], "pass", "fast"), ([2, 3], "invalid", "slow"), ([1, 2], "pass", "slow")]
)
def test_a_crash_does_not_hand_a_sweep_to_the_slower_value(tmp_path, crashes, verdict, best):
    knob = Knob("-x", {"slow": "slow", "fast": "fast"}, "load")
    world = {"planner": SweepPlanner(0), "crashes": {("fast", index) for index in crashes}}
    with simulated(case_of("slow", "fast", knob=knob), speeds(slow=80, fast=100), tmp_path, **world) as (case, _):
        (claim,) = case.loop.ask([Ranks(knob=knob, limit=5)])
    assert (claim.verdict, claim.statement) == (verdict, f"-x is best at {best}")


def test_a_value_that_dropped_out_does_not_win_because_the_machine_slowed_later(tmp_path):
    knob = Knob("-x", {arm: arm for arm in "abc"}, "load")
    world = {"planner": SweepPlanner(0), "machine": lambda slot, nth: 1 if nth < 8 else 0.3, "noise": 0.005}
    with simulated(case_of(*"abc", knob=knob), speeds(a=70, b=100, c=100), tmp_path, **world) as (case, _):
        case.loop.ask([Ranks(knob=knob, limit=8)])
        race = Race(knob, case.loop.evidence())
    assert race.standing("a").ratio == pytest.approx(0.7, rel=0.02)
    assert choose({"here": race.throughputs()}).value != "a"


def test_a_difference_between_slots_is_no_gain(tmp_path):
    world = {"slots": 4, "machine": lambda slot, nth: 1 + 0.2 * slot, "noise": 0.005}
    with simulated(fakes.case(), speeds(control=100, tuned=100), tmp_path, **world) as (case, _):
        claim = case.tuned["load"].gains(at_least=0.1)
        assert order_of(case) == "ct tc ct tc"
        assert [launch.slot for launch in launches_of(case)] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert (claim.verdict, claim.ratio) == ("fail", pytest.approx(1, abs=0.01))


COST = Cost("load", "output_throughput", 0.2, "known")


@pytest.mark.parametrize(
    ("arms", "cost", "excused"),
    [
        (("control", "tuned", "other"), COST, ["tuned"]),
        (("control", "tuned", "other"), replace(COST, arm="other"), ["other"]),
        (("base", "head"), COST, ["head"]),
        (("base", "one", "two"), COST, []),
        (("base", "one", "two"), replace(COST, arm="one", against="two"), []),
    ],
)
def test_a_cost_excuses_one_arm_only(tmp_path, arms, cost, excused):
    figures = speeds(**dict.fromkeys(arms, 80) | {arms[0]: 100})
    with simulated(case_of(*arms, costs=[cost]), figures, tmp_path, noise=0.005) as (case, _):
        assert [arm for arm in arms[1:] if case[arm]["load"].does_not_regress()] == excused


def test_a_cost_for_an_unknown_arm_is_refused():
    with pytest.raises(TunegateError, match="Did you mean 'tuned'"):
        fakes.case(costs=[replace(COST, arm="tund")])


def test_each_figure_is_shown_under_its_own_arm(tmp_path):
    with simulated(fakes.case(), speeds(control=100, tuned=50), tmp_path, noise=0) as (case, claims):
        case.control["load"].gains(at_least=0.2, over="tuned")
    assert re.search("control 100 +tuned 50", closing_table(claims))


@pytest.mark.parametrize("halved", ["base", "head"])
def test_a_refresh_sees_a_halving_of_any_arm(cli, tmp_path, halved):
    def refresh(**figures):
        with simulated(case_of("base", "head"), speeds(**figures), tmp_path / "runs", noise=0) as (case, claims):
            run = case.loop.context.run
            run.start(RunSpec())
            assert case.head["load"].gains(at_least=0.1)
        run.update(finished=True, outcomes=[Outcome(test="t", status="passed", claims=claims)])
        return cli("baseline", "refresh", "--run", run.path)

    figures = {"base": 100, "head": 400}
    assert refresh(**figures).status == 0
    assert f"{halved}'s load output_throughput" in refresh(**figures | {halved: figures[halved] / 2}).err


def test_a_claim_can_have_a_tolerance_of_its_own(tmp_path):
    with simulated(fakes.case(), speeds(control=100, tuned=88), tmp_path) as (case, _):
        wide, usual = case.tuned["load"].does_not_regress(tolerance=0.3), case.tuned["load"].does_not_regress()
        for bad in (0, 5, -0.1):
            with pytest.raises(TunegateError, match="tolerance is a fraction"):
                case.tuned["load"].does_not_regress(tolerance=bad)
    assert (wide.verdict, wide.statement, usual.verdict) == ("pass", "is within 30% of control", "fail")


@pytest.mark.parametrize(
    ("control", "tuned", "stored_by", "verdict", "says"),
    [
        (70, 140, "slices", "pass", "within 50% of its baseline, and 5% of its ratio to control"),
        (120, 210, "slices", "fail", "tuned is at 1.7"),
        (40, 80, "slices", "fail", "control arm fell too"),
        (120, 210, "turns", "fail", "and 5% of its ratio"),
        (250, 200, "turns", "fail", "of control; it was at 2.0"),
    ],
)
def test_a_baseline_holds_the_figure_loosely_and_the_ratio_sharply(tmp_path, control, tuned, stored_by, verdict, says):
    case = fakes.case(baseline_tolerance=0.5)
    builds = dict.fromkeys(case.arms, Build(source="/engine", digest="aaaa"))
    store_baseline(tmp_path, case, speeds(control=100, tuned=200), noise=0.003, rig=stored_by, builds=builds)
    world = {"baselines": tmp_path, "noise": 0.003, "rig": "slices", "builds": builds}
    with simulated(case, speeds(control=control, tuned=tuned), tmp_path, **world) as (experiment, _):
        claim = experiment.tuned["load"].holds_baseline()
    assert claim.verdict == verdict
    assert says in explain(claim)


def test_a_wide_tolerance_for_the_figure_leaves_the_ratio_sharp(tmp_path):
    store_baseline(tmp_path, fakes.case(), speeds(control=100, tuned=200))
    with simulated(fakes.case(), speeds(control=100, tuned=150), tmp_path, baselines=tmp_path) as (case, _):
        assert case.tuned["load"].holds_baseline(tolerance=0.5).verdict == "fail"
        assert case.tuned["load"].holds_baseline(tolerance=0.5, ratio_tolerance=0.4)


def test_a_ratio_that_cannot_be_checked_is_not_passed(tmp_path):
    store_baseline(tmp_path, fakes.case(), speeds(control=100, tuned=200))
    figures = speeds(control=100, tuned=200, other=100)
    with simulated(case_of(*figures), figures, tmp_path, baselines=tmp_path) as (case, _):
        with pytest.raises(UnavailableError, match="too few launches of tuned beside other"):
            case.tuned["load"].holds_baseline(against="other")
        case.rig.check = lambda parts: Obstacles({"control": UnavailableError("not installed")})
        with pytest.raises(UnavailableError, match="control, which cannot run"):
            case.tuned["load"].holds_baseline()


def test_a_resume_does_not_erase_a_forbidden_line(tmp_path):
    logs = {"tuned": lambda index: "illegal memory access\n" if index < 3 else "ready\n"}
    world = {"logs": logs, "crashes": {("tuned", 1), ("tuned", 2)}, "run": Run(tmp_path)}
    verdicts = []
    for _ in range(2):
        with simulated(fakes.case(), {}, tmp_path, **world) as (case, _):
            verdicts.append(case.tuned.never_logs("illegal").verdict)
        Run(tmp_path).case("fake").set_aside_invalid()
    assert verdicts == ["invalid", "fail"]


def test_a_long_first_block_ends_at_a_pair_once_the_budget_is_spent(tmp_path):
    knob = Knob("-x", {arm: arm for arm in "abcdef"}, "load")
    deadline = time.time() + 2

    def slow_machine(slot, nth):
        time.sleep(max(0, deadline - time.time()))
        return 1

    world = {"planner": SweepPlanner(0), "deadline": deadline, "machine": slow_machine}
    with simulated(case_of(*knob.values, knob=knob), speeds(**dict.fromkeys(knob.values, 9)), tmp_path, **world) as (
        case,
        _,
    ):
        (claim,) = case.loop.ask([Ranks(knob=knob, limit=5)])
    assert (claim.verdict, claim.launches) == ("inconclusive", 2)


def test_the_review_leaves_alone_what_it_cannot_store():
    assert as_data(Resolves(arm="tuned", setting="n", value=4))["value"] == 4
    assert [as_data(Resolves(arm="tuned", setting="n", value=v)) for v in (pytest.approx(4), float("inf"))] == [{}, {}]
