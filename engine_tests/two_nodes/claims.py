"""The micro-batch case, with a relay on one node and real llama.cpp on the other. test_slurm.py runs it."""

import sys
from dataclasses import replace
from pathlib import Path

from cases.llamacpp import UBATCH
from tunegate import Hardware, Process
from tunegate.plugin import case_fixture

RELAY = [sys.executable, Path(__file__).with_name("relay.py"), "{relay.port}", "{engine.url}"]
PROCESSES = [Process("relay", command=RELAY), Process("engine", node=1)]
case = case_fixture(
    replace(
        UBATCH,
        name="two_nodes",
        workloads={"prefill": UBATCH.workloads["prefill"]},
        hardware=Hardware("cpu", nodes=2),
        arms={name: replace(arm, processes=PROCESSES) for name, arm in UBATCH.arms.items()},
    )
)


def test_the_default_micro_batch_beats_a_small_one(case):
    assert case.tuned["prefill"].gains("output_throughput", at_least=0.2)
    assert case.tuned.logs("n_ubatch += 512")
