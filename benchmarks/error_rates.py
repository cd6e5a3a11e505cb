"""The gate's error rates, by seeded simulation. Run from the repository root: python -m benchmarks.error_rates"""

import argparse
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean

from benchmarks import machines
from benchmarks.machines import Machine
from tests.support import h100
from tunegate import compare
from tunegate.report.terminal import table
from tunegate.stats.parity import parity

VERDICTS = ("pass", "fail", "inconclusive")
MACHINES = {
    "normal, 1.5%": machines.normal(0.015),
    "normal, 3%": machines.normal(0.03),
    "wanders 2% a launch": machines.wandering(0.02),
    "two speeds 20% apart, changing at one launch in 5": machines.two_speeds(0.2, 0.2),
    "two speeds 20% apart, at random": machines.two_speeds(0.2, 0.5),
}


def paired(machine: Machine, drop: float, draw: random.Random) -> tuple[str, int]:
    """One claim as the suite judges it: the order alternates, and the first verdict stands."""
    launches, control, tuned = machine(draw), [], []
    for pairs in range(1, 17):
        first, second = math.exp(next(launches)), math.exp(next(launches))
        control.append(first if pairs % 2 else second)
        tuned.append((1 - drop) * (second if pairs % 2 else first))
        if (verdict := compare(control, tuned, paired=True).verdict) != "inconclusive":
            return verdict, pairs
    return "inconclusive", 16


def unpaired(noise: float, drop: float, draw: random.Random) -> tuple[str, int]:
    control, tuned = [], []
    for launches in range(1, 9):
        control.append(math.exp(draw.gauss(0, noise)))
        tuned.append((1 - drop) * math.exp(draw.gauss(0, noise)))
        if (verdict := compare(control, tuned).verdict) != "inconclusive":
            return verdict, launches
    return "inconclusive", 8


def single_run(machine: Machine, drop: float, draw: random.Random) -> tuple[str, int]:
    control, tuned = islice(machine(draw), 2)
    return "fail" if (1 - drop) * math.exp(tuned - control) < 0.95 else "pass", 1


def accuracy(drop: float, flips: float, draw: random.Random) -> str:
    """Of 500 questions, a share flips by chance, either way, and a further share is lost."""
    kinds = [(True, False), (False, True), (True, True)]
    pairs = draw.choices(kinds, [flips / 2 + drop, flips / 2, 1 - flips - drop], k=500)
    return parity(*zip(*pairs, strict=True), margin=0.03).verdict


def shares(verdicts: Sequence[str]) -> list[str]:
    counts = Counter(verdicts)
    return [f"{counts[name] / len(verdicts):.1%}" for name in VERDICTS]


def one_claim(trials: int, noises: dict[str, Machine]) -> None:
    rules: list[tuple[str, str, Callable, object]] = [("paired", name, paired, noise) for name, noise in noises.items()]
    rules += [("unpaired", f"normal, {noise:.1%}", unpaired, noise) for noise in (0.015, 0.03)]
    rules += [("one run", name, single_run, noises[name]) for name in ("normal, 1.5%", "nightly") if name in noises]
    rows = []
    for rule_name, noise_name, rule, noise in rules:
        for drop in (0, 0.05):
            draw = random.Random(0)
            verdicts, pairs = zip(*(rule(noise, drop, draw) for _ in range(trials)), strict=True)
            rows.append([rule_name, noise_name, f"{drop:.0%}", *shares(verdicts), f"{fmean(pairs):.1f}"])
    print(table(("rule", "noise", "true drop", *VERDICTS, "pairs"), rows), end="\n\n")


def on_machine(machine: Machine, seed: int) -> dict:
    """The machine moves all of a launch's figures together."""
    logs = list(islice(machine(random.Random(seed)), 200))
    return {"machine": lambda slot, nth: math.exp(logs[nth])}


def on_each_figure(machine: Machine, seed: int) -> dict:
    """Every figure has noise of its own, which is the worst for false alarms."""
    launches = machine(random.Random(seed))
    return {"noise": lambda draw: next(launches)}


def whole_case(trials: int, noises: dict[str, Machine]) -> None:
    worlds = {
        "normal, 1.5%": h100.run,
        "normal, 1.5%, on 94 GB cards": lambda seed: h100.run(seed, card=94),
        "normal, 1.5%, on 8 GPUs": lambda seed: h100.run(seed, slots=4),
    }
    if "nightly" in noises:
        worlds["nightly"] = lambda seed: h100.run(seed, **on_each_figure(noises["nightly"], seed))
    rows = []
    for name, world in worlds.items():
        runs = [world(seed) for seed in range(trials)]
        cost = [f"{fmean(run.launches for run in runs):.1f}", f"{fmean(run.minutes for run in runs):.0f}"]
        rows.append([name, *shares([run.verdict for run in runs]), *cost])
    print(table(("whole H100 case", *VERDICTS, "launches", "minutes"), rows), end="\n\n")


def orders(trials: int) -> None:
    """The whole case on a machine that wanders 1% a launch, with its tests in several orders."""
    reorderings = {
        "as written": lambda seed: None,
        "reversed": lambda seed: list.reverse,
        "baselines first": lambda seed: lambda tests: tests.sort(key=lambda test: "baseline" not in test[0]),
        "shuffled": lambda seed: random.Random(seed).shuffle,
    }
    slower = h100.todays_figures()
    slower["tuned"]["chat"]["output_throughput"] = 0.95 * slower["control"]["chat"]["output_throughput"]
    machine, rows = machines.wandering(0.01, 0), []
    for name, reorder in reorderings.items():
        healthy, slowed = (
            [
                h100.run(seed, figures=figures, reorder=reorder(seed), **on_machine(machine, seed))
                for seed in range(trials)
            ]
            for figures in (None, slower)
        )
        caught = [run.unproved.get("test_chat_does_not_lose_to_todays_stock", "pass") for run in slowed]
        rows.append([name, *shares([run.verdict for run in healthy]), *shares(caught)[:2]])
    print(table(("order of the tests", *VERDICTS, "5% loss passes", "5% loss fails"), rows), end="\n\n")


def accuracy_rates(trials: int) -> None:
    draw = random.Random(0)
    rows = [[f"{drop:.0%}", *shares([accuracy(drop, 0.02, draw) for _ in range(trials)])] for drop in (0, 0.03, 0.05)]
    print(table(("accuracy drop", *VERDICTS), rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=4000, help="For one claim. The case gets fewer.")
    parser.add_argument("--nightly", type=Path, help="ATOM's nightly results, as a CSV.")
    options = parser.parse_args()
    noises = {"nightly": machines.nightly(options.nightly)} if options.nightly else {}
    one_claim(options.trials, noises | MACHINES)
    whole_case(options.trials // 16, noises)
    orders(options.trials // 20)
    accuracy_rates(5 * options.trials)


if __name__ == "__main__":
    main()
