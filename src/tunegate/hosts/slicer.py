"""Gives the CPU to one arm at a time, and keeps each arm's clock.

It is a process of its own, so that nothing else in tunegate delays a switch. It reads its orders as one JSON
line. At the end of its input, which the kernel gives even when tunegate dies, it lets every arm go on.
"""

import contextlib
import json
import os
import random
import select
import signal
import sys
from itertools import chain
from time import monotonic

from tunegate.hosts.cores import Thread, core_of, threads_of, waking_on
from tunegate.system.clocks import ArmClock

# Longer than any scheduler or CPU quota keeps a process waiting.
PAUSE_SECONDS = 0.5
_LOOK_SECONDS = 0.003


def signal_groups(groups: list[int], number: int) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


class _Arm:
    def __init__(self, clock: str, pids: list[int], groups: list[int]) -> None:
        self.clock = ArmClock(clock)
        self.progress = 0.0  # its time so far, over its weight
        self._pids, self._groups = pids, groups
        self._running: dict[Thread, int] = {}  # up to two threads and their cores, at the last look that found any

    def stop(self) -> None:
        # The clock comes first both ways, because a signal can hand this core to the engine.
        self.clock.stop()
        signal_groups(self._groups, signal.SIGSTOP)

    def resume(self) -> None:
        self.clock.resume()
        signal_groups(self._groups, signal.SIGCONT)

    def take_over_from(self, other: "_Arm") -> None:
        """Goes on where the other arm was, if each runs one thread.

        The kernel would keep each thread on a core of its own, and cores are not equally busy.
        """
        if len(self._running) != 1 or len(other._running) != 1:
            self.resume()
            return
        ((thread, last_core),), (core,) = self._running.items(), other._running.values()
        with contextlib.nullcontext() if core == last_core else waking_on(core, thread):
            self.resume()

    def is_waiting(self) -> bool:
        """It has requests and no running thread, so it waits for something other than the CPU."""
        clients = self.clock.waiting_clients
        if not clients:
            return False
        if running := self._find_running():
            self._running = running
            self.clock.note_look(idle=False)
            return False
        # On a busy machine, the reply may be out, and its client still waiting for a core.
        if all(core_of(Thread(pid, pid)) is None for pid in clients) and self.clock.waiting_clients:
            self.clock.note_look(idle=True)
        return True

    def _find_running(self) -> dict[Thread, int]:
        running: dict[Thread, int] = {}
        # The likely ones come first. They come last too, since work can pass to a thread that was read already.
        for thread in chain(self._running, threads_of(self._pids), self._running):
            running.pop(thread, None)
            if (core := core_of(thread)) is not None:
                running[thread] = core
            if len(running) > 1:
                break
        return running


def _pause(seconds: float) -> None:
    if select.select([sys.stdin], [], [], seconds)[0]:
        sys.exit()


def _run_slice(arm: _Arm, seconds: float, watching: bool) -> None:
    """A sleep would go on while the arm is stopped, and vanish from its clock. So a slice lasts until it wakes."""
    end = monotonic() + seconds
    while True:
        began = monotonic()
        _pause(_LOOK_SECONDS if watching or began > end else end - began)
        if (spent := monotonic() - began) > PAUSE_SECONDS:
            arm.clock.note_overrun(spent)
        if not arm.clock.weight or (not arm.is_waiting() and monotonic() >= end):
            return


def _take_turns(arms: list[_Arm], seconds: float, watching: bool) -> None:
    current: _Arm | None = None
    while True:
        weights = {arm: weight for arm in arms if (weight := arm.clock.weight)}
        chosen = min(weights, key=lambda arm: arm.progress, default=None)
        began = monotonic()
        if chosen is not current:
            if current:
                current.stop()
            if chosen and current:
                chosen.take_over_from(current)
            elif chosen:
                chosen.resume()
            current = chosen
        if current is None:
            _pause(_LOOK_SECONDS)
            continue
        # Slices of one length could fall into step with an engine's own rhythm.
        _run_slice(current, seconds * random.uniform(0.5, 1.5), watching)
        for arm in arms:
            # An arm that sat out has no time to catch up.
            arm.progress = max(arm.progress, current.progress)
        current.progress += (monotonic() - began) / weights[current]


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
        _take_turns(arms, orders["seconds"], orders["watching"])
    finally:
        for arm in arms:
            arm.resume()


if __name__ == "__main__":
    main()
