"""A run outside pytest, for `ab`, `sweep` and `bisect`: the options that say how to run, and the run itself."""

import inspect
import shlex
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Option

from tunegate.cli.forms import time_option, with_options
from tunegate.cli.output import JsonFlag, print_json
from tunegate.errors import InputError
from tunegate.experiment.loop import Context, Loop
from tunegate.experiment.plan import as_lines, plan_for
from tunegate.experiment.planner import Planner, Range
from tunegate.experiment.rigs.engines import RigChoice
from tunegate.experiment.session import Session
from tunegate.experiment.smoke import try_every_arm
from tunegate.model.cases import Case
from tunegate.model.fields import require
from tunegate.model.findings import JudgedClaim
from tunegate.model.outcomes import Outcome, Status
from tunegate.model.specs import Measure, RunSpec, Smoke, slots_in
from tunegate.report.claims import closing_table
from tunegate.report.launches import account
from tunegate.report.lead import lead
from tunegate.report.progress import Progress
from tunegate.report.results import as_json
from tunegate.report.terminal import printable
from tunegate.store.runs import Run
from tunegate.system import site
from tunegate.system.files import shown
from tunegate.system.redaction import HIDDEN

# These have fields in the spec, or are about one session only.
_RUN_OPTIONS = {"rig", "slots", "budget", "resume", "plan", "smoke", "wants_json"}


def _default_to_the_runs_options(context: typer.Context, folder: Path | None) -> Path | None:
    if folder:
        spec = Run.to_resume(Path(folder), context.command.name or "").record().spec
        context.default_map = {**_parsed(context, spec.words), "rig": spec.rig, "slots": str(spec.slots)}
    return folder


Slots = Annotated[str, Option(metavar="N|auto", help="Run blocks side by side on up to N sets of GPUs.")]
Budget = Annotated[float | None, time_option("m", "Stop launching within 90m, 2h or 45s. A bare number is minutes.")]
_Resume = Annotated[
    Path | None,
    Option(is_eager=True, callback=_default_to_the_runs_options, help="Go on with this run folder, and its options."),
]
_Rig = Annotated[RigChoice, Option(help="How the arms share a CPU. auto: time slices, where they are right.")]
_Plan = Annotated[bool, Option("--plan", help="Print the launches and their GPU-hours, and start nothing.")]
_Smoke = Annotated[bool, Option("--smoke", help="Start each arm once, with a few requests. Never a pass.")]


@dataclass(frozen=True)
class Asked:
    spec: RunSpec
    resume: Path | None = None
    plan: bool = False
    as_json: bool = False
    flags: Collection[str] = ()  # of the options among the spec's words


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command's parameter `asked` gets what the options say."""
    return with_options(command, "asked", inspect.signature(_asked).parameters.values(), _asked)


def _asked(
    context: typer.Context,
    rig: _Rig = RigChoice.AUTO,
    slots: Slots = "1",
    budget: Budget = None,
    resume: _Resume = None,
    plan: _Plan = False,
    smoke: _Smoke = False,
    wants_json: JsonFlag = False,
) -> Asked:
    require(not (smoke and resume), "--smoke starts each arm once and proves nothing, so it takes no --resume.")
    spec = RunSpec(
        program=context.command.name or "",
        words=typed_words(context),
        purpose=Smoke() if smoke else Measure(),
        budget=None if budget is None else 60 * budget,
        slots=slots_in(slots, "--slots"),
        rig=rig.value,
    )
    given = _given_options(context).keys() - _RUN_OPTIONS
    flags = [parameter.opts[0] for parameter in context.command.params if parameter.name in given]
    return Asked(spec, resume, plan, wants_json, flags)


def _parsed(context: typer.Context, words: list[str]) -> dict[str, Any]:
    """By parameter: a text, a list of them for a repeated option, or True for a switch."""
    options, _, _ = context.command.make_parser(context).parse_args(list(words))
    return dict(options)


