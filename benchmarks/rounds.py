"""Error rates with rounds and without, by seeded simulation. From the root: python -m benchmarks.rounds"""

import argparse
import math
import random
from statistics import fmean, harmonic_mean

from benchmarks import machines
from benchmarks.error_rates import MACHINES, VERDICTS, shares
from benchmarks.machines import Machine
from tests.support import h100
from tests.support.simulation import Timing
from tunegate import compare
from tunegate.report.terminal import table
from tunegate.stats.rounds import noises_of, rounds_for

# In seconds, about as for vLLM on a CPU.
START, ROUND = 40, 2


def one_claim(machine: Machine, share: float, drop: float, draw: random.Random, *, repeats: bool) -> tuple[str, float]:
    """The verdict, and its minutes. `share` of a one-round launch's variance is that of the round."""
    launches, control, tuned, blocks, seconds = machine(draw), [], [], [], 0
    # Rounds have the same kind of noise as launches.
    rounds = machine(draw)
    for pairs in range(1, 17):
        known = noises_of([blocks])
        count = rounds_for(START * repeats, {"": ROUND}, {"": known.proportion if known else 1})[""]
        levels = [math.sqrt(1 - share) * next(launches) for _ in range(2)]
        both = [[level + math.sqrt(share) * next(rounds) for _ in range(count)] for level in levels]
        theirs, ours = both if pairs % 2 else both[::-1]
        blocks.append([one - other for one, other in zip(ours, theirs, strict=True)])
        control.append(harmonic_mean(map(math.exp, theirs)))
        tuned.append((1 - drop) * harmonic_mean(map(math.exp, ours)))
        seconds += 2 * (START + count * ROUND)
        if (verdict := compare(control, tuned, paired=True).verdict) != "inconclusive":
            break
    return verdict, seconds / 60


def claims(trials: int, noises: dict[str, Machine]) -> None:
    rows = []
    for name, machine in noises.items():
        for share, repeats in ((0, False), (0.5, False), (0.5, True), (0.9, False), (0.9, True), (0.1, True)):
            row = [name, f"{share:.0%}", "yes" if repeats else "no"]
            for drop in (0, 0.05):
                draw = random.Random(0)
                results = [one_claim(machine, share, drop, draw, repeats=repeats) for _ in range(trials)]
                row += [*shares([verdict for verdict, _ in results])[:2], f"{fmean(m for _, m in results):.1f}"]
            rows.append(row)
    header = ("unchanged: pass", "fail", "minutes", "5% drop: pass", "fail", "minutes")
    print(table(("noise", "within", "rounds", *header), rows), end="\n\n")


def whole_case(trials: int) -> None:
    """A launch takes 8 minutes with its loads, or its start alone takes 15. Half of the variance is a round's."""
    figures = h100.todays_figures()["control"]
    loads = sum(80 * 1000 / metrics["output_throughput"] for metrics in figures.values())
    half, rows = 0.015 / math.sqrt(2), []
    for start in (8 * 60 - loads, 15 * 60):
        runs = [h100.run(seed, noise=half, timing=Timing(start, half)) for seed in range(trials)]
        cost = [f"{fmean(run.launches for run in runs):.1f}", f"{fmean(run.minutes for run in runs):.0f}"]
        rows.append([f"{start:.0f} s", f"{loads:.0f} s", *shares([run.verdict for run in runs]), *cost])
    print(table(("H100 case: start", "loads", *VERDICTS, "launches", "minutes"), rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=4000, help="For one claim. The case gets fewer.")
    parser.add_argument("--nightly", help="As for benchmarks.error_rates.")
    options = parser.parse_args()
    claims(options.trials, ({"nightly": machines.nightly(options.nightly)} if options.nightly else {}) | MACHINES)
    whole_case(options.trials // 16)


if __name__ == "__main__":
    main()
