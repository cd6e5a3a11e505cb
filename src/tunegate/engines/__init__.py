"""Engine adapters, found by entry point. Each knows one engine's commands, endpoints, settings and log."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from tunegate.builds.installs import Install
from tunegate.engines.base import Engine
from tunegate.engines.models import check_model
from tunegate.errors import InputError, LaunchError, TunegateError, unknown
from tunegate.model.cases import Arm
from tunegate.readers.grammar import LogRule, LogSummary, RuleError, summarise
from tunegate.system import site
from tunegate.system.site import ENGINE_GROUP, engine_names

# A slip in the code. An error of the network or of a file has its own message elsewhere.
_SLIPS = (
    *(ArithmeticError, AssertionError, AttributeError, ImportError, LookupError),
    *(NameError, RuntimeError, TypeError, ValueError),
)


@cache
def engine_named(name: str) -> Engine:
    entries = {entry.value: entry for entry in entry_points(group=ENGINE_GROUP, name=name)}
    if not entries:
        raise unknown("engine", name, engine_names())
    if len(entries) > 1:
        raise InputError(f"Several adapters are named {name}: {', '.join(entries)}. Uninstall all but one.")
    ((place, entry),) = entries.items()
    try:
        engine = entry.load()()
    except Exception as error:  # whatever another package raises
        raise InputError(f"The adapter {place} could not be loaded: {type(error).__name__}: {error}") from error
    if not isinstance(engine, Engine) or getattr(engine, "name", None) != name:
        raise InputError(f"The adapter {place} must be a subclass of tunegate.adapter.Engine, with name = {name!r}.")
    if type(engine).executable is not Engine.executable:
        # The build that is recorded would not be the one that runs.
        raise InputError(f"The adapter {place} must not replace `executable`. Set `program`, which may be a path.")
    return engine


def install_of(arm: Arm) -> Install:
    return engine_named(arm.engine).install(arm)


def checks_of(arm: Arm) -> list[Callable[[], None]]:
    """Each takes seconds at most, fetches nothing, and raises if the arm cannot start."""
    engine = engine_named(arm.engine)

    def check_drafts() -> None:
        for draft in engine.draft_models(arm):
            check_model(site.model(draft))

    return [
        lambda: engine.check_arguments(arm),
        lambda: engine.install(arm).check(),
        lambda: engine.check_model(arm),
        check_drafts,
    ]


def read_any_log(path: Path) -> LogSummary | None:
    """None if no engine recognises it."""
    grammars = {}
    for name in engine_names():
        with suppress(InputError):  # a broken adapter is an error only for those who use it
            grammars[name] = engine_named(name).log_rules
    return _by_working_rules(path, grammars)


def _by_working_rules(path: Path, grammars: Mapping[str, Sequence[LogRule]]) -> LogSummary | None:
    try:
        return summarise(path, grammars)
    except RuleError as error:
        others = {name: rules for name, rules in grammars.items() if name != error.engine}
        if summary := _by_working_rules(path, others):
            summary.notes.append(str(error))
            return summary
        raise


@contextmanager
def adapter_at_work(engine: Engine, method: str) -> Iterator[None]:
    """A fault in an adapter makes the launch invalid, and is named as the adapter's."""
    try:
        yield
    except TunegateError:
        raise
    except _SLIPS as error:
        raise LaunchError(f"The {engine.name} adapter's `{method}` failed: {type(error).__name__}: {error}") from error
