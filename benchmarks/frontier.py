"""`holds_frontier` on the built-in llama.cpp: pytest -m cpu benchmarks/frontier.py --tunegate-rig=slices

Three slots serve up to three streams as four do, and then fall behind. So the test is meant to fail, on c4 alone.
"""

from cases.llamacpp import MODEL
from tunegate import Arm, Case, Hardware, Workload
from tunegate.plugin import case_fixture

ARMS = {name: Arm("llamacpp", MODEL, f"--threads 1 -np {slots}") for name, slots in (("control", 4), ("tuned", 3))}
LOADS = {f"c{n}": Workload(input_len=2, output_len=24, num_prompts=n, max_concurrency=n) for n in (1, 2, 3, 4)}
case = case_fixture(Case("few_slots", hardware=Hardware("cpu"), arms=ARMS, workloads=LOADS, tolerance=0.1))


def test_the_frontier_holds(case):
    assert case.tuned.holds_frontier()
