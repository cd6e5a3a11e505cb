"""Which of the columns that no option names tell unlike rows apart."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from statistics import fmean

from tunegate.model.series import Reading
from tunegate.readers.headings import names_a_workload, names_the_work
from tunegate.readers.numbers import number_in
from tunegate.stats.shifts import LASTING, MIN_POINTS

_LEAST_STEP = 0.02
# A successor may run beside the value that it replaces, for this share of the nights of either.
_HANDOVER = 0.25

_Row = tuple[int, Reading]  # with the number of its night
_Parts = dict[str, list[_Row]]  # by the cell of one column


def by_labels(nights: Sequence[Sequence[Reading]]) -> Iterator[tuple[str, list[Reading]]]:
    """Each group of like readings, with the ending that its name takes."""
    rows = [(number, reading) for number, night in enumerate(nights) for reading in night]
    spellings = dict.fromkeys(reading.others for _, reading in rows)
    columns = list(dict.fromkeys(column for others in spellings for column, _ in others))
    for labels, like_rows in _split(rows, columns if len(spellings) > 1 else []):
        ending = "".join(f" {column}={labels[column]}" for column in columns if labels.get(column))
        yield ending, [reading for _, reading in like_rows]


def _split(rows: list[_Row], columns: Sequence[str]) -> Iterator[tuple[dict[str, str], list[_Row]]]:
    """One column at a time, since a runner that is drawn for each job says nothing once the jobs are apart."""
    choices = {}
    for column in sorted(columns, key=names_the_work, reverse=True):
        if len(parts := _parts(rows, column)) > 1:
            choices[column] = parts
    if not choices:
        yield {}, rows
        return
    best = min(choices, key=lambda column: (not names_a_workload(column), _step_within(choices[column])))
    for cell, part in choices[best].items():
        for labels, like_rows in _split(part, [column for column in columns if column != best]):
            yield {best: cell, **labels}, like_rows


def _parts(rows: list[_Row], column: str) -> _Parts:
    """Empty unless the column's values run side by side or take turns, or are workloads, which never compare."""
    cells = [dict(reading.others).get(column, "") for _, reading in rows]
    parts = _grouped(rows, cells)
    filled = {cell: part for cell, part in parts.items() if cell}
    if len(filled) < 2 or len(filled) == len(rows):
        return {}
    if names_a_workload(column) and LASTING * len(filled) <= len(rows):
        return parts
    by_night: dict[int, set[str]] = defaultdict(set)
    for (night, _), cell in zip(rows, cells, strict=True):
        by_night[night] |= {cell} - {""}
    nights = list(by_night.values())
    # Numbers may be measured, and then go with the figure without being its cause.
    is_a_name = names_the_work(column) or not any(number_in(cell, mark) for cell in filled for mark in ".,")
    if _is_regular(nights) or (is_a_name and (_mostly_recurs(nights) or _moves_the_figure(rows, nights, filled))):
        firsts = _first_of_each_line(filled)
        return _grouped(rows, [firsts.get(cell, "") for cell in cells])
    return {}


def _grouped(rows: list[_Row], cells: Sequence[str]) -> _Parts:
    parts: _Parts = defaultdict(list)
    for row, cell in zip(rows, cells, strict=True):
        parts[cell].append(row)
    return parts


def _is_regular(nights: Sequence[set[str]]) -> bool:
    """The same values come together night after night, or every other night. Those of a measured figure do not."""
    mixed = [night for night in nights if len(night) > 1]
    comes_together = 2 * sum(one == other for one, other in pairwise(mixed)) >= max(LASTING, len(mixed))
    turns = sum(one == third != other for one, other, third in zip(nights, nights[1:], nights[2:], strict=False))
    return comes_together or turns >= max(MIN_POINTS, 0.75 * len(nights))


def _mostly_recurs(nights: Sequence[set[str]]) -> bool:
    """Side by side, though one or another is often missing."""
    pairs = list(pairwise(night for night in nights if len(night) > 1))
    again = sum(len(one & other) for one, other in pairs)
    return len(pairs) >= LASTING and 2 * again > sum(len(one | other) for one, other in pairs)


def _moves_the_figure(rows: list[_Row], nights: Sequence[set[str]], parts: _Parts) -> bool:
    """For values that come in any order. A pool of like runners is better left whole, as its shifts show sooner."""
    arrivals = sum(len(night - before) for before, night in pairwise([set(), *nights]))
    if arrivals - len(parts) < max(MIN_POINTS, len(parts)):
        return False
    return _step_within({"": rows}) > max(_LEAST_STEP, 1.5 * _step_within(parts))


def _step_within(parts: _Parts) -> float:
    """The mean change from one figure to the next of its part, as a logarithm."""
    steps: list[float] = []
    for part in parts.values():
        logs = [math.log(reading.point.value) for _, reading in part if reading.point.value > 0]
        steps += [abs(after - before) for before, after in pairwise(logs)]
    return fmean(steps or [0])


def _first_of_each_line(parts: Mapping[str, list[_Row]]) -> dict[str, str]:
    """A value that starts as another ends, such as a new version, goes on in the series of that one."""
    nights = {cell: sorted({night for night, _ in part}) for cell, part in parts.items()}
    handovers = []
    for new, later in nights.items():
        for old, earlier in nights.items():
            overlap = earlier[-1] - later[0] + 1
            is_later = earlier[0] < later[0] and earlier[-1] < later[-1]
            if is_later and -LASTING <= overlap <= _HANDOVER * min(len(earlier), len(later)):
                handovers.append((-SequenceMatcher(None, old[:100], new[:100]).ratio(), abs(overlap), old, new))
    before: dict[str, str] = {}
    for *_, old, new in sorted(handovers):
        if new not in before and old not in before.values():
            before[new] = old
    firsts: dict[str, str] = {}
    for cell in parts:  # in the order of their first rows
        firsts[cell] = firsts[before[cell]] if cell in before else cell
    return firsts
