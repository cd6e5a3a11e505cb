"""Which of the columns that no option names tell unlike rows apart."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial
from itertools import pairwise, permutations
from statistics import fmean

from tunegate.model.series import Reading
from tunegate.readers.headings import BARE_RATE, WORK, WORKLOAD, is_of
from tunegate.readers.numbers import any_number_in
from tunegate.stats.shifts import LASTING, MIN_POINTS

_LEAST_STEP = 0.02
# A successor may run beside the value that it replaces, for this share of the nights of either.
_HANDOVER = 0.25

_Row = tuple[int, Reading]  # with the number of its night
_Parts = dict[str, list[_Row]]  # by the cell of one column


def by_labels(nights: Sequence[Sequence[Reading]]) -> Iterator[tuple[str, list[Reading]]]:
    """Each group of like readings, with the ending that its name takes."""
    rows: list[_Row] = []
    columns: dict[str, str] = {}
    for number, night in enumerate(nights):
        for reading in night:
            rows.append((number, reading))
            columns.update(reading.others)
    for labels, readings in _split(rows, sorted(columns, key=partial(is_of, WORK), reverse=True)):
        yield "".join(f" {column}={labels[column]}" for column in columns if labels.get(column)), readings


def _split(rows: list[_Row], columns: Sequence[str]) -> Iterator[tuple[dict[str, str], list[Reading]]]:
    """One column at a time, since a runner that is drawn for each job says nothing once the jobs are apart."""
    choices = {column: parts for column in columns if len(parts := _parts(rows, column)) > 1}
    if not choices:
        yield {}, [reading for _, reading in rows]
        return
    best = min(choices, key=lambda column: (not is_of(WORKLOAD, column), _step_within(choices[column].values())))
    rest = [column for column in columns if column != best]
    for cell, part in choices[best].items():
        for labels, readings in _split(part, rest):
            yield {best: cell, **labels}, readings


def _parts(rows: list[_Row], column: str) -> _Parts:
    """Empty unless the column's values run side by side or take turns, or are workloads, which never compare."""
    parts: _Parts = defaultdict(list)
    by_night: dict[int, set[str]] = defaultdict(set)
    for night, reading in rows:
        cell = dict(reading.others).get(column, "")
        parts[cell].append((night, reading))
        by_night[night] |= {cell} - {""}
    filled = {cell: part for cell, part in parts.items() if cell}
    if len(filled) < 2 or len(filled) == len(rows):
        return {}
    # A measured rate falls with the figure, and a series for each of its values would hide that fall.
    is_set = not is_of(BARE_RATE, column)
    if is_set and is_of(WORKLOAD, column) and LASTING * len(filled) <= len(rows):
        return parts
    nights = list(by_night.values())
    mixed = [night for night in nights if len(night) > 1]
    # Numbers may be measured, and then go with the figure without being its cause.
    is_a_name = (is_set and is_of(WORK, column)) or not any(map(any_number_in, filled))
    if _is_regular(nights, mixed) or (is_a_name and (_mostly_recurs(mixed) or _moves_figure(rows, nights, filled))):
        return _with_successors(rows, column, filled)
    return {}


def _is_regular(nights: Sequence[set[str]], mixed: Sequence[set[str]]) -> bool:
    """The same values come together night after night, or every other night. Those of a measured figure do not."""
    comes_together = 2 * sum(one == other for one, other in pairwise(mixed)) >= max(LASTING, len(mixed))
    turns = sum(one == third != other for one, other, third in zip(nights, nights[1:], nights[2:], strict=False))
    return comes_together or turns >= max(MIN_POINTS, 0.75 * len(nights))


def _mostly_recurs(mixed: Sequence[set[str]]) -> bool:
    """Side by side, though one or another is often missing."""
    again = either = 0
    for one, other in pairwise(mixed):
        again += len(one & other)
        either += len(one | other)
    return len(mixed) > LASTING and 2 * again > either


def _moves_figure(rows: list[_Row], nights: Sequence[set[str]], parts: _Parts) -> bool:
    """For values that come in any order. A pool of like runners is better left whole, as its shifts show sooner."""
    arrivals = sum(len(night - before) for before, night in pairwise([set(), *nights]))
    if arrivals - len(parts) < max(MIN_POINTS, len(parts)):
        return False
    return _step_within([rows]) > max(_LEAST_STEP, 1.5 * _step_within(parts.values()))


def _step_within(parts: Iterable[list[_Row]]) -> float:
    """The mean change from one figure to the next of its part, as a logarithm."""
    steps: list[float] = []
    for part in parts:
        logs = [math.log(reading.point.value) for _, reading in part if reading.point.value > 0]
        steps += [abs(after - before) for before, after in pairwise(logs)]
    return fmean(steps or [0])


def _with_successors(rows: list[_Row], column: str, parts: _Parts) -> _Parts:
    """A value that starts as another ends, such as a new version, goes on in the series of that one."""
    nights = {cell: sorted({night for night, _ in part}) for cell, part in parts.items()}
    handovers = []
    for (old, earlier), (new, later) in permutations(nights.items(), 2):
        overlap = earlier[-1] - later[0] + 1
        is_later = earlier[0] < later[0] and earlier[-1] < later[-1]
        if is_later and -LASTING <= overlap <= _HANDOVER * min(len(earlier), len(later)):
            handovers.append((-SequenceMatcher(None, old[:100], new[:100]).ratio(), abs(overlap), old, new))
    before: dict[str, str] = {}
    for *_, old, new in sorted(handovers):
        if new not in before and old not in before.values():
            before[new] = old
    joined: _Parts = defaultdict(list)
    for night, reading in rows:
        cell = dict(reading.others).get(column, "")
        while cell in before:
            cell = before[cell]
        joined[cell].append((night, reading))
    return joined
