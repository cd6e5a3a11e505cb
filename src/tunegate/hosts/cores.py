"""Which of an engine's threads are running, on which cores, and for how long."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_CORE_FIELD = 36  # in /proc/PID/stat, counted from the state


class Thread(NamedTuple):
    pid: int
    tid: int


def core_of(thread: Thread) -> int | None:
    """The core that it runs on or waits for. None if it is asleep or gone."""
    try:
        with open(f"/proc/{thread.pid}/task/{thread.tid}/stat", "rb", buffering=0) as file:  # noqa: PTH123
            fields = file.read(1024).rpartition(b") ")[2].split()
    except OSError:
        return None
    return int(fields[_CORE_FIELD]) if fields[:1] == [b"R"] else None


def threads_of(pids: Sequence[int]) -> Iterator[Thread]:
    for pid in pids:
        with contextlib.suppress(OSError):
            yield from [Thread(pid, int(tid)) for tid in os.listdir(f"/proc/{pid}/task")]  # noqa: PTH208


def cpu_seconds(pids: Sequence[int]) -> float:
    total = 0.0
    for pid in pids:
        with contextlib.suppress(OSError):
            # The clock of clock_getcpuclockid(3). /proc counts only hundredths of a second.
            total += time.clock_gettime(~pid << 3 | 2)
    return total


def queued_seconds(pids: Sequence[int]) -> float:
    """How long the living threads have been ready to run, with no core free for them."""
    nanoseconds = 0
    for thread in threads_of(pids):
        with contextlib.suppress(OSError):
            nanoseconds += int(Path(f"/proc/{thread.pid}/task/{thread.tid}/schedstat").read_text().split()[1])
    return nanoseconds / 1e9


@contextmanager
def waking_on(core: int, thread: Thread) -> Iterator[None]:
    """A stopped thread that is woken inside starts on this core, if it may. Afterwards it is as free as before."""
    try:
        allowed = os.sched_getaffinity(thread.tid)
        known = _family(thread)
        os.sched_setaffinity(thread.tid, allowed & {core})
    except OSError:
        yield
        return
    try:
        yield
    finally:
        _free(thread, core, allowed)
        # A thread or process that it has started meanwhile has inherited the one core.
        for started in _family(thread) - known:
            _free(started, core, allowed)


def _family(thread: Thread) -> set[Thread]:
    """The threads of its process, and of the processes that it has started."""
    children: list[str] = []
    with contextlib.suppress(OSError):
        children = Path(f"/proc/{thread.pid}/task/{thread.tid}/children").read_text().split()
    return set(threads_of([thread.pid, *map(int, children)]))


def _free(thread: Thread, core: int, allowed: set[int]) -> None:
    with contextlib.suppress(OSError):
        if os.sched_getaffinity(thread.tid) == {core}:
            os.sched_setaffinity(thread.tid, allowed)
