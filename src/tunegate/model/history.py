"""What `tunegate history` finds. These are its JSON keys too."""

from enum import Enum, auto
from typing import Literal

from msgspec import Struct

from tunegate.model.series import Series

# "machine" is the machine's or the engine's: the control arm moved too.
Cause = Literal["machine", "engine", "tuning"]


class Unseen(Enum):
    """Why a regression might not show as a shift."""

    # Of run folders, files and rows.
    DAMAGED = auto()
    NOT_A_NIGHT = auto()
    MISFIT = auto()
    PACED = auto()
    # Of series.
    NO_FIGURE = auto()
    NO_FIGURE_LATELY = auto()
    STOPPED = auto()
    JUST_MOVED = auto()
    TOO_SHORT = auto()
    NOISY = auto()
    OTHER_SETUP = auto()
    BLANKS = auto()


Gaps = dict[Unseen, list[str]]  # the names of what each concerns


class Side(Struct, kw_only=True, frozen=True):
    """A point next to a shift."""

    time: str
    commit: str
    build: str

    @property
    def label(self) -> str:
        origin = ", ".join(filter(None, (self.build, self.commit[:12])))
        return f"{self.time} ({origin})" if origin else self.time


class Change(Struct, kw_only=True):
    series: str
    index: int  # of the first point after it, from 0
    ratio: float  # 0 for a fall to 0, and infinite for the return from it
    low: float
    high: float
    worse: bool | None  # None where nothing tells which way is better
    before: Side
    after: Side
    cause: Cause | None = None
    event: int = 0  # its place in `events`


class Event(Struct, kw_only=True, frozen=True):
    """Shifts at the same time. Its sides are those that most of them have."""

    before: Side
    after: Side
    series: list[str]  # the largest shift first
    worse: int
    better: int


class Creep(Struct, frozen=True):
    series: str
    start_index: int
    end_index: int
    ratio: float
    worse: bool | None
    start: Side
    end: Side


class History(Struct, kw_only=True, frozen=True):
    series: list[Series]
    unseen: Gaps
    changes: list[Change]
    events: list[Event]  # the largest first
    creep: list[Creep]

    @property
    def too_short(self) -> list[str]:
        return self.unseen.get(Unseen.TOO_SHORT, [])

    def changes_in(self, event: int) -> list[Change]:
        """The largest first."""
        by_series = {change.series: change for change in self.changes if change.event == event}
        return [by_series[name] for name in self.events[event].series]
