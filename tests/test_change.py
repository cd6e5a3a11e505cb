"""The rule that decides whether a figure changes between two conditions."""

import math
import random
from itertools import repeat

import pytest

from tunegate.stats.change import Harmless, find_change

NAMES = ["duration", "ttft", "tpot"]


def outcome(seed, noise, change=0.0):
    """What was found when `change` is added to the logarithm of ttft, and the trials that it took."""
    draws, trials = random.Random(seed), []

    def trial(shift):
        trials.append(shift)
        return {name: math.exp(draws.gauss(shift if name == "ttft" else 0, noise)) for name in NAMES}

    harmless = dict.fromkeys(NAMES, Harmless.within(1.01))
    found = find_change(map(trial, repeat(0)), map(trial, repeat(change)), lambda: harmless)
    return found, len(trials)


def test_a_quiet_machine_needs_one_trial_of_each_kind():
    assert outcome(0, noise=0.001) == (None, 2)


@pytest.mark.parametrize("noise", [0.005, 0.02, 0.2])
def test_noise_is_seldom_taken_for_a_change(noise):
    assert sum(outcome(seed, noise)[0] is not None for seed in range(1000)) <= 3


@pytest.mark.parametrize("noise", [0.003, 0.02])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_change_of_eight_times_the_noise_is_found_with_its_direction(noise, sign):
    found = [outcome(seed, noise, sign * 8 * noise)[0] for seed in range(200)]
    right = [each for each in found if each and each[0] == "ttft" and sign * math.log(each[1]) > 0]
    assert len(right) >= 198
