"""A history's events and creep, in words."""

from collections.abc import Sequence

from tunegate.model.history import Change, Creep, Event, History
from tunegate.report.launches import counted
from tunegate.report.terminal import printable
from tunegate.stats.shifts import MIN_POINTS

_CAUSES = {
    "machine": "the control arm moved too, so it is the machine's or the engine's, not the tuning's",
    "engine": "the control arm held, on another build, so it is this build's",
    "tuning": "the control arm held, so it is the tuning's",
}
_MOST_LINES = 5


def size(ratio: float, worse: bool | None) -> str:
    direction = {True: ", worse", False: ", better", None: ""}[worse]
    return f"{ratio - 1:+.1%}{direction}"


def interval(change: Change) -> str:
    return f"{change.low - 1:+.1%} to {change.high - 1:+.1%}"


def cause(change: Change) -> str:
    return _CAUSES.get(change.cause or "", "")


def change_line(change: Change) -> str:
    line = f"{change.series}: {size(change.ratio, change.worse)} ({interval(change)})"
    return f"{line}: {cause(change)}" if change.cause else line


def tally(event: Event) -> str:
    counts = [f"{count} {word}" for count, word in ((event.worse, "worse"), (event.better, "better")) if count]
    return ", ".join([f"{len(event.series)} series shifted", *counts])


def event_lines(event: Event, changes: Sequence[Change], most: int = _MOST_LINES) -> list[str]:
    lines = [tally(event), f"  before: {event.before.label}", f"  after:  {event.after.label}"]
    lines += [f"  {change_line(change)}" for change in changes[:most]]
    if len(changes) > most:
        lines.append(f"  and {len(changes) - most} more")
    return lines


def creep_line(creep: Creep) -> str:
    return f"{creep.series}: {size(creep.ratio, creep.worse)}, slowly, from {creep.start.label} to {creep.end.label}"


def summary(history: History) -> str:
    examined = len(history.series) - len(history.too_short)
    if not examined:
        return f"Nothing could be examined: none of the {len(history.series):,} series has {MIN_POINTS} points yet."
    events, shifts = counted(len(history.events), "event", "events"), counted(len(history.changes), "shift", "shifts")
    headline = f"{events} of {shifts}" if history.changes else "no lasting shift"
    text = f"In {examined:,} series: {headline}, and {counted(len(history.creep), 'slow creep', 'slow creeps')}."
    if history.too_short:
        text += f" Not examined: {len(history.too_short):,} series of under {MIN_POINTS} points."
    return text


def as_text(history: History, most: int) -> str:
    parts = [summary(history)]
    for number, event in enumerate(history.events[:most]):
        parts.append(f"{number + 1}. " + "\n".join(event_lines(event, history.changes_in(number))))
    if history.creep:
        parts.append("\n  ".join(["Creep:", *map(creep_line, history.creep[:most])]))
    if max(len(history.events), len(history.creep)) > most:
        parts.append(f"These are the {most} largest. --top, --json and -o PAGE.html give more.")
    return printable("\n\n".join(parts))
