import pytest

WORKLOADS = ["summ", "chat"]
LATENCIES = ["median_ttft_ms", "median_tpot_ms"]
TUNED_FRACTION = 0.88
# A build with the original patch prints these without the bracketed prefix, so the patterns leave it out.
CAPPING = r"Capping chunked_prefill_size at 4096 for Gemma4\w+ \(was (?P<was>8192)"
BUMPING = r"Bumping mem_fraction_static from (?P<was>0\.\d+) to 0\.88 for Gemma4\w+"
ANY_OVERRIDE = "Capping chunked_prefill_size|Bumping mem_fraction_static"

# The KV pool limits summ. Quoted, a pool that was 28% larger gave 34.5% more throughput, or 1.2 times as much.
# Over today's stock the pool grows by 12% on an 80 GB card and by 7% on a 94 GB card, so expect gains of 14% and
# 8.6%. Those are calculated, so half is claimed.
GAIN_ON_80_GB, GAIN_ON_94_GB = 0.07, 0.04
# The quoted 34.5% is a single run. The pools hold 11 whole requests against 9, which is 22% more.
PUBLISHED_GAIN = 0.2
# Expect 11 or 12 requests against 10 or 11, so a tie is healthy. This allows one fewer.
PEAK_TOLERANCE = 0.15


def engines_own_fraction(gemma4):
    """Beside the tuned chunk: 0.874 on an 80 GB card, and 0.893 on a 94 GB card."""
    return gemma4.small_chunk.setting("mem_fraction_static")


@pytest.mark.needs
def test_a_moe_model_is_left_alone(gemma4):
    assert gemma4.moe.resolves("chunked_prefill_size", 8192)
    assert gemma4.moe.never_logs(ANY_OVERRIDE)


@pytest.mark.needs
def test_explicit_values_are_left_alone(gemma4):
    assert gemma4.explicit.resolves("chunked_prefill_size", 8192)
    assert gemma4.explicit.resolves("mem_fraction_static", 0.778)
    assert gemma4.explicit.never_logs(ANY_OVERRIDE)


@pytest.mark.needs("summ")
def test_summ_still_gains_over_todays_stock(gemma4):
    gain = GAIN_ON_80_GB if engines_own_fraction(gemma4) < TUNED_FRACTION else GAIN_ON_94_GB
    assert gemma4.tuned["summ"].gains("output_throughput", at_least=gain, over="control")


@pytest.mark.needs("chat")
def test_chat_does_not_lose_to_todays_stock(gemma4):
    assert gemma4.tuned["chat"].does_not_regress("output_throughput", against="control")


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("metric", LATENCIES)
def test_latency_stays_within_its_declared_costs_of_todays_stock(gemma4, workload, metric):
    assert gemma4.tuned[workload].does_not_regress(metric, against="control")


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_replies_under_load_are_those_of_todays_stock(gemma4, workload):
    # The tuning changes how the long prompts are cut up, and MMLU's questions are too short to meet that.
    assert gemma4.tuned[workload].writes_like("control")


@pytest.mark.needs("summ")
def test_the_published_gain_reproduces(gemma4):
    assert gemma4.tuned["summ"].gains("output_throughput", at_least=PUBLISHED_GAIN, over="published")


@pytest.mark.needs("chat")
def test_the_published_cost_is_not_exceeded(gemma4):
    assert gemma4.tuned["chat"].does_not_regress("median_tpot_ms", against="published")


@pytest.mark.parametrize("workload", WORKLOADS)
def test_throughput_holds_its_baseline(gemma4, workload):
    # An H100 on PCIe, or text that the draft model guesses less well, misses the quoted figures in every arm.
    assert gemma4.tuned[workload].holds_baseline("output_throughput", witness="published")


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_gap_to_vllm_does_not_widen(gemma4, workload):
    assert gemma4.tuned[workload].holds_gap("output_throughput", to="vllm")


@pytest.mark.needs("summ")
def test_about_as_many_requests_run_at_once(gemma4):
    assert gemma4.tuned["summ"].does_not_regress("peak_running_requests", tolerance=PEAK_TOLERANCE)


@pytest.mark.needs
def test_the_chunk_is_capped_and_logged(gemma4):
    assert gemma4.tuned.logs(CAPPING, unlike="control")
    assert gemma4.tuned.resolves("chunked_prefill_size", 4096)


@pytest.mark.needs
def test_the_fraction_is_raised_and_logged_only_from_below(gemma4):
    own = engines_own_fraction(gemma4)
    if own < TUNED_FRACTION:
        assert gemma4.tuned.logs(BUMPING, unlike="control")
    else:
        assert gemma4.tuned.never_logs("Bumping mem_fraction_static")
    assert gemma4.tuned.resolves("mem_fraction_static", max(own, TUNED_FRACTION))


@pytest.mark.needs
@pytest.mark.parametrize("untuned", ["control", "published"])
def test_the_kv_pool_grows(gemma4, untuned):
    assert gemma4.tuned.raises("kv_cache_tokens", over=untuned)
