"""`tunegate sweep`: measure a knob's values."""

from collections import defaultdict
from dataclasses import replace
from typing import Annotated

from typer import Option

from tunegate.claims.accuracy import answers_as_well
from tunegate.claims.ranking import Race
from tunegate.claims.soundness import reference_of
from tunegate.claims.sweep import Ranks
from tunegate.cli import launching as shared
from tunegate.cli.running import Asked, running, with_run_options
from tunegate.cli.traffic import Fields, main_metric, small_workload_of
from tunegate.cli.vary import Grid
from tunegate.engines import engine_named
from tunegate.model.arms import Settings
from tunegate.model.cases import MAX_LAUNCHES, Arm, Case, Knob, Task
from tunegate.model.fields import require
from tunegate.model.metrics import REPLY_DISTANCE
from tunegate.model.records import Launch
from tunegate.model.workloads import ONE_WORKLOAD
from tunegate.report import launches as words
from tunegate.report import sweeps
from tunegate.report.claims import explain, notes
from tunegate.report.results import as_json
from tunegate.report.scope import scope
from tunegate.report.terminal import table
from tunegate.studies.sweep import SweepPlanner
from tunegate.system.files import shown


@with_run_options
def command(
    *,
    vary: Annotated[list[str], Option(help="-ub=32,64, NAME=1,2, or a switch alone, for off and on. Repeat it.")],
    setup: shared.Setup,
    traffic: Fields,
    warmup: shared.Warmup = None,
    task: shared.TaskName = None,
    questions: shared.Questions = 500,
    cost: Annotated[str | None, Option(help="A loss that a value may have, as reply_distance=0.03.")] = None,
    metric: shared.Metric = None,
    launches: Annotated[
        int, Option(min=2, max=MAX_LAUNCHES, help="The most blocks for the race, and again to confirm its leader.")
    ] = 5,
    seed: Annotated[int, Option(help="For the order of launches.")] = 0,
    asked: Asked,
) -> None:
    """Launch every combination of the values, rank them, and confirm the winner."""
    base, grid = setup.arm(), Grid(vary)
    workload = small_workload_of(traffic, warmup)
    arms, values = {}, {}
    for name, combination in grid.arms.items():
        own = grid.varied(base, name)
        arms[name] = replace(own, args=[*base.args, *own.args], env={**base.env, **own.env})
        values[name] = " ".join(combination)
    knob = Knob(
        " ".join(grid.names), values, ONE_WORKLOAD, main_metric(workload, metric), _reply_loss(cost), task or ""
    )
    case = Case(
        "sweep",
        hardware=setup.where,
        arms=arms,
        workloads={ONE_WORKLOAD: workload},
        tasks=[Task(task, n=questions)] if task else [],
        knob=knob,
        max_launches=launches,
    )
    has_default = not any(arm.install for arm in arms.values())  # a build has none
    planner = SweepPlanner(seed, launches, base if has_default else None)
    with running(case, asked, planner, planner.launches(len(values))) as loop:
        (ranking,) = loop.ask([Ranks(knob=knob, limit=launches, has_default=has_default)])
        evidence = loop.evidence()
        leader, reference = Race(knob, evidence, ranking.winner).leader, reference_of(knob, evidence)
        answers = []
        if task and ranking and leader != reference:
            answers = loop.ask([answers_as_well(leader, reference, task)])
    run, made = loop.context.run, evidence.history
    read_back: defaultdict[str, Settings] = defaultdict(dict)  # by value
    for launch in made:
        if launch.arm in values:
            read_back[values[launch.arm]] |= _read_back(grid.varied(base, launch.arm), grid.switches, launch)
    standings = Race(knob, evidence, ranking.winner).standings().values()
    verdict = run.record().verdict
    document = {
        "verdict": verdict,
        "run": shown(run.path),
        "launches": len(made),
        "metric": knob.metric,
        "winner": values.get(ranking.winner) if all(answers) else None,
        "claims": list(map(as_json, answers)),
        "scope": scope(run),
        "notes": notes(ranking),
        "values": [{**vars(standing), "read_back": read_back[standing.value]} for standing in standings],
        "rig": words.rigs_used(made),
        "incidents": words.incidents(loop.folder.spoiled()),
    }
    rows = sweeps.rows(knob, evidence, ranking.winner)
    for row in rows:
        row.insert(1, " ".join(f"{name}={resolved}" for name, resolved in read_back[row[0]].items()) or "not reported")
    header = (knob.name, "read back", *sweeps.header(knob)[1:])
    lines = [" ".join([f"{ranking.statement}.", *notes(ranking)]), *scope(run), table(header, rows)]
    lines += [*map(explain, answers), *words.account(run)]
    if not any(read_back.values()):
        lines.append(f"Warning: the engine does not report {knob.name}, which may have had no effect.")
    asked.end(verdict.exit_status, document, *lines, f"{len(made)} launches. Run folder: {shown(run.path)}")


def _reply_loss(cost: str | None) -> float:
    if cost is None:
        return 0
    metric, size = shared.cost_in(cost)
    require(metric == REPLY_DISTANCE and 0 < size < 1, f"A sweep's --cost is {REPLY_DISTANCE}=SIZE, between 0 and 1.")
    return size


def _read_back(varied: Arm, switches: list[str], launch: Launch) -> Settings:
    asked = list(engine_named(varied.engine).asked(varied.args, varied.env, launch.settings))
    for switch in switches:
        setting = switch.lstrip("-").replace("-", "_").removeprefix("no_")
        asked += [name for name in launch.settings if name.rpartition(".")[2] in (setting, switch)]
    settings = {name: launch.settings[name] for name in asked if name in launch.settings}
    if varied.install and launch.build:
        return {"build": launch.build.source, **settings}
    return settings
