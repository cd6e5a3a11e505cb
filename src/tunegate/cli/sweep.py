"""`tunegate sweep`: measure a knob's values."""

from dataclasses import replace
from typing import Annotated

import typer
from typer import Option

from tunegate.claims.ranking import Race
from tunegate.claims.sweep import Ranks
from tunegate.cli import launching as shared
from tunegate.cli.output import print_json
from tunegate.cli.running import Asked, running, with_run_options
from tunegate.cli.traffic import Fields, main_metric, small_workload_of, with_traffic
from tunegate.cli.vary import Grid
from tunegate.engines import engine_named
from tunegate.model.arms import Settings
from tunegate.model.cases import MAX_LAUNCHES, Arm, Case, Knob
from tunegate.model.records import Launch
from tunegate.report import launches as words
from tunegate.report import sweeps
from tunegate.report.claims import notes
from tunegate.report.terminal import printable, table
from tunegate.studies.sweep import SweepPlanner
from tunegate.system.files import shown


@with_traffic
@with_run_options
def command(
    *,
    vary: Annotated[list[str], Option(help="-ub=32,64, NAME=1,2, or a switch alone, for off and on. Repeat it.")],
    args: shared.SharedArgs = "",
    env: shared.SharedEnv = None,
    engine: shared.EngineName = None,
    model: shared.Model = None,
    program: shared.Command = "",
    hardware: shared.HardwareName = "cpu",
    gpus: shared.Gpus = None,
    traffic: Fields,
    warmup: shared.Warmup = 1,
    metric: shared.Metric = None,
    launches: Annotated[
        int, Option(min=2, max=MAX_LAUNCHES, help="The most blocks for the race, and again to confirm its leader.")
    ] = 5,
    seed: Annotated[int, Option(help="For the order of launches.")] = 0,
    asked: Asked,
) -> None:
    """Launch every combination of the values, rank them, and confirm the winner."""
    base = shared.arm(engine, model, args, env, program)
    grid = Grid(vary)
    varied = {arm: grid.varied(base, arm) for arm in grid.arms}
    workload = small_workload_of(traffic, warmup)
    values = {arm: " ".join(values) for arm, values in grid.arms.items()}
    knob = Knob(" ".join(grid.names), values, "load", main_metric(workload, metric))
    case = Case(
        "sweep",
        hardware=shared.hardware(hardware, gpus),
        arms={a: replace(arm, args=[*base.args, *arm.args], env={**base.env, **arm.env}) for a, arm in varied.items()},
        workloads={knob.workload: workload},
        knob=knob,
        max_launches=launches,
    )
    planner = SweepPlanner(seed, launches)
    with running(case, asked, planner=planner, launches=planner.launches(len(values))) as loop:
        loop.ask([Ranks(knob=knob, limit=launches)])
        evidence = loop.evidence()
    run, made = loop.context.run, evidence.history
    record = run.record()
    (ranking,) = record.claims
    read_back: dict[str, Settings] = {}
    for launch in made:
        read_back.setdefault(knob.values[launch.arm], {}).update(_read_back(varied[launch.arm], grid.switches, launch))
    if asked.as_json:
        standings = Race(knob, evidence, ranking.winner).standings().values()
        print_json(
            {
                "verdict": record.verdict,
                "run": shown(run.path),
                "launches": len(made),
                "metric": knob.metric,
                "winner": knob.values.get(ranking.winner),
                "notes": notes(ranking),
                "values": [{**vars(standing), "read_back": read_back[standing.value]} for standing in standings],
                "rig": words.rigs_used(made),
                "incidents": words.incidents(loop.folder.spoiled()),
            }
        )
    else:
        rows = [
            [
                value,
                " ".join(f"{name}={resolved}" for name, resolved in read_back[value].items()) or "not reported",
                *rest,
            ]
            for value, *rest in sweeps.rows(knob, evidence, ranking.winner)
        ]
        print(printable(" ".join([f"{ranking.statement}.", *notes(ranking)])))
        print(table((knob.name, "read back", *sweeps.header(knob)[1:]), rows))
        print(printable("\n".join(words.account(run))))
        if not any(read_back.values()):
            print(f"Warning: the engine does not report {printable(knob.name)}, which may have had no effect.")
        print(f"{len(made)} launches. Run folder: {shown(run.path)}")
    raise typer.Exit(record.verdict.exit_status)


def _read_back(varied: Arm, switches: list[str], launch: Launch) -> Settings:
    asked = list(engine_named(varied.engine).asked(varied.args, varied.env, launch.settings))
    for switch in switches:
        setting = switch.lstrip("-").replace("-", "_").removeprefix("no_")
        asked += [name for name in launch.settings if name.rpartition(".")[2] in (setting, switch)]
    build = {"build": launch.build.source} if varied.install and launch.build else {}
    return build | {name: launch.settings[name] for name in asked if name in launch.settings}
