"""`tunegate choose`: pick a default from sweeps on several machines."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tunegate.claims.evidence import Evidence
from tunegate.claims.ranking import Race
from tunegate.cli.forms import column_names
from tunegate.cli.output import JsonFlag, print_json
from tunegate.errors import InputError
from tunegate.model.fields import require
from tunegate.model.records import CaseRecord
from tunegate.readers.sweeps import Sweep, read_sweep_tables
from tunegate.readers.sweeps.columns import Columns
from tunegate.report.terminal import printable, table
from tunegate.stats.choice import Choice, choose
from tunegate.store.runs import Run
from tunegate.system.files import shown


def command(
    sources: Annotated[list[Path], Argument(help="Run folders, tables, or benchmark clients' results.")],
    hardware: Annotated[str | None, Option(help="The column of the hardware. Default: hardware.")] = None,
    value: Annotated[list[str] | None, Option(help="The swept column, or several: a,b. Default: value.")] = None,
    throughput: Annotated[str | None, Option(help="The column of the figures. Default: throughput.")] = None,
    workload: Annotated[list[str] | None, Option(help="Further columns that tell workloads apart: a,b.")] = None,
    ignore: Annotated[list[str] | None, Option(help="Columns in which repeats may differ: host,title.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Pick the value with the smallest worst-case loss against each machine's best."""
    columns = Columns(hardware, column_names(value), throughput, column_names(workload), column_names(ignore))
    machines, copies = _read(sources, columns)
    choice = choose(machines)
    notes = [*_notes(choice), *copies]
    if as_json:
        print_json(
            {
                "value": _typed(choice.value),
                "worst_loss": choice.worst_loss,
                "losses": choice.losses,
                "unmeasured": [{"hardware": name, "value": _typed(value)} for name, value in choice.unmeasured],
                "crashed": [{"hardware": name, "value": _typed(value)} for name, value in choice.crashed],
                "tied": list(map(_typed, choice.tied)),
                "single_runs": choice.single_runs,
                "notes": notes,
            }
        )
        return
    rows = []
    for swept, losses in choice.losses.items():
        rows.append([swept, *(f"{losses[name]:.2%}" if name in losses else "-" for name in machines)])
    print(table(("value", *(f"loss on {name}" for name in machines)), rows))
    chosen = f"\nChoose {choice.value}: its worst loss is {choice.worst_loss:.2%}."
    print(printable("\n".join([chosen, *notes])))


def _read(sources: list[Path], columns: Columns) -> tuple[Sweep, list[str]]:
    """The launches by machine and value, and a note for each source that repeats some of them."""
    copies: dict[Path, str] = {}
    machines: Sweep = {}
    swept: dict[str, CaseRecord] = {}
    sources = list(dict.fromkeys(map(Path.resolve, sources)))
    tables = read_sweep_tables([source for source in sources if not source.is_dir()], columns)
    for source in sources:
        sweeps = tables[source].items() if source in tables else _from_run(source, swept)
        for hardware, sweep in sweeps:
            known = machines.setdefault(hardware, {})
            new, old = _figures(sweep), _figures(known)
            # One must hold all of the other, since a single round figure may be the same by chance.
            if is_copy := new and old and (new <= old or old <= new):
                copies[source] = f"{shown(source)} repeats the figures of an earlier file. Each was counted once."
            for value, launches in sweep.items():
                earlier = known.setdefault(value, [])
                earlier += [launch for launch in launches or [0] if not (is_copy and launch in earlier)]
    for known in machines.values():
        for launches in known.values():
            if 0 in launches:  # a value that crashed once is never chosen
                launches.clear()
    return machines, list(copies.values())


def _figures(sweep: dict[str, list[float]]) -> set[tuple[str, float]]:
    return {(value, figure) for value, launches in sweep.items() for figure in launches if figure}


def _from_run(path: Path, swept: dict[str, CaseRecord]) -> list[tuple[str, dict[str, list[float]]]]:
    """`swept` has the cases read so far, by hardware, which those of this run must agree with."""
    sweeps = []
    for folder in Run.open(path).cases():
        case = folder.record()
        if (knob := case.knob) is None:
            continue
        require(
            not knob.is_searched, f"{path} is a search, which tries other values on each machine. Sweep its best ones."
        )
        earlier = swept.setdefault(case.machine, case).identity
        first = next(iter(swept.values())).knob or knob
        require(first.name == knob.name, f"{path} sweeps {knob.name}, and another run sweeps {first.name}.")
        require(first.metric == knob.metric, f"{path} ranks by {knob.metric}, and another run by {first.metric}.")
        if (earlier.workloads, {*earlier.arms.values()}) != (case.identity.workloads, {*case.identity.arms.values()}):
            raise InputError(f"{path} has another workload or model than an earlier run on {case.machine}.")
        evidence = Evidence.stored_in(folder)
        for load in knob.workloads:
            where = f"{case.machine}, {load}" if knob.other_workloads else case.machine
            race = Race(knob.on(load), evidence)
            is_past_the_limits = knob.other_workloads and race.scoreless and not race.leader
            if not is_past_the_limits:
                sweeps.append((where, race.throughputs()))
    require(sweeps, f"{path} holds no sweep.")
    return sweeps


def _typed(value: str) -> str | float:
    if re.fullmatch(r"-?\d{1,15}(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    return value


def _notes(choice: Choice) -> list[str]:
    notes = []
    for name, value in choice.unmeasured:
        if max(choice.losses[value].values(), default=1) < choice.worst_loss:
            notes.append(f"{value} was not measured on {name}, and may be the better choice.")
        else:
            notes.append(f"{value} was not measured on {name}.")
    for name, value in choice.crashed:
        notes.append(f"{value} crashed on {name}.")
    if choice.tied:
        notes.append(f"Tied with {choice.value} within noise: {', '.join(choice.tied)}.")
    if choice.single_runs:
        notes.append(
            f"Single runs cannot support this choice: the noise on {' and '.join(choice.single_runs)} is unknown, "
            "so ties cannot be told. Repeat each value, as `tunegate sweep` does."
        )
    return notes
