"""A block in time slices: its arms are up together, and take the same cores in turns of milliseconds."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import product

from tunegate.experiment.launching import Launcher, Stage
from tunegate.experiment.loop import Context
from tunegate.experiment.probes import timed_probes, untimed_probes
from tunegate.experiment.probes.base import Probe
from tunegate.experiment.rigs import sleeps
from tunegate.experiment.rigs.hidden_waits import WaitCheck
from tunegate.experiment.rigs.together import serve_together
from tunegate.experiment.rigs.turns import in_turns
from tunegate.hosts import memory
from tunegate.hosts.slicing import stopped
from tunegate.model.records import Launch, Setback
from tunegate.model.specs import Smoke

# An engine takes more memory under load than when it has just started.
_GROWTH = 0.5


class Slices:
    """Runs blocks in slices where that is right and in turns where it is not, and remembers which arms are which."""

    def __init__(self, context: Context, *, forced: bool) -> None:
        self._forced, self._judges_speed = forced, not isinstance(context.purpose, Smoke)
        self._objections: dict[str, str] = {}  # by arm, for those that have been looked at; empty if there is none
        self._waits = WaitCheck(context.deadline)
        self._unfit: dict[tuple[str, str], str] = {}  # by arm and workload: why it is served in turns
        self._has_shared: set[str] = set()  # arms that have come through a block beside others
        self._durations: dict[tuple[str, str], float] = {}  # by arm and probe, in its latest block

    def run(self, stage: Stage, launchers: Sequence[Launcher]) -> Iterator[Launch]:
        unfit = self._unfit_workloads(stage, launchers)
        if (note := self._objection(launchers)) or len(unfit) == len(stage.block.workloads):
            yield from in_turns(stage, launchers, note or unfit[stage.block.workloads[0]])
            return
        began = time.monotonic()
        with ExitStack() as stack:
            started, note = self._start(stage, launchers, stack)
            working = [launcher for launcher in started if launcher.can_work]
            together = not note and len(working) > 1
            for probe in timed_probes(stage, started):
                self._time(probe, started, together=together and probe.name not in unfit)
            # Later blocks are planned by this time, and they do not repeat the check.
            share = (time.monotonic() - began) / len(started)
            if together and self._judges_speed:
                note = self._check_for_hidden_waits(stage, started, unfit)
                note = note or "; ".join(f"{name} ran in turns, since {why}" for name, why in unfit.items())
            self._learn_from_failures(started)
            seconds = dict.fromkeys(started, share)
            # Probe by probe, since one may read what an earlier one found in another arm.
            for probe, launcher in product(untimed_probes(stage), started):
                began = time.monotonic()
                with _alone(launcher, started):
                    probe.apply(launcher)
                seconds[launcher] += time.monotonic() - began
            for launcher in started:
                yield launcher.finish("slices" if together else "turns", note, seconds[launcher])
        if not started[-1].leaves_no_pair:
            yield from in_turns(stage, launchers[len(started) :], note)

    def _start(self, stage: Stage, launchers: Sequence[Launcher], stack: ExitStack) -> tuple[list[Launcher], str]:
        """The arms that were started, and why the block cannot be sliced if that showed on the way."""
        started: list[Launcher] = []
        note = ""
        for launcher in launchers:
            started.append(stack.enter_context(launcher))
            with _alone(launcher, started):
                launcher.start()
                self._look_for_sleep(stage, launcher)
            note = self._objection(started) or self._lack_of_memory(started, len(launchers) - len(started))
            if note or launcher.leaves_no_pair:
                break
        return started, note

    def _time(self, probe: Probe, started: Sequence[Launcher], *, together: bool) -> None:
        working = [launcher for launcher in started if launcher.can_work]
        if not together or len(working) < 2:
            for launcher in working:
                with _alone(launcher, started):
                    probe.apply(launcher)
            return
        # A slower arm gets more slices, so that all end together and have met the same machine.
        weights = {launcher: self._durations.get((launcher.arm, probe.name), 0) for launcher in working}
        serve_together(probe.stage, weights if all(weights.values()) else dict.fromkeys(working, 1), probe.apply)
        for launcher in working:
            if measurement := launcher.measurements.get(probe.name):
                self._durations[launcher.arm, probe.name] = measurement.metrics.get("duration", 0)

    def _objection(self, launchers: Sequence[Launcher]) -> str:
        if self._forced:
            return ""
        return next(filter(None, (self._objections.get(launcher.arm) for launcher in launchers)), "")

    def _look_for_sleep(self, stage: Stage, launcher: Launcher) -> None:
        if launcher.can_work and not self._forced and launcher.arm not in self._objections:
            with launcher.step():
                workload = stage.case.workloads[stage.block.workloads[0]]
                self._objections[launcher.arm] = sleeps.objection(launcher, workload)

    def _lack_of_memory(self, started: Sequence[Launcher], to_come: int) -> str:
        sizes = [memory.resident(launcher.deployment.pids()) for launcher in started]
        needed = _GROWTH * sum(sizes) + (1 + _GROWTH) * max(sizes) * to_come
        if self._forced or not to_come or needed <= (free := memory.available()):
            return ""
        return f"the arms do not fit in memory together: they need {needed / 2**30:.1f} GiB more, of {free / 2**30:.1f}"

    def _unfit_workloads(self, stage: Stage, launchers: Sequence[Launcher]) -> dict[str, str]:
        arms = [launcher.arm for launcher in launchers]
        return {name: why for (arm, name), why in self._unfit.items() if arm in arms and name in stage.block.workloads}

    def _check_for_hidden_waits(self, stage: Stage, launchers: Sequence[Launcher], unsliced: Collection[str]) -> str:
        """After the timed loads, so that it cannot disturb them. A block that fails the check is void."""
        if self._forced:
            return "slices were forced, so they were not checked for hidden waits"
        if stage.block.is_try:
            return "a search checks for hidden waits only when it confirms its leader"
        reason = ""
        for workload in stage.block.workloads:
            if workload not in unsliced and (objection := self._waits.objection(stage, workload, launchers)):
                reason = reason or objection.reason
                if objection.arm is not None:
                    self._unfit[objection.arm, workload] = objection.reason
        for launcher in launchers if reason else ():
            launcher.spoil(Setback.RIG, f"Time slices do not suit this block: {reason}")
        return reason

    def _learn_from_failures(self, started: Sequence[Launcher]) -> None:
        """An arm that fails the first time it has company may need a port, a lock or memory that another holds."""
        for position, launcher in enumerate(started):
            # One that did not come up met only those before it.
            met = started if launcher.is_up else started[:position]
            if self._forced or not any(other.is_up for other in met if other is not launcher):
                continue
            if not launcher.problems:
                self._has_shared.add(launcher.arm)
            elif launcher.arm not in self._has_shared and (launcher.setback is Setback.CRASH or not launcher.is_up):
                self._objections[launcher.arm] = f"{launcher.arm} failed while another arm was up"
                launcher.setback = launcher.setback or Setback.RIG


def _alone(launcher: Launcher, started: Sequence[Launcher]) -> AbstractContextManager[None]:
    """Stops the other arms, since an engine may spin while it has nothing to do."""
    return stopped([pid for other in started if other is not launcher for pid in other.deployment.pids()])
