import math
import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import finding, machines
from tunegate.stats.shifts import LASTING, find_changes


def noisy(levels, deviation=0.007, seed=0):
    draw = random.Random(seed)
    return [level * math.exp(draw.gauss(0, deviation)) for level in levels]


def test_each_of_several_shifts_has_its_place_size_and_interval():
    shifts, creep = find_changes(noisy([100] * 20 + [95] * 15 + [85] * 15 + [102] * 10), 0.02)
    assert ([shift.index for shift in shifts], creep) == ([20, 35, 50], [])
    for shift, truth in zip(shifts, (0.95, 85 / 95, 1.2), strict=True):
        assert shift.low < shift.ratio < shift.high
        assert shift.ratio == pytest.approx(truth, abs=0.01)


@pytest.mark.parametrize("bad", [[0], [30], [59], [30, 31], [0, 1], [58, 59], [10, 30, 50]])
def test_a_bad_night_or_two_is_no_shift(bad):
    assert find_changes(noisy([10 if night in bad else 100 for night in range(60)]), 0.02) == ([], [])


def test_a_drop_shows_on_its_third_night():
    assert [shift.index for shift in find_changes(noisy([100] * 40 + [90] * 3), 0.02)[0]] == [40]


def test_a_shift_below_the_least_size_is_left_out():
    values = noisy([100] * 30 + [99] * 30, 0.001)
    assert [len(find_changes(values, least)[0]) for least in (0.02, 0.005)] == [0, 1]


@pytest.mark.parametrize("flat", [0, 30])
def test_a_slow_creep_is_flagged_and_is_not_cut_into_shifts(flat):
    shifts, (creep,) = find_changes(noisy([100] * flat + [100 - night / 6 for night in range(60)] + [90] * flat), 0.02)
    assert (shifts, creep.ratio) == ([], pytest.approx(0.9, abs=0.015))
    assert (creep.start, creep.end) == pytest.approx((flat, flat + 60), abs=12)


def test_a_shift_within_a_creep_is_found_at_its_own_size():
    (shift,), creep = find_changes(
        noisy([(100 - night / 6) * (0.8 if night >= 40 else 1) for night in range(80)]), 0.02
    )
    assert (shift.index, shift.ratio) == (40, pytest.approx(0.8, abs=0.02))
    assert creep


@given(st.lists(st.sampled_from([1e-20, 1, 1.01, 2, 1e20]) | st.floats(0.5, 2), max_size=50))
def test_any_series_gives_shifts_that_last_and_lie_within_it(values):
    shifts, creep = find_changes(values, 0.02)
    edges = [0, *(shift.index for shift in shifts), len(values)]
    assert not shifts or all(end - start >= LASTING for start, end in pairwise(edges))
    assert all(0 <= each.start < each.end < len(values) and each.ratio > 0 for each in creep)


def test_error_rates_on_nightly_noise(data):
    rates = finding.history_rates(machines.nightly(data / "outside/nightly/atom_nightly_perf.csv"), 200)
    assert rates["flat: any alarm"] <= 0.03
    assert rates["one 5% drop: placed within 2 points"] >= 0.8
