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
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle, tee

from msgspec.structs import replace

from tunegate.experiment.launching import Launcher, Stage
from tunegate.experiment.probes.loads import Load, send
from tunegate.experiment.rigs.together import serve_together
from tunegate.hosts.cores import cpu_seconds, queued_seconds
from tunegate.hosts.slicing import SLICE_SECONDS, Lane, stopped
from tunegate.model.workloads import Workload
from tunegate.stats.change import Harmless, find_change

# Each arm then runs a sixth of the time, and not half. The short slices cut into short waits too.
_SHORT_SLICE_SECONDS, _REST = 0.008, 2
# The mean holds a wait that few requests meet, and does not depend on what ends the load.
_LATENCIES = ("mean_e2el_ms", "median_ttft_ms", "median_tpot_ms")
# These two stay sharp on a busy machine, and show a wait in both arms, which leaves their ratio alone.
_CPU, _IDLE = "CPU time", "idle time"
_STRETCH = "stretch"  # the factor by which waiting for a core slowed an arm
_LEAST_CHANGE = 1.01
_NO_FALL = Harmless(1 / _LEAST_CHANGE, math.inf)
# Trials with long stops are slow, so they are not repeated for a change that a shared machine often makes.
_NO_CLEAR_CHANGE = {
    "mean_e2el_ms": Harmless.within(1.03),
    "median_ttft_ms": Harmless.within(1.1),
    "median_tpot_ms": Harmless.within(1.1),
}

# By arm and name. With no arm, it is the second arm's latency over the first's.
_Figures = dict[tuple[str, str], float]
_Pair = tuple[Launcher, Launcher]
_Serve = Callable[[Launcher, Lane], None]


@dataclass(frozen=True)
class Objection:
    arm: str | None  # None if no arm is at fault
    reason: str


class _UnfinishedError(Exception):
    def __init__(self, objection: Objection) -> None:
        self.objection = objection


