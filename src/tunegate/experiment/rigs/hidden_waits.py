"""Checks that time slices hide no wait: one that spins, or that goes on beside a running thread.

On its own clock, an arm that only computes takes the same time however long it is stopped. An arm that waits
gets faster, the more it is stopped. So two arms serve the real workload in the usual slices, and in shorter ones
with long stops between them. Their ratios must be the same both ways.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from threading import Barrier

from msgspec.structs import replace

from tunegate.experiment.launching import Launcher, Stage
from tunegate.experiment.threads import side_by_side
from tunegate.hardware.slicing import SLICE_SECONDS, Lane, sliced, stopped
from tunegate.stats.change import Harmless, find_change

# Each arm then runs a sixth of the time, and not half. The short slices cut into short waits too.
_SHORT_SLICE_SECONDS, _REST = 0.008, 4
_TIMES = ("duration", "median_ttft_ms", "median_tpot_ms")
_SAME_RATIO = Harmless(0.99, 1.01)
# A wait in both arms leaves their ratio alone, and shows as CPU time saved. Stops can only add to that of real work.
# CPU time also stays sharp on a busy machine.
_NO_CPU_SAVED = Harmless(0.99, math.inf)


@dataclass(frozen=True)
class Objection:
    arm: str
    reason: str


class _NoFigureError(Exception):
    def __init__(self, arm: str) -> None:
        self.arm = arm


class WaitCheck:
    """Remembers which arms have been compared on each workload, directly or through others."""

    def __init__(self) -> None:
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
                    if objection := _Trials(stage, workload, pair).objection():
                        return objection
                for arm in first | second:
                    self._groups[workload, arm] = first | second
        return None


class _Trials:
    """One pair of arms on one workload."""

    def __init__(self, stage: Stage, workload: str, pair: tuple[Launcher, Launcher]) -> None:
        self._stage, self._workload, self._pair = stage, workload, pair
        self._numbers = count(1)
        timed = [launcher.measurements[workload].metrics for launcher in pair]
        self._times = [name for name in _TIMES if all(metrics.get(name) for metrics in timed)]
        self._weights = [metrics.get("duration") or 1 for metrics in timed]

    def objection(self) -> Objection | None:
        first, second = (launcher.arm for launcher in self._pair)
        harmless = dict.fromkeys(self._times, _SAME_RATIO) | dict.fromkeys((first, second), _NO_CPU_SAVED)
        try:
            change = find_change(
                partial(self._run, SLICE_SECONDS, 0), partial(self._run, _SHORT_SLICE_SECONDS, _REST), harmless
            )
        except _NoFigureError as error:
            return Objection(error.arm, f"{error.arm} failed while it was being checked for hidden waits")
        if change is None:
            return None
        name, ratio = change
        if name in self._times:
            arm, figure = second if ratio < 1 else first, name
        else:
            arm, figure = name, "CPU time"
        fall = f"its {figure} on {self._workload} fell by {1 - min(ratio, 1 / ratio):.1%} when it was stopped more"
        return Objection(arm, f"{arm} waits on something other than the CPU: {fall}")

    def _run(self, slice_seconds: float, rest: float) -> dict[str, float]:
        """The second arm's times over the first's, by metric, and the CPU time of each, by arm."""
        number, barrier = next(self._numbers), Barrier(2)
        results: dict[str, dict[str, float]] = {launcher.arm: {} for launcher in self._pair}

        def serve(launcher: Launcher, lane: Lane, weight: float) -> None:
            try:
                with lane.running(weight), launcher.step():
                    results[launcher.arm] = self._serve(launcher, number, lane, barrier)
            finally:
                barrier.abort()

        arms = [launcher.deployment.pids() for launcher in self._pair]
        with sliced([*arms, []], slice_seconds) as (*lanes, nobody), nobody.running(rest * sum(self._weights) / 2):
            actions = [partial(serve, *arm) for arm in zip(self._pair, lanes, self._weights, strict=True)]
            side_by_side(actions, self._stage.cancelled)
        for arm, figures in results.items():
            if not all(figures.get(name, 0) > 0 for name in (*self._times, "cpu")):
                raise _NoFigureError(arm)
        first, second = results.values()
        ratios = {name: second[name] / first[name] for name in self._times}
        return ratios | {arm: figures["cpu"] for arm, figures in results.items()}

    def _serve(self, launcher: Launcher, number: int, lane: Lane, barrier: Barrier) -> dict[str, float]:
        pids, cpu_before = launcher.deployment.pids(), 0.0

        def on_start() -> None:
            nonlocal cpu_before
            lane.line_up(barrier)
            cpu_before = _cpu_seconds(pids)

        launcher.deployment.flush()
        job = replace(launcher.job(self._workload), salt=f"{self._workload} check {number}", marks_prompts=True)
        metrics = launcher.send(job, f"checking the slices on {self._workload}", lane, on_start).metrics
        return {**metrics, "cpu": _cpu_seconds(pids) - cpu_before}


def _cpu_seconds(pids: Sequence[int]) -> float:
    total = 0.0
    for pid in pids:
        with suppress(OSError):
            # The clock of clock_getcpuclockid(3). /proc counts only hundredths of a second.
            total += time.clock_gettime(~pid << 3 | 2)
    return total
