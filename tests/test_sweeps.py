import pytest

from tests.support import fakes
from tests.support.simulation import SimulatedRig, order_of, simulated, speeds
from tunegate import Knob, TunegateError, Workload
from tunegate.claims.sweep import Ranks
from tunegate.cli.traffic import main_metric
from tunegate.cli.vary import split_values
from tunegate.model.records import Measurement, Trial
from tunegate.report.results import result_of
from tunegate.studies.sweep import SweepPlanner


def sweep(folder, figures, metric=None, limits=None, **world):
    workload = Workload(input_len=8, output_len=4, num_prompts=2, goodput=limits or {})
    knob = Knob("-x", {arm: arm for arm in figures}, "load", metric or main_metric(workload))
    case = fakes.case(arms={arm: fakes.arm() for arm in figures}, knob=knob, workloads={"load": workload})
    with simulated(case, figures, folder, planner=SweepPlanner(world.get("seed", 0)), **world) as (experiment, _):
        (claim,) = experiment.loop.ask([Ranks(knob=knob, limit=5)])
        return result_of(claim), [set(block) for block in order_of(experiment).split()]


def test_equal_values_seldom_have_a_winner(tmp_path):
    """benchmarks/sweep_winners.py has the rate."""
    claims = [sweep(tmp_path, speeds(**dict.fromkeys("abcdef", 100)), seed=seed)[0] for seed in range(10)]
    assert sum(bool(claim.winner) for claim in claims) <= 1
    assert "no value of -x is shown to be the best" in claims[0].statement


def test_the_winner_meets_the_runner_up_again_on_fresh_blocks(tmp_path):
    claim, blocks = sweep(tmp_path, speeds(a=50, b=100, c=75), noise=0.003)
    assert (claim.winner, blocks) == ("b", [set("abc"), set("abc"), set("bc"), set("bc")])


def test_a_lead_that_was_luck_is_not_confirmed(tmp_path):
    class Lucky(dict):
        launches = 0

        def items(self):
            self.launches += 1
            return [("output_throughput", 150 if self.launches <= 2 else 99)]

    claim, _ = sweep(tmp_path, speeds(a=100) | {"b": {"load": Lucky()}}, noise=0.003)
    assert (claim.winner, "is best at" in claim.statement) == ("", False)


def figures(**arms):
    names = ("output_throughput", "request_goodput", "median_ttft_ms", "startup_seconds")
    return {arm: {"load": dict(zip(names, values, strict=True))} for arm, values in arms.items()}


TRADE = figures(a=(100, 2, 300, 20), b=(70, 5, 100, 20), c=(50, 0, 900, 10))


@pytest.mark.parametrize(
    ("given", "winner"), [({}, "a"), ({"limits": {"ttft": 200}}, "b"), ({"metric": "startup_seconds"}, "c")]
)
def test_a_sweep_ranks_under_the_limits_or_by_the_metric(tmp_path, given, winner):
    assert sweep(tmp_path, TRADE, noise=0.003, **given)[0].winner == winner


def test_without_limits_the_winners_cost_in_latency_is_shown(tmp_path):
    claim, _ = sweep(tmp_path, TRADE, noise=0)
    assert claim.notes == ["a costs 200.0% in median_ttft_ms: 300, against 100 at b."]


def test_a_sweep_fails_where_no_value_meets_the_limits(tmp_path):
    claim, _ = sweep(tmp_path, figures(a=(9, 0, 9, 9), b=(9, 0, 9, 9)), limits={"ttft": 1})
    assert (claim.verdict, claim.statement) == ("fail", "no value of -x met the limits")


@pytest.mark.parametrize(
    ("listed", "values"),
    [
        ("1, 2", ["1", "2"]),
        (r"1\,2,3", ["1,2", "3"]),
        ("'1,2',\"3,4\"", ["1,2", "3,4"]),
        ('{"a": [1, 2], "b": "},"},{}', ['{"a": [1, 2], "b": "},"}', "{}"]),
    ],
)
def test_values_may_hold_commas(listed, values):
    assert split_values(listed) == values


def test_an_open_bracket_is_refused():
    with pytest.raises(TunegateError, match="do not match"):
        split_values("[1,2")


def test_a_value_that_was_too_fast_to_measure_leaves_the_best_unknown(tmp_path, monkeypatch):
    too_short = Measurement(
        metrics={}, problems=["too short"], trials=[Trial(rate=9, requests=9, share_within_limits=1)]
    )
    measure = SimulatedRig.measure
    monkeypatch.setattr(
        SimulatedRig, "measure", lambda rig, arm, *more: measure(rig, arm, *more) or {"load": too_short}
    )
    claim, _ = sweep(tmp_path, speeds(a=50, b=100) | {"c": {}}, noise=0.003)
    assert (claim.verdict, claim.winner, "the best is unknown" in claim.notes[0]) == ("invalid", "", True)


def test_a_goodput_that_falls_to_zero_fails(tmp_path):
    with simulated(fakes.case(), figures(control=(9, 5, 1, 1), tuned=(9, 0, 1, 1)), tmp_path) as (case, _):
        claim = case.tuned["load"].does_not_regress("request_goodput")
    assert (claim.verdict, claim.launches, claim.tuned) == ("fail", 2, 0)
