"""How well `history` and `bisect` find a drop, by seeded simulation on nightly noise.

From the root: python -m benchmarks.finding history|bisect NIGHTLY.csv
"""

import argparse
import math
import random
from itertools import islice
from pathlib import Path
from statistics import fmean

from benchmarks import machines
from tunegate.report.terminal import table
from tunegate.stats.bisection import DEFAULT_BLOCKS, Probe, Search
from tunegate.stats.shifts import find_changes

NIGHTS, BUILDS, DROP = 60, 128, math.log(0.95)


def series(machine: machines.Machine, draw: random.Random, levels: list[float]) -> list[float]:
    return [100 * math.exp(level + noise) for level, noise in zip(levels, machine(draw), strict=False)]


def history_rates(machine: machines.Machine, trials: int, seed: int = 0) -> dict[str, float]:
    def finds(steps: dict[int, float]) -> bool:
        levels = [sum(size for start, size in steps.items() if night >= start) for night in range(NIGHTS)]
        shifts, _ = find_changes(series(machine, draw, levels), 0.02)
        return all(any(abs(shift.index - start) <= 2 for shift in shifts) for start in steps)

    def changes(levels: list[float]) -> tuple[list, list]:
        return find_changes(series(machine, draw, levels), 0.02)

    draw, runs = random.Random(seed), range(trials)
    creep = [math.log(0.9) * night / NIGHTS for night in range(NIGHTS)]
    return {
        "flat: any alarm": fmean(any(changes([0] * NIGHTS)) for _ in runs),
        "one 5% drop: placed within 2 points": fmean(finds({draw.randint(5, 55): DROP}) for _ in runs),
        "two 5% drops: both placed": fmean(
            finds({draw.randint(10, 25): DROP, draw.randint(35, 50): DROP}) for _ in runs
        ),
        "a 5% drop and its repair: both placed": fmean(
            finds({draw.randint(10, 25): DROP, draw.randint(35, 50): -DROP}) for _ in runs
        ),
        "a creep of 10%: flagged as one": fmean(bool(changes(creep)[1]) for _ in runs),
    }


def bisection(machine: machines.Machine, draw: random.Random, first_bad: int, blocks: int = DEFAULT_BLOCKS) -> Search:
    search, noise = Search([1] * (BUILDS - 1), 0.02), machine(draw)
    while len(search.probes) < blocks and (pair := search.next_pair()):
        earlier, later = (DROP * (build >= first_bad) + next(noise) for build in pair)
        search.add(Probe(*pair, earlier - later))
    return search


def bisect_rates(machine: machines.Machine, trials: int, seed: int = 0) -> dict[str, float]:
    draw = random.Random(seed)
    truths = [draw.randrange(1, BUILDS) for _ in range(trials)]
    runs = [(bisection(machine, draw, truth), truth) for truth in truths]
    flat = [bisection(machine, draw, BUILDS) for _ in truths]
    named = [(search, truth) for search, truth in runs if search.stage == "found"]
    return {
        "right": sum(search.suspect == truth for search, truth in named) / trials,
        "wrong": sum(search.suspect != truth for search, truth in named) / trials,
        "mean stated probability of those named": fmean(search.probability for search, _ in named),
        "launches": fmean(2 * len(search.probes) for search, _ in runs),
        "no drop: named": fmean(search.stage == "found" for search in flat),
        "no drop: launches": fmean(2 * len(search.probes) for search in flat),
    }


def calibration(machine: machines.Machine, trials: int) -> list[list[str]]:
    """Of runs that a budget has stopped at a random point."""
    draw, stated = random.Random(0), []
    for truth in islice(iter(lambda: draw.randrange(1, BUILDS), None), trials):
        search = bisection(machine, draw, truth, draw.randint(8, 40))
        if search.suspect:
            stated.append((search.probability, search.suspect == truth))
    rows = []
    for low, high in ((0, 0.25), (0.25, 0.5), (0.5, 0.75), (0.75, 0.95), (0.95, 1)):
        if runs := [run for run in stated if low < run[0] <= high]:
            rows.append([str(len(runs)), *(f"{fmean(column):.1%}" for column in zip(*runs, strict=True))])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["history", "bisect"])
    parser.add_argument("nightly", type=Path, help="As for benchmarks.error_rates.")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    machine = machines.nightly(options.nightly)
    rates = (history_rates if options.command == "history" else bisect_rates)(machine, options.trials, options.seed)
    for name, value in rates.items():
        print(f"{name}: {value:.1f}" if "launches" in name else f"{name}: {value:.1%}")
    if options.command == "bisect":
        print(table(("runs", "stated", "right"), calibration(machine, options.trials)))


if __name__ == "__main__":
    main()
