"""Cases on the toy language model, which has the faults of both faulty engines."""

from pathlib import Path

from tunegate import Arm, Case, Hardware, Workload

COMMAND = f"{Path(__file__).with_name('subtly_faulty_engine.py')} --port {{server.port}} --step-ms 2"
BATCH = Workload(input_len=16, output_len=24, num_prompts=6, warmup=0)


def arm(args=""):
    return Arm("custom", "toy", args, command=COMMAND)


def case(tuned, load=BATCH, control="", **fields):
    arms = {"control": arm(control), "tuned": arm(tuned)}
    return Case("toy", hardware=Hardware("cpu"), arms=arms, workloads={"load": load}, **{"max_launches": 2, **fields})
