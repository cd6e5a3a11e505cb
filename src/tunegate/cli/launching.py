"""What `ab`, `sweep` and `bisect` share: the options that describe a case, and a run outside pytest."""

import runpy
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

from tunegate.cli.forms import time_option
from tunegate.errors import InputError
from tunegate.experiment.doctor import unused_installs
from tunegate.experiment.loop import Context, Loop
from tunegate.experiment.planner import Planner
from tunegate.experiment.rigs.engines import EngineRig, RigChoice
from tunegate.model.cases import Arm, Case, Hardware
from tunegate.model.findings import JudgedClaim
from tunegate.model.outcomes import Outcome
from tunegate.report.progress import Progress
from tunegate.store.runs import Run
from tunegate.system import site
from tunegate.system.files import shown
from tunegate_tunings import DEFAULT_MODEL

# A command loads what it will, and its server is asked for the name.
_NO_MODEL = "unnamed"

EngineName = Annotated[
    str | None,
    Option(help="llamacpp, sglang, vllm, or an installed adapter. Default: llamacpp, or custom with a command."),
]
Model = Annotated[str | None, Option(help="A hub name, a folder or a GGUF file. Default: a small one.")]
Command = Annotated[
    str, Option("--command", help="Launch any OpenAI-compatible program: 'serve --port {server.port}'.")
]
SharedEnv = Annotated[list[str] | None, Option(help="NAME=VALUE for every arm. Repeat it.")]
Warmup = Annotated[int, Option(min=0, help="Untimed requests sent first.")]
SharedArgs = Annotated[str, Option(help="Engine arguments for every arm, in quotes.")]
ControlArgs = Annotated[str, Option(help="Engine arguments of the control arm, in quotes.")]
TunedArgs = Annotated[str, Option(help="Engine arguments of the tuned arm, in quotes.")]
HardwareName = Annotated[str, Option(help="cpu, gpu, or a family such as h100.")]
Gpus = Annotated[int | None, Option(min=1, help="Default: 1, unless the hardware is cpu.")]
Metric = Annotated[
    str | None,
    Option(help="Default: output_throughput; mean_e2el_ms if paced; request_goodput with limits; or max_request_rate."),
]
Budget = Annotated[float | None, time_option("m", "Stop launching within 90m, 2h or 45s. A bare number is minutes.")]
Rig = Annotated[RigChoice, Option(help="How the arms share a CPU. auto: time slices, where they are right.")]
Resume = Annotated[Path | None, Option(help="Go on from this run folder. Give the same options as before.")]


def arm(
    engine: str | None,
    model: str | None,
    args: str,
    env: list[str] | None,
    command: str,
    install: str | None = None,
    url: str | None = None,
) -> Arm:
    variables = dict(assignment(text, "An environment option") for text in env or ())
    usual_engine, usual_model = ("custom", _NO_MODEL) if command else ("llamacpp", DEFAULT_MODEL)
    model = usual_model if model is None else model
    return Arm(engine or usual_engine, model, args, env=variables, install=install, url=url, command=command)


def hardware(name: str, gpus: int | None) -> Hardware:
    return Hardware(name, gpus=gpus or int(name != "cpu"))


def assignment(text: str, option: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise InputError(f"{option} takes NAME=VALUE, not {text!r}.")
    return name, value


def load_case(reference: str) -> Case:
    file, _, name = reference.rpartition(":")
    sys.path.insert(0, str(site.suite_root()))
    try:
        case = runpy.run_path(file).get(name) if Path(file).is_file() else None
    except Exception as error:  # whatever the user's file raises
        raise InputError(f"{file} could not be loaded: {type(error).__name__}: {error}") from error
    if not isinstance(case, Case):
        raise InputError(f"--case takes FILE.py:VARIABLE for a Case, and {reference} is none.")
    return case


@contextmanager
def running(
    case: Case,
    resume: Path | None,
    budget: float | None,
    rig: RigChoice,
    *,
    planner: Planner | None = None,
    retry_invalid: bool = False,
    lazy: bool = False,
    resumable: bool = True,
) -> Iterator[Loop]:
    """The run's record is finished only if the block ends without an error."""
    site.check()
    run = (
        Run.open(resume.absolute(), made_by=f"tunegate {case.name}")
        if resume
        else Run.new(site.runs(site.suite_root()))
    )
    claims: list[JudgedClaim] = []
    progress = Progress(sys.stderr)
    deadline = None if budget is None else time.time() + 60 * budget
    context = Context(
        run,
        deadline=deadline,
        progress=progress,
        on_judged=lambda claim, judged: claims.append(judged),
        retry_invalid=retry_invalid,
        cautions=unused_installs([case]),
    )
    loop = Loop(case, context, EngineRig(case, context, rig, lazy=lazy), planner=planner)
    try:
        for error in loop.check().arms.values():
            raise error
        loop.hold()
        run.start(["tunegate", case.name, *sys.argv[2:]])
        if resumable:
            progress.close()  # an install may have left a line open
            print(f"If this is interrupted, add: --resume {shlex.quote(shown(run.path))}", file=sys.stderr)
        yield loop
        outcome = Outcome(
            test=f"tunegate {case.name}",
            status="passed" if all(claims) else "failed",
            reproduce=run.record().command,
            claims=claims,
        )
        run.update(finished=True, outcomes=[outcome])
    finally:
        loop.release()
        progress.close()
