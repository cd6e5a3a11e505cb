"""Two of llama.cpp's own defaults, sized for a busy machine with two cores."""

from tunegate import Arm, Case, Cost, Hardware, Task, Workload

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# One thread: with more, whichever arm meets a busy core loses.
COMMON = "--threads 1 --ctx-size 2048"

SLOTS = Case(
    "llamacpp_slots",
    hardware=Hardware("cpu"),
    arms={
        "control": Arm("llamacpp", MODEL, f"{COMMON} -np 1"),
        "tuned": Arm("llamacpp", MODEL, COMMON),
    },
    workloads={"burst": Workload(input_len=30, output_len=3, num_prompts=8, warmup=0)},
    tasks=[Task("drift", concurrency=4), Task("mmlu", n=8, protocol="one-token", concurrency=2)],
    costs=[Cost("burst", "median_tpot_ms", 4.0, "four streams share each step with each other's prompts")],
    tolerance=0.5,
    latency_tolerance=1.0,
    ready_timeout=120,
    launch_minutes=0.1,
)

UBATCH = Case(
    "llamacpp_ubatch",
    hardware=Hardware("cpu"),
    arms={
        "control": Arm("llamacpp", MODEL, f"{COMMON} -ub 32"),
        "tuned": Arm("llamacpp", MODEL, COMMON),
    },
    workloads={"prefill": Workload(input_len=160, output_len=8, num_prompts=1, warmup=0)},
    tolerance=0.5,
    latency_tolerance=1.0,
    ready_timeout=120,
    launch_minutes=0.1,
)
