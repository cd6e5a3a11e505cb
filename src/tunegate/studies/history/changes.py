"""Finds each series' shifts, says whose they are, and joins those that came together into events."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import compress, pairwise
from statistics import median

import numpy as np
from msgspec.structs import replace

from tunegate.model.history import Cause, Change, Creep, Event, Gaps, History, Side, Unseen
from tunegate.model.series import Point, Series
from tunegate.stats import shifts

LEAST_SHIFT = 0.02


def history_of(
    all_series: Sequence[Series], least: float, controls: Sequence[Series] = (), gaps: Gaps | None = None
) -> History:
    """`controls` are further series, in which only control arms are looked up. `gaps` are those of the sources."""
    by_name = {series.name.casefold(): series for series in (*controls, *all_series)}
    latest = max((series.points[-1].order for series in by_name.values() if series.points), default=0)
    unseen: Gaps = defaultdict(list, deepcopy(gaps or {}))
    changes: list[Change] = []
    places: list[list[float]] = []  # for each change, the orders of two points before it and two after
    creep: list[Creep] = []
    for series in all_series:
        control = by_name.get(series.control.casefold())
        steps, slopes = _among_figures(series, least, control)
        own = sorted([*steps, *_falls_to_zero(series, control)], key=lambda change: change.index)
        changes += own
        for change in own:
            around = np.clip(change.index + np.arange(-2, 2), 0, len(series.points) - 1)
            places.append([series.points[place].order for place in around])
        creep += slopes
        for reason in _unseen_in(series, own, latest, least):
            unseen[reason].append(series.name)
    groups = sorted(_together(changes, places), key=lambda group: -sum(map(_size, group)))
    for number, group in enumerate(groups):
        for change in group:
            change.event = number
    return History(
        series=[series for series in all_series if series.points],
        unseen={reason: unseen[reason] for reason in Unseen if unseen[reason]},
        changes=changes,
        events=list(map(_event, groups)),
        creep=sorted(creep, key=lambda drift: -abs(math.log(drift.ratio))),
    )


def _unseen_in(series: Series, changes: Sequence[Change], latest: float, least: float) -> Iterator[Unseen]:
    """Where a regression may be hiding that no shift shows. `latest` is the last time of any series."""
    points = series.points
    if series.has_other_setups:
        yield Unseen.OTHER_SETUP
    if not points:
        yield Unseen.NO_FIGURE
        return
    if len(points) < shifts.MIN_POINTS and not changes:
        yield Unseen.TOO_SHORT
    pauses = [after.order - before.order for before, after in pairwise(points) if after.order > before.order]
    if series.blanks and series.blanks[-1].order > points[-1].order:
        yield Unseen.NO_FIGURE_LATELY
    elif not series.has_other_setups and pauses and latest - points[-1].order >= shifts.LASTING * median(pauses):
        yield Unseen.STOPPED
    elif series.blanks:
        yield Unseen.BLANKS
    figures = list(filter(None, series.values))
    if len(figures) >= shifts.MIN_POINTS:
        last_shift = changes[-1].index if changes else 0
        if shifts.is_too_noisy(figures):
            yield Unseen.NOISY
        elif points[-1].value and shifts.has_just_moved(figures, series.values[last_shift:], least):
            yield Unseen.JUST_MOVED


def _among_figures(series: Series, least: float, control: Series | None) -> tuple[list[Change], list[Creep]]:
    """Looks past any nights at 0."""
    places = [place for place, point in enumerate(series.points) if point.value]
    figures = _above_zero(series)
    steps, slopes = shifts.find_changes(figures.values, least)
    edges = [0, *(step.index for step in steps), len(places)]
    changes = []
    for number, step in enumerate(steps):
        change = _change(figures, step)
        change.index = places[step.index]
        if control:
            change.cause = _cause(figures, step, edges[number], edges[number + 2], _above_zero(control))
        changes.append(change)
    creep = []
    for slope in slopes:
        start, end = places[slope.start], places[slope.end]
        sides = _side(series.points[start]), _side(series.points[end])
        creep.append(Creep(series.name, start, end, slope.ratio, _is_worse(series, slope.ratio), *sides))
    return changes, creep


def _above_zero(series: Series) -> Series:
    return replace(series, points=[point for point in series.points if point.value])


def _falls_to_zero(series: Series, control: Series | None) -> Iterator[Change]:
    """And the returns from there."""
    points = series.points
    for index, (before, after) in enumerate(pairwise(points), 1):
        if bool(before.value) == bool(after.value):
            continue
        ratio, at_zero = (math.inf, before) if after.value else (0.0, after)
        change = _change(series, shifts.Shift(index, ratio, ratio, ratio))
        if at_zero.blank:
            change.worse = not after.value
        elif not series.higher_is_better:
            change.worse = None  # a time of 0 was not measured, and is no gain
        if control and any(point.order == after.order and not point.value for point in control.points):
            change.cause = "machine"
        yield change


def _size(change: Change) -> float:
    """A fall to 0 outranks all else."""
    if change.ratio == 0:
        return 1e9
    return 1 if change.ratio == math.inf else abs(math.log(change.ratio))


def _side(point: Point) -> Side:
    return Side(time=point.time, commit=point.commit, build=point.build)


def _is_worse(series: Series, ratio: float) -> bool | None:
    higher = series.higher_is_better
    return None if higher is None else higher == (ratio < 1)


def _change(series: Series, shift: shifts.Shift) -> Change:
    return Change(
        series=series.name,
        index=shift.index,
        ratio=shift.ratio,
        low=shift.low,
        high=shift.high,
        worse=_is_worse(series, shift.ratio),
        before=_side(series.points[shift.index - 1]),
        after=_side(series.points[shift.index]),
    )


def _cause(series: Series, shift: shifts.Shift, start: int, end: int, control: Series) -> Cause | None:
    """By whether the control arm is shown to have made more or less than half of the same move."""
    orders = [point.order for point in control.points]
    first = bisect_left(orders, series.points[start].order)
    cut = bisect_left(orders, series.points[shift.index].order)
    last = min(bisect_left(orders, series.points[end - 1].order) + 1, len(orders))
    if min(cut - first, last - cut) < 2:
        return None
    beside = shifts.shift_at(control.values, first, cut, last)
    least, most = sorted((math.log(beside.low, shift.ratio), math.log(beside.high, shift.ratio)))
    if least > 0.5:
        return "machine"
    if most >= 0.5:
        return None
    own_build, control_build = series.points[shift.index].build, control.points[cut].build
    return "tuning" if own_build == control_build else "engine"


def _together(changes: Sequence[Change], around: Sequence[list[float]]) -> Iterator[list[Change]]:
    """Each group starts from the moment that lies within the most shifts. A shift may be placed one point off."""
    if not changes:
        return
    earlier, before, after, later = np.array(around).T
    # A shift between two points of the same time lies at that time.
    earlier, before = np.minimum([earlier, before], np.nextafter(after, -np.inf))
    moments = np.unique(after)
    crowds = np.searchsorted(np.sort(before), moments) - np.searchsorted(np.sort(after), moments)
    free = np.ones(len(changes), dtype=bool)
    for moment in moments[np.argsort(-crowds, kind="stable")]:
        within = np.flatnonzero(free & (before < moment) & (moment <= after))
        if not len(within):
            continue
        members: dict[str, int] = {}
        for place in (*within, *np.flatnonzero(free & (earlier < moment) & (moment <= later))):
            members.setdefault(changes[place].series, place)
        free[list(members.values())] = False
        yield [changes[place] for place in members.values()]
    # Only a series with several shifts at the very same time leaves any.
    for change in compress(changes, free):
        yield [change]


def _event(changes: Sequence[Change]) -> Event:
    (before, after), _ = Counter((change.before, change.after) for change in changes).most_common(1)[0]
    directions = Counter(change.worse for change in changes)
    return Event(
        before=before,
        after=after,
        series=[change.series for change in sorted(changes, key=_size, reverse=True)],
        worse=directions[True],
        better=directions[False],
    )
