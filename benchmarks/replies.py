"""How often `writes_like` passes harmless and harmful changes to real llama.cpp. Each trial has other prompts."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from cases.llamacpp import COMMON, MODEL
from tunegate import Arm, Case, Hardware, Workload
from tunegate.experiment.arms import claims_about
from tunegate.experiment.loop import Context, Loop
from tunegate.experiment.rigs.engines import EngineRig, RigChoice
from tunegate.report.claims import notes
from tunegate.report.terminal import table
from tunegate.store.runs import Run

CHANGES = {
    "same": "",
    "fa_off": "-fa off",
    "ub_32": "-ub 32",
    "kv_8_bit": "-ctk q8_0 -ctv q8_0",
    "kv_4_bit": "-ctk q4_0 -ctv q4_0",
    "rope_10000": "--rope-freq-base 10000",
}


def trial(seed):
    # The control is last, so that its first launch scores all the others.
    arms = {name: Arm("llamacpp", MODEL, f"{COMMON} {args}") for name, args in (CHANGES | {"control": ""}).items()}
    load = Workload(input_len=64, output_len=12, num_prompts=4, prompt_kind="natural", warmup=0, seed=seed)
    case = Case("replies", hardware=Hardware("cpu"), arms=arms, workloads={"load": load}, same_against_same=True)
    with tempfile.TemporaryDirectory() as folder:
        context = Context(Run(Path(folder)))
        with context.held:
            loop = Loop(case, context, EngineRig(case, context, RigChoice.TURNS))
            return loop.settle([claims_about(loop, name)["load"].writes_like() for name in CHANGES])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    claims = defaultdict(list)
    for seed in range(1, parser.parse_args().trials + 1):
        for claim in trial(seed):
            claims[claim.arm].append(claim)
            print(seed, claim.arm, claim.verdict, claim.figures.tuned, claim.launches, *notes(claim)[:1], flush=True)
    rows = []
    for name, judged in claims.items():
        verdicts = [claim.verdict for claim in judged]
        distances = [claim.figures.tuned for claim in judged if claim.figures.tuned is not None]
        counts = [str(verdicts.count(verdict)) for verdict in ("pass", "fail", "inconclusive", "invalid")]
        rows.append([name, *counts, *(f"{of(distances):.4f}" for of in (min, median, max))])
    print(table(["change", "pass", "fail", "inconclusive", "invalid", "least distance", "median", "most"], rows))


if __name__ == "__main__":
    main()
