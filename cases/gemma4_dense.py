"""Dense Gemma-4 on two H100s: SGLang as it is today, as it was published, and tuned; and vLLM as the reference."""

import json
import os
from dataclasses import replace

from tunegate import Arm, Case, Cost, Hardware, Task, Workload

MODEL = "google/gemma-4-31B-it"
DRAFT = "google/gemma-4-31B-it-assistant"
MOE_MODEL = "google/gemma-4-26B-A4B-it"

# Text only in every arm: the encoders would take memory from the KV pools being compared.
SERVING = "--tp-size 2 --attention-backend triton --max-running-requests 80 --language-model-only"
SPECULATION = (
    f"--speculative-algorithm NEXTN --speculative-draft-model-path {DRAFT} "
    "--speculative-num-steps 3 --speculative-num-draft-tokens 4 --speculative-eagle-topk 1"
)

STOCK = Arm("sglang", MODEL, f"{SERVING} {SPECULATION}")
# A build that carries the tuning itself needs no plugin.
TUNED = (
    replace(STOCK, install="patched")
    if os.environ.get("TUNEGATE_INSTALL_PATCHED")
    else replace(STOCK, tunings=["gemma4-dense"])
)
VLLM = Arm(
    "vllm",
    MODEL,
    [
        *("--tensor-parallel-size", "2", "--max-num-seqs", "80", "--language-model-only"),
        # The model's own 256k context needs more KV memory than there is, and vLLM then refuses to start.
        *("--max-model-len", "16384"),
        *("--speculative-config", json.dumps({"method": "mtp", "model": DRAFT, "num_speculative_tokens": 3})),
    ],
)
# What SGLang chose by itself when the tuning was published. Release 1.0.1 chooses a larger fraction.
AS_PUBLISHED = ["--chunked-prefill-size", "8192", "--mem-fraction-static", "0.778"]
QUOTED_COSTS = [
    Cost("chat", "median_tpot_ms", 0.147, "quoted: 29.3 to 33.6 ms, as larger decode batches step slower"),
    Cost("summ", "median_ttft_ms", 0.026, "quoted: 78.6 to 80.6 s, as a prompt takes two prefill steps"),
    Cost("chat", "median_ttft_ms", 0.023, "quoted: 2785 to 2848 ms, as prefill steps are smaller"),
]

H100 = Case(
    "gemma4_dense",
    hardware=Hardware("h100", gpus=2),
    arms={
        "control": STOCK,
        "tuned": TUNED,
        "published": replace(STOCK, args=[*STOCK.args, *AS_PUBLISHED]),
        "vllm": VLLM,
        # The fraction that the engine itself chooses beside the tuned chunk. It depends on the card.
        "small_chunk": replace(STOCK, args=[*STOCK.args, "--chunked-prefill-size", "4096"], resolve_only=True),
        "moe": replace(TUNED, model=MOE_MODEL, args=SERVING, resolve_only=True),
        "explicit": replace(TUNED, args=[*TUNED.args, *AS_PUBLISHED], resolve_only=True),
    },
    workloads={
        "summ": Workload(input_len=8000, output_len=1000, num_prompts=80, prompt_kind="natural"),
        "chat": Workload(input_len=1000, output_len=1000, num_prompts=80, prompt_kind="natural"),
    },
    tasks=[Task("mmlu", n=500, protocol="reasoning", concurrency=80)],
    # Today's stock lies between the published control and the tuning, so the quoted costs bound both comparisons.
    costs=[replace(cost, against=arm) for cost in QUOTED_COSTS for arm in ("control", "published")],
    latency_tolerance=0.08,
    quoted_tolerance=0.15,  # the quoted figures are single runs, on another machine and other prompts
    launch_minutes=8,
)
