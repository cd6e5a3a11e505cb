"""A history's events and creep, in words."""

import math
from collections.abc import Sequence

from tunegate.model.history import Change, Creep, Event, Gaps, History, Unseen
from tunegate.report.launches import counted
from tunegate.report.terminal import printable
from tunegate.stats.shifts import MIN_POINTS

_CAUSES = {
    "machine": "the control arm moved too, so it is the machine's or the engine's, not the tuning's",
    "engine": "the control arm held, on another build, so it is this build's",
    "tuning": "the control arm held, so it is the tuning's",
}
_MOST_LINES = 5
_UNSEEN = {
    Unseen.DAMAGED: ("damaged run was left out", "damaged runs were left out"),
    Unseen.NOT_A_NIGHT: (
        "run was left out as empty, a smoke run or judged again",
        "runs were left out as empty, smoke runs or judged again",
    ),
    Unseen.MISFIT: ("row was left out as invalid", "rows were left out as invalid"),
    Unseen.PACED: (
        "table has a fixed rate, which sets the throughput, so name a latency with --value",
        "tables have a fixed rate, which sets the throughput, so name a latency with --value",
    ),
    Unseen.NO_FIGURE: ("series never gave a figure above 0",) * 2,
    Unseen.NO_FIGURE_LATELY: ("series gave no figure above 0 on the last night",) * 2,
    Unseen.STOPPED: ("series stopped while others went on",) * 2,
    Unseen.JUST_MOVED: ("series moved on the last night, too lately to call it a shift",) * 2,
    Unseen.TOO_SHORT: (f"series of under {MIN_POINTS} points could not be examined",) * 2,
    Unseen.NOISY: ("series scattered by over 8%, which hides small shifts",) * 2,
    Unseen.OTHER_SETUP: ("series could not be compared across a change of arm, device, model, workload or unit",) * 2,
    Unseen.BLANKS: ("series had nights without a figure above 0, which have no index",) * 2,
}


def size(ratio: float, worse: bool | None) -> str:
    direction = {True: ", worse", False: ", better", None: ""}[worse]
    if ratio == math.inf:
        return f"back from 0{direction}"
    return f"{ratio - 1:+.1%}{direction}"


def interval(change: Change) -> str:
    if change.ratio == 0:
        return "it fell to 0, or gave no valid figure"
    if change.ratio == math.inf:
        return "it gives a figure again"
    return f"{change.low - 1:+.1%} to {change.high - 1:+.1%}"


def cause(change: Change) -> str:
    return _CAUSES.get(change.cause or "", "")


def change_line(change: Change) -> str:
    line = f"{change.series}: {size(change.ratio, change.worse)} ({interval(change)})"
    return f"{line}: {cause(change)}" if change.cause else line


def tally(event: Event) -> str:
    text = f"{len(event.series)} series shifted"
    if event.worse:
        text += f", {event.worse} worse"
    if event.better:
        text += f", {event.better} better"
    return text


def event_lines(event: Event, changes: Sequence[Change], most: int = _MOST_LINES) -> list[str]:
    lines = [tally(event), f"  before: {event.before.label}", f"  after:  {event.after.label}"]
    lines += [f"  {change_line(change)}" for change in changes[:most]]
    if len(changes) > most:
        lines.append(f"  and {len(changes) - most} more")
    return lines


def creep_line(creep: Creep) -> str:
    return f"{creep.series}: {size(creep.ratio, creep.worse)}, slowly, from {creep.start.label} to {creep.end.label}"


def summary(history: History) -> str:
    """It holds no name from the sources, so it needs no escaping."""
    examined = len(history.series) - len(history.too_short)
    if examined:
        events = counted(len(history.events), "event", "events")
        shifts = counted(len(history.changes), "shift", "shifts")
        headline = f"{events} of {shifts}" if history.changes else "no lasting shift"
        text = f"In {examined:,} series: {headline}, and {counted(len(history.creep), 'slow creep', 'slow creeps')}."
    else:
        text = "Nothing could be examined."
    if history.unseen:
        counts = [counted(len(names), *_UNSEEN[reason]) for reason, names in history.unseen.items()]
        text += f" Not seen: {'; '.join(counts)}."
    return text


def warnings(unseen: Gaps) -> list[str]:
    """What could not be seen, by name."""
    lines = []
    for reason, names in unseen.items():
        shown = [name[:300] for name in names[:_MOST_LINES]]
        if len(names) > len(shown):
            shown.append(f"and {len(names) - len(shown):,} more")
        lines.append(f"{counted(len(names), *_UNSEEN[reason])}: {'; '.join(shown)}")
    return lines


def as_text(history: History, most: int) -> str:
    parts = [summary(history)]
    for number, event in enumerate(history.events[:most]):
        parts.append(f"{number + 1}. " + "\n".join(event_lines(event, history.changes_in(number))))
    if history.creep:
        parts.append("\n  ".join(["Creep:", *map(creep_line, history.creep[:most])]))
    if max(len(history.events), len(history.creep)) > most:
        parts.append(f"These are the {most} largest. --top, --json and -o PAGE.html give more.")
    return printable("\n\n".join(parts))
