import pytest

# On prompts the arms use different attention kernels, whose ratio moves with the machine's state.
KERNEL_RATIO_TOLERANCE = 0.2


def test_automatic_slots_beat_one_slot(slots):
    assert slots.tuned["wave"].gains("output_throughput", at_least=0.5)


@pytest.mark.parametrize("metric", ["median_ttft_ms", "median_tpot_ms"])
def test_slots_keep_latency(slots, metric):
    assert slots.tuned["wave"].does_not_regress(metric)


@pytest.mark.parametrize("metric", ["output_throughput", "median_tpot_ms"])
def test_slots_cost_a_single_stream_nothing(slots, metric):
    assert slots.tuned["decode"].does_not_regress(metric)


def test_slots_hold_their_baseline(slots):
    assert slots.tuned["wave"].holds_baseline("output_throughput", ratio_tolerance=KERNEL_RATIO_TOLERANCE)


@pytest.mark.needs
def test_the_slot_override_is_logged_and_in_effect(slots):
    logged = slots.tuned.logs(r"n_parallel is set to auto, using n_parallel = (?P<slots>\d+)")
    assert logged
    assert slots.tuned.resolves("n_parallel", int(logged.values["slots"]))


@pytest.mark.needs
def test_the_slots_can_prefill_together(slots):
    # The gain comes from several prompts in one micro-batch, and is lost without flash attention.
    assert slots.tuned.resolves("n_ubatch", 512)
    assert slots.tuned.resolves("flash_attn", "enabled")


def test_the_default_micro_batch_beats_a_small_one(ubatch):
    assert ubatch.tuned["prefill"].gains("output_throughput", at_least=0.8)


def test_the_micro_batch_keeps_latency(ubatch):
    assert ubatch.tuned["prefill"].does_not_regress("median_ttft_ms")


@pytest.mark.parametrize("metric", ["output_throughput", "median_tpot_ms"])
def test_the_micro_batch_costs_decoding_nothing(ubatch, metric):
    assert ubatch.tuned["decode"].does_not_regress(metric)


def test_the_micro_batch_holds_its_baseline(ubatch):
    assert ubatch.tuned["prefill"].holds_baseline("output_throughput", ratio_tolerance=KERNEL_RATIO_TOLERANCE)


@pytest.mark.needs
def test_the_micro_batch_is_in_effect(ubatch):
    assert ubatch.tuned.resolves("n_ubatch", 512)
    assert ubatch.tuned.resolves("flash_attn", "enabled")
    assert ubatch.tuned.never_logs("failed to find a memory slot|Context size has been exceeded")


def test_the_prompt_cache_pays_off_on_conversations(prompt_cache):
    assert prompt_cache.tuned["conversation"].gains("output_throughput", at_least=0.3)


def test_the_prompt_cache_serves_the_earlier_turns(prompt_cache):
    assert prompt_cache.tuned["conversation"].measures("prefix_hit_rate", at_least=0.4)
    assert prompt_cache.control["conversation"].measures("prefix_hit_rate", at_most=0)