class WaitCheck:
    """Remembers which arms have been compared on each workload, directly or through others."""

    def __init__(self, deadline: float | None) -> None:
        self._deadline = deadline or math.inf
        self._groups: dict[tuple[str, str], set[str]] = {}  # by workload and arm

    def objection(self, stage: Stage, workload: str, launchers: Sequence[Launcher]) -> Objection | None:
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

    def __init__(self, stage: Stage, workload: str, pair: _Pair, deadline: float) -> None:
        self._stage, self._workload, self._pair, self._deadline = stage, workload, pair, deadline
        self._timed = [launcher.measurements[workload].metrics for launcher in pair]
        self._latencies = self._measured_latencies()
        self._load = self._short_load()
        self._numbers = count(1)
        self._unfairness = _LEAST_CHANGE  # the largest ratio of the two arms' stretches, without stops

    def objection(self) -> Objection | None:
        arms = [launcher.arm for launcher in self._pair]

        def harmless_without_stops() -> dict[tuple[str, str], Harmless]:
            # One arm may meet a busier core than the other for many trials running, and that is no wait of its own.
            ratios = {("", name): Harmless.within(self._unfairness) for name in self._latencies}
            return {(arm, name): _NO_FALL for arm in arms for name in (_CPU, _IDLE)} | ratios

        def harmless_with_long_stops() -> dict[tuple[str, str], Harmless]:
            return {("", name): _NO_CLEAR_CHANGE[name] for name in self._latencies}

        usual, usual_again = tee(self._trials(partial(self._together, SLICE_SECONDS, 0)))
        long_stops = self._trials(partial(self._together, _SHORT_SLICE_SECONDS, _REST))
        try:
            change = find_change(self._unstopped_trials(), usual, harmless_without_stops)
            change = change or find_change(usual_again, long_stops, harmless_with_long_stops)
        except _UnfinishedError as error:
            return error.objection
        if change is None:
            return None
        (arm, name), ratio = change
        arm = arm or arms[1 if ratio < 1 else 0]
        finding = f"stops cut its {name} on {self._workload}"
        return Objection(arm, f"{arm} waits on something other than the CPU, or stops suit it better: {finding}")

    def _measured_latencies(self) -> list[str]:
        if self._stage.case.workloads[self._workload].capacity:
            return list(_LATENCIES[:1])  # its own figures have no latency
        return [name for name in _LATENCIES if all(metrics.get(name) for metrics in self._timed)]

    def _short_load(self) -> Workload:
        """The engines are warm by now. Of a search for capacity one load will do, at a rate where no queue grows."""
        workload = dataclasses.replace(self._stage.case.workloads[self._workload], warmup=0)
        if not workload.capacity:
            return workload
        rate = min(metrics["max_request_rate"] for metrics in self._timed)
        return dataclasses.replace(workload, capacity=False, request_rate=rate / 2)

    def _trials(self, serve_both: Callable[[_Pair, _Serve], None]) -> Iterator[_Figures]:
        # The order moves a first request by milliseconds, as when an arm has just woken. So it alternates.
        orders = cycle([self._pair, self._pair[::-1]])
        while time.time() < self._deadline:
            results: dict[str, dict[str, float]] = {launcher.arm: {} for launcher in self._pair}
            # An arm may be in several pairs, and must not meet a prompt again.
            salt = f"{self._workload} check {next(self._numbers)} of {' and '.join(results)}"
            serve_both(next(orders), partial(self._serve, salt, results))
            figures: _Figures = {}
            for arm, result in results.items():
                if not all(result.get(name, 0) > 0 for name in (*self._latencies, _CPU)):
                    raise _UnfinishedError(Objection(arm, f"{arm} failed while it was checked for hidden waits"))
                figures |= {(arm, name): result[name] for name in (_CPU, _IDLE, _STRETCH)}
            first, second = results.values()
            yield figures | {("", name): second[name] / first[name] for name in self._latencies}
        raise _UnfinishedError(Objection(None, "the budget ended before they were checked for hidden waits"))

    def _unstopped_trials(self) -> Iterator[_Figures]:
        for figures in self._trials(self._unstopped):
            less, more = sorted(figures[launcher.arm, _STRETCH] for launcher in self._pair)
            self._unfairness = max(self._unfairness, more / less)
            yield figures

    def _unstopped(self, pair: _Pair, serve: _Serve) -> None:
        for launcher, other in (pair, pair[::-1]):
            with stopped(other.deployment.pids()):
                serve_together(self._stage, {launcher: 1}, serve, watching=True)

    def _together(self, seconds: float, rest: float, pair: _Pair, serve: _Serve) -> None:
        weights = {each: each.measurements[self._workload].metrics.get("duration") or 1 for each in pair}
        serve_together(self._stage, weights, serve, seconds=seconds, rest=rest, watching=not rest)

    def _serve(self, salt: str, results: dict[str, dict[str, float]], launcher: Launcher, lane: Lane) -> None:
        """Adds the arm's figures to `results`, unless its engine fails."""
        pids, cpu_before, queued_before = launcher.deployment.pids(), 0.0, 0.0

        def on_start() -> None:
            nonlocal cpu_before, queued_before
            lane.line_up()
            cpu_before, queued_before = cpu_seconds(pids), queued_seconds(pids)

        with launcher.step():
            launcher.deployment.flush()
            job = Load(self._stage, self._workload).job(launcher)
            job = replace(job, workload=self._load, salt=salt, marks_prompts=True)
            metrics = send(launcher.deployment, job, f"checking the slices on {self._workload}", lane, on_start).metrics
            looks, idle = lane.clock.looks
            cpu, queued = cpu_seconds(pids) - cpu_before, queued_seconds(pids) - queued_before
            unhindered = max(cpu, metrics.get("duration", 0) - queued)
            if metrics["completed"] and cpu > 0:
                results[launcher.arm] = metrics | {
                    _CPU: cpu / metrics["completed"],
                    _IDLE: (looks + 1) / (looks - idle + 1),
                    _STRETCH: 1 + queued / unhindered,
                }
