"""Error rates with rounds and without, by seeded simulation. From the root: python -m benchmarks.rounds"""

import argparse
import math
import random
from pathlib import Path
from statistics import fmean, harmonic_mean

from benchmarks import machines
from benchmarks.error_rates import VERDICTS, shares
from benchmarks.machines import Machine
from tests.support import h100
from tests.support.simulation import Timing
from tunegate import compare
from tunegate.report.terminal import table
from tunegate.stats.rounds import noises_of, rounds_for

# In seconds, about as for vLLM on a CPU.
START, ROUND = 40, 2


# Each is a drift from launch to launch, and the noise that is split between launches and rounds.
World = tuple[Machine, Machine]
STEADY = machines.normal(0)
WORLDS = {
    "normal, 1.5%": (STEADY, machines.normal(0.015)),
    "normal, 3%": (STEADY, machines.normal(0.03)),
    "wanders 2% a launch": (machines.wandering(0.02, 0), machines.normal(0.01)),
    "two speeds, changing at one launch in 5": (machines.two_speeds(0.2, 0.2, 0), machines.normal(0.01)),
    "two speeds, at random": (machines.two_speeds(0.2, 0.5, 0), machines.normal(0.01)),
}


def one_claim(world: World, share: float, drop: float, draw: random.Random, *, repeats: bool) -> tuple[str, float]:
    """The verdict, and its minutes. `share` of the noise's variance is that of a round."""
    (drift, noise), control, tuned, blocks, seconds = (machine(draw) for machine in world), [], [], [], 0
    for pairs in range(1, 17):
        known = noises_of([blocks])
        count = rounds_for(START * repeats, {"": ROUND}, {"": known.proportion if known else 1})[""]
        levels = [next(drift) + math.sqrt(1 - share) * next(noise) for _ in range(2)]
        both = [[level + math.sqrt(share) * next(noise) for _ in range(count)] for level in levels]
        theirs, ours = both if pairs % 2 else both[::-1]
        blocks.append([one - other for one, other in zip(ours, theirs, strict=True)])
        control.append(harmonic_mean(map(math.exp, theirs)))
        tuned.append((1 - drop) * harmonic_mean(map(math.exp, ours)))
        seconds += 2 * (START + count * ROUND)
        if (verdict := compare(control, tuned, paired=True).verdict) != "inconclusive":
            break
    return verdict, seconds / 60


def claims(trials: int, share: float, worlds: dict[str, World]) -> None:
    rows = []
    for name, world in worlds.items():
        for repeats in (False, True):
            row = [name, "yes" if repeats else "no"]
            for drop in (0, 0.05):
                draw = random.Random(0)
                results = [one_claim(world, share, drop, draw, repeats=repeats) for _ in range(trials)]
                row += [*shares([verdict for verdict, _ in results])[:2], f"{fmean(m for _, m in results):.1f}"]
            rows.append(row)
    header = ("unchanged: pass", "fail", "minutes", "5% drop: pass", "fail", "minutes")
    print(table(("noise", "rounds", *header), rows), end="\n\n")


def whole_case(trials: int) -> None:
    """A launch takes 8 minutes with both of its loads. Half of the variance of 1.5% is a round's."""
    figures, half = h100.todays_figures()["control"], 0.015 / math.sqrt(2)
    loads = sum(80 * 1000 / metrics["output_throughput"] for metrics in figures.values())
    runs = [h100.run(seed, noise=half, timing=Timing(8 * 60 - loads, half)) for seed in range(trials)]
    cost = [f"{fmean(run.launches for run in runs):.1f}", f"{fmean(run.minutes for run in runs):.0f}"]
    row = [f"{loads:.0f} s", *shares([run.verdict for run in runs]), *cost]
    print(table(("H100 case: its loads take", *VERDICTS, "launches", "minutes"), [row]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=2000, help="For one claim. The case gets fewer.")
    parser.add_argument("--nightly", type=Path, help="As for benchmarks.error_rates.")
    parser.add_argument("--within", type=float, default=0.5, help="The share of the variance within launches.")
    options = parser.parse_args()
    nightly = {"nightly": (STEADY, machines.nightly(options.nightly))} if options.nightly else {}
    claims(options.trials, options.within, nightly | WORLDS)
    whole_case(options.trials // 20)


if __name__ == "__main__":
    main()
