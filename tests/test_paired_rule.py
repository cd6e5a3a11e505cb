import math
import random
from collections import Counter
from statistics import fmean

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import machines
from benchmarks.error_rates import paired
from tests.support import fakes
from tests.support.simulation import launches_of, simulated, speeds
from tunegate import TunegateError, compare
from tunegate.stats import robust, verdicts

figures = st.floats(1.01, 1000).filter(lambda value: not value.is_integer())
blocks = st.lists(st.tuples(figures, figures), min_size=2, max_size=16)


def rates(machine, drop, trials=600):
    draw = random.Random(1)
    found, pairs = zip(*(paired(machine, drop, draw) for _ in range(trials)), strict=True)
    return Counter({name: count / trials for name, count in Counter(found).items()}), fmean(pairs)


def test_error_rates_on_nightly_noise(data):
    machine = machines.nightly(data / "outside/nightly/atom_nightly_perf.csv")
    slowed = rates(machine, 0.05)[0]
    assert (slowed["fail"] >= 0.85, slowed["pass"] <= 0.05) == (True, True)
    assert rates(machine, 0)[0]["fail"] <= 0.01


def test_an_unchanged_engine_is_passed_in_few_pairs():
    unchanged, pairs = rates(machines.normal(0.015), 0)
    assert (unchanged["pass"] >= 0.99, pairs <= 4.5) == (True, True)


@pytest.mark.parametrize("machine", [machines.two_speeds(0.2, 0.2), machines.wandering(0.02)])
def test_error_rates_on_restless_machines(machine):
    slowed = rates(machine, 0.05)[0]
    assert (slowed["fail"] >= 0.8, slowed["pass"] <= 0.05) == (True, True)
    assert rates(machine, 0)[0]["fail"] <= 0.015


@pytest.mark.parametrize("wild", [0.3, 0.7, 1.5, 3])
@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(("ratio", "verdict"), [(1, "pass"), (0.92, "fail")])
def test_one_wild_launch_neither_decides_nor_blocks(wild, place, ratio, verdict):
    draw = random.Random(0)
    control = [draw.gauss(100, 0.7) for _ in range(8)]
    tuned = [draw.gauss(100, 0.7) * ratio * (wild if n == place else 1) for n in range(8)]
    looks = (compare(control[:n], tuned[:n], paired=True).verdict for n in range(1, 9))
    assert next(look for look in looks if look != "inconclusive") == verdict


def test_the_machine_cancels_only_in_pairs():
    control = [100.2, 61.0, 140.3, 82.1, 118.9]
    tuned = [value * loss for value, loss in zip(control, [0.9, 0.905, 0.897, 0.902, 0.899], strict=True)]
    assert compare(control, tuned).verdict == "inconclusive"
    found = compare(control, tuned, paired=True)
    assert (found.verdict, found.ratio) == ("fail", pytest.approx(0.9, abs=0.002))


@pytest.mark.parametrize("seed", range(5))
def test_the_suite_applies_this_very_rule(tmp_path, seed):
    with simulated(fakes.case(), speeds(control=100, tuned=96), tmp_path, seed=seed) as (case, _):
        claim = case.tuned["load"].does_not_regress()
        control, tuned = (
            [each.measurements["load"].metrics["output_throughput"] for each in launches_of(case) if each.arm == arm]
            for arm in ("control", "tuned")
        )
    by_the_function = compare(control, tuned, paired=True)
    assert claim.verdict == by_the_function.verdict
    assert claim.ratio == pytest.approx(by_the_function.ratio)
    assert (claim.low, claim.high) == by_the_function.shown
    assert compare(control[:-1], tuned[:-1], paired=True).verdict == "inconclusive"


def test_more_workloads_need_more_proof_for_an_alarm_and_no_less_for_a_pass(tmp_path):
    def blocks(count, tuned):
        workloads = dict.fromkeys(["load", *(f"other{n}" for n in range(1, count))], fakes.LOAD)
        with simulated(fakes.case(workloads=workloads), speeds(control=100, tuned=tuned), tmp_path) as (experiment, _):
            return experiment.tuned["load"].does_not_regress().launches

    assert blocks(2, tuned=100) == blocks(16, tuned=100)
    assert blocks(2, tuned=93) < blocks(16, tuned=93)


def test_the_grid_agrees_with_plain_integration():
    logs = numpy.array([0.01, -0.02, 0.015, 0.3, 0.0])
    centres, scales = numpy.linspace(-1, 1, 8001), numpy.geomspace(0.005, 1, 120)
    density = stats.t.pdf(logs, 3, centres[:, None, None], scales[:, None]).prod(axis=2).sum(axis=1)
    expected = numpy.interp([0.01, 0.5, 0.99], density.cumsum() / density.sum(), centres)
    found = robust.posterior(numpy.exp(logs).tolist())
    low, high = found.bounds(0.01, 0.01)
    assert numpy.log([low, found.ratio, high]) == pytest.approx(expected, abs=0.002)


@given(blocks, st.floats(0.001, 1000))
def test_units_and_the_order_of_blocks_change_nothing(pairs, unit):
    control, tuned = zip(*pairs, strict=True)
    one = compare(control, tuned, paired=True)
    other = compare([x * math.pi * unit for x in control[::-1]], [x * math.pi * unit for x in tuned[::-1]], paired=True)
    assert 0 < one.low < one.ratio < one.high < math.inf
    assert (other.ratio, other.low) == pytest.approx((one.ratio, one.low), rel=1e-3)


@given(blocks)
def test_swapping_the_arms_and_the_direction_mirrors_the_interval(pairs):
    control, tuned = zip(*pairs, strict=True)
    one, other = compare(control, tuned, paired=True), compare(tuned, control, paired=True, higher_is_better=False)
    assert (1 / other.high, 1 / other.low) == pytest.approx((one.low, one.high), rel=1e-3)


def test_whole_numbers_that_agree_by_chance_prove_no_gain():
    beats = verdicts.gain(0, True)
    assert verdicts.judge_pairs([(12, 11)] * 3, beats).verdict == "inconclusive"
    assert verdicts.judge_pairs([(12, 11)] * 6, beats).verdict == "pass"


@pytest.mark.parametrize(
    ("control", "tuned", "message"),
    [
        ([1, 2], [1], "as many launches"),
        ([], [], "at least one"),
        ([1] * 17, [1] * 17, "up to 16"),
        ([1, 0], [1, 1], "positive"),
    ],
)
def test_bad_pairs_are_refused(control, tuned, message):
    with pytest.raises(TunegateError, match=message):
        compare(control, tuned, paired=True)


@pytest.mark.parametrize("pairs", [3, 4, 8, 16])
def test_a_supported_tolerance_is_passed_19_times_in_20(pairs):
    draw, tolerance = random.Random(0), verdicts.supported_tolerance(0.03, pairs)

    def passes():
        tuned = [math.exp(draw.gauss(0, 0.03)) for _ in range(pairs)]
        looks = (compare([1.0] * n, tuned[:n], tolerance=tolerance, paired=True).verdict for n in range(2, pairs + 1))
        return next((look for look in looks if look != "inconclusive"), None) == "pass"

    assert sum(passes() for _ in range(300)) >= 0.93 * 300
