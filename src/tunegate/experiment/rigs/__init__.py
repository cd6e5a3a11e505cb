"""A rig runs blocks: on real engines, or not at all. It is the one seam that tests replace."""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import Protocol

from tunegate.errors import TunegateError
from tunegate.model.blocks import Block
from tunegate.model.cases import Case
from tunegate.model.reasons import Reason
from tunegate.model.records import CaseRecord, Launch


@dataclass(frozen=True)
class Obstacles:
    """What cannot run, by name. Claims that do not need it go on."""

    arms: Mapping[str, TunegateError] = field(default_factory=dict)
    tasks: Mapping[str, TunegateError] = field(default_factory=dict)


@dataclass(frozen=True)
class Bench:
    """The hardware that a case holds."""

    record: CaseRecord
    slots: int = 1  # blocks that can run side by side
    why_no_slot: Reason | None = None


class Rig(Protocol):
    def check(self, parts: Collection[str]) -> Obstacles:
        """All that can be known in seconds about the arms, and the tasks in `parts`. Raises if hardware is missing."""

    def extend(self, case: Case) -> None:
        """`case` is the rig's own with more arms. `check` leaves those out, and `run` sets each up for its block."""

    def preview(self, known: CaseRecord) -> CaseRecord:
        """The record that `hold` would give, without taking the hardware."""

    def changes_since(self, launches: Sequence[Launch]) -> list[str]:
        """Why more launches of one arm would not be like these. Empty if they would."""

    def hold(self, known: CaseRecord | None) -> Bench:
        """Take the hardware until `release`. `known` is what the run has used so far."""

    def run(self, block: Block, progress: Callable[[str], None], cancelled: Event) -> Generator[Launch]:
        """Each launch as soon as it has ended. An engine that fails gives a launch with problems."""

    def release(self) -> None: ...
