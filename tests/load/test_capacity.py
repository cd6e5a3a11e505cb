"""The search, on a simulated queue: Poisson arrivals at slots that each take 25 ms a request."""

import heapq
import random

import pytest

from tunegate import Workload
from tunegate.load.capacity import MAX_TRIALS, find_capacity
from tunegate.load.job import Job, Result, Timing
from tunegate.report.capacity import curve
from tunegate.stats.capacity import keeps_growing

FIRST, LAST = 0.01, 0.025


def search(slots=8, limit=30, seed=0, client_limit=float("inf"), sheds=False, slowness=1, **fields):
    draw, loads = random.Random(seed), []
    first, last = FIRST * slowness, LAST * slowness

    def load(job):
        workload, now, timings = job.workload, 1.0, []
        free_at = [0.0] * slots
        loads.append(job)
        for number in range(workload.num_prompts):
            if workload.request_rate:
                now += draw.expovariate(workload.request_rate)
            elif workload.max_concurrency == 1:
                now += last
            start = max(now, free_at[0])
            if sheds and start - now > 0.02:
                timings.append(Timing(8, 2, sent=now, error="HTTP 429: busy"))
                continue
            heapq.heapreplace(free_at, start + last)
            times = {"sent": now, "first_token": start + first, "last_token": start + last, "send_delay": 0}
            times["is_follow_up"] = number % (workload.turns or 1) > 0
            timings.append(Timing(8, 2, input_tokens=8, output_tokens=2, events=2, **times))
        cpu_share = (workload.request_rate or 0) / client_limit * 0.9
        return [Result(timings=timings, started=1, cpu_share=cpu_share, mean_lag=0, worst_lag=0)]

    fields = {"input_len": 8, "output_len": 2, "num_prompts": 1000, "goodput": {"ttft": limit}} | fields
    return find_capacity(Job(url="", model="m", workload=Workload(capacity=True, **fields)), load), loads


# With one slot, the share that waits at most 20 ms is (1 - load) * exp(0.02 * rate). A million arrivals gave the other.
@pytest.mark.parametrize(("slots", "truth"), [(1, 11.2), (8, 274)])
def test_the_rate_is_close_to_the_truth(slots, truth):
    runs = [search(slots, seed=seed) for seed in range(10)]
    found = [measurement.metrics for measurement, _ in runs]
    assert sum(each["max_request_rate"] == pytest.approx(truth, rel=0.1) for each in found) >= 9
    assert sum(each["max_request_rate_low"] < truth < each["max_request_rate_high"] for each in found) >= 8
    assert all(len({job.salt for job in loads}) == len(loads) <= MAX_TRIALS + 2 for _, loads in runs)


def test_a_slow_server_gets_short_trials():
    found, loads = search(limit=3000, slowness=100, num_prompts=None)
    assert found.metrics["max_request_rate_low"] < 2.74 < found.metrics["max_request_rate_high"]
    assert sum(job.workload.num_prompts for job in loads) < 1500  # and not 9,020


def test_a_server_with_many_requests_under_way_gets_long_trials():
    found, loads = search(slots=800, limit=3000, slowness=100, num_prompts=None)
    assert found.metrics["max_request_rate"] == pytest.approx(800 / 2.5, rel=0.15)
    assert loads[-1].workload.num_prompts > 4000


def test_a_rate_whose_queue_is_still_growing_does_not_count():
    found, _ = search(limit=60_000)
    assert all(trial.share_within_limits == 1 for trial in found.trials)
    assert found.metrics["max_request_rate"] == pytest.approx(8 / LAST, rel=0.1)
    assert "the queue kept growing" in curve(found)


def test_conversations_that_outlast_a_trial_give_no_figure():
    found, _ = search(turns=4, think_time=3, request_rate=200)
    assert ("max_request_rate" in found.metrics, "too short" in found.problems[0]) == (False, True)


def test_a_request_that_is_shed_misses_the_limits():
    found, _ = search(limit=60_000, sheds=True)
    assert (found.problems, found.metrics["failed"] > 0) == ([], True)
    assert found.metrics["max_request_rate"] < 1.2 * 8 / LAST


@pytest.mark.parametrize(
    ("world", "answer"),
    [
        ({"limit": 5}, "No rate meets the limits of ttft 5 ms"),
        ({"client_limit": 150}, "The client saturated first"),
        ({"slots": 5000}, "The trials are too short"),
    ],
)
def test_a_search_that_cannot_tell_gives_a_plain_answer_and_no_figure(world, answer):
    found, _ = search(**world)
    assert (answer in found.problems[0], "max_request_rate" in found.metrics) == (True, False)


def test_waits_that_only_vary_are_no_growing_queue():
    draw = random.Random(0)
    flat = [[(n / 100, draw.expovariate(0.2)) for n in range(200)] for _ in range(200)]
    assert sum(map(keeps_growing, flat)) <= 2
    assert keeps_growing([(n / 100, n / 1000) for n in range(200)])


def test_bench_says_that_no_rate_meets_the_limits(cli, recorder):
    result = cli(*recorder.args, "--input-len=8", "--output-len=1", "--capacity", "--goodput=ttft:0")
    assert (result.status, result.json()["max_request_rate"]) == (3, None)
    assert result.json()["problems"][0].startswith("No rate meets the limits")
