"""Models of a machine's noise. Each gives, for one trial, an endless series of log speeds: one for each launch."""

import csv
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

Machine = Callable[[random.Random], Iterator[float]]


def normal(deviation: float) -> Machine:
    def launches(draw: random.Random) -> Iterator[float]:
        while True:
            yield draw.gauss(0, deviation)

    return launches


def two_speeds(gap: float, change: float, deviation: float = 0.01) -> Machine:
    """Before each launch, the machine changes to its other speed with the probability `change`."""

    def launches(draw: random.Random) -> Iterator[float]:
        slow = draw.random() < 0.5
        while True:
            slow ^= draw.random() < change
            yield slow * math.log(1 - gap) + draw.gauss(0, deviation)

    return launches


def wandering(step: float, deviation: float = 0.01) -> Machine:
    def launches(draw: random.Random) -> Iterator[float]:
        level = 0.0
        while True:
            level += draw.gauss(0, step)
            yield level + draw.gauss(0, deviation)

    return launches


def nightly(path: Path) -> Machine:
    """From the nightly results of AMD's ATOM: one series a trial, less the median of each night's six neighbours."""
    series = defaultdict(list)
    with path.open(newline="") as file:
        for row in sorted(csv.DictReader(file), key=lambda row: row["time"]):
            if row["backend"] == "ATOM" and float(row["output_tok_s"] or 0) > 0:
                key = row["model"], row["isl"], row["osl"], row["concurrency"]
                series[key].append(math.log(float(row["output_tok_s"])))
    residuals = [
        [
            value - median(logs[max(0, night - 3) : night] + logs[night + 1 : night + 4])
            for night, value in enumerate(logs)
        ]
        for logs in series.values()
        if len(logs) >= 30
    ]

    def launches(draw: random.Random) -> Iterator[float]:
        chosen = draw.choice(residuals)
        while True:
            yield draw.choice(chosen)

    return launches
