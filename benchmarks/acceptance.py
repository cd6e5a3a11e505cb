"""The acceptance length of n-gram speculation on real vLLM, with natural text and with random ids.

After `make engines`: TUNEGATE_INSTALL_VLLM=.engines/vllm pytest -m cpu benchmarks/acceptance.py
"""

import json

import pytest

from cases.llamacpp import MODEL
from tunegate import Arm, Case, Hardware, Workload
from tunegate.plugin import case_fixture

DRAFTED = 3
NGRAM = {"method": "ngram", "num_speculative_tokens": DRAFTED, "prompt_lookup_min": 2, "prompt_lookup_max": 4}
VLLM = Arm(
    "vllm",
    MODEL,
    f"--max-model-len 2048 --dtype float32 --enforce-eager --speculative-config '{json.dumps(NGRAM)}'",
    env={"VLLM_CPU_KVCACHE_SPACE": "1"},
)
WORKLOADS = {
    kind: Workload(input_len=256, output_len=64, num_prompts=16, warmup=0, prompt_kind=kind)
    for kind in ("natural", "random")
}
case = case_fixture(Case("prompts", hardware=Hardware("cpu"), arms={"vllm": VLLM}, workloads=WORKLOADS))


@pytest.mark.parametrize("workload", WORKLOADS)
def test_acceptance_length(case, workload):
    assert case.vllm[workload].measures("accept_length", at_least=1, at_most=1 + DRAFTED)
