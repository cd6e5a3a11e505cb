"""The options of one pytest session."""

import pickle
import shlex
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from msgspec.structs import replace

from tunegate.errors import InputError
from tunegate.model.cases import MAX_LAUNCHES
from tunegate.model.fields import require
from tunegate.model.outcomes import RunRecord
from tunegate.model.quantities import fraction_in, time_in
from tunegate.model.specs import Measure, Purpose, Rejudge, RunSpec, Smoke, checked_precision, slots_in
from tunegate.store.runs import Run
from tunegate.system import redaction, site

_PREFIX = "--tunegate-"
# An option, why it excludes others, and those others.
_EXCLUDES = (
    ("smoke", "starts each arm once and proves nothing", ("strict", "resume", "rejudge", "launches", "for-baseline")),
    ("rejudge", "starts nothing", ("resume", "launches", "for-baseline", "plan")),
    ("resume", "goes on in the run's own folder", ("run",)),
)


@dataclass(frozen=True)
class Options:
    spec: RunSpec
    run: Run
    baselines: Path
    deadline: float | None
    only_tests: frozenset[str]  # of a resumed run that is given no selection. Otherwise empty
    takes_the_runs_files: bool


def options_of(config: pytest.Config) -> Options:
    """It also gives pytest the selection of a resumed run."""
    redaction.learn_inherited()
    options: Options
    if from_controller := getattr(config, "workerinput", {}).get("tunegate"):
        options, config.option.loadgroup = pickle.loads(from_controller)
    else:
        _check(config)
        options = _as_given(config)
    config.option.markexpr = options.spec.marker
    if options.takes_the_runs_files and options.spec.files and config.args_source is not config.ArgsSource.ARGS:
        config.args = list(options.spec.files)
    return options


def _check(config: pytest.Config) -> None:
    site.check()
    for name, why, others in _EXCLUDES:
        for other in others:
            if config.getoption(_PREFIX + name) and config.getoption(_PREFIX + other):
                raise InputError(f"{_PREFIX}{name} {why}, so it takes no {_PREFIX}{other}.")
    launches = config.option.tunegate_launches
    require(0 <= launches <= MAX_LAUNCHES, f"{_PREFIX}launches takes a count from 0 to {MAX_LAUNCHES}.")


def _as_given(config: pytest.Config) -> Options:
    option = config.option
    # pytest takes an option's value for a test path while it looks for its configuration, and may then find none.
    root = config.rootpath if config.inipath else site.suite_root()
    only_tests: frozenset[str] = frozenset()
    lacks_a_list = False
    if option.tunegate_resume:
        run = Run.to_resume(option.tunegate_resume, "pytest")
        record = run.record()
        spec = _spec(config, run, record.spec)
        lacks_a_list = _lacks_a_list(record)
        is_whole = spec.marker == record.spec.marker and spec.files in ([], record.spec.files)
        if lacks_a_list and (is_narrowed(config) or not is_whole):
            whole = shlex.join(["pytest", f"{_PREFIX}resume={option.tunegate_resume}"])
            raise InputError(f"That run has no list of the tests that are left, so resume all of them: {whole}")
        if lacks_a_list or is_narrowed(config) or not option.markexpr:
            # The run's own selection is the one that would finish it.
            spec = replace(spec, words=record.spec.words, files=record.spec.files)
        if not (option.markexpr or lacks_a_list):
            only_tests = _tests_of(record)
    else:
        run = Run(option.tunegate_run.absolute()) if option.tunegate_run else Run.new(site.runs(root))
        require(not run.exists(), f"{run.path} holds a run already. Name another folder, or use --tunegate-resume.")
        spec = _spec(config, run, RunSpec())
    deadline = None if spec.budget is None else time.time() + spec.budget
    baselines = Path(spec.baselines or site.baselines(root)).absolute()
    return Options(spec, run, baselines, deadline, only_tests, lacks_a_list or bool(only_tests))


def _lacks_a_list(record: RunRecord) -> bool:
    """Under xdist, a run can stop before it has listed its tests. Nothing could then tell that some are missing."""
    if record.finished or record.pending:
        return False
    # A run that went through all of its tests stays unfinished too, if a file could not be collected.
    has_run_a_test = any("::" in outcome.test for outcome in record.outcomes)
    has_a_broken_file = any("::" not in outcome.test and outcome.mishap for outcome in record.outcomes)
    return not (has_run_a_test and has_a_broken_file)


def _tests_of(record: RunRecord) -> frozenset[str]:
    """Empty, which selects all, unless the run lists them one by one."""
    if not all("::" in test for test in record.pending):
        return frozenset()
    return frozenset([*record.pending, *(outcome.test for outcome in record.outcomes)])


def _spec(config: pytest.Config, run: Run, earlier: RunSpec) -> RunSpec:
    """A resumed run keeps what is not given anew, except its budget."""
    option = config.option
    return RunSpec(
        words=_selecting_words(config),
        marker=option.markexpr or earlier.marker,
        files=[arg.partition("::")[0] for arg in config.args if config.args_source is config.ArgsSource.ARGS],
        purpose=_purpose(config, run),
        budget=_seconds(option.tunegate_budget),
        slots=slots_in(option.tunegate_slots or str(earlier.slots), f"{_PREFIX}slots"),
        rig=option.tunegate_rig or earlier.rig,
        precision=_precision(option.tunegate_precision) or earlier.precision,
        strict=option.tunegate_strict or earlier.strict,
        launches=option.tunegate_launches or earlier.launches,
        for_baseline=option.tunegate_for_baseline or earlier.for_baseline,
        baselines=str(option.tunegate_baselines or earlier.baselines),
        gate=shlex.split(option.tunegate_gate or ""),
    )


def is_narrowed(config: pytest.Config) -> bool:
    options = ("keyword", "deselect", "lf", "stepwise", "ignore", "ignore_glob", "tunegate_case")
    return any(config.getoption(name, None) for name in options) or "::" in " ".join(config.args)


def _selecting_words(config: pytest.Config) -> list[str]:
    """As they were typed, without the options that say how to run."""
    kept, words = [], iter(map(str, config.invocation_params.args))
    for word in words:
        name, has_value, _ = word.partition("=")
        if not name.startswith(_PREFIX) or name == f"{_PREFIX}case":
            kept.append(word)
        elif not has_value and not isinstance(config.getoption(name), bool):
            next(words)
    return kept


def _purpose(config: pytest.Config, run: Run) -> Purpose:
    if config.option.tunegate_smoke:
        return Smoke()
    if not config.option.tunegate_rejudge:
        return Measure()
    source = Run.with_evidence(config.option.tunegate_rejudge)
    if run.path.resolve().is_relative_to(source.path.resolve()):
        raise InputError(f"--tunegate-rejudge leaves {source.path} as it is, so the new run must go elsewhere.")
    return Rejudge(str(source.path))


def _seconds(budget: str | None) -> float | None:
    try:
        return 60 * time_in("m", budget) if budget else None
    except InputError as error:
        raise InputError(f"--tunegate-budget {error}.") from error


def _precision(text: str | None) -> float | None:
    try:
        precision = fraction_in(text) if text else None
    except InputError as error:
        raise InputError(f"{_PREFIX}precision {error}.") from error
    return checked_precision(precision, f"{_PREFIX}precision")
