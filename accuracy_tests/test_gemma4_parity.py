import pytest

pytestmark = pytest.mark.needs("mmlu")


def test_tuned_matches_control(gemma4):
    assert gemma4.tuned.answers("mmlu").match("control", margin=0.03)


def test_tuned_matches_vllm(gemma4):
    # Other kernels flip more answers by chance.
    assert gemma4.tuned.answers("mmlu").match("vllm", margin=0.06)


def test_tuned_matches_its_baseline(gemma4):
    assert gemma4.tuned.answers("mmlu").match_baseline(margin=0.03)


@pytest.mark.parametrize(("arm", "quoted"), [("control", 0.780), ("tuned", 0.780), ("vllm", 0.778)])
def test_the_score_is_not_far_below_the_quoted_one(gemma4, arm, quoted):
    # Only a floor: another harness gives this model 0.896. The draw is not the publication's either, and two draws
    # of 500 differ with a standard error of 0.026.
    assert gemma4[arm].answers("mmlu").score_about(quoted, within=0.06)
