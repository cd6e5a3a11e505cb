"""Cases on the toy language model, which has the faults of both faulty engines."""

from pathlib import Path

from tunegate import Arm, Case, Hardware, Workload

COMMAND = f"{Path(__file__).with_name('subtly_faulty_engine.py')} --port {{server.port}} --step-ms 2"
BATCH = Workload(input_len=16, output_len=24, num_prompts=6, warmup=0)


def case(tuned, load=BATCH, control="", engine="subtly_faulty", **fields):
    command = COMMAND.replace("subtly_faulty", engine)
    arms = {
        name: Arm("custom", "toy", args, command=command) for name, args in (("control", control), ("tuned", tuned))
    }
    return Case("toy", hardware=Hardware("cpu"), arms=arms, workloads={"load": load}, **{"max_launches": 2, **fields})
