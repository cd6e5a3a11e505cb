"""A history as one page of plots, which needs no network and runs no script."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from tunegate.model.history import Change, Creep, History
from tunegate.model.metrics import figure
from tunegate.model.series import Series
from tunegate.report import history as words
from tunegate.report.html import filled

LEFT, RIGHT, TOP, BOTTOM = 52, 362, 8, 132
MAX_PLOTS = 2000
_MAX_DOTS = 1000


@dataclass(frozen=True)
class Chart:
    anchor: str
    series: Series
    dots: str  # these three are SVG paths
    levels: str
    slopes: str
    cuts: list[tuple[float, Change]]
    y_ticks: list[tuple[float, str]]


def render(history: History) -> str:
    changes, creep = defaultdict(list), defaultdict(list)
    for change in history.changes:
        changes[change.series].append(change)
    for drift in history.creep:
        creep[drift.series].append(drift)
    # Where there are too many, those of the largest events get the plots.
    ranked = [name for event in history.events for name in event.series]
    by_name = {series.name: series for series in history.series}
    shown = list(dict.fromkeys([*ranked, *creep, *by_name]))[:MAX_PLOTS]
    charts = {}
    for number, name in enumerate(sorted(shown)):
        charts[name] = _chart(f"s{number}", by_name[name], changes[name], creep[name])
    frame = {"left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM}
    return filled("history.html", history=history, words=words, charts=charts, frame=frame)


def _chart(anchor: str, series: Series, changes: Sequence[Change], creep: Sequence[Creep]) -> Chart:
    values = series.values
    spans = list(pairwise([0, *(change.index for change in changes), len(values)]))
    levels = [median(values[start:end]) for start, end in spans]
    # One wild night must not flatten the rest. It is drawn on the edge.
    low = max(min(values), min(levels) / 1.5) / 1.01
    high = min(max(values), max(levels) * 1.5) * 1.01

    def across(index: float) -> float:
        return round(LEFT + (index + 0.5) / len(values) * (RIGHT - LEFT), 1)

    def up(value: float) -> float:
        return round(BOTTOM - min(1, max(0, (value - low) / (high - low))) * (BOTTOM - TOP), 1)

    steady = slopes = dots = ""
    for drift in creep:
        middle = median(values[drift.start_index : drift.end_index + 1])
        first, last = middle / math.sqrt(drift.ratio), middle * math.sqrt(drift.ratio)
        slopes += f"M{across(drift.start_index)} {up(first)}L{across(drift.end_index)} {up(last)}"
    for (start, end), level in zip(spans, levels, strict=True):
        if not any(start < drift.end_index and drift.start_index < end - 1 for drift in creep):
            steady += f"M{across(start - 0.5)} {up(level)}H{across(end - 0.5)}"
    for index in range(0, len(values), math.ceil(len(values) / _MAX_DOTS)):
        dots += f"M{across(index)} {up(values[index])}h0"
    cuts = [(across(change.index - 0.5), change) for change in changes]
    y_ticks = [(up(value), figure(value)) for value in (low, (low + high) / 2, high)]
    return Chart(anchor, series, dots, steady, slopes, cuts, y_ticks)
