"""A figure over time."""

import re
from typing import Literal

from msgspec import Struct

from tunegate.model.metrics import HIGHER_IS_BETTER

_LOWER = re.compile(r"(?<![a-z])(ttft|tpot|itl|e2el?|latency|duration|time|seconds|memory|[mnuµ]s|[mg]i?b)(?![a-z])")
_HIGHER = re.compile(
    r"throughput|tput|goodput|accuracy|(?<![a-z])([tqr]ps|t/s)(?![a-z])"
    r"|(toks?|tokens|reqs?|requests|ops)([/_ ]|[_ ]per[_ ])(s|sec|second)(?![a-z])"
)
# As in "TTFT at 10 qps", where the rate is the load and not the figure.
_RATE = r"([qr]ps|(reqs?|requests)(/| per )(s|sec|second))"
_LOAD = re.compile(rf"(?<![a-z\d])\d{{1,9}}[ _-]?{_RATE}(?![a-z])|(?<![a-z]){_RATE}[ _=:-]?\d")
# As in "concurrency 64 rps", where the number is not the rate's.
_STREAMS = re.compile(r"(?<![a-z])(concurrency|conc|batch|users|streams)[ _=-]?\d+")


class Point(Struct, gc=False):
    order: float  # seconds since 1970, or any number that grows with time
    time: str  # as it is shown
    value: float
    commit: str = ""
    build: str = ""
    measured: float | None = None  # seconds since 1970, where the time is a date
    blank: Literal["", "unmeasured", "failed"] = ""  # why the value is 0, unless that was the figure


class Reading(Struct, gc=False):
    """A point, with the series that it belongs to."""

    series: str
    point: Point
    setup: str = ""  # points with different ones are not comparable
    control: str = ""  # the series of the control arm beside it
    unit: str = ""
    higher_is_better: bool | None = None  # as its file says
    others: tuple[tuple[str, str], ...] = ()  # the headings and cells of the columns that no option names


class Series(Struct, kw_only=True):
    name: str
    points: list[Point]  # oldest first. Each is above 0, or part of a lasting fall to 0
    blanks: list[Point] = []  # the other nights without a figure
    control: str = ""
    higher_is_better: bool | None = None
    has_other_setups: bool = False

    @property
    def values(self) -> list[float]:
        return [point.value for point in self.points]


def direction_of(name: str) -> bool | None:
    """Whether higher is better for a figure of that name."""
    for word in re.findall(r"\w+", name):
        if word in HIGHER_IS_BETTER:
            return HIGHER_IS_BETTER[word]
    figure = _LOAD.sub(" ", _STREAMS.sub(" ", name.lower()))
    lower, higher = bool(_LOWER.search(figure)), bool(_HIGHER.search(figure))
    return None if lower == higher else higher
