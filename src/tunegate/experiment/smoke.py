"""A smoke run: each arm starts once and gets a few requests, so that a broken one shows before the hours are spent."""

from dataclasses import replace

from tunegate.claims.repeats import Works
from tunegate.errors import InvalidError, UnavailableError
from tunegate.experiment.loop import Loop
from tunegate.model.cases import Case
from tunegate.model.workloads import Workload
from tunegate.readers.workloads import content_of

_REQUESTS = 4


def shrunk(case: Case) -> Case:
    """Lengths stay, since a context that is too short is one of the faults to find."""
    workloads = {name: few_requests(workload, _REQUESTS) for name, workload in case.workloads.items()}
    return replace(case, workloads=workloads, tasks=[replace(task, n=min(task.n, _REQUESTS)) for task in case.tasks])


def few_requests(workload: Workload, most: int) -> Workload:
    count = workload.num_prompts or content_of(workload).requests or most
    # Without a search for capacity there may be no rate, and so nothing to be bursty.
    return replace(workload, num_prompts=min(count, most), warmup=0, duration=None, capacity=False, burstiness=1)


def try_every_arm(loop: Loop) -> None:
    """Puts a claim for each on the run's record. What cannot even be tried is an error here, not a skip."""
    try:
        obstacles = loop.check()
        loop.ask([Works(arm=arm) for arm in loop.case.arms if arm not in obstacles.arms])
    except UnavailableError as error:
        raise InvalidError(str(error)) from error
    if blocked := {**obstacles.arms, **obstacles.tasks}:
        reasons = " ".join(dict.fromkeys(map(str, blocked.values())))
        raise InvalidError(f"{', '.join(blocked)} cannot run: {reasons}")
