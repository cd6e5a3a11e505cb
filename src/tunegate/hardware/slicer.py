"""Gives the CPU to one arm at a time, and keeps each arm's clock.

It is a process of its own, so that nothing else in tunegate delays a switch. It reads its orders as one JSON
line. At the end of its input, which the kernel gives even when tunegate dies, it lets every arm go on.
"""

import contextlib
import json
import os
import select
import signal
import sys
from time import monotonic

from tunegate.clocks import ArmClock

# Longer than any scheduler or CPU quota keeps a process waiting.
PAUSE_SECONDS = 0.5
_IDLE_SECONDS = 0.001


def signal_groups(groups: list[int], number: int) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


class _Arm:
    def __init__(self, clock: str, pids: list[int], groups: list[int]) -> None:
        self.clock = ArmClock(clock)
        self.progress = 0.0  # its time so far, over its weight
        self._pids, self._groups = pids, groups
        self._last_running = ""

    def stop(self) -> None:
        # The clock comes first both ways, because a signal can hand this core to the engine.
        self.clock.stop()
        signal_groups(self._groups, signal.SIGSTOP)

    def resume(self) -> None:
        self.clock.resume()
        signal_groups(self._groups, signal.SIGCONT)

    def look(self) -> None:
        """An engine that has requests and no running thread is waiting for something other than the CPU."""
        if self.clock.has_requests:
            running = self._has_running_thread()
            if running or self.clock.has_requests:
                self.clock.note_look(idle=not running)

    def _has_running_thread(self) -> bool:
        if _is_running(self._last_running):
            return True
        for pid in self._pids:
            with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/task") as threads:
                for thread in threads:
                    if _is_running(thread.path):
                        self._last_running = thread.path
                        return True
        # Work can pass to a thread that was read already.
        return _is_running(self._last_running)


def _is_running(thread: str) -> bool:
    """On a core, or waiting for one."""
    try:
        with open(f"{thread}/stat", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read(512).rpartition(b") ")[2][:1] == b"R"
    except OSError:
        return False


def _take_turns(arms: list[_Arm], seconds: float) -> None:
    current: _Arm | None = None
    while True:
        weights = {arm: weight for arm in arms if (weight := arm.clock.weight)}
        chosen = min(weights, key=lambda arm: arm.progress, default=None)
        began = monotonic()
        if chosen is not current:
            if current:
                current.stop()
            if chosen:
                chosen.resume()
            current = chosen
        if select.select([sys.stdin], [], [], seconds if current else _IDLE_SECONDS)[0]:
            return
        if current is None:
            continue
        current.look()
        spent = monotonic() - began
        if spent > PAUSE_SECONDS:
            current.clock.note_overrun(spent)
        for arm in arms:
            # An arm that sat out has no time to catch up.
            arm.progress = max(arm.progress, current.progress)
        current.progress += spent / weights[current]


def main() -> None:
    if not (line := sys.stdin.buffer.readline()).endswith(b"\n"):
        return  # tunegate is gone
    orders = json.loads(line)
    arms = [_Arm(**arm) for arm in orders["arms"]]
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    try:
        for arm in arms:
            arm.stop()
        print(flush=True)
        _take_turns(arms, orders["seconds"])
    finally:
        for arm in arms:
            arm.resume()


if __name__ == "__main__":
    main()
