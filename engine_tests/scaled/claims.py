"""The H100 tests themselves, and a few more. test_h100_case.py runs them and checks their verdicts."""

import os

import pytest

from accuracy_tests import test_gemma4_parity
from cases.deepseek_v4 import THRESHOLD
from engine_tests.scaled.cards import MIB_OF_80_GB
from perf_tests.test_gemma4_dense import *  # noqa: F403
from perf_tests.test_gemma4_dense import BUMPING, CAPPING


@pytest.mark.needs("mmlu")
def test_tuned_matches_control(gemma4):
    test_gemma4_parity.test_tuned_matches_control(gemma4)


@pytest.mark.needs
def test_the_real_arguments_resolve_on_a_nested_config(gemma4):
    assert gemma4.nested.resolves("chunked_prefill_size", 4096)
    assert gemma4.nested.resolves("speculative_algorithm", "FROZEN_KV_MTP")
    assert gemma4.nested.logs(CAPPING, unlike="moe")
    # The real arguments leave less for the pool than the tiny model's, so the engine's own choice differs.
    if os.environ["H100_MIB"] == str(MIB_OF_80_GB):
        assert gemma4.nested.logs(BUMPING, unlike="moe")
        assert gemma4.nested.resolves("mem_fraction_static", 0.88)
    else:
        assert gemma4.nested.never_logs("Bumping mem_fraction_static")
        assert gemma4.nested.resolves("mem_fraction_static", 0.893)


@pytest.mark.needs
def test_the_threshold_is_read_back(gemma4):
    assert gemma4.vllm.resolves(THRESHOLD, 512)


@pytest.mark.needs("drift")
def test_the_tuning_keeps_distributions(gemma4):
    assert gemma4.tuned.answers("drift").agree("control")
