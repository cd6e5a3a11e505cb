"""Runs a whole grid for `tunegate sweep`, and prints what every kind of sweep has."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from tunegate.claims.accuracy import answers_as_well
from tunegate.claims.evidence import Evidence
from tunegate.claims.ranking import Race
from tunegate.claims.repeats import Repeats
from tunegate.claims.soundness import DEFAULT, reference_of
from tunegate.claims.sweep import Ranks
from tunegate.cli.launching import Setup
from tunegate.cli.running import Asked, running
from tunegate.experiment.loop import Loop
from tunegate.experiment.planner import Range
from tunegate.model.arms import Settings
from tunegate.model.cases import Arm, Case, Knob, Task
from tunegate.model.findings import JudgedClaim
from tunegate.model.metrics import COSTS
from tunegate.model.workloads import Workload
from tunegate.report import frontiers, sweeps
from tunegate.report import launches as words
from tunegate.report.claims import explain, notes, sentence
from tunegate.report.results import as_json
from tunegate.report.scope import scope
from tunegate.report.terminal import table
from tunegate.studies.grid import Grid
from tunegate.studies.sweep import SweepPlanner
from tunegate.system.files import shown


@dataclass(frozen=True)
class Sweep:
    """What was asked for."""

    setup: Setup
    grid: Grid
    loads: Grid
    workloads: Mapping[str, Workload]
    knob: Knob  # without values
    tasks: Sequence[Task]
    limit: int  # blocks
    seed: int
    asked: Asked

    def case(self, arms: Mapping[str, Arm], knob: Knob | None) -> Case:
        hardware, loads = self.setup.where, self.workloads
        return Case(
            "sweep", hardware=hardware, arms=arms, workloads=loads, tasks=self.tasks, knob=knob, max_launches=self.limit
        )

    def end(self, loop: Loop, evidence: Evidence, own: dict[str, Any], *lines: str) -> NoReturn:
        """`own` are the keys of this kind of sweep."""
        run, made = loop.context.run, evidence.history
        verdict = run.record().verdict
        document = {"verdict": verdict, "run": shown(run.path), "launches": len(made), "metric": self.knob.metric}
        blanks = dict.fromkeys(("winner", "leader", *COSTS)) | dict.fromkeys(("claims", "values", "frontier"), ())
        facts = {"scope": scope(run), "rig": words.rigs_used(made), "incidents": words.incidents(loop.folder.spoiled())}
        closing = f"{len(made)} launches. Run folder: {shown(run.path)}"
        self.asked.end(
            verdict.exit_status,
            document | blanks | own | facts,
            *lines,
            *words.account(run, with_incidents=not self.knob.is_searched),
            closing,
        )


def trace(sweep: Sweep) -> NoReturn:
    """Only the load varies, so there is one frontier and nothing to rank."""
    case, blocks = sweep.case({DEFAULT: sweep.setup.arm()}, None), sweep.limit
    with running(case, sweep.asked, launches=Range(blocks, blocks, blocks)) as loop:
        (judged,) = loop.ask([Repeats(arms=[DEFAULT], count=blocks)])
        evidence = loop.evidence()
    points = frontiers.points(evidence, list(sweep.workloads))
    own = {"notes": notes(judged), "frontier": [frontiers.as_json(point, evidence) for point in points]}
    lines = [] if judged else [explain(judged)]
    sweep.end(loop, evidence, own, *lines, *scope(loop.context.run), *frontier_lines(points, "arm"))


def rank(sweep: Sweep) -> NoReturn:
    grid, base = sweep.grid, sweep.setup.arm()
    combinations = {grid.arm_name(number): grid.combination(number) for number in range(grid.size)}
    arms = {name: grid.arm(base, number) for number, name in enumerate(combinations)}
    knob = replace(sweep.knob, values={arm: " ".join(each.values()) for arm, each in combinations.items()})
    has_default = not any(arm.install for arm in arms.values())  # a build has none
    planner = SweepPlanner(sweep.seed, sweep.limit, base if has_default else None)
    # With one load, its name would say nothing.
    parts = {load: load if knob.other_workloads else "" for load in knob.workloads}
    claims = [Ranks(part=parts[load], knob=knob.on(load), limit=sweep.limit, has_default=has_default) for load in parts]
    with running(sweep.case(arms, knob), sweep.asked, planner, planner.launches(grid.size)) as loop:
        loop.expect([task.name for task in sweep.tasks])
        rankings = loop.ask(claims)
        winners, evidence = sweeps.winners(knob, rankings), loop.evidence()
        races = {load: Race(knob.on(load), evidence, winners.get(load, "")) for load in parts}
        leaders, reference = dict.fromkeys(race.leader for race in races.values()), reference_of(knob, evidence)
        answers = []
        if knob.task and all(rankings):
            answers = loop.ask([answers_as_well(arm, reference, knob.task) for arm in leaders if arm != reference])
    read_back: dict[str, Settings] = {value: {} for value in knob.values.values()}
    for launch in evidence.history:
        if launch.arm in combinations:
            read_back[knob.values[launch.arm]] |= grid.read_back(base, combinations[launch.arm], launch)
    points = frontiers.points(evidence, knob.workloads, winners)
    # A value leads or wins the whole sweep only if it does at every load.
    leader = next(iter(leaders)) if len(leaders) == 1 else ""
    has_won = leader and len(winners) == len(races) and all(answers)
    own = {
        "winner": knob.values[leader] if has_won else None,
        "leader": combinations.get(leader),
        "winners": {load: knob.values.get(winners.get(load, "")) if all(answers) else None for load in races},
        **least_costs([point.others for point in points if point.arm == leader]),
        "claims": list(map(as_json, answers)),
        "notes": [note for ranking in rankings for note in notes(ranking)],
        "values": _values(races, points, read_back),
        "frontier": [frontiers.as_json(point, evidence) for point in points],
    }
    lines = [*map(_headline, rankings), *scope(loop.context.run)]
    lines += [_table(knob, load, evidence, winners.get(load, ""), read_back) for load in races]
    if knob.other_workloads or any(point.others.keys() & COSTS for point in points):
        lines += frontier_lines(points, knob.name)
    if knob.other_workloads and not has_won and all(rankings):
        lines.append(
            f"To pick one value for all loads: {shlex.join(['tunegate', 'choose', shown(loop.context.run.path)])}"
        )
    lines += map(explain, answers)
    if not any(read_back.values()):
        lines.append(f"Warning: the engine does not report {knob.name}, which may have had no effect.")
    sweep.end(loop, evidence, own, *lines)


def _headline(claim: JudgedClaim) -> str:
    return " ".join([f"{sentence(claim)}.", *notes(claim)])


def frontier_lines(points: Sequence[frontiers.Point], first_heading: str) -> list[str]:
    return ["", table(*frontiers.as_table(points, first_heading)), frontiers.LEGEND] if points else []


def least_costs(at_each_load: Sequence[Mapping[str, float]]) -> dict[str, float | None]:
    return {name: min((each[name] for each in at_each_load if name in each), default=None) for name in COSTS}


def _values(
    races: Mapping[str, Race], points: Sequence[frontiers.Point], read_back: Mapping[str, Settings]
) -> list[dict[str, Any]]:
    values = []
    for load, race in races.items():
        for arm, standing in race.standings().items():
            costs = least_costs([point.others for point in points if (point.arm, point.workload) == (arm, load)])
            values.append({**vars(standing), "workload": load, **costs, "read_back": read_back[standing.value]})
    return values


def _table(knob: Knob, load: str, evidence: Evidence, winner: str, read_back: Mapping[str, Settings]) -> str:
    rows = sweeps.rows(knob.on(load), evidence, winner)
    for row in rows:
        row.insert(1, " ".join(f"{name}={resolved}" for name, resolved in read_back[row[0]].items()) or "not reported")
    drawn = table((knob.name, "read back", *sweeps.header(knob)[1:]), rows)
    return f"\nOn {load}:\n{drawn}" if knob.other_workloads else drawn
