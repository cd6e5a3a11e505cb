"""The H100 case, scaled down to two cores."""

import json
import os
from dataclasses import replace
from pathlib import Path

from cases import gemma4_dense as real
from tunegate import Arm, Hardware, Task, Workload
from tunegate.plugin import case_fixture

MODEL = "tiny/gemma-4-dense"
AS_H100 = {
    "PYTHONPATH": str(Path(__file__).parents[1] / "in_engine"),
    "H100_MIB": os.environ["H100_MIB"],
    "OMP_NUM_THREADS": "1",
}
ON_CPU = (
    "--device cpu --load-format dummy --context-length 2048 --random-seed 0 --max-running-requests 80 "
    # Gemma-4 refuses torch_native by name, but falls back to it without AMX, and it cannot index a split pool.
    "--attention-backend intel_amx --disable-hybrid-swa-memory --decode-log-interval 4"
)
STOCK = Arm("sglang", MODEL, ON_CPU, env=AS_H100, adjustable=["attention_backend"])
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
VLLM = Arm(
    "vllm",
    MODEL,
    f"--load-format dummy --max-model-len 2048 --enforce-eager --speculative-config '{json.dumps(NGRAM)}'",
    env={"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_MULTI_STREAM_GEMM_TOKEN_THRESHOLD": "512"},
)


def resolved_on_cpu(arm):
    """The real arm's own arguments and model name."""
    return replace(arm, args=[*arm.args, "--device", "cpu"], env=AS_H100, resolve_only=True)


SCALED = replace(
    real.H100,
    hardware=Hardware("cpu"),
    arms={
        "control": STOCK,
        "tuned": replace(STOCK, tunings=real.TUNED.tunings),
        "published": replace(STOCK, args=[*STOCK.args, *real.AS_PUBLISHED]),
        "vllm": VLLM,
        "small_chunk": replace(STOCK, args=[*STOCK.args, "--chunked-prefill-size", "4096"], resolve_only=True),
        "moe": resolved_on_cpu(real.H100.arms["moe"]),
        "explicit": resolved_on_cpu(real.H100.arms["explicit"]),
        "nested": resolved_on_cpu(real.TUNED),
    },
    workloads={
        "summ": Workload(input_len=400, output_len=16, num_prompts=4, prompt_kind="natural"),
        "chat": Workload(input_len=50, output_len=50, num_prompts=4, prompt_kind="natural"),
    },
    tasks=[Task("mmlu", n=8, max_tokens=4), Task("drift")],
    max_launches=2,
    ready_timeout=600,
)
gemma4 = case_fixture(SCALED)
