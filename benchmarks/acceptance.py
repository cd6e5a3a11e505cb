"""Natural text against random ids, on the three real engines. After `make engines`, with their installs set:

pytest -m cpu benchmarks/acceptance.py --tunegate-rig=turns
"""

import json

import pytest

from cases.llamacpp import COMMON, MODEL
from tunegate import Arm, Case, Hardware, Workload
from tunegate.plugin import case_fixture

PROMPTS, LENGTH = 16, 256
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 2, "prompt_lookup_max": 4}
ARMS = {
    "llamacpp": Arm("llamacpp", MODEL, f"{COMMON} -np 4"),
    "sglang": Arm(
        "sglang",
        MODEL,
        "--device cpu --attention-backend torch_native --context-length 2048 --max-total-tokens 8192",
        env={"OMP_NUM_THREADS": "1"},
    ),
    "vllm": Arm(
        "vllm",
        MODEL,
        f"--max-model-len 2048 --enforce-eager --speculative-config '{json.dumps(NGRAM)}'",
        env={"VLLM_CPU_KVCACHE_SPACE": "1"},
    ),
}
WORKLOADS = {
    kind: Workload(input_len=LENGTH, output_len=64, num_prompts=PROMPTS, max_concurrency=4, prompt_kind=kind)
    for kind in ("natural", "random")
}
case = case_fixture(Case("prompts", hardware=Hardware("cpu"), arms=ARMS, workloads=WORKLOADS))
pytestmark = pytest.mark.parametrize("workload", WORKLOADS)


@pytest.mark.parametrize("engine", ARMS)
def test_the_server_counts_exactly_the_tokens_that_were_asked_for(case, engine, workload):
    assert case[engine][workload].measures("total_input_tokens", at_least=PROMPTS * LENGTH, at_most=PROMPTS * LENGTH)


def test_acceptance_length(case, workload):
    assert case.vllm[workload].measures("accept_length", at_least=1, at_most=1 + NGRAM["num_speculative_tokens"])
