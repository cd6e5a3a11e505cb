"""`tunegate baseline`: refresh, show and import baselines."""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.claims.judging import judge
from tunegate.claims.settling import CanSettle
from tunegate.cli.launching import load_case
from tunegate.cli.output import JsonFlag, print_json
from tunegate.errors import InputError, InvalidError
from tunegate.model.baselines import Baseline
from tunegate.model.cases import MAX_LAUNCHES
from tunegate.model.fields import require
from tunegate.model.findings import Finding, Verdict
from tunegate.model.outcomes import RunRecord
from tunegate.model.reasons import Other
from tunegate.model.records import Setback
from tunegate.readers.results import read_results
from tunegate.report.baselines import describe, old_against_new
from tunegate.report.claims import notes_on
from tunegate.report.terminal import printable
from tunegate.store import baselines, revisions
from tunegate.store.records import write_record, write_records
from tunegate.store.runs import CaseFolder, Run
from tunegate.system import children, site
from tunegate.system.files import shown

_FIGURES_SHOWN = 6
_FOR_BASELINE = "--tunegate-for-baseline"

command = typer.Typer(no_args_is_help=True, help="Keep the figures that later runs must hold.")

_Marker = Annotated[str | None, Option("-m", "--marker", help="Only this hardware, such as cpu or h100.")]
_CaseName = Annotated[str | None, Option("--case", help="Only this case.")]
_Folder = Annotated[Path | None, Option("--baselines", help="Default: TUNEGATE_BASELINES, or baselines/.")]


def _folder(given: Path | None) -> Path:
    site.check()
    return (given or site.baselines(site.suite_root())).absolute()


def _wanted(marker: str | None, case: str | None) -> str:
    """The end of a message that says that there is none."""
    selection = f" for -m {marker}" if marker else ""
    if case:
        selection += f" named {case}"
    return f"{selection}. To make one: tunegate baseline refresh -m {marker or 'HARDWARE'} --measure"


@command.command()
def refresh(
    marker: _Marker = None,
    case: _CaseName = None,
    run: Annotated[Path | None, Option(help="Default: the latest pytest run that has such a case.")] = None,
    measure: Annotated[bool, Option("--measure", help="Make a run first. Needs -m.")] = False,
    launches: Annotated[int, Option(min=2, max=MAX_LAUNCHES, help="The least for each arm, with --measure.")] = 4,
    reason: Annotated[str, Option(help="Why worse figures are accepted. It stays in the history.")] = "",
    replace: Annotated[bool, Option("--replace", help="Start afresh where the old one is not comparable.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the change, and write nothing.")] = False,
    folder: _Folder = None,
) -> None:
    """Take baselines from a run, and measure more if their claims need it. Either all are written, or none."""
    folder, reason = _folder(folder), reason.strip()
    # A run that is named may come from another machine.
    may_measure = measure or not (run or dry_run)
    if measure:
        require(marker and not run, "--measure makes a new run, so it needs -m HARDWARE and takes no --run.")
        run = Run.new(site.runs(site.suite_root())).path
        options = ["-m", str(marker), _FOR_BASELINE, f"--tunegate-launches={launches}", f"--tunegate-run={run}"]
        _pytest(options, case, folder)
        if not Run(run).cases():
            raise InvalidError("The run measured nothing: pytest's output above says why.")
    source, cases = _find_run(run, marker, case)
    print(f"From {shown(source.path)}")
    require(not source.record().smoke, "That is a smoke run, which measures no speed. Make a full run with --measure.")
    if may_measure:
        _measure_enough(source, cases, case, folder)
    with nullcontext() if dry_run else baselines.locked(folder):
        fresh, objections = {}, []
        for case_folder in cases:
            record = case_folder.record()
            path = baselines.path_of(folder, record.hardware.name, record.name)
            fresh[path], worse = _next_revision(path, source.record(), case_folder, reason, replace=replace)
            _require_ready(source, case_folder)
            objections += [*worse, *_setbacks(source.record(), case_folder)]
        _require_a_reason(objections, reason)
        if not dry_run:
            write_records(fresh)
    print("\nNothing was written." if dry_run else f"\nWritten: {', '.join(map(shown, fresh))}")


