"""Sorts readings into series, in which unlike work is kept apart and a night is one point."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median

from msgspec.structs import replace

from tunegate.model.series import Point, Reading, Series, direction_of
from tunegate.readers.units import unit_in
from tunegate.stats.shifts import LASTING, MIN_POINTS
from tunegate.studies.history.labels import by_labels

_HOUR = 3600
# A night ends with a pause, or else when the next one is about to begin.
_PAUSE, _LONGEST_NIGHT = 6 * _HOUR, 23 * _HOUR
# Repeats of one launch seldom differ by more.
_MOST_NOISE = 1.25
_SANE = (1e-30, 1e30)
_TUNED = re.compile(r"(?<![a-z])tuned(?![a-z])", re.IGNORECASE)

_Night = list[Reading]


def in_series(readings: Iterable[Reading]) -> list[Series]:
    """Names that differ only in letter case are one."""
    by_name: dict[str, list[Reading]] = defaultdict(list)
    for reading in readings:
        by_name[reading.series.casefold()].append(reading)
    all_series: list[Series] = []
    for of_name in by_name.values():
        of_name.sort(key=lambda reading: (reading.point.order, reading.point.measured or 0))
        for labels, of_work in by_labels(_nights(of_name)):
            all_series += _by_setup(of_work, labels)
    return all_series


def _by_setup(readings: list[Reading], labels: str) -> Iterator[Series]:
    setups: dict[tuple[str, str], list[Reading]] = defaultdict(list)
    for reading in readings:
        setups[reading.setup, unit_in(reading.unit).kind].append(reading)
    for number, of_setup in enumerate(setups.values(), 1):
        first, last = of_setup[0], of_setup[-1]
        control = ""
        if last.control:
            control = last.control + labels
        elif _TUNED.search(first.series + labels):
            control = _TUNED.sub("control", first.series + labels)
        for place, repeats in enumerate(_like_rows(list(_repeats(of_setup))), 1):
            ending = ""  # the first keeps its name when a second one turns up
            if number > 1:
                ending += f" ({first.setup or first.unit or number})"
            if place > 1:
                ending += f" #{place}"
            name = first.series + labels + ending
            directions = (unit_in(first.unit).higher_is_better, last.higher_is_better, direction_of(name))
            points, blanks = _without_lone_blanks([_as_one(rows, first.unit) for rows in repeats])
            yield Series(
                name=name,
                points=points,
                blanks=blanks,
                control=control and control + ending,
                higher_is_better=next((told for told in directions if told is not None), None),
                has_other_setups=len(setups) > 1,
            )


def _nights(readings: Sequence[Reading]) -> list[_Night]:
    nights = [[readings[0]]]
    for reading in readings[1:]:
        if not _is_same_night(nights[-1][0].point, nights[-1][-1].point, reading.point):
            nights.append([])
        nights[-1].append(reading)
    return nights


def _is_same_night(first: Point, last: Point, point: Point) -> bool:
    if first.measured is None or last.measured is None or point.measured is None:
        return point.order == last.order
    return abs(point.measured - last.measured) <= _PAUSE and abs(point.measured - first.measured) < _LONGEST_NIGHT


def _repeats(readings: Sequence[Reading]) -> Iterator[_Night]:
    """Those of one build in one night share that night's luck, and together are worth one point."""
    nights = _nights(readings)
    if len(nights) < MIN_POINTS and _is_one_sitting(readings):
        nights = [list(same) for _, same in groupby(readings, lambda reading: reading.point.measured)]
    for night in nights:
        by_build: dict[tuple[str, str], _Night] = {}
        for reading in night:
            by_build.setdefault((reading.point.commit, reading.point.build), []).append(reading)
        yield from by_build.values()


def _is_one_sitting(readings: Sequence[Reading]) -> bool:
    """Such as a day of runs by hand, or of hourly ones. It has no nights to tell apart."""
    times = [reading.point.measured for reading in readings if reading.point.measured is not None]
    return len(times) == len(readings) and all(after - before <= _PAUSE for before, after in pairwise(sorted(times)))


def _like_rows(nights: list[_Night]) -> list[list[_Night]]:
    """Rows that lie far apart on most nights are no repeats. Only their order can then tell them apart."""
    several = far_apart = 0
    for night in nights:
        values = [row.point.value for row in night if row.point.blank != "unmeasured"]
        if len(values) > 1:
            several += 1
            far_apart += max(values) > _MOST_NOISE * min(values)
    if 2 * far_apart <= max(several, len(nights) / 2):
        return [nights]
    by_place = defaultdict(list)
    for night in nights:
        for place, row in enumerate(night):
            by_place[place].append([row])
    return list(by_place.values())


def _as_one(repeats: _Night, unit: str) -> Point:
    first = repeats[0]
    if len(repeats) == 1 and first.unit == unit and _SANE[0] < first.point.value < _SANE[1]:
        return first.point
    tried = [reading for reading in repeats if reading.point.blank != "unmeasured"] or repeats
    figures, blanks = [], []
    for reading in tried:
        if _SANE[0] < reading.point.value < _SANE[1]:
            figures.append(reading.point.value * unit_in(reading.unit).size / unit_in(unit).size)
        else:
            blanks.append(reading.point.blank or ("unmeasured" if reading.point.value else ""))
    if len(figures) >= len(blanks):
        return replace(first.point, value=median(figures), blank="")
    return replace(first.point, value=0, blank=blanks[0])


def _without_lone_blanks(nights: list[Point]) -> tuple[list[Point], list[Point]]:
    """The points to keep, and the others. A fall to 0 that lasts is kept."""
    points: list[Point] = []
    blanks = [point for point in nights if point.blank == "unmeasured"]
    tried = (point for point in nights if point.blank != "unmeasured")
    for has_figure, group in groupby(tried, lambda point: point.value > 0):
        run = list(group)
        if has_figure or (points and len(run) >= LASTING):
            points += run
        else:
            blanks += run
    return points, sorted(blanks, key=lambda point: point.order)
