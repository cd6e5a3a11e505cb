import pytest

from cases.gemma4_dense import H100
from tests.support import h100
from tunegate.experiment.plan import as_lines, plan_for
from tunegate.model.specs import RunSpec

STOCK_GAIN, PUBLISHED_GAIN = "test_summ_still_gains_over_todays_stock", "test_the_published_gain_reproduces"
CHUNK, FRACTION = "test_the_chunk_is_capped_and_logged", "test_the_fraction_is_raised_and_logged_only_from_below"
LATENCY = "test_latency_stays_within_its_declared_costs_of_todays_stock"
AGAINST_THE_BASELINE = ["test_throughput_holds_its_baseline summ", "test_the_gap_to_vllm_does_not_widen summ"]


@pytest.mark.parametrize("card", [80, 94])
def test_a_healthy_machine_passes_at_least_97_times_in_100(card):
    assert sum(not h100.run(seed, card=card).unproved for seed in range(100)) >= 97


def test_eight_gpus_take_at_most_two_fifths_of_the_time_of_two():
    on_two, on_eight = ([h100.run(seed, slots=slots) for seed in range(20)] for slots in (1, 4))
    assert sum(run.verdict == "pass" for run in on_eight) >= 19
    assert sum(run.minutes for run in on_eight) <= 0.4 * sum(run.minutes for run in on_two)


@pytest.mark.parametrize(
    "faster", [["vllm"], ["control", "published", "tuned"], ["control", "published", "tuned", "vllm"]]
)
def test_engines_that_have_become_faster_than_the_quoted_ones_pass(faster):
    figures = h100.todays_figures()
    for arm in faster:
        h100.scaled(figures, arm, 1.5)
    assert h100.run(0, figures=figures).unproved == {}


def slower(*arms):
    figures = h100.todays_figures()
    for arm in arms:
        h100.scaled(figures, arm, 0.7)
    return figures


def test_a_machine_that_is_slower_than_the_quoted_one_fails_nothing():
    unproved = h100.run(0, figures=slower("control", "published", "tuned", "vllm")).unproved
    assert unproved == {f"test_throughput_holds_its_baseline {name}": "inconclusive" for name in ("summ", "chat")}


def test_an_sglang_that_is_slower_in_every_arm_fails_beside_vllm():
    failed = failures(h100.run(0, figures=slower("control", "published", "tuned")))
    assert failed == {f"test_the_gap_to_vllm_does_not_widen {name}" for name in ("summ", "chat")}


def test_a_score_far_above_the_quoted_one_passes():
    assert h100.run(0, accuracy=0.896).unproved == {}


def changed(workload, metric, value):
    figures = h100.todays_figures()
    figures["tuned"][workload][metric] = value
    return {"figures": figures}


def with_the_tuning_off():
    figures = h100.todays_figures()
    # The launch differs in one setting of no consequence, or the comparisons would be invalid and not failed.
    settings = h100.CARDS[80]["control"] | {"log_level": "debug"}
    return {"figures": figures | {"tuned": figures["control"]}, "tuned": settings, "log": ""}


@pytest.mark.parametrize(
    ("fault", "tests"),
    [
        (changed("summ", "output_throughput", 316), [STOCK_GAIN, PUBLISHED_GAIN, *AGAINST_THE_BASELINE]),
        (
            changed("chat", "median_tpot_ms", 29.3 * 1.5),
            [f"{LATENCY} median_tpot_ms chat", "test_the_published_cost_is_not_exceeded"],
        ),
        (changed("summ", "peak_running_requests", 8), ["test_about_as_many_requests_run_at_once"]),
        ({"log": h100.CAPPING}, [FRACTION]),
        ({"card": 94, "log": h100.CAPPING + h100.BUMPING}, [FRACTION]),
        ({"accuracy_loss": 0.06}, ["test_tuned_matches_control", "test_tuned_matches_vllm"]),
    ],
)
def test_the_right_test_fails(fault, tests):
    assert h100.run(0, **fault).unproved == dict.fromkeys(tests, "fail")


def failures(run):
    return {test for test, verdict in run.unproved.items() if verdict == "fail"}


def test_with_the_tuning_off_its_gain_and_its_settings_fail():
    failed = failures(h100.run(0, **with_the_tuning_off()))
    assert failed >= {STOCK_GAIN, CHUNK, FRACTION, "test_the_kv_pool_grows control"}
    assert not [test for test in failed if "matches" in test or "left_alone" in test or "chat" in test]


def test_a_tuned_arm_that_is_10_percent_slower_fails_on_speed_alone():
    failed = failures(h100.run(0, figures=h100.scaled(h100.todays_figures(), "tuned", 0.9)))
    assert failed >= {STOCK_GAIN, "test_chat_does_not_lose_to_todays_stock"}
    assert not failed & {CHUNK, FRACTION, "test_tuned_matches_control", "test_the_kv_pool_grows control"}


def test_the_plan_brackets_the_launches_of_a_quiet_and_a_very_noisy_machine():
    assert "8 to 96 launches" in "".join(as_lines([plan_for(RunSpec(), H100, H100.workloads)]))
    assert 8 <= h100.run(0).launches <= 20 < 64 < h100.run(0, noise=0.3).launches <= 96
