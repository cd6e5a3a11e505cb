"""The options of one pytest session."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tunegate.errors import InputError
from tunegate.model.cases import MAX_LAUNCHES
from tunegate.model.quantities import time_in
from tunegate.store.runs import Run
from tunegate.system import site


@dataclass(frozen=True)
class Options:
    run: Run
    baselines: Path
    deadline: float | None
    launches: int
    for_baseline: bool
    plan: bool
    strict: bool
    smoke: bool
    slots: int
    rig: str
    rejudge: Run | None
    resume: bool


def _seconds(budget: str) -> float:
    try:
        return 60 * time_in("m", budget)
    except InputError as error:
        raise InputError(f"--tunegate-budget {error}.") from error


def _slots(text: str | None) -> int:
    if text is None:
        return 1
    if text.strip().lower() == "auto":
        return MAX_LAUNCHES
    if not re.fullmatch(r"0*[1-9]\d{0,3}", text.strip(), re.ASCII):
        raise InputError(f"--tunegate-slots takes a count of at least 1, or auto, not {text!r}.")
    return min(int(text), MAX_LAUNCHES)


def _rejudged(config: pytest.Config, run: Run) -> Run | None:
    option = config.option
    if not option.tunegate_rejudge:
        return None
    for name in ("resume", "launches", "for-baseline", "plan"):
        if config.getoption(f"--tunegate-{name}"):
            raise InputError(f"--tunegate-rejudge starts nothing, so it takes no --tunegate-{name}.")
    source = Run.open(option.tunegate_rejudge.absolute())
    if run.path.resolve().is_relative_to(source.path.resolve()):
        raise InputError(f"--tunegate-rejudge leaves {source.path} as it is, so the new run must go elsewhere.")
    return source


def _check_smoke(config: pytest.Config) -> None:
    """No way leads from a smoke run to a pass."""
    option = config.option
    for name in ("strict", "resume", "rejudge", "launches", "for-baseline"):
        if option.tunegate_smoke and config.getoption(f"--tunegate-{name}"):
            raise InputError(
                f"--tunegate-smoke starts each arm once and proves nothing, so it takes no --tunegate-{name}."
            )
    for earlier in filter(None, (option.tunegate_resume, option.tunegate_rejudge)):
        if Run.open(earlier.absolute()).record().smoke:
            raise InputError(f"{earlier} is a smoke run, whose launches prove nothing. Start a new run.")


def options_of(config: pytest.Config) -> Options:
    site.check()
    option = config.option
    if not 0 <= option.tunegate_launches <= MAX_LAUNCHES:
        raise InputError(f"--tunegate-launches takes a count from 0 to {MAX_LAUNCHES}.")
    if option.tunegate_run and option.tunegate_resume:
        raise InputError("--tunegate-resume goes on in the run's own folder, so it takes no --tunegate-run.")
    _check_smoke(config)
    # pytest takes an option's value for a test path while it looks for its configuration, and may then find none.
    root = config.rootpath if config.inipath else site.suite_root()
    deadline = time.time() + _seconds(option.tunegate_budget) if option.tunegate_budget else None
    if shared := getattr(config, "workerinput", {}).get("tunegate"):
        run, deadline = Run(Path(shared["run"])), shared["deadline"]
        config.option.loadgroup = shared["grouped"]
    elif option.tunegate_resume:
        run = Run.open(option.tunegate_resume.absolute(), made_by="pytest")
    elif option.tunegate_run:
        run = Run(option.tunegate_run.absolute())
        if run.exists():
            raise InputError(f"{run.path} holds a run already. Name another folder, or use --tunegate-resume.")
    else:
        run = Run.new(site.runs(root))
    return Options(
        run=run,
        baselines=(option.tunegate_baselines or site.baselines(root)).absolute(),
        deadline=deadline,
        launches=option.tunegate_launches,
        for_baseline=option.tunegate_for_baseline,
        plan=option.tunegate_plan,
        strict=option.tunegate_strict,
        smoke=option.tunegate_smoke,
        slots=_slots(option.tunegate_slots),
        rig=option.tunegate_rig or "auto",
        rejudge=_rejudged(config, run),
        resume=bool(option.tunegate_resume),
    )
