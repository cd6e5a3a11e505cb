"""How often a printed interval holds the truth. Run from the repository root: python -m benchmarks.coverage"""

import argparse
import math
import random
from itertools import islice
from pathlib import Path
from statistics import fmean

from benchmarks import machines
from benchmarks.machines import Machine
from tunegate.claims.looks import by_arm, first_verdict
from tunegate.model.cases import MAX_LAUNCHES
from tunegate.model.findings import Ratio, Verdict
from tunegate.report.terminal import table
from tunegate.stats.verdicts import PAIRED, judge_against_stored, judge_pairs, no_regression

LINES = no_regression(0.05, higher_is_better=True)
# The true change, and the precision that is asked for.
COLUMNS = [(0, math.inf), (-0.025, math.inf), (-0.05, math.inf), (-0.2, math.inf), (0.3, math.inf), (0, 0.02)]


def printed(machine: Machine, change: float, precision: float, draw: random.Random) -> Ratio:
    """One claim alone, so the run stops as early as it ever does."""
    launches, pairs = machine(draw), []
    for block in range(MAX_LAUNCHES):
        first, second = math.exp(next(launches)), math.exp(next(launches))
        control, tuned = (second, first) if block % 2 else (first, second)
        pairs.append(((1 + change) * tuned, control))
        found = first_verdict(
            by_arm("tuned", "control", pairs), lambda some: judge_pairs(pairs[some], LINES), LINES, MAX_LAUNCHES
        )
        if found.verdict is not Verdict.INCONCLUSIVE and found.margin <= precision:
            break
    return found


def printed_against_stored(machine: Machine, draw: random.Random) -> Ratio:
    launches, today = map(math.exp, machine(draw)), []
    stored = list(islice(launches, 8))
    for _ in range(MAX_LAUNCHES):
        today.append(next(launches))
        found = first_verdict(
            {"tuned": today}, lambda some: judge_against_stored(today[some], stored, LINES, PAIRED), LINES, MAX_LAUNCHES
        )
        if found.verdict is not Verdict.INCONCLUSIVE:
            break
    return found


def share_held(machine: Machine, change: float, precision: float = math.inf, trials: int = 1000) -> float:
    draw = random.Random(0)
    findings = (printed(machine, change, precision, draw) for _ in range(trials))
    return sum(found.low <= 1 + change <= found.high for found in findings) / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--nightly", type=Path, help="As for benchmarks.error_rates.")
    options = parser.parse_args()
    noises = {f"normal, {noise:.1%}": machines.normal(noise) for noise in (0.015, 0.03)}
    noises["wanders 2% a launch"] = machines.wandering(0.02)
    if options.nightly:
        noises["nightly"] = machines.nightly(options.nightly)
    rows = [
        [name, *(f"{share_held(machine, *column, options.trials):.1%}" for column in COLUMNS)]
        for name, machine in noises.items()
    ]
    header = [f"{change:+.1%}" + (f", to {precision:.0%}" if precision < 1 else "") for change, precision in COLUMNS]
    print(table(["noise", *header], rows))
    draw = random.Random(0)
    findings = [printed_against_stored(machines.normal(0.015), draw) for _ in range(options.trials)]
    print(f"Against a baseline of 8 launches, at 1.5%: {fmean(found.low <= 1 <= found.high for found in findings):.1%}")


if __name__ == "__main__":
    main()
