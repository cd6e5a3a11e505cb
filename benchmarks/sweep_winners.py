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
from tunegate.model.findings import Finding
from tunegate.report.terminal import table
from tunegate.studies.sweep import SweepPlanner

LEADER = "v1"


def sweep(values: int, lead: float, machine: machines.Machine, seed: int) -> Finding:
    arms = [f"v{number}" for number in range(values)]
    knob = Knob("-x", {arm: arm for arm in arms}, "load")
    case = fakes.case(arms={arm: fakes.arm() for arm in arms}, knob=knob)
    figures = speeds(**dict.fromkeys(arms, 100) | {LEADER: 100 * (1 + lead)})
    world = {"planner": SweepPlanner(seed), **on_each_figure(machine, seed)}
    with tempfile.TemporaryDirectory() as folder, simulated(case, figures, Path(folder), **world) as (experiment, _):
        return experiment.loop.ask([Ranks(knob=knob, limit=5)])[0]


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
        for values, lead in ((2, 0), (20, 0), (20, 0.05)):
            claims = [sweep(values, lead, machine, seed) for seed in range(options.trials)]
            right = sum(bool(lead) and claim.winner == LEADER for claim in claims)
            wrong = sum(bool(claim.winner) for claim in claims) - right
            launches = f"{fmean(claim.launches for claim in claims):.0f}"
            shares = [f"{count / len(claims):.1%}" for count in (right, wrong)]
            rows.append([name, str(values), f"{lead:.0%}", *shares, launches])
    print(table(("noise", "values", "one value leads by", "it is named", "another is named", "launches"), rows))


if __name__ == "__main__":
    main()
