"""The gate's error rates, by seeded simulation. Run from the repository root: python -m benchmarks.error_rates"""

import math
import random
import sys
from collections import Counter
from statistics import fmean

from tests.support import h100
from tunegate import compare, paired
from tunegate.report.terminal import table


def sequential(noise: float, drop: float, draw: random.Random) -> tuple[str, int]:
    control, tuned = [], []
    for launches in range(1, 9):
        control.append(math.exp(draw.gauss(0, noise)))
        tuned.append((1 - drop) * math.exp(draw.gauss(0, noise)))
        if (verdict := compare(control, tuned).verdict) != "inconclusive":
            return verdict, launches
    return "inconclusive", 8


def single_run(noise: float, drop: float, threshold: float, draw: random.Random) -> tuple[str, int]:
    ratio = (1 - drop) * math.exp(draw.gauss(0, noise) - draw.gauss(0, noise))
    return "fail" if ratio < 1 - threshold else "pass", 1


def accuracy(drop: float, flips: float, draw: random.Random) -> str:
    """Of 500 questions, a share flips by chance, either way, and a further share is lost."""
    kinds = [(True, False), (False, True), (True, True)]
    pairs = draw.choices(kinds, [flips / 2 + drop, flips / 2, 1 - flips - drop], k=500)
    return paired.parity(*zip(*pairs, strict=True), margin=0.03).verdict


def shares(verdicts: list[str]) -> list[str]:
    counts = Counter(verdicts)
    return [f"{counts[name] / len(verdicts):.1%}" for name in ("pass", "fail", "inconclusive")]


def main(trials: int) -> None:
    draw, header = random.Random(0), ("pass", "fail", "inconclusive")
    rules = {
        "tunegate": lambda noise, drop: sequential(noise, drop, draw),
        "one run, fails below -5%": lambda noise, drop: single_run(noise, drop, 0.05, draw),
        "one run, fails below -2.5%": lambda noise, drop: single_run(noise, drop, 0.025, draw),
    }
    rows = []
    for name, rule in rules.items():
        for noise, drop in ((0.015, 0), (0.015, 0.05), (0.03, 0), (0.03, 0.05)):
            verdicts, launches = zip(*(rule(noise, drop) for _ in range(trials)), strict=True)
            rows.append([name, f"{noise:.1%}", f"{drop:.0%}", *shares(list(verdicts)), f"{fmean(launches):.2f}"])
    print(table(("rule", "noise", "true drop", *header, "launches"), rows), end="\n\n")
    rows = [[f"{drop:.0%}", *shares([accuracy(drop, 0.02, draw) for _ in range(trials)])] for drop in (0, 0.03, 0.05)]
    print(table(("accuracy drop", *header), rows), end="\n\n")
    rows = []
    for noise in (0.005, 0.015):
        runs = [h100.run(seed, noise=noise) for seed in range(trials // 20)]
        verdicts = ["fail" if "fail" in bad.values() else "inconclusive" if bad else "pass" for bad, _ in runs]
        rows.append([f"{noise:.1%}", *shares(verdicts), f"{fmean(count for _, count in runs):.1f}"])
    print(table(("whole H100 case, noise", *header, "launches of all arms"), rows))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)
