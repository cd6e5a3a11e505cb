"""Three of llama.cpp's own defaults, sized for a busy machine with two cores."""

from tunegate import Arm, Case, Cost, Hardware, Task, Workload

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# One thread: with more, whichever arm meets a busy core loses.
COMMON = "--threads 1 --ctx-size 2048"
# Time slices cancel the machine between arms. Between runs, a shared machine can lose half its speed.
TOLERANCES = {"tolerance": 0.05, "latency_tolerance": 0.15, "baseline_tolerance": 0.5}
# One stream, on which neither default has a say. The arms then do the same work at the same moments.
DECODE = Workload(input_len=2, output_len=64, num_prompts=1, warmup=0)

SLOTS = Case(
    "llamacpp_slots",
    hardware=Hardware("cpu"),
    arms={
        "control": Arm("llamacpp", MODEL, f"{COMMON} -np 1"),
        "tuned": Arm("llamacpp", MODEL, COMMON),
    },
    workloads={
        # First, or the tuned arm would also pay for putting away the slots that the wave leaves idle.
        "decode": DECODE,
        # Staggered, so that the first prompt always starts alone. Sent at once, they race for the first step.
        "wave": Workload(input_len=24, output_len=4, num_prompts=4, request_rate=100, warmup=0),
    },
    tasks=[Task("mmlu", n=4, protocol="one-token", concurrency=2)],
    costs=[Cost("wave", "median_tpot_ms", 3.0, "four streams share each step: measured at up to 4 times one stream's")],
    ready_timeout=120,
    launch_minutes=0.1,
    **TOLERANCES,
)

UBATCH = Case(
    "llamacpp_ubatch",
    hardware=Hardware("cpu"),
    arms={
        "control": Arm("llamacpp", MODEL, f"{COMMON} -ub 32"),
        "tuned": Arm("llamacpp", MODEL, COMMON),
    },
    workloads={"prefill": Workload(input_len=160, output_len=8, num_prompts=1, warmup=0), "decode": DECODE},
    ready_timeout=120,
    launch_minutes=0.1,
    **TOLERANCES,
)

PROMPT_CACHE = Case(
    "llamacpp_prompt_cache",
    hardware=Hardware("cpu"),
    arms={
        "control": Arm("llamacpp", MODEL, f"{COMMON} --no-cache-prompt"),
        "tuned": Arm("llamacpp", MODEL, COMMON),
    },
    # Without the cache, each turn reads all the earlier ones again. A turn needs 64 new tokens: a smaller batch
    # takes a slower attention kernel, and with 60 the cache lost a quarter of the throughput.
    workloads={"conversation": Workload(input_len=64, output_len=2, num_prompts=3, turns=3, warmup=0)},
    ready_timeout=120,
    launch_minutes=0.1,
    **TOLERANCES,
)
