"""Whether a result's counts, duration, rates and latencies fit each other."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tunegate.readers.numbers import NOT_MEASURED, number_in

_COUNTS_OF = {
    "output_throughput": ("total_output_tokens",),
    "request_throughput": ("completed",),
    "total_token_throughput": ("total_input_tokens", "total_output_tokens"),
}
FITTED = frozenset({"duration", "completed", "total_input_tokens", "total_output_tokens", *_COUNTS_OF})
# Beyond rounding, since a client may read its clock twice.
_SLACK = 1.01


class _Span(NamedTuple):
    """How long the load took, by one of its figures."""

    least: float
    most: float
    source: str


def misfit(figures: Mapping[str, float], written: Mapping[str, Any]) -> str:
    """The first contradiction, if there is one. `written` has the figures with the digits that the file gave them."""
    for name, value in figures.items():
        if value < 0:
            return f"{name} is below 0"
    spans = list(_spans(figures, written))
    if not spans:
        return ""
    shortest = min(spans, key=lambda span: span.most)
    for name, value in figures.items():
        if name.endswith("_ms"):  # no request outlasts its load
            spans.append(_Span(value / 1000, math.inf, f"{name} is {value:.6g}"))
    for span in spans:
        if span.least > shortest.most * _SLACK:
            return f"its figures do not fit each other: {span.source}, but {shortest.source}"
    return ""


def misfit_in_row(cells: Mapping[str, str]) -> str:
    """For a table's row, by its headings. It fits if it does with either decimal mark."""
    given = {name: cell for name, cell in cells.items() if name in FITTED and cell.lower() not in NOT_MEASURED}
    found = []
    for mark in ".,":
        figures = {name: number for name, cell in given.items() if (number := number_in(cell, mark)) is not None}
        if len(figures) == len(given):
            # A spreadsheet drops the zeros at a number's end, and so does this.
            found.append(misfit(figures, {name: f"{number:.15g}" for name, number in figures.items()}))
    return found[0] if found and all(found) else ""


def _spans(figures: Mapping[str, float], written: Mapping[str, Any]) -> Iterator[_Span]:
    # Some clients take their rates over a window that is not quite the load's. Each span is widened by this.
    edges = figures.get("edge_seconds", 0)
    if (duration := figures.get("duration")) is not None:
        margin = _rounding(written["duration"]) + edges
        yield _Span(duration - margin, duration + margin, f"the duration is {duration:.4g} s")
    for name, parts in _COUNTS_OF.items():
        if not figures.keys() >= {name, *parts}:
            continue
        rate, margin = figures[name], _rounding(written[name])
        fewest = most = count = sum(figures[part] for part in parts)
        if not count:
            continue
        if "total_output_tokens" in parts:
            output = figures["total_output_tokens"]
            surplus = figures.get("recounted_output_tokens", output) - output
            # A rate that is taken from the gaps between tokens misses one.
            fewest, most = count + min(0, surplus) - 1, count + max(0, surplus)
        longest = most / (rate - margin) if rate > margin else math.inf
        seconds = f"{count / rate:.4g} s" if rate else "for ever"
        source = f"{' and '.join(parts)} of {count:.0f} at {name} {rate:.6g} take {seconds}"
        yield _Span(fewest / (rate + margin) - edges, longest + edges, source)


def _rounding(written: object) -> float:
    """Half of its last decimal place."""
    decimals = re.search(r"(?<=\.)\d{1,15}", str(written))
    return 0.5 / 10.0 ** len(decimals[0]) if decimals else 0.5
