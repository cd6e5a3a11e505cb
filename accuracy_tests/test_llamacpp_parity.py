import pytest


@pytest.mark.needs("drift")
def test_next_token_distributions_agree(slots):
    assert slots.tuned.answers("drift").agree("control")


@pytest.mark.needs("mmlu")
def test_mmlu_answer_distributions_agree(slots):
    # The built-in model scores at chance, so parity of its scores would be invalid.
    assert slots.tuned.answers("mmlu").agree("control")