def _require_a_reason(objections: list[str], reason: str) -> None:
    if objections and not reason.strip():
        raise InputError(f"Nothing was written: {'; '.join(objections)}. To accept that, say why with --reason.")


def _next_revision(
    path: Path, run: RunRecord, case_folder: CaseFolder, reason: str, *, replace: bool
) -> tuple[Baseline, list[str]]:
    """Prints old against new. It also gives what gets worse, which needs a reason."""
    record, old = case_folder.record(), baselines.load(path)
    unlike = baselines.mismatches(old, record.identity) if old else []
    if unlike and not replace:
        raise InputError(
            f"{shown(path)} is not comparable with this run: {'; '.join(unlike)}. "
            "Use another folder with --baselines, or start afresh with --replace."
        )
    fresh_start = "the quoted baseline had only ratios" if old and old.relative else "; ".join(unlike)
    kept = None if fresh_start else old
    new = revisions.from_run(run, record, case_folder.launches(), kept, reason)
    print(f"\n{shown(path)}\n{old_against_new(kept, new)}")
    if not kept:
        return (revisions.after_a_break(old, new, fresh_start) if old else new), []
    if not replace and (missing := revisions.dropped(kept, new)):
        raise InputError(f"The run lacks {', '.join(missing)}. Use --measure, or drop them with --replace.")
    if worse := revisions.worsened(kept, new):
        if len(worse) > _FIGURES_SHOWN:
            worse[_FIGURES_SHOWN:] = ["and more"]
        return new, [f"{record.name} gets worse in {', '.join(worse)}"]
    return new, []


def _setbacks(run: RunRecord, case_folder: CaseFolder) -> Iterator[str]:
    name = case_folder.record().name
    verdicts = {claim.verdict for claim in run.claims if claim.case == name}
    if Verdict.FAIL in verdicts:
        yield f"a claim about {name} failed in this run"
    if Verdict.INVALID in verdicts:
        yield f"a claim on the old baseline of {name} was invalid in this run"
    if crashed := [launch for launch in case_folder.spoiled() if launch.setback is Setback.CRASH]:
        yield f"{name}'s {crashed[0].arm} arm crashed in this run"


def _readiness(run: Run, case_folder: CaseFolder) -> Finding | Open:
    # Only a test that has run can tell what its claims need of a baseline.
    if left_out := [test for test in run.record().left_out if _is_about(case_folder.record().name, test)]:
        return Open([], so_far=Finding(verdict=Verdict.INCONCLUSIVE, reasons=[Other(f"It left out {left_out[0]}.")]))
    return judge(CanSettle(demands=baselines.demands_in(case_folder)), Evidence.stored_in(case_folder))


def _require_ready(run: Run, case_folder: CaseFolder) -> None:
    state = _readiness(run, case_folder)
    if isinstance(state, Open):
        going_on = shlex.join(["pytest", *_going_on(run, [case_folder])])
        notes = [*notes_on(state.so_far), f"Use --measure, or go on with this run on its machine: {going_on}"]
    elif state.verdict is Verdict.INCONCLUSIVE:
        notes = [*notes_on(state), "Quieten the machine, send more requests, or give the claim a wider tolerance."]
    elif state.verdict is Verdict.INVALID:
        notes = notes_on(state)
    else:
        return
    name = case_folder.record().name
    raise InvalidError(f"Nothing was written: this run could not settle the claims of {name}. {' '.join(notes)}")


def _measure_enough(run: Run, cases: list[CaseFolder], case: str | None, folder: Path) -> None:
    """It may take several sessions, since blocks that were run for one claim can show more noise in another."""
    while run.record().finished:
        short = [case_folder for case_folder in cases if isinstance(_readiness(run, case_folder), Open)]
        if not short:
            return
        print("The run is too short to settle the claims on a baseline, so it goes on.", flush=True)
        before = _valid_launches(short)
        _pytest(_going_on(run, short), case, folder)
        if before == _valid_launches(short):
            return


def _valid_launches(cases: list[CaseFolder]) -> int:
    return sum(not launch.all_problems() for case_folder in cases for launch in case_folder.launches())


