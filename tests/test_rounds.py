import json
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fakes
from tests.support.in_process import run_session, write_suite
from tests.support.simulation import SimulatedRig, Timing, baseline_of, launches_of, simulated, speeds
from tunegate import Workload
from tunegate.claims import rounds as claims
from tunegate.claims.repeats import Repeats
from tunegate.experiment import forecast
from tunegate.load.job import Job, Tokenised
from tunegate.load.rounds import combined
from tunegate.load.traffic import Schedule
from tunegate.model.records import Launch, Measurement
from tunegate.readers.workloads import content_of
from tunegate.stats.rounds import MAX_ROUNDS, noises_of, rounds_for
from tunegate.store import baselines
from tunegate.store.records import write_record


@pytest.mark.parametrize(
    ("start", "duration", "proportion", "rounds"),
    [(40, 0.7, 1, 6), (40, 0.7, 4, 13), (40, 0.7, 0.01, 1), (40, 39.7, 1, 1), (40, 19.7, 100, 3), (1.5, 0, 9, 1)],
)
def test_rounds_follow_the_costs_and_the_noises(start, duration, proportion, rounds):
    assert rounds_for(start, {"load": duration}, {"load": proportion}) == {"load": rounds}


@given(st.floats(0, 1e4), st.dictionaries(st.sampled_from("abc"), st.tuples(st.floats(0, 1e3), st.floats(0, 1e3))))
def test_later_rounds_never_take_longer_than_the_start(start, loads):
    durations = {name: duration for name, (duration, _) in loads.items()}
    rounds = rounds_for(start, durations, {name: proportion for name, (_, proportion) in loads.items()})
    assert all(1 <= count <= MAX_ROUNDS for count in rounds.values())
    assert sum((rounds[name] - 1) * durations[name] for name in loads) <= start


def test_the_two_noises_are_told_apart():
    draw = random.Random(0)
    blocks = [[level + draw.gauss(0, 0.04) for _ in range(4)] for level in (draw.gauss(0.3, 0.02) for _ in range(2000))]
    found = noises_of([blocks])
    assert math.sqrt(found.within) == pytest.approx(0.04, rel=0.05)
    assert math.sqrt(found.between) == pytest.approx(0.02, rel=0.08)


def test_rounds_come_back_if_two_agreed_by_luck():
    proportion = noises_of([[[0, 0], [0], [0], [0.3], [0]]]).proportion
    assert rounds_for(30, {"load": 2}, {"load": proportion})["load"] > 1


def test_a_launchs_figures_fit_each_other_and_keep_the_worst_gap():
    slow = Measurement(metrics={"total_output_tokens": 60, "duration": 3, "output_throughput": 20, "max_itl_ms": 900})
    fast = Measurement(metrics={"total_output_tokens": 60, "duration": 1, "output_throughput": 60, "max_itl_ms": 10})
    assert combined([slow, fast]).metrics == {
        "total_output_tokens": 60,
        "duration": 2,
        "output_throughput": 30,
        "max_itl_ms": 900,
    }


def test_a_problem_in_any_round_spoils_the_load():
    spoiled = combined([Measurement(metrics={"duration": 1}), Measurement(metrics={}, problems=["it broke"])])
    assert spoiled.problems == ["in round 2, it broke"]


def requests_of(workload, round, natural=None):
    job = Job(url="", model="", workload=workload, content=content_of(workload), natural=natural, round=round)
    return [(session.at, request) for session in Schedule(job).timed for request in session.requests]


TEXT = Tokenised(tokens=random.Random(0).choices(range(50), k=2000))


@pytest.mark.parametrize(
    ("fields", "natural"),
    [({}, None), ({"text_prompts": True}, None), ({"prefix_len": 16}, None), ({"prompt_kind": "natural"}, TEXT)],
)
def test_a_later_round_has_the_same_lengths_and_times_and_new_prompts(fields, natural):
    workload = Workload(input_len=32, output_len=16, num_prompts=40, range_ratio=0.5, request_rate=5, **fields)
    rounds = [requests_of(workload, number, natural) for number in range(4)]
    shapes = [[(at, request.input_len, request.output_len) for at, request in each] for each in rounds]
    assert shapes == [shapes[0]] * 4
    starts = [{request.prompt()[:40] for _, request in each} for each in rounds]
    assert len(set().union(*starts)) == sum(map(len, starts))
    if natural:
        assert all(len(json.loads(request.prompt())) == request.input_len for _, request in rounds[3])


def test_a_files_prompts_get_a_new_start_in_each_round(tmp_path):
    (tmp_path / "p.jsonl").write_text('{"prompt": "Hello there"}')
    workload = Workload(prompts_file=str(tmp_path / "p.jsonl"), output_len=4)
    prompts = [json.loads(requests_of(workload, number)[0][1].prompt()) for number in range(3)]
    assert prompts[0] == "Hello there"
    assert len(set(prompts)) == 3
    assert all(prompt.endswith("Hello there") for prompt in prompts)


def rounds_of(launch):
    return len(launch.measurements["load"].rounds) or 1


def test_rounds_save_blocks_and_are_never_counted_as_blocks(tmp_path):
    blocks = {}
    for start in (0, 60):
        for seed in range(8):
            world = {"noise": 0.003, "seed": seed, "timing": Timing(start, within=0.04)}
            with simulated(fakes.case(), speeds(control=100, tuned=100), tmp_path, **world) as (case, _):
                claim = case.tuned["load"].does_not_regress()
                assert claim.launches == len(launches_of(case)) / 2
                blocks[start] = blocks.get(start, 0) + claim.launches
    assert blocks[60] < 0.5 * blocks[0]


