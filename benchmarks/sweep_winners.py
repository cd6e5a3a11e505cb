"""How often a sweep names a winner, by seeded simulation. From the root: python -m benchmarks.sweep_winners"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks import machines
from benchmarks.error_rates import on_each_figure
from tests.support import fakes
from tests.support.simulation import simulated, speeds
from tunegate import Knob
from tunegate.claims.sweep import Ranks
from tunegate.model.records import Finding
from tunegate.report.terminal import table
from tunegate.studies.sweep import SweepPlanner

ARMS = [f"v{number}" for number in range(20)]


def sweep(lead: float, machine: machines.Machine, seed: int) -> Finding:
    knob = Knob("-x", {arm: arm for arm in ARMS}, "load")
    case = fakes.case(arms={arm: fakes.arm() for arm in ARMS}, knob=knob)
    figures = speeds(**dict.fromkeys(ARMS, 100) | {ARMS[7]: 100 * (1 + lead)})
    world = {"planner": SweepPlanner(seed), **on_each_figure(machine, seed)}
    with tempfile.TemporaryDirectory() as folder, simulated(case, figures, Path(folder), **world) as (experiment, _):
        return experiment._loop.ask([Ranks(knob=knob, limit=5)])[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--nightly", type=Path, help="As for benchmarks.error_rates.")
    options = parser.parse_args()
    noises = {"normal, 1.5%": machines.normal(0.015)}
    if options.nightly:
        noises["nightly"] = machines.nightly(options.nightly)
    rows = []
    for name, machine in noises.items():
        for lead in (0, 0.05):
            claims = [sweep(lead, machine, seed) for seed in range(options.trials)]
            right = sum(bool(lead) and claim.winner == ARMS[7] for claim in claims)
            wrong = sum(bool(claim.winner) for claim in claims) - right
            launches = f"{fmean(claim.launches for claim in claims):.0f}"
            rows.append([name, f"{lead:.0%}", f"{right / len(claims):.1%}", f"{wrong / len(claims):.1%}", launches])
    print(table(("noise", "one value leads by", "it is named", "another is named", "launches"), rows))


if __name__ == "__main__":
    main()
