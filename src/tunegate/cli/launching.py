"""What `ab` and `sweep` share: the options that describe a case, and a run outside pytest."""

import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

from tunegate import site
from tunegate.cases import Case, Hardware
from tunegate.errors import InputError
from tunegate.experiment.schedule import Context, Schedule
from tunegate.files import shown
from tunegate.records import Claim, Outcome
from tunegate.report.progress import Progress
from tunegate.runs import Run

BUILT_IN_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

EngineName = Annotated[str, Option(help="llamacpp, sglang or vllm.")]
Model = Annotated[str, Option(help="A hub name, a folder or a GGUF file.")]
SharedArgs = Annotated[str, Option(help="Engine arguments for every arm, in quotes.")]
HardwareName = Annotated[str, Option(help="cpu, gpu, or a family such as h100.")]
Gpus = Annotated[int | None, Option(min=1, help="Default: 1, unless the hardware is cpu.")]
Concurrency = Annotated[int | None, Option(min=1, help="Default: all at once.")]
Budget = Annotated[float | None, Option(min=0, help="Stop launching within this many minutes.")]
Resume = Annotated[Path | None, Option(help="Go on from this run folder. Give the same options as before.")]


def hardware(name: str, gpus: int | None) -> Hardware:
    return Hardware(name, gpus=gpus or int(name != "cpu"))


def assignment(text: str, option: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise InputError(f"{option} takes NAME=VALUE, not {text!r}.")
    return name, value


@contextmanager
def running(
    case: Case, resume: Path | None, budget: float | None, *, retry_invalid: bool = False
) -> Iterator[Schedule]:
    """The run's record is finished only if the block ends without an error."""
    site.check()
    run = (
        Run.open(resume.absolute(), made_by=f"tunegate {case.name}")
        if resume
        else Run.new(site.runs(site.suite_root()))
    )
    claims: list[Claim] = []
    progress = Progress(sys.stderr)
    deadline = None if budget is None else time.time() + 60 * budget
    schedule = Schedule(case, Context(run, None, deadline, progress, claims.append))
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        schedule.require_arms()
        if retry_invalid:
            schedule.folder.set_aside_invalid()
        schedule.hold()
        run.start(["tunegate", case.name, *sys.argv[2:]])
        print(f"If this is interrupted, add: --resume {shlex.quote(shown(run.path))}", file=sys.stderr)
        yield schedule
        outcome = Outcome(
            test=f"tunegate {case.name}",
            status="passed" if all(claims) else "failed",
            reproduce=run.record().command,
            claims=claims,
        )
        run.update(finished=True, outcomes=[outcome])
    finally:
        signal.signal(signal.SIGTERM, previous)
        schedule.release()
        progress.clear()
        print(file=sys.stderr)
