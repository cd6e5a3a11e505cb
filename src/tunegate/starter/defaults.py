"""Guards one tuned default. Change the arms, the workload and the claims to your own.

Run it with: pytest -m cpu perf_tests
"""

from pathlib import Path

import pytest

from tunegate import Arm, Case, Hardware, Workload
from tunegate.plugin import case_fixture

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# In a file of its own, because the label gate takes it from the pull request, and this one from the base branch.
TUNING = Path(__file__).with_name("tuned-args.txt").read_text()

MICRO_BATCH = Case(
    "micro_batch",
    hardware=Hardware("cpu"),  # or Hardware("h100", gpus=2)
    arms={
        "control": Arm("llamacpp", MODEL, "--threads 1 --ctx-size 2048 -ub 32"),
        "tuned": Arm("llamacpp", MODEL, f"--threads 1 --ctx-size 2048 {TUNING}"),
    },
    workloads={
        "prefill": Workload(input_len=160, output_len=8, num_prompts=1, warmup=0),
        "decode": Workload(input_len=2, output_len=32, num_prompts=1, warmup=0),
    },
    # `tunegate ab --same --case THIS_FILE:MICRO_BATCH` tells what your machine supports.
    tolerance=0.05,
    latency_tolerance=0.15,
    baseline_tolerance=0.5,  # between runs, a shared CPU can lose half its speed
)
case = case_fixture(MICRO_BATCH)


def test_the_tuning_gains(case):
    assert case.tuned["prefill"].gains("output_throughput", at_least=0.4)


@pytest.mark.parametrize(("workload", "metric"), [("prefill", "median_ttft_ms"), ("decode", "median_tpot_ms")])
def test_latency_holds(case, workload, metric):
    assert case.tuned[workload].does_not_regress(metric)


def test_decoding_does_not_slow_down(case):
    assert case.tuned["decode"].does_not_regress("output_throughput")


def test_throughput_holds_its_baseline(case):
    # The arms use different kernels, whose ratio moves with the machine's state.
    assert case.tuned["prefill"].holds_baseline("output_throughput", ratio_tolerance=0.2)


def test_the_tuning_is_in_effect(case):
    assert case.tuned.resolves("n_ubatch", 512)
    assert case.tuned.logs(r"n_ubatch += 512", unlike="control")


@pytest.mark.parametrize("workload", MICRO_BATCH.workloads)
def test_the_replies_are_right(case, workload):
    assert case.tuned[workload].writes_like("control")


def test_nothing_else_is_far_worse(case):
    assert case.tuned.does_not_regress_elsewhere()
