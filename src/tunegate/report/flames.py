"""A differential flame graph, as rows of boxes from the top down."""

from dataclasses import dataclass
from itertools import groupby

from tunegate.model.metrics import figure
from tunegate.model.profiles import Comparison, Stack
from tunegate.report.profiles import short

_MAX_ROWS = 12
_NARROWEST = 0.1  # percent
_UNCHANGED = 0.02


@dataclass(frozen=True)
class Box:
    name: str
    left: float  # this and `width` are percentages
    width: float
    colour: str
    details: str


def rows(comparison: Comparison) -> list[list[Box]]:
    """A column is as wide as the longer of its two times, so what only one arm ran shows too."""
    stacks = sorted(comparison.stacks, key=lambda stack: stack.names)
    stacks.sort(key=lambda stack: stack.names[:1], reverse=True)  # prefill before decode
    whole = sum(map(_width, stacks))
    drawn = []
    for depth in range(1, _MAX_ROWS + 1 if whole > 0 else 0):
        row, left = [], 0.0
        for names, group in groupby(stacks, key=lambda stack: _cut(stack)[:depth]):
            under = list(group)
            width = 100 * sum(map(_width, under)) / whole
            if len(names) == depth and width >= _NARROWEST:
                row.append(_box(names[-1], under, left, width))
            left += width
        drawn.append(row)
    return list(filter(None, drawn))


def _cut(stack: Stack) -> list[str]:
    """A deep one keeps what ran, and loses its innermost callers."""
    return stack.names[:-1][: _MAX_ROWS - 1] + stack.names[-1:]


def _width(stack: Stack) -> float:
    return max(stack.control_ms, stack.tuned_ms)


def _box(name: str, under: list[Stack], left: float, width: float) -> Box:
    control, tuned = sum(stack.control_ms for stack in under), sum(stack.tuned_ms for stack in under)
    colour = ""
    if abs(tuned - control) > _UNCHANGED * max(control, tuned):
        colour = "more" if tuned > control else "less"
        if all(stack.is_hotspot for stack in under):
            colour += " shown"
    details = f"{name[:300]}: {figure(control)} -> {figure(tuned)} ms"
    return Box(short(name), round(left, 2), round(width, 2), colour, details)
