"""Checks that time slices hide no wait: one that spins, or that goes on beside a running thread.

On its own clock, an arm that only computes takes the same time however long it is stopped. An arm that waits
gets faster. So two arms serve the real workload in the usual slices, and in two other ways:

- Never stopped. That shows any wait, but a noisy machine drowns a small one.
- With long stops. The machine still cancels between the arms, so this stays sharp where it is noisy.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, tee
from threading import Barrier

from msgspec.structs import replace

from tunegate.experiment.launching import Launcher, Stage
from tunegate.experiment.threads import side_by_side
from tunegate.hardware.slicing import SLICE_SECONDS, Lane, sliced, stopped
from tunegate.model.workloads import Workload
from tunegate.stats.change import Harmless, find_change

# Each arm then runs a sixth of the time, and not half. The short slices cut into short waits too.
_SHORT_SLICE_SECONDS, _REST = 0.008, 2
# The mean holds a wait that few requests meet, and does not depend on what ends the load.
_LATENCIES = ("mean_e2el_ms", "median_ttft_ms", "median_tpot_ms")
# These two stay sharp on a busy machine, and show a wait in both arms, which leaves their ratio alone.
_CPU, _IDLE = "CPU time", "idle time"
_NO_CHANGE, _NO_FALL = Harmless(0.99, 1.01), Harmless(0.99, math.inf)
# Trials with long stops are slow, so they are not repeated for a change that a shared machine often makes.
_NO_CLEAR_CHANGE = Harmless(0.97, 1.03)

# By arm and name. With no arm, it is the second arm's latency over the first's.
_Figures = dict[tuple[str, str], float]


@dataclass(frozen=True)
class Objection:
    arm: str  # empty if the check did not end
    reason: str


class _UnfinishedError(Exception):
    def __init__(self, objection: Objection) -> None:
        self.objection = objection


class WaitCheck:
    """Remembers which arms have been compared on each workload, directly or through others."""

    def __init__(self, deadline: float | None) -> None:
        self._deadline = deadline or math.inf
        self._groups: dict[tuple[str, str], set[str]] = {}  # by workload and arm

    def objection(self, stage: Stage, launchers: Sequence[Launcher]) -> Objection | None:
        for workload in stage.block.workloads:
            measured = [each for each in launchers if each.can_work and not each.measurements[workload].problems]
            for launcher in measured[1:]:
                pair = (measured[0], launcher)
                first, second = (self._groups.get((workload, each.arm), {each.arm}) for each in pair)
                if first == second:
                    continue
                with stopped([pid for each in launchers if each not in pair for pid in each.deployment.pids()]):
                    if objection := _Trials(stage, workload, pair, self._deadline).objection():
                        return objection
                for arm in first | second:
                    self._groups[workload, arm] = first | second
        return None


class _Trials:
    """One pair of arms on one workload."""

    def __init__(self, stage: Stage, workload: str, pair: tuple[Launcher, Launcher], deadline: float) -> None:
        self._stage, self._workload, self._pair, self._deadline = stage, workload, pair, deadline
        self._timed = [launcher.measurements[workload].metrics for launcher in pair]
        self._salt = ""
        self._numbers = count(1)

    def objection(self) -> Objection | None:
        arms = [launcher.arm for launcher in self._pair]
        ratios = {("", name): _NO_CHANGE for name in self._latencies()}
        own = {(arm, name): _NO_FALL for arm in arms for name in (_CPU, _IDLE)}
        usual, usual_again = tee(self._trials(partial(self._together, SLICE_SECONDS, 0)))
        long_stops = self._trials(partial(self._together, _SHORT_SLICE_SECONDS, _REST))
        try:
            change = find_change(self._trials(self._unstopped), usual, own | ratios)
            change = change or find_change(usual_again, long_stops, {("", _LATENCIES[0]): _NO_CLEAR_CHANGE})
        except _UnfinishedError as error:
            return error.objection
        if change is None:
            return None
        (arm, name), ratio = change
        arm = arm or arms[1 if ratio < 1 else 0]
        return Objection(
            arm, f"{arm} waits on something other than the CPU: stopping it cuts its {name} on {self._workload}"
        )

    def _latencies(self) -> list[str]:
        if self._stage.case.workloads[self._workload].capacity:
            return list(_LATENCIES[:1])  # its own figures have no latency
        return [name for name in _LATENCIES if all(metrics.get(name) for metrics in self._timed)]

    def _trials(self, serve: Callable[[], list[dict[str, float]]]) -> Iterator[_Figures]:
        while time.time() < self._deadline:
            self._salt = f"{self._workload} check {next(self._numbers)}"
            first, second = results = serve()
            figures: _Figures = {}
            for launcher, result in zip(self._pair, results, strict=True):
                arm = launcher.arm
                if not all(result.get(name, 0) > 0 for name in (*self._latencies(), _CPU)):
                    raise _UnfinishedError(Objection(arm, f"{arm} failed while it was checked for hidden waits"))
                figures |= {(arm, name): result[name] for name in (_CPU, _IDLE)}
            yield figures | {("", name): second[name] / first[name] for name in self._latencies()}
        raise _UnfinishedError(Objection("", "the budget ended before they were checked for hidden waits"))

    def _unstopped(self) -> list[dict[str, float]]:
        results = []
        for launcher, other in (self._pair, self._pair[::-1]):
            with stopped(other.deployment.pids()), sliced([launcher.deployment.pids()], watching=True) as (lane,):
                results.append(self._serve(launcher, lane, 1, Barrier(1)))
        return results

    def _together(self, slice_seconds: float, rest: float) -> list[dict[str, float]]:
        """`rest` is the time in which both are stopped, over that in which one runs."""
        barrier, weights = Barrier(2), [metrics.get("duration") or 1 for metrics in self._timed]
        results: list[dict[str, float]] = [{}, {}]

        def serve(side: int) -> None:
            results[side] = self._serve(self._pair[side], lanes[side], weights[side], barrier)

        # The third lane has no processes, so its slices are the rests.
        arms = [*(launcher.deployment.pids() for launcher in self._pair), []]
        with sliced(arms, slice_seconds, watching=not rest) as lanes, lanes[2].running(rest * sum(weights)):
            side_by_side([partial(serve, side) for side in (0, 1)], self._stage.cancelled)
        return results

    def _serve(self, launcher: Launcher, lane: Lane, weight: float, barrier: Barrier) -> dict[str, float]:
        """Empty if the engine failed."""
        pids, cpu_before = launcher.deployment.pids(), 0.0

        def on_start() -> None:
            nonlocal cpu_before
            lane.line_up(barrier)
            cpu_before = _cpu_seconds(pids)

        try:
            with lane.running(weight), launcher.step():
                launcher.deployment.flush()
                job = replace(launcher.job(self._workload), workload=self._load(), salt=self._salt, marks_prompts=True)
                metrics = launcher.send(job, f"checking the slices on {self._workload}", lane, on_start).metrics
                looks, idle = lane.clock.looks
                cpu = (_cpu_seconds(pids) - cpu_before) / max(1, metrics["completed"])
                return {**metrics, _CPU: cpu, _IDLE: (looks + 1) / (looks - idle + 1)}
        finally:
            barrier.abort()
        return {}

    def _load(self) -> Workload:
        """The engines are warm by now. Of a search for capacity one load will do, at a rate where no queue grows."""
        workload = dataclasses.replace(self._stage.case.workloads[self._workload], warmup=0)
        if not workload.capacity:
            return workload
        rate = min(metrics["max_request_rate"] for metrics in self._timed)
        return dataclasses.replace(workload, capacity=False, request_rate=rate / 2)


def _cpu_seconds(pids: Sequence[int]) -> float:
    total = 0.0
    for pid in pids:
        with suppress(OSError):
            # The clock of clock_getcpuclockid(3). /proc counts only hundredths of a second.
            total += time.clock_gettime(~pid << 3 | 2)
    return total
