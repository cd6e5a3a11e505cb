"""Notices when this process stood still: Ctrl-Z, a frozen container, a paused or sleeping machine."""

import threading
import time
from typing import Self

from tunegate.hosts.slicer import PAUSE_SECONDS

_TICK = 0.1


class PauseWatch:
    def __init__(self) -> None:
        self._total = 0.0
        self._last = _times()
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def total(self) -> float:
        """The seconds of all pauses so far."""
        with self._lock:
            (then, cpu_then), (now, cpu_now) = self._last, _times()
            self._last = now, cpu_now
            # A thread that computes can keep this one waiting too, and that is no pause.
            gap = now - then - (cpu_now - cpu_then) - _TICK
            if gap > PAUSE_SECONDS:
                self._total += gap
            return self._total

    def _watch(self) -> None:
        while not self._ended.wait(_TICK):
            self.total()


def _times() -> tuple[float, float]:
    return time.clock_gettime(time.CLOCK_BOOTTIME), time.process_time()
