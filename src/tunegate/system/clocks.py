"""An arm's own clock, which runs only during its time slices. The slicer, the load and tunegate share it in memory."""

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

# Each is one aligned double with one writer, so no lock is needed.
_OFFSET, _CEILING, _WEIGHT, _LOOKS, _IDLE_LOOKS, _OVERRUN, _FIRST_CLIENT = range(7)
_MAX_CLIENTS = 128
_BYTES = (_FIRST_CLIENT + _MAX_CLIENTS) * 8


class ArmClock:
    def __init__(self, path: str) -> None:
        self.path = path
        with Path(path).open("r+b") as file:
            self._cells = memoryview(mmap.mmap(file.fileno(), _BYTES)).cast("d")

    @classmethod
    @contextmanager
    def new(cls) -> Iterator["ArmClock"]:
        """A clock that stands at zero. It has no name on disk, so nothing is left behind."""
        file = os.memfd_create("tunegate-clock")
        try:
            os.ftruncate(file, _BYTES)
            yield cls(f"/proc/{os.getpid()}/fd/{file}")
        finally:
            os.close(file)

    def now(self) -> float:
        cells = self._cells
        while True:
            ceiling, offset = cells[_CEILING], cells[_OFFSET]
            time = monotonic()
            # A switch between the readings would mix two slices.
            if ceiling == cells[_CEILING] and offset == cells[_OFFSET]:
                return time - offset if ceiling == math.inf else ceiling

    def stop(self) -> None:
        self._cells[_CEILING] = self.now()

    def resume(self) -> None:
        self._cells[_OFFSET] = monotonic() - self.now()
        self._cells[_CEILING] = math.inf

    @property
    def weight(self) -> float:
        """The arm's share of the slices. At 0 it stays stopped."""
        return self._cells[_WEIGHT]

    @weight.setter
    def weight(self, value: float) -> None:
        self._cells[_WEIGHT] = value

    def note_in_flight(self, requests: int, shard: int = 0) -> None:
        """Called by each load process."""
        self._cells[_FIRST_CLIENT + shard % _MAX_CLIENTS] = os.getpid() if requests else 0

    @property
    def waiting_clients(self) -> list[int]:
        """The ids of the load processes that have requests in flight."""
        return [int(pid) for pid in self._cells[_FIRST_CLIENT:] if pid]

    def note_look(self, idle: bool) -> None:
        self._cells[_LOOKS] += 1
        self._cells[_IDLE_LOOKS] += idle

    @property
    def looks(self) -> tuple[int, int]:
        """How often the slicer looked at the engine while it had requests, and how often no thread was running."""
        return int(self._cells[_LOOKS]), int(self._cells[_IDLE_LOOKS])

    def note_overrun(self, seconds: float) -> None:
        self._cells[_OVERRUN] += seconds

    @property
    def overrun(self) -> float:
        """The seconds in slices that did not end on time, because the slicer itself stood still."""
        return self._cells[_OVERRUN]
