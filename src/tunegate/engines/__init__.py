"""Engine adapters, found by entry point. Each knows one engine's commands, endpoints, settings and log."""

from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from tunegate.engines.base import Engine
from tunegate.errors import InputError, unknown
from tunegate.readers.grammar import LogSummary, summarise
from tunegate.site import ENGINE_GROUP, engine_names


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
    return engine


def read_any_log(path: Path) -> LogSummary | None:
    """None if no engine recognises it."""
    grammars = {}
    for name in engine_names():
        with suppress(InputError):  # a broken adapter is an error only for those who use it
            grammars[name] = engine_named(name).log_rules
    return summarise(path, grammars)
