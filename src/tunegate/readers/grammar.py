"""What a server's log says about its engine, by that engine's rules. A log of any size takes constant memory."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import msgspec

from tunegate.errors import InvalidError
from tunegate.model.arms import Settings
from tunegate.readers import reprs
from tunegate.readers.logs import log_lines

_MAX_TRACKED = 4096
# Of most lines the start is enough, which bounds the time that a pattern takes and the numbers in it.
_SHORT_LINE = 1000
# After so many lines of one engine, the others' rules are no longer tried.
_CERTAIN = 20
_MESSAGE_KEYS = ("message", "msg", "log")


class LogSummary(msgspec.Struct):
    """Of the last start in the log. None where the log does not say."""

    engine: str
    version: str | None = None
    ready: bool = False
    settings: Settings = {}
    kv_cache_tokens: int | None = None
    peak_running_requests: int | None = None
    notes: list[str] = []


class Log:
    """A log as far as it has been read. The methods that take a match are ready-made handlers for a rule."""

    def __init__(self, engine: str) -> None:
        self.summary = LogSummary(engine)
        self.running: dict[str, int] = {}  # the latest count of requests, by rank

    def restart(self) -> None:
        self.summary = LogSummary(self.summary.engine, notes=["The log holds several starts; this is the last."])
        self.running.clear()

    def note(self, text: str) -> None:
        if text not in self.summary.notes:
            self.summary.notes.append(text)

    def note_pool_of_one_rank(self) -> None:
        self.note("kv_cache_tokens is the pool of one data-parallel rank. Running requests are summed over all ranks.")

    def count_running(self, count: int, rank: str = "") -> None:
        if rank in self.running or len(self.running) < _MAX_TRACKED:
            self.running[rank] = count
        self.summary.peak_running_requests = max(self.summary.peak_running_requests or 0, sum(self.running.values()))

    def add_settings(self, settings: Settings) -> None:
        if len(self.summary.settings) < _MAX_TRACKED:
            self.summary.settings |= settings

    def add_printed_settings(self, text: str) -> None:
        """From `a=1, b='x')` or `'a': 1}`, as Python prints them."""
        settings, is_whole = reprs.fields(text)
        self.add_settings(settings)
        if not is_whole:
            self.note("A line of settings is cut short.")

    def set_ready(self, match: re.Match[str]) -> None:
        self.summary.ready = True

    def set_version(self, match: re.Match[str]) -> None:
        self.summary.version = match[1]

    def set_kv_cache_tokens(self, match: re.Match[str]) -> None:
        self.summary.kv_cache_tokens = int(match[1].replace(",", ""))

    def set_running(self, match: re.Match[str]) -> None:
        self.count_running(int(match[1]))

    def set_settings(self, match: re.Match[str]) -> None:
        """The first group runs to the end of the line, and so its last value is whole only if the line is."""
        closing = ")" if match.string.endswith("\n") else ""
        self.add_printed_settings(match[1] + closing)


@dataclass(frozen=True)
class LogRule:
    needle: str  # plain text that the line holds, which spares most lines the pattern
    pattern: str
    handle: Callable[[Log, re.Match[str]], None]
    _: KW_ONLY
    long: bool = False  # the pattern needs more than the line's first 1,000 characters
    weight: float = 1  # how far a match shows that the log is this engine's. 0 for a line that others write too


class RuleError(InvalidError):
    def __init__(self, engine: str, rule: LogRule, error: Exception) -> None:
        super().__init__(f"The {engine} adapter's log rule for {rule.needle!r} failed: {type(error).__name__}: {error}")
        self.engine = engine


def traceback_rule(package: str) -> LogRule:
    """A start that fails early shows its engine only in a usage message or a traceback."""
    return LogRule(package, rf'^usage: {package}\b|File "[^"]*/{package}/', lambda log, match: None, weight=0.001)


def summarise(path: Path, grammars: Mapping[str, Sequence[LogRule]]) -> LogSummary | None:
    """By the grammar that fits best. None if none fits."""
    logs = {engine: Log(engine) for engine in grammars}
    scores = dict.fromkeys(grammars, 0.0)
    rules = [(rule.needle, rule, engine) for engine, grammar in grammars.items() for rule in grammar]
    for line in log_lines(path):
        message = None
        for needle, rule, engine in rules:
            if needle not in line:
                continue
            message = message or _message_in(line)
            if _apply(rule, logs[engine], message):
                if scores[engine] < _CERTAIN <= scores[engine] + rule.weight:
                    rules = [(rule.needle, rule, engine) for rule in grammars[engine]]
                scores[engine] += rule.weight
    if not any(scores.values()):
        return None
    return logs[max(scores, key=scores.__getitem__)].summary


def _apply(rule: LogRule, log: Log, message: str) -> bool:
    try:
        if match := re.search(rule.pattern, message if rule.long else message[:_SHORT_LINE]):
            rule.handle(log, match)
    except Exception as error:  # whatever another package raises
        raise RuleError(log.summary.engine, rule, error) from error
    return bool(match)


def logged_message(line: str) -> str | None:
    """The text in a line of a log that is written as JSON. A CI system may have put a time before it."""
    if (start := line.find("{", 0, 100)) >= 0:
        with suppress(ValueError, RecursionError):
            record = msgspec.json.decode(line[start:])
            for key in _MESSAGE_KEYS:
                if isinstance(message := record.get(key), str):
                    return message
    return None


def _message_in(line: str) -> str:
    """Without spaces at its ends. It ends with a line break if it is whole."""
    if (message := logged_message(line)) is not None:
        return message.strip() + "\n"
    return line.strip() + "\n" if line.endswith("\n") else line.strip()
