import pytest

from cases.deepseek_v4 import DEFAULT, OLD_DEFAULT, THRESHOLD, TOLERANCE


@pytest.mark.needs
def test_the_effective_default(deepseek):
    assert deepseek.tuned.resolves(THRESHOLD, DEFAULT)


@pytest.mark.needs
def test_an_explicit_value_is_respected(deepseek):
    assert deepseek.control.resolves(THRESHOLD, OLD_DEFAULT)


@pytest.mark.parametrize("metric", ["output_throughput", "median_ttft_ms", "median_tpot_ms"])
def test_the_default_is_near_the_old_one(deepseek, metric):
    assert deepseek.tuned["long"].does_not_regress(metric)


def test_the_default_is_near_the_best(deepseek):
    assert deepseek.tuned["long"].is_near_best("output_throughput", within=0.05)


def test_the_default_keeps_its_place_beside_its_neighbour(deepseek):
    # The quoted shares do not show which arm has moved, so the neighbour may catch up.
    assert deepseek.tuned["long"].holds_gap("output_throughput", to="at_2048", tolerance=TOLERANCE, may_tie=True)


def test_decode_steps_fall_under_the_threshold(disaggregated):
    # A decode server that had to prefill would count each prompt as a step over the threshold.
    # Nothing is claimed of prefill, where vLLM counts a prompt whole however many steps it takes.
    assert disaggregated.tuned["long"].measures("decode.steps_under_threshold", at_least=0.99)
