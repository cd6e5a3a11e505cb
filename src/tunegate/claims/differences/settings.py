"""Differences in the settings that the engines resolved."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tunegate.claims.differences.base import Difference, change, listed
from tunegate.engines import engine_named
from tunegate.engines.arguments import flags
from tunegate.errors import InputError
from tunegate.model.arms import changed_words, differing_variables
from tunegate.model.records import Launch, differing_settings

_POOL = "kv_cache_tokens"
# The pool follows from free memory, and so moves a little between launches of the same settings.
_POOL_WOBBLE = 0.01


def between(old: Sequence[Launch], new: Sequence[Launch]) -> Iterator[Difference]:
    if old[0].engine != new[0].engine:
        return
    if words := list(changed_words(old[0].words, new[0].words)):
        yield Difference("given", f"Command: {listed(words)}")
    for name, (was, now) in differing_variables(old[0], new[0]).items():
        yield Difference("given", f"Setting: {change(f'env.{name}', was, now)}")
    given, is_one_version = _given(old[0]) | _given(new[0]), old[0].version == new[0].version
    others, unreported = [], []
    for name, (was, now) in differing_settings(old[0], new[0]).items():
        if not _is_steady(name, old, new):
            continue
        if name in given:
            yield Difference("given", f"Setting: {change(name, was, now)}")
        elif is_one_version or None not in (was, now):
            others.append(change(name, was, now))
        else:
            unreported.append(change(name, was, now))
    if others:
        yield Difference("settings", f"Settings that the engine resolved: {listed(others)}")
    if unreported:
        yield Difference("unreported", f"Settings that only one build reports: {listed(unreported)}")


def _given(launch: Launch) -> set[str]:
    """The settings that its commands name."""
    names: set[str] = set()
    for command in launch.commands:
        names.update(command.env)
        with suppress(InputError):  # a run may be read where its adapter is not installed
            names.update(engine_named(launch.engine).asked(command.argv, command.env, launch.settings))
        for flag in flags(command.argv):
            names |= {flag, flag.lstrip("-").replace("-", "_").removeprefix("no_")}
    return {name for name in launch.settings if name in names or name.rpartition(".")[2] in names}


def _is_steady(name: str, old: Sequence[Launch], new: Sequence[Launch]) -> bool:
    """A setting that changes between launches of one arm is no difference between arms."""
    before, after = ([launch.settings.get(name) for launch in arm] for arm in (old, new))
    if name == _POOL and all(isinstance(size, int) for size in (*before, *after)):
        smaller, larger = sorted([launch.settings[name] for launch in arm] for arm in (old, new))
        return bool(min(larger) > (1 + _POOL_WOBBLE) * max(smaller))
    return all(value == values[0] for values in (before, after) for value in values)
