"""`tunegate sweep`: measure a knob's values."""

import math
import re
import shlex
from dataclasses import replace
from itertools import product
from typing import Annotated

import typer
from typer import Option

from tunegate import site
from tunegate.claims.ranking import Race, Ranks
from tunegate.cli import launching as shared
from tunegate.cli.output import JsonFlag, print_json
from tunegate.cli.prompts import PromptKind, TextFile, with_prompts
from tunegate.engines import engine_named
from tunegate.errors import InputError
from tunegate.experiment.rigs.engines import RigChoice
from tunegate.files import shown
from tunegate.model.cases import MAX_LAUNCHES, Arm, Case, Knob, Workload
from tunegate.model.records import Launch, Settings
from tunegate.report import launches as words
from tunegate.report import sweeps
from tunegate.report.terminal import printable, table
from tunegate.studies.sweep import SweepPlanner
from tunegate_tunings import DEFAULT_MODEL

MAX_COMBINATIONS = 256


def command(
    vary: Annotated[list[str], Option(help="A flag or variable and its values: -ub=32,64 or NAME=1,2. Repeat it.")],
    args: shared.SharedArgs = "",
    env: Annotated[list[str] | None, Option(help="NAME=VALUE for every arm. Repeat it.")] = None,
    engine: shared.EngineName = "llamacpp",
    model: shared.Model = DEFAULT_MODEL,
    hardware: shared.HardwareName = "cpu",
    gpus: shared.Gpus = None,
    input_len: int = 128,
    output_len: int = 16,
    num_prompts: int = 4,
    max_concurrency: shared.Concurrency = None,
    warmup: int = 1,
    prompt_kind: PromptKind = None,
    text_file: TextFile = None,
    launches: Annotated[int, Option(min=2, max=MAX_LAUNCHES, help="The most for each value.")] = 5,
    seed: Annotated[int, Option(help="For the order of launches.")] = 0,
    rig: shared.Rig = RigChoice.AUTO,
    budget: shared.Budget = None,
    resume: shared.Resume = None,
    as_json: JsonFlag = False,
) -> None:
    """Launch every combination of the values, and rank them by output throughput."""
    base = Arm(engine, model, args, env=dict(shared.assignment(each, "--env") for each in env or ()))
    names, grid = _grid(vary)
    varied = {arm: _varied(base, dict(zip(names, values, strict=True))) for arm, values in grid.items()}
    knob = Knob(" ".join(names), {arm: " ".join(values) for arm, values in grid.items()}, "load")
    workload = Workload(
        input_len=input_len,
        output_len=output_len,
        num_prompts=num_prompts,
        max_concurrency=max_concurrency,
        warmup=warmup,
    )
    case = Case(
        "sweep",
        hardware=shared.hardware(hardware, gpus),
        arms={a: replace(own, args=[*base.args, *own.args], env={**base.env, **own.env}) for a, own in varied.items()},
        workloads={knob.workload: with_prompts(workload, prompt_kind, text_file)},
        knob=knob,
        max_launches=launches,
    )
    with shared.running(case, resume, budget, rig, planner=SweepPlanner(seed)) as loop:
        loop.ask([Ranks(knob=knob, limit=launches)])
        evidence = loop.evidence()
    run, made = loop.context.run, evidence.history
    record = run.record()
    read_back: dict[str, Settings] = {}
    for launch in made:
        read_back.setdefault(knob.values[launch.arm], {}).update(_read_back(varied[launch.arm], launch))
    if as_json:
        standings = Race(knob, evidence).standings().values()
        print_json(
            {
                "verdict": record.verdict,
                "run": shown(run.path),
                "launches": len(made),
                "values": [{**vars(standing), "read_back": read_back[standing.value]} for standing in standings],
                "rig": words.rigs_used(made),
                "incidents": words.incidents(loop.folder.spoiled()),
            }
        )
    else:
        rows = [
            [value, " ".join(f"{name}={found}" for name, found in read_back[value].items()) or "not reported", *rest]
            for value, *rest in sweeps.rows(knob, evidence)
        ]
        print(table((knob.name, "read back", *sweeps.HEADER[1:]), rows))
        print(printable(" ".join([f"{record.claims[0].statement}.", *record.claims[0].notes])))
        print(printable("\n".join(words.account(run))))
        if not any(read_back.values()):
            print(f"Warning: the engine does not report {printable(knob.name)}, which may have had no effect.")
        print(f"{len(made)} launches; the full grid has {len(grid) * launches}. Run folder: {shown(run.path)}")
    raise typer.Exit(record.verdict.exit_status)


def _grid(vary: list[str]) -> tuple[list[str], dict[str, tuple[str, ...]]]:
    """The knobs' names, and each combination of their values under an arm's name."""
    knobs: dict[str, list[str]] = {}
    for name, listed in (shared.assignment(each, "--vary") for each in vary):
        values = [value.strip() for value in listed.split(",")]
        if name in knobs or not all(values) or len(set(values)) < len(values):
            raise InputError(f"--vary {shlex.quote(name)} repeats a name or a value, or has an empty one.")
        knobs[name] = values
    if not 2 <= math.prod(map(len, knobs.values())) <= MAX_COMBINATIONS:
        raise InputError(f"A sweep takes from 2 to {MAX_COMBINATIONS} combinations of values.")
    return list(knobs), {
        re.sub(r"[^\w]", "_", f"v{number}_{'_'.join(values)}"[:60], flags=re.ASCII): values
        for number, values in enumerate(product(*knobs.values()), 1)
    }


def _varied(base: Arm, values: dict[str, str]) -> Arm:
    """An arm with the varied settings alone."""
    args = [word for name, value in values.items() if name.startswith("-") for word in (name, value)]
    env = {name: value for name, value in values.items() if not name.startswith("-")}
    # The slash makes it a path, not the name of another variable.
    build = env.pop(site.install_variable(base.engine), None)
    return replace(base, args=args, env=env, install=build and f"{build}/")


def _read_back(varied: Arm, launch: Launch) -> Settings:
    asked = engine_named(varied.engine).asked(varied.args, varied.env, launch.settings)
    build = {"build": launch.install} if varied.install else {}
    return build | {name: launch.settings[name] for name in asked if name in launch.settings}
