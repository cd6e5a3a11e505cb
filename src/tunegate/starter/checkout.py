"""Compares two builds of the engine under the same settings: the base commit's, and a pull request's.

`tunegate gate measure` makes both with ci/build-engine.sh, and sets TUNEGATE_INSTALL_BASE and _HEAD.
"""

from dataclasses import replace

import pytest

from tunegate import Arm, Case, Hardware, Task, Workload
from tunegate.plugin import case_fixture

ENGINE = Arm("llamacpp", "HuggingFaceTB/SmolLM2-135M-Instruct", "--threads 1 --ctx-size 2048")

CHECKOUT = Case(
    "checkout",
    hardware=Hardware("cpu"),  # or Hardware("h100", gpus=2)
    arms={"control": replace(ENGINE, install="base"), "tuned": replace(ENGINE, install="head")},
    workloads={"mixed": Workload(input_len=160, output_len=16, num_prompts=1, warmup=0)},
    # With a model that scores above chance, add Task("mmlu") and assert answers("mmlu").match("control").
    tasks=[Task("drift")],
    # `tunegate ab --same --case THIS_FILE:CHECKOUT` tells what your machine supports.
    tolerance=0.05,
    latency_tolerance=0.15,
)
case = case_fixture(CHECKOUT)


@pytest.mark.parametrize("metric", ["output_throughput", "median_ttft_ms", "median_tpot_ms"])
def test_no_regression(case, metric):
    assert case.tuned["mixed"].does_not_regress(metric)


@pytest.mark.needs("drift")
def test_parity(case):
    assert case.tuned.answers("drift").agree("control")
