"""Runs the slicer over some arms' processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from tunegate.errors import InvalidError
from tunegate.hosts.slicer import signal_groups
from tunegate.system.clocks import ArmClock

# Long beside the cost of a switch, which is refilling the core's caches, and short beside the machine's moods.
SLICE_SECONDS = 0.02


@dataclass(frozen=True)
class Lane:
    """One arm's place under the slicer. Its processes stay stopped except while it is `running`."""

    clock: ArmClock
    slicer: "subprocess.Popen[bytes]"
    others: threading.Barrier = field(default_factory=lambda: threading.Barrier(1))

    @contextmanager
    def running(self, weight: float = 1) -> Iterator[None]:
        self.clock.weight = weight
        try:
            yield
        finally:
            self.clock.weight = 0

    def line_up(self) -> None:
        """Sit out until the other arms are ready too, or one of them has given up."""
        weight, self.clock.weight = self.clock.weight, 0
        with contextlib.suppress(threading.BrokenBarrierError):
            self.others.wait()
        self.clock.weight = weight

    def check_alive(self) -> None:
        if self.slicer.poll() is not None:
            raise InvalidError("The process that hands out the time slices was killed.")


@contextmanager
def sliced(
    arms: Sequence[Sequence[int]], seconds: float = SLICE_SECONDS, *, watching: bool = False
) -> Iterator[list[Lane]]:
    """`arms` has the process ids of each arm. Afterwards they all run again.

    `watching` looks at the running arm at even intervals, so that its clock's `looks` show how much it sleeps.
    """
    with ExitStack() as stack:
        clocks = [stack.enter_context(ArmClock.new()) for _ in arms]
        groups = [_groups_of(pids) for pids in arms]
        # In case the slicer is killed before it can do this itself.
        stack.callback(signal_groups, [group for arm_groups in groups for group in arm_groups], signal.SIGCONT)
        command = [sys.executable, "-P", "-m", "tunegate.hosts.slicer"]
        slicer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        stack.enter_context(slicer)
        orders = [
            {"clock": clock.path, "pids": list(pids), "groups": arm_groups}
            for clock, pids, arm_groups in zip(clocks, arms, groups, strict=True)
        ]
        assert slicer.stdin
        assert slicer.stdout
        slicer.stdin.write(json.dumps({"arms": orders, "seconds": seconds, "watching": watching}).encode() + b"\n")
        slicer.stdin.flush()
        slicer.stdout.readline()
        yield [Lane(clock, slicer) for clock in clocks]


@contextmanager
def stopped(pids: Sequence[int]) -> Iterator[None]:
    groups = _groups_of(pids)
    try:
        signal_groups(groups, signal.SIGSTOP)
        yield
    finally:
        signal_groups(groups, signal.SIGCONT)


def _groups_of(pids: Sequence[int]) -> list[int]:
    """Groups, so that a process that starts later is stopped too. An engine's session holds nothing else."""
    groups = set()
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            groups.add(os.getpgid(pid))
    return sorted(groups)
