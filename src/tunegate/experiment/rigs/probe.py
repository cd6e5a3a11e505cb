"""Finds out whether an engine waits on anything but the CPU. Such a wait goes on while the engine is stopped."""

import math
from dataclasses import dataclass, replace

from tunegate.experiment.jobs import job_for
from tunegate.experiment.launching import Launcher
from tunegate.hardware.slicing import sliced
from tunegate.model.workloads import Workload
from tunegate.readers.workloads import Content

# An engine that is bound by the CPU is idle only while a reply or a request crosses to the other side.
_MAX_IDLE_SHARE = 0.03
# Short, for many looks in little time, and so that even short waits end while the engine is stopped.
_SLICE_SECONDS = 0.002
_TRIAL_SECONDS = 0.2
_MAX_INPUT, _MAX_OUTPUT, _MAX_REQUESTS = 2, 4, 20
# Stopped three quarters of the time, an engine that only waits needs a quarter of its usual time on its own clock.
_REST = 3
_SUSPICIOUSLY_FAST = 0.7
# A shared machine can change its speed by as much between two trials, but not the same way every time.
_ATTEMPTS = 3


@dataclass
class Idleness:
    """Looks at an engine that had requests, and those of them that found no thread running."""

    looks: int = 0
    idle: int = 0

    def add(self, looks: int, idle: int) -> None:
        self.looks += looks
        self.idle += idle

    def objection(self, arm: str) -> str:
        allowed = self.looks * _MAX_IDLE_SHARE
        if self.idle <= allowed + 2 * math.sqrt(allowed) + 1:
            return ""
        share = self.idle / self.looks
        return f"{arm} waits on something other than the CPU: it was idle for {share:.0%} of its requests' time"


def objection(launcher: Launcher, workload: Workload) -> str:
    """Why time slices would give wrong figures for a running engine. Empty if nothing speaks against them."""
    small = Workload(
        input_len=min(workload.input_len or _MAX_INPUT, _MAX_INPUT),
        output_len=min(workload.output_len or _MAX_OUTPUT, _MAX_OUTPUT),
        num_prompts=1,
        max_concurrency=1,
        warmup=0,
        headers=workload.headers,
    )
    # The first request may compile or load something.
    first, idleness = _trial(launcher, replace(small, warmup=1), 0, rest=0)
    if not first:
        return ""  # the workload itself will say why requests fail
    count = min(_MAX_REQUESTS, round(_TRIAL_SECONDS / first))
    small, free = replace(small, num_prompts=max(1, count)), first
    for attempt in range(_ATTEMPTS):
        if attempt or count > 1:
            free, idleness = _trial(launcher, small, 2 * attempt + 1, rest=0)
        if reason := idleness.objection(launcher.arm):
            continue
        halted, _ = _trial(launcher, small, 2 * attempt + 2, rest=_REST)
        if halted >= _SUSPICIOUSLY_FAST * free:
            return ""
        reason = f"{launcher.arm} waits on something other than the CPU: its requests advanced while it was stopped"
    return reason


def _trial(launcher: Launcher, workload: Workload, number: int, rest: float) -> tuple[float, Idleness]:
    """The seconds that the requests took on the arm's own clock, or 0 if they failed."""
    with sliced([launcher.deployment.pids(), []], _SLICE_SECONDS) as (lane, nobody):
        with lane.running(), nobody.running(rest):
            job = job_for(launcher.deployment, workload, Content(), f"probe {number}")
            measurement = launcher.send(job, job.salt, lane, lambda: None)
        return measurement.metrics.get("duration", 0), Idleness(*lane.clock.looks)