def _going_on(run: Run, cases: list[CaseFolder]) -> list[str]:
    """pytest's options that add blocks to a run."""
    markers = " or ".join(sorted({case_folder.record().hardware.name for case_folder in cases}))
    # Its own files only: any other that cannot be collected here would spoil the run.
    tests = [*(outcome.test for outcome in run.record().outcomes), *run.record().left_out]
    files = sorted({test.partition("::")[0] for test in tests})
    return ["-m", markers, _FOR_BASELINE, f"--tunegate-resume={run.path}", *files]


def _pytest(options: list[str], case: str | None, folder: Path) -> None:
    selection = [f"--tunegate-case={case}"] if case else []
    pytest = [sys.executable, "-m", "pytest", "-q", *selection, *options, f"--tunegate-baselines={folder}"]
    children.run(pytest, cwd=site.suite_root())


def _find_run(given: Path | None, marker: str | None, case: str | None) -> tuple[Run, list[CaseFolder]]:
    parent = site.runs(site.suite_root())
    for run in [Run.open(given.absolute())] if given else Run.all_in(parent):
        record = run.record()
        # A run that was judged again is as old as its launches, so it is taken only by name.
        if not record.spec.is_pytest or (not given and (record.rejudged or record.smoke)):
            continue
        cases = []
        for case_folder in run.cases():
            if marker in (None, case_folder.record().hardware.name) and case in (None, case_folder.record().name):
                cases.append(case_folder)
        if cases:
            return run, cases
        if _was_meant_for(record, marker, case):
            lack = f"{shown(run.path)} measured nothing{_wanted(marker, case)}"
            raise InvalidError(f"An older run is taken only with --run, and {lack}")
    raise InputError(f"{shown(given or parent)} has no pytest run with a case{_wanted(marker, case)}")


def _was_meant_for(record: RunRecord, marker: str | None, case: str | None) -> bool:
    """A case that could not run leaves no folder, so the marker and the tests must tell."""
    tests = " ".join([*record.pending, *(outcome.test for outcome in record.outcomes)])
    return (marker is None or record.spec.names_marker(marker)) and (case is None or _is_about(case, tests))


def _is_about(case: str, test: str) -> bool:
    return bool(re.search(rf"[\[-]{re.escape(case)}[]-]", test))


@command.command()
def show(marker: _Marker = None, case: _CaseName = None, folder: _Folder = None, as_json: JsonFlag = False) -> None:
    """Print baselines, with their history and their drift from the best."""
    folder = _folder(folder)
    stored: dict[Path, Baseline] = {}
    for path in sorted(folder.glob("*/*.json")):
        if marker in (None, path.parent.name) and case in (None, path.stem) and (baseline := baselines.load(path)):
            stored[path] = baseline
    require(stored, f"{shown(folder)} has no baseline{_wanted(marker, case)}")
    if as_json:
        print_json({"baselines": list(stored.values())})
    else:
        print(printable("\n\n".join(f"{shown(path)}\n{describe(baseline)}" for path, baseline in stored.items())))


@command.command("import")
def import_result(
    file: Annotated[Path, Argument(help="One result of a benchmark client, as `inspect` reads it.")],
    case: Annotated[str, Option(help="Where the case is defined, such as cases/mine.py:CASE.")],
    workload: Annotated[str, Option(help="The case's workload that the result stands for.")],
    source: Annotated[str, Option(help="Where the result was published.")],
    arm: Annotated[str, Option(help="The arm that the result stands for.")] = "tuned",
    reason: Annotated[str, Option(help="Why a worse figure is accepted.")] = "",
    folder: _Folder = None,
) -> None:
    """Store another tool's result as a quoted baseline."""
    if len(results := read_results(file)) != 1:
        raise InputError(f"{file} holds {len(results)} results, and a quoted baseline is exactly one.")
    loaded = load_case(case)
    folder = _folder(folder)
    path = baselines.path_of(folder, loaded.hardware.name, loaded.name)
    with baselines.locked(folder):
        old = baselines.load(path)
        new = revisions.from_result(results[0], loaded, arm, workload, old, source, reason.strip())
        print(old_against_new(old, new))
        if old:
            _require_a_reason([f"{figure} gets worse" for figure in revisions.worsened(old, new)], reason)
        write_record(path, new)
    print(f"Written, as quoted: {shown(path)}")
