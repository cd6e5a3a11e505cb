import pytest

from tests.support import h100


def test_the_quoted_figures_pass_at_least_95_times_in_100():
    assert sum(not h100.run(seed).unproved for seed in range(100)) >= 95


def test_eight_gpus_take_at_most_two_fifths_of_the_time_of_two():
    on_two, on_eight = ([h100.run(seed, slots=slots) for seed in range(20)] for slots in (1, 4))
    assert sum(run.verdict == "pass" for run in on_eight) >= 19
    assert sum(run.minutes for run in on_eight) <= 0.4 * sum(run.minutes for run in on_two)


def changed(workload, metric, value):
    figures = h100.quoted_figures()
    figures["tuned"][workload][metric] = value
    return {"figures": figures}


@pytest.mark.parametrize(
    ("fault", "tests"),
    [
        (
            changed("summ", "output_throughput", 316),
            ["test_summ_gains", "test_throughput_holds_its_baseline summ", "test_the_gap_to_vllm_does_not_widen summ"],
        ),
        (
            changed("chat", "median_tpot_ms", 29.3 * 1.4),
            ["test_latency_stays_within_its_declared_costs median_tpot_ms chat"],
        ),
        (changed("summ", "peak_running_requests", 9), ["test_more_requests_run_at_once"]),
        (
            {"log": h100.CAPPING},
            [f"test_the_override_is_logged_by_the_tuned_arm_alone {h100.test_gemma4_dense.BUMPING}"],
        ),
    ],
)
def test_the_right_test_fails(fault, tests):
    assert h100.run(0, **fault).unproved == dict.fromkeys(tests, "fail")
