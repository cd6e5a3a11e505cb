"""Where the time went, in words and in table rows."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from tunegate.model.metrics import figure
from tunegate.model.profiles import Comparison, Part
from tunegate.report.changes import signed
from tunegate.report.terminal import printable, table
from tunegate.stats.verdicts import LEVEL

_MAX_HOTSPOTS, _MAX_OTHERS, _NAME_WIDTH = 12, 5, 70
_FILLERS = re.compile(r"^void |\(anonymous namespace\)::|at::native::")


def as_json(comparison: Comparison) -> dict[str, Any]:
    return {name: value for name, value in asdict(comparison).items() if name not in ("format", "stacks")}


def heading(comparison: Comparison) -> str:
    where = f" on {comparison.workload}" if comparison.workload else ""
    return f"Where the time went{where}, from {comparison.against} to {comparison.arm}"


def total(comparison: Comparison) -> str:
    whole, (controls, tuneds) = comparison.total, comparison.launches
    times = f"{figure(whole.control_ms)} -> {figure(whole.tuned_ms)} ms"
    line = f"{times}, {_share(whole)}, in {controls} and {tuneds} launches."
    if min(comparison.launches) < 2:
        return f"{line} With one trace on a side, no difference can be told from noise."
    return line if comparison.hotspots else f"{line} No function, operator or kernel is shown to differ."


def header(title: str, comparison: Comparison) -> list[str]:
    return [title, "phase", f"{comparison.against}, ms", f"{comparison.arm}, ms", "share"]


def tables(comparison: Comparison) -> Iterator[tuple[str, list[list[str]]]]:
    """Each with its title. Some are empty."""
    hotspots = _largest(comparison.hotspots)
    is_a_gain = (comparison.total.high or 0) < 0
    rows = list(map(_row, sorted(hotspots[:_MAX_HOTSPOTS], key=lambda part: part.share, reverse=not is_a_gain)))
    if smaller := hotspots[_MAX_HOTSPOTS:]:
        control, tuned = sum(part.control_ms for part in smaller), sum(part.tuned_ms for part in smaller)
        share = sum(part.share for part in smaller)
        rows.append(_row(Part(name=f"{len(smaller)} smaller ones", control_ms=control, tuned_ms=tuned, share=share)))
    yield "shown to differ", [*rows, _row(comparison.rest)] if rows else []
    yield "may be noise", list(map(_row, comparison.unproven[: 2 * _MAX_OTHERS]))
    rows = []
    for phase in comparison.phases:
        rows.append(["all of it", phase.name, *_row(phase)[2:]])
        rows += [_row(kind) for kind in comparison.kinds if kind.phase == phase.name]
    yield "by kind of work", rows
    yield "by library or caller", list(map(_row, _largest(comparison.callers)[:_MAX_OTHERS]))


def notes(comparison: Comparison) -> list[str]:
    lines = []
    for name, (control, tuned) in comparison.per_request_ms.items():
        lines.append(f"{name.capitalize()}, for each request: {figure(control)} -> {figure(tuned)} ms.")
    meaning = f"A share is the change as a part of the whole time of {comparison.against}"
    lines.append(f"{meaning}, with its {LEVEL:.0%} interval." if min(comparison.launches) > 1 else f"{meaning}.")
    return lines + comparison.notes


def as_lines(comparison: Comparison) -> list[str]:
    return [*table_lines(comparison), "", *map(printable, notes(comparison))]


def table_lines(comparison: Comparison) -> list[str]:
    lines = [f"{heading(comparison)}: {total(comparison)}"]
    for title, rows in tables(comparison):
        if rows:
            lines += ["", *table(header(title, comparison), rows).splitlines()]
    return list(map(printable, lines))


def _largest(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: -abs(part.share))


def _row(part: Part) -> list[str]:
    name = short(part.name)
    if part.replaces:
        more = f" and {len(part.replaces) - 1} more" if len(part.replaces) > 1 else ""
        name += f", in place of {short(part.replaces[0])}{more}"
    phase = ", ".join(filter(None, (part.phase, part.kind)))
    return [name, phase, figure(part.control_ms), figure(part.tuned_ms), _share(part)]


def short(name: str) -> str:
    name = _FILLERS.sub("", name)
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 3]}..."


def _share(part: Part) -> str:
    # A kernel of a step that is bound by its host can matter at a small share.
    size = f"{part.share:+.2%}" if abs(part.share) < 0.01 else signed(part.share)
    if part.low is None or part.high is None:
        return size
    if abs(part.share) < 0.01:
        return f"{size} ({part.low:+.2%} to {part.high:+.2%})"
    return f"{size} ({signed(part.low)} to {signed(part.high)})"
