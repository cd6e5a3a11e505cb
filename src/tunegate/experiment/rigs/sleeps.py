"""Spots an engine that sleeps through its requests. Time slices cannot help it, so it goes to turns at once.

This only saves time. What lets an engine stay in slices is the check in `hidden_waits`.
"""

import math

from tunegate.experiment.launching import Launcher
from tunegate.experiment.probes.loads import job_for, send
from tunegate.hosts.slicing import sliced
from tunegate.model.workloads import Workload
from tunegate.readers.workloads import Content

_MAX_IDLE_SHARE = 0.1
_TRIAL_SECONDS = 0.2
_MAX_INPUT, _MAX_OUTPUT = 2, 4


def objection(launcher: Launcher, workload: Workload) -> str:
    """Empty if the engine computes while it has a request, or if its requests fail: the workload will say why."""
    small = Workload(
        input_len=min(workload.input_len or _MAX_INPUT, _MAX_INPUT),
        output_len=min(workload.output_len or _MAX_OUTPUT, _MAX_OUTPUT),
        duration=_TRIAL_SECONDS,
        max_concurrency=1,
        warmup=1,
        headers=workload.headers,
    )
    job = job_for(launcher.deployment, small, Content(), "probe")
    with sliced([launcher.deployment.pids()], watching=True) as (lane,), lane.running():
        send(launcher.deployment, job, job.salt, lane, lambda: None)
        looks, idle = lane.clock.looks
    allowed = looks * _MAX_IDLE_SHARE
    if idle <= allowed + 2 * math.sqrt(allowed):
        return ""
    return f"{launcher.arm} waits on something other than the CPU: it was idle for {idle / looks:.0%} of a request"
