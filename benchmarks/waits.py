"""Whether the default rig gives the answer of turns for an arm that waits, on the fake engine.

Run from the repository root: python -m benchmarks.waits [--arms 2 6] [--by sleeping spinning] [--shares 0.05 0.2 0.5]
"""

import argparse
import os
import tempfile
from itertools import product
from pathlib import Path

from tests.support import fakes
from tunegate import Workload
from tunegate.experiment.arms import claims_about
from tunegate.experiment.loop import Context, Loop
from tunegate.experiment.rigs.engines import EngineRig, RigChoice
from tunegate.model.findings import Verdict
from tunegate.model.metrics import GUARDED
from tunegate.report.results import Result, result_of
from tunegate.store.runs import Run

PREFILL_MS, STEP_MS, TOKENS = 80, 15, 8
COMPUTES = f"--works-by computing --prefill-ms {PREFILL_MS} --step-ms {STEP_MS}"
LOAD = Workload(input_len=8, output_len=TOKENS, num_prompts=3, max_concurrency=1, warmup=0)


def judge(arms: int, waits: str, rig: RigChoice, folder: Path) -> tuple[list[Result], str]:
    """The claims that the arm which waits does not regress, and the rig of their last block."""
    others = {f"other{number}": fakes.arm(f"{COMPUTES} -np {number + 5}") for number in range(arms - 2)}
    everyone = {"control": fakes.arm(f"{COMPUTES} -np 1"), "tuned": fakes.arm(f"{COMPUTES} {waits}"), **others}
    case = fakes.case(arms=everyone, workloads={"load": LOAD})
    context = Context(Run(folder))
    with context.held:
        loop = Loop(case, context, EngineRig(case, context, rig))
        claims = [claims_about(loop, "tuned")["load"].does_not_regress(metric) for metric in GUARDED]
        # Claims on the other arms keep them in the blocks.
        company = [claims_about(loop, name)["load"].does_not_regress(GUARDED[0]) for name in others]
        judged = loop.settle([*claims, *company])[: len(claims)]
        return list(map(result_of, judged)), loop.folder.launches()[-1].rig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", type=int, nargs="+", default=[2, 6])
    parser.add_argument("--by", nargs="+", default=["sleeping", "spinning"])
    parser.add_argument("--shares", type=float, nargs="+", default=[0.05, 0.2, 0.5])
    settings = parser.parse_args()
    cells = list(product(settings.arms, settings.by, settings.shares, ["prefill", "decode"]))
    wrong_passes = outside = 0
    for arms, by, share, phase in cells:
        wait = (PREFILL_MS + TOKENS * STEP_MS) * share / (1 - share)
        where = f"--prefill-wait-ms {wait}" if phase == "prefill" else f"--step-wait-ms {wait / (TOKENS - 1)}"
        with tempfile.TemporaryDirectory() as folder:
            os.environ["FAKE_TRACES"] = folder
            default, rig = judge(arms, f"--waits-by {by} {where}", RigChoice.AUTO, Path(folder, "default"))
            turns, _ = judge(arms, f"--waits-by {by} {where}", RigChoice.TURNS, Path(folder, "turns"))
        remarks = []
        for ours, theirs in zip(default, turns, strict=True):
            is_wrong_pass = ours.verdict is Verdict.PASS and theirs.verdict is Verdict.FAIL
            is_outside = not theirs.low <= ours.ratio <= theirs.high
            wrong_passes += is_wrong_pass
            outside += is_outside
            flags = " WRONG PASS" * is_wrong_pass + " OUTSIDE" * is_outside
            remarks.append(
                f"{ours.verdict} {ours.ratio:.3f} against {theirs.verdict} {theirs.low:.3f} to {theirs.high:.3f}{flags}"
            )
        print(f"{arms} arms, {by} {share:.0%} in {phase}, in {rig}: {'; '.join(remarks)}", flush=True)
    print(f"Of {len(cells) * len(GUARDED)} claims, {wrong_passes} passed where turns failed.")
    print(f"{outside} ratios were outside the interval of turns.")


if __name__ == "__main__":
    main()
