"""Finds each series' shifts, says whose they are, and joins those that came together into events."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tunegate.model.history import Cause, Change, Creep, Event, History, Side
from tunegate.model.series import Point, Series
from tunegate.stats import shifts

LEAST_SHIFT = 0.02


def history_of(all_series: Sequence[Series], least: float, controls: Sequence[Series] = ()) -> History:
    """`controls` are further series, in which only control arms are looked up."""
    by_name = {series.name.casefold(): series for series in (*controls, *all_series)}
    changes: list[tuple[Series, Change]] = []
    creep = []
    for series in all_series:
        steps, slopes = shifts.find_changes(series.values, least)
        edges = [0, *(step.index for step in steps), len(series.points)]
        for number, step in enumerate(steps):
            change = _change(series, step)
            if control := by_name.get(series.control.casefold()):
                change.cause = _cause(series, step, edges[number], edges[number + 2], control)
            changes.append((series, change))
        creep += [_creep(series, slope) for slope in slopes]
    groups = sorted(_together(changes), key=lambda group: -sum(map(_size, group)))
    for number, group in enumerate(groups):
        for change in group:
            change.event = number
    return History(
        series=list(all_series),
        too_short=[series.name for series in all_series if len(series.points) < shifts.MIN_POINTS],
        changes=[change for _, change in changes],
        events=list(map(_event, groups)),
        creep=sorted(creep, key=lambda drift: -abs(math.log(drift.ratio))),
    )


def _size(change: Change) -> float:
    return abs(math.log(change.ratio))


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


def _creep(series: Series, slope: shifts.Creep) -> Creep:
    return Creep(
        series=series.name,
        start_index=slope.start,
        end_index=slope.end,
        ratio=slope.ratio,
        worse=_is_worse(series, slope.ratio),
        start=_side(series.points[slope.start]),
        end=_side(series.points[slope.end]),
    )


def _cause(series: Series, shift: shifts.Shift, start: int, end: int, control: Series) -> Cause | None:
    """By whether the control arm is shown to have made more or less than half of the same move."""
    orders = [point.order for point in control.points]
    first, cut, last = (bisect_left(orders, series.points[place].order) for place in (start, shift.index, end - 1))
    last = min(last + 1, len(orders))
    if min(cut - first, last - cut) < 2:
        return None
    beside = shifts.shift_at(control.values, first, cut, last)
    least, most = sorted(math.log(bound) / math.log(shift.ratio) for bound in (beside.low, beside.high))
    if least > 0.5:
        return "machine"
    if most >= 0.5:
        return None
    own_build, control_build = series.points[shift.index].build, control.points[cut].build
    return "tuning" if own_build == control_build else "engine"


def _together(changes: Sequence[tuple[Series, Change]]) -> Iterator[list[Change]]:
    """Each group starts from the moment that lies within the most shifts. A shift may be placed one point off."""
    if not changes:
        return
    around = [[series.points[change.index + step].order for step in (-2, -1, 0, 1)] for series, change in changes]
    earlier, before, after, later = np.array(around).T
    # A shift between two points of the same time lies at that time.
    earlier, before = (np.minimum(bound, np.nextafter(after, -np.inf)) for bound in (earlier, before))
    moments = np.unique(after)
    crowds = np.searchsorted(np.sort(before), moments) - np.searchsorted(np.sort(after), moments)
    free = np.ones(len(changes), dtype=bool)
    for moment in moments[np.argsort(-crowds, kind="stable")]:
        within = np.flatnonzero(free & (before < moment) & (moment <= after))
        if not len(within):
            continue
        members: dict[str, int] = {}
        for place in (*within, *np.flatnonzero(free & (earlier < moment) & (moment <= later))):
            members.setdefault(changes[place][1].series, place)
        free[list(members.values())] = False
        yield [changes[place][1] for place in members.values()]
    # Only a series with several shifts at the very same time leaves any.
    yield from ([changes[place][1]] for place in np.flatnonzero(free).tolist())


def _event(changes: Sequence[Change]) -> Event:
    (before, after), _ = Counter((change.before, change.after) for change in changes).most_common(1)[0]
    return Event(
        before=before,
        after=after,
        series=[change.series for change in sorted(changes, key=_size, reverse=True)],
        worse=sum(change.worse is True for change in changes),
        better=sum(change.worse is False for change in changes),
    )
