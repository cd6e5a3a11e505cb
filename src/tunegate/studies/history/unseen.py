"""Where a regression may be hiding that no shift shows."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from tunegate.model.history import Unseen
from tunegate.model.series import Series
from tunegate.stats import shifts


def unseen_in(series: Series, last_shift: int, latest: float, least: float) -> Iterator[Unseen]:
    """`last_shift` is the index at which its present level began, and `latest` the last time of any series."""
    points = series.points
    if series.has_other_setups:
        yield Unseen.OTHER_SETUP
    if not points:
        yield Unseen.NO_FIGURE
        return
    if series.blanks and series.blanks[-1].order > points[-1].order:
        yield Unseen.NO_FIGURE_LATELY
    elif not series.has_other_setups and _has_stopped([point.order for point in points], latest):
        yield Unseen.STOPPED
    elif series.blanks:
        yield Unseen.BLANKS
    figures = [value for value in series.values if value]
    if len(figures) >= shifts.MIN_POINTS:
        if shifts.is_too_noisy(figures):
            yield Unseen.NOISY
        elif points[-1].value and shifts.has_just_moved(figures, series.values[last_shift:], least):
            yield Unseen.JUST_MOVED


def _has_stopped(orders: Sequence[float], latest: float) -> bool:
    gaps = [after - before for before, after in pairwise(orders) if after > before]
    return bool(gaps) and latest - orders[-1] >= shifts.LASTING * median(gaps)
