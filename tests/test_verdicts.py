import math
import random
from collections import Counter
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tunegate
from benchmarks.error_rates import accuracy, unpaired
from tests.support import fakes
from tests.support.simulation import simulated
from tunegate import TunegateError, compare
from tunegate.model.metrics import HIGHER_IS_BETTER
from tunegate.stats import verdicts
from tunegate.stats.parity import parity
from tunegate.stats.student import estimate

launches = st.lists(st.floats(1, 1000), min_size=2, max_size=8)


def test_the_public_names_are_pinned():
    names = "Arm Case Comparison Cost Hardware Knob Process Task TunegateError Workload compare"
    assert [getattr(tunegate, name).__name__ for name in tunegate.__all__] == names.split()


def test_one_launch_decides_nothing():
    found = compare([100], [10])
    assert (found.verdict, found.low, found.high) == ("inconclusive", 0, math.inf)


@pytest.mark.parametrize("metric", HIGHER_IS_BETTER)
def test_every_metric_has_its_direction(tmp_path, metric):
    figures = {"control": {"load": {metric: 6.5}}, "tuned": {"load": {metric: 15.5}}}
    with simulated(fakes.case(), figures, tmp_path) as (case, _):
        is_a_cost = metric.endswith(("_ms", "_seconds", "_mib", "_tokens", "_token"))
        assert case.tuned["load"].does_not_regress(metric).verdict == ("fail" if is_a_cost else "pass")


def test_the_direction_can_be_given():
    slow, fast = [15, 15.1, 14.9], [6, 6.05, 5.95]
    assert compare(fast, slow, higher_is_better=False).verdict == "fail"
    assert compare(fast, slow).verdict == "pass"


@pytest.mark.parametrize("bad", [[], [0, 1], [-1, 1], [math.nan, 1], [math.inf, 1], ["1", 1], [None, 1]])
@pytest.mark.parametrize("paired", [False, True])
def test_bad_numbers_are_refused(bad, paired):
    with pytest.raises(TunegateError, match="launch"):
        compare([1, 1], bad, paired=paired)


def test_the_interval_is_students():
    control, tuned = [100, 103, 98], [110, 104, 108, 107]
    logs = [[math.log(x) for x in group] for group in (tuned, control)]
    expected = [math.exp(bound) for bound in stats.ttest_ind(*logs).confidence_interval(0.95)]
    assert estimate(tuned, control).bounds(0.025, 0.025) == pytest.approx(expected)


@given(launches, launches, st.floats(0.001, 1000))
def test_units_and_order_change_nothing(control, tuned, unit):
    one, other = compare(control, tuned), compare([x * unit for x in control[::-1]], [x * unit for x in tuned])
    assert one.low <= one.ratio <= one.high
    assert (other.ratio, other.low) == pytest.approx((one.ratio, one.low), rel=1e-6)


def test_a_declared_cost_moves_the_line():
    pairs = [(115, 100.1), (114.5, 100.2), (114.7, 99.9), (114.9, 100)]
    assert verdicts.judge_pairs(pairs, verdicts.no_regression(0.05, False)).verdict == "fail"
    assert verdicts.judge_pairs(pairs, verdicts.no_regression(0.05, False, cost=0.147)).verdict == "pass"


def rates(noise, drop):
    draw = random.Random(1)
    found, counts = zip(*(unpaired(noise, drop, draw) for _ in range(2000)), strict=True)
    return {name: count / 2000 for name, count in Counter(found).items()}, fmean(counts)


def test_error_rates_of_the_unpaired_rule():
    unchanged, launches = rates(0.015, 0)
    assert unchanged.get("fail", 0) <= 0.01
    assert launches <= 4
    assert rates(0.015, 0.05)[0]["fail"] >= 0.93
    assert rates(0.03, 0)[0].get("fail", 0) <= 0.01
    assert rates(0.03, 0.05)[0]["pass"] <= 0.05


def test_error_rates_of_accuracy_parity():
    draw = random.Random(1)
    found = {drop: Counter(accuracy(drop, 0.02, draw) for _ in range(1000)) for drop in (0, 0.03, 0.05)}
    assert found[0]["fail"] <= 10
    assert found[0.03]["pass"] <= 100
    assert found[0.05]["fail"] >= 950


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=200))
def test_the_paired_interval_holds_the_difference(pairs):
    found = parity(*zip(*pairs, strict=True), margin=0.03)
    assert -1 <= found.low <= found.difference + 1e-9
    assert found.difference - 1e-9 <= found.high <= 1
