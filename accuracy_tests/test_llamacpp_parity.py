import pytest


@pytest.mark.parametrize("workload", ["decode", "wave"])
def test_slots_leave_the_replies_alone(slots, workload):
    assert slots.tuned[workload].writes_like("control")


@pytest.mark.parametrize("workload", ["prefill", "decode"])
def test_the_micro_batch_leaves_the_replies_alone(ubatch, workload):
    assert ubatch.tuned[workload].writes_like("control")


def test_the_prompt_cache_leaves_the_replies_alone(prompt_cache):
    assert prompt_cache.tuned["conversation"].writes_like("control")


@pytest.mark.needs("mmlu")
def test_mmlu_answer_distributions_agree(slots):
    # The built-in model scores at chance, so parity of its scores would be invalid.
    assert slots.tuned.answers("mmlu").agree("control")