def _given_options(context: typer.Context) -> dict[str, Any]:
    """Those that were typed, and those that a resumed run had."""
    args: list[str] = context.obj
    typed = _parsed(context, args[args.index(context.info_name or "") + 1 :])
    stored = dict(context.default_map or {})
    for parameter in context.command.params:
        if parameter.name not in typed and HIDDEN in str(stored.get(parameter.name or "")):
            flag = parameter.opts[0]
            raise InputError(f"{flag} held a secret, which the run does not store. Give {flag} again.")
    return stored | typed


def typed_words(context: typer.Context, without: Collection[str] = ()) -> list[str]:
    given, words = _given_options(context), []
    for parameter in context.command.params:
        if parameter.name not in given or parameter.name in (*_RUN_OPTIONS, *without):
            continue
        flag, value = parameter.opts[0], given[parameter.name]
        if value is True:
            words.append(flag)
        elif isinstance(value, list):
            for each in value:
                words += [flag, each]
        else:
            words += [flag, value]
    return words


@contextmanager
def running(
    case: Case,
    asked: Asked,
    *,
    planner: Planner | None = None,
    launches: Range | None = None,
    retry_invalid: bool = False,
    lazy: bool = False,
) -> Iterator[Loop]:
    """A plan or a smoke run ends the command here. Otherwise the run is finished if the block ends without an error.

    `launches` is for the plan.
    A `lazy` run launches few of its arms, so only the first and last are shown or tried.
    """
    site.check()
    is_smoke = isinstance(asked.spec.purpose, Smoke)
    if lazy and (asked.plan or is_smoke):
        first, *_, last = case.arms.items()
        case, lazy = replace(case, arms=dict([first, last])), False
    if asked.plan:
        _end_with_the_plan(case, asked, launches)
    run = Run(asked.resume.absolute()) if asked.resume else Run.new(site.runs(site.suite_root()))
    claims: list[JudgedClaim] = []
    progress = Progress(sys.stderr)
    context = Context(
        run,
        deadline=None if asked.spec.budget is None else time.time() + asked.spec.budget,
        progress=progress,
        on_judged=lambda claim, judged: claims.append(judged),
        retry_invalid=retry_invalid,
    )
    loop = Session(asked.spec, context, [case]).loop(case, planner=None if is_smoke else planner, lazy=lazy)
    try:
        for error in loop.check().arms.values():
            raise error
        loop.hold()
        run.start(asked.spec)
        progress.close()  # an install may have left a line open
        if is_smoke:
            try_every_arm(loop)
        else:
            if asked.spec.can_be_resumed:
                going_on = shlex.join([*asked.spec.program_words, "--resume", shown(run.path)])
                print(f"If this is interrupted, go on with: {going_on}", file=sys.stderr)
            yield loop
        status: Status = "passed" if all(claims) else "failed"
        outcome = Outcome(test=f"tunegate {case.name}", status=status, reproduce=run.record().command, claims=claims)
        run.update(finished=True, outcomes=[outcome])
    finally:
        loop.release()
        progress.close()
    if is_smoke:
        _end_the_smoke_run(run, asked)


def _end_with_the_plan(case: Case, asked: Asked, launches: Range | None) -> NoReturn:
    plan = plan_for(asked.spec, case, [*case.workloads, *(task.name for task in case.tasks)], launches)
    if asked.as_json:
        print_json(plan)
    else:
        print(printable("\n".join(as_lines([plan])).strip()))
    raise typer.Exit


def _end_the_smoke_run(run: Run, asked: Asked) -> NoReturn:
    """As under pytest, the status says whether anything broke, and the verdict is never a pass."""
    record = run.record()
    if asked.as_json:
        print_json({"verdict": record.verdict, "run": shown(run.path), "claims": list(map(as_json, record.claims))})
    else:
        print("\n".join(lead([run]).lines()), closing_table(record.claims), sep="\n\n")
        print(printable("\n".join([*account(run), f"Run folder: {shown(run.path)}"])))
    raise typer.Exit(0 if all(record.claims) else record.verdict.exit_status)