def test_rounds_stop_where_the_noise_lies_between_launches(tmp_path):
    world = {"noise": 0.05, "timing": Timing(10, within=0.003)}
    with simulated(fakes.case(), speeds(control=100, tuned=100), tmp_path, **world) as (case, _):
        case.loop.settle([Repeats(arms=["control", "tuned"], count=6)])
        assert rounds_of(launches_of(case)[0]) == 5
        assert rounds_of(launches_of(case)[-1]) == 1
        assert claims.proportion(case.loop.evidence(), "load", ["output_throughput"]) < 0.1


class Warming(SimulatedRig):
    """Every round but the first is 30% faster."""

    def measure(self, arm, index, slot):
        (first,) = super().measure(arm, index, slot).values()
        later = Measurement(metrics={"output_throughput": 1.3 * first.metrics["output_throughput"], "duration": 1})
        return {"load": combined([Measurement(metrics=first.metrics | {"duration": 1}), *[later] * 3])}


def test_warm_rounds_hide_no_loss_against_a_baseline_and_raise_no_baseline(tmp_path, monkeypatch):
    case, stored = fakes.case(), tmp_path / "baselines"
    with simulated(case, speeds(control=100, tuned=100), tmp_path, noise=0.003) as (then, _):
        write_record(baselines.path_of(stored, "cpu", case.name), baseline_of(then, 6))
    monkeypatch.setattr("tests.support.simulation.SimulatedRig", Warming)
    with simulated(case, speeds(control=90, tuned=90), tmp_path, noise=0.003, baselines=stored) as (today, _):
        claim = today.tuned["load"].holds_baseline()
        assert claim.verdict == "fail"
        assert claim.tuned == pytest.approx(90, rel=0.01)
        assert baseline_of(today, 2).samples("tuned", "load", "output_throughput")[0] == pytest.approx(90, rel=0.01)


@pytest.mark.parametrize("rig", ["turns", "slices"])
def test_an_engine_that_starts_slowly_serves_several_rounds_of_new_prompts(real_loop, rig):
    loop = real_loop(fakes.case(control="-np 1 --start-seconds 3", tuned="--start-seconds 3"), rig)
    loop.settle([Repeats(arms=["control", "tuned"], count=1)])
    control, tuned = loop.evidence().history
    assert rounds_of(control) == rounds_of(tuned) > 1
    assert control.measurements["load"].metrics["completed"] == 2
    assert {reply.request for reply in control.replies["load"]} >= {"0.0", f"0.0 of round {rounds_of(control)}"}
    first, second = ([str(each["prompt"]) for each in sent if each.get("stream")] for sent in fakes.requests())
    assert sorted(first) == sorted(second)
    assert len(set(first)) == len(first) == 2 * rounds_of(control)


TWO_LOADS = "fakes.case(workloads={'load': fakes.LOAD, 'other': fakes.LOAD}, max_launches=4)"


@pytest.mark.parametrize(("order", "blocks_with_other"), [(1, 2), (-1, 4)])
def test_a_workload_is_served_until_no_test_is_left_that_needs_it(tmp_path, order, blocks_with_other):
    served = []

    class Watched(SimulatedRig):
        def run(self, block, progress, cancelled):
            self.figures = {arm: dict.fromkeys(block.workloads, loads["load"]) for arm, loads in self.figures.items()}
            served.append(block.workloads)
            return super().run(block, progress, cancelled)

    tests = [
        "def test_quick(case): assert case.tuned['other'].gains(at_least=0.1)",
        "def test_slow(case): is_open(case)",
    ]
    write_suite(tmp_path, "\n".join(tests[::order]), TWO_LOADS)
    run_session(tmp_path, rig=Watched)
    assert len(served) == 4
    assert sum("other" in workloads for workloads in served) == blocks_with_other


def test_the_time_left_counts_later_blocks_and_never_stands_still(monkeypatch):
    clock = [0]
    monkeypatch.setattr(forecast.time, "monotonic", lambda: clock[0])
    earlier = [Launch(engine="", arm="a", index=1, started="", seconds=10)]
    three_blocks, last = (forecast.Forecast([["a", "b"]], likely, earlier, math.inf) for likely in (6, 2))
    clock[0] = 5
    assert str(three_blocks) == "5 s into this block, likely 55 s to the verdict"
    clock[0] = 80
    assert str(last) == "80 s into this block, likely 20 s to the verdict"
    clock[0] = 240
    assert str(last) == "4 min into this block, likely 60 s to the verdict"


def test_after_a_claim_on_a_log_every_load_is_still_served(tmp_path):
    case = fakes.case(workloads={"load": fakes.LOAD, "other": fakes.LOAD})
    figures = {arm: {name: {"output_throughput": 100} for name in case.workloads} for arm in case.arms}
    with simulated(case, figures, tmp_path, timing=Timing(0, 0), logs={"tuned": "capped"}) as (case, _):
        assert case.tuned["other"].measures("output_throughput")
        assert case.tuned.logs("capped")
        case.loop.expect([])
        assert case.tuned["load"].does_not_regress()
        assert all("other" in launch.measurements for launch in launches_of(case))
