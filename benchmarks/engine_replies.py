"""`writes_like` on real vLLM and SGLang. After `make engines`, with TUNEGATE_INSTALL_VLLM and _SGLANG set:

pytest -m cpu benchmarks/engine_replies.py --tunegate-rig=turns --tunegate-launches=1
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from cases.llamacpp import MODEL
from tunegate import Arm, Case, Hardware, Workload
from tunegate.plugin import case_fixture

NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
VLLM = Arm("vllm", MODEL, "--max-model-len 2048 --enforce-eager", env={"VLLM_CPU_KVCACHE_SPACE": "1"})
ON_CPU = "--device cpu --attention-backend torch_native --context-length 2048 --max-total-tokens 16384"
SGLANG = Arm("sglang", MODEL, ON_CPU, env={"OMP_NUM_THREADS": "1"})
NATURAL = Workload(input_len=32, output_len=16, num_prompts=4, prompt_kind="natural", warmup=0)
WORKLOADS = {
    "batch": replace(NATURAL, output_len=56),
    "prefix": replace(NATURAL, prefix_len=160, max_concurrency=2),
    "chat": Workload(input_len=96, output_len=8, num_prompts=3, turns=3, warmup=0),
    "sampled": replace(NATURAL, extra_body={"temperature": 0.8, "top_p": 0.95}),
}


def beside(control, **arms):
    # The control is last, so that its first launch scores the others.
    arms |= {"control": control}
    return case_fixture(Case(control.engine, hardware=Hardware("cpu"), arms=arms, workloads=WORKLOADS))


vllm = beside(
    VLLM,
    no_cache=replace(VLLM, args=[*VLLM.args, "--no-enable-prefix-caching"]),
    ngram=replace(VLLM, args=[*VLLM.args, "--speculative-config", json.dumps(NGRAM)]),
    faulty=replace(VLLM, env={**VLLM.env, "PYTHONPATH": str(Path(__file__).with_name("batch_fault"))}),
)
sglang = beside(SGLANG, no_cache=replace(SGLANG, args=[*SGLANG.args, "--disable-radix-cache"]))


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("arm", ["no_cache", "ngram", "faulty"])
def test_vllm(vllm, arm, workload):
    """The faulty arm is meant to fail on batch and prefix."""
    assert vllm[arm][workload].writes_like()


@pytest.mark.parametrize("workload", WORKLOADS)
def test_sglang(sglang, workload):
    assert sglang.no_cache[workload].writes_like()
