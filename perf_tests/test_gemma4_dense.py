import pytest

WORKLOADS = ["summ", "chat"]
# A build with the original patch prints these without the bracketed prefix, so the patterns leave it out.
CAPPING = r"Capping chunked_prefill_size at 4096 for Gemma4\w+ \(was (?P<was>8192)"
BUMPING = r"Bumping mem_fraction_static from (?P<was>0\.\d+) to 0\.88 for Gemma4\w+"
ANY_OVERRIDE = "Capping chunked_prefill_size|Bumping mem_fraction_static"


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
def test_summ_gains(gemma4):
    assert gemma4.tuned["summ"].gains("output_throughput", at_least=0.2)


@pytest.mark.needs("chat")
def test_chat_does_not_lose(gemma4):
    assert gemma4.tuned["chat"].does_not_regress("output_throughput")


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("metric", ["median_ttft_ms", "median_tpot_ms"])
def test_latency_stays_within_its_declared_costs(gemma4, workload, metric):
    assert gemma4.tuned[workload].does_not_regress(metric)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_throughput_holds_its_baseline(gemma4, workload):
    assert gemma4.tuned[workload].holds_baseline("output_throughput")


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_gap_to_vllm_does_not_widen(gemma4, workload):
    assert gemma4.tuned[workload].holds_gap("output_throughput", to="vllm")


@pytest.mark.needs("summ")
def test_more_requests_run_at_once(gemma4):
    assert gemma4.tuned["summ"].gains("peak_running_requests", at_least=0)


@pytest.mark.needs
@pytest.mark.parametrize("line", [CAPPING, BUMPING], ids=["chunk", "fraction"])
def test_the_override_is_logged_by_the_tuned_arm_alone(gemma4, line):
    assert gemma4.tuned.logs(line, unlike="control")


@pytest.mark.needs
@pytest.mark.parametrize(("setting", "value"), [("chunked_prefill_size", 4096), ("mem_fraction_static", 0.88)])
def test_the_tuned_value_is_in_effect(gemma4, setting, value):
    assert gemma4.tuned.resolves(setting, value)


@pytest.mark.needs
def test_the_kv_pool_grows(gemma4):
    assert gemma4.tuned.raises("kv_cache_tokens", over="control")
