"""Finds the measuring jobs that no runner takes. GitHub would keep them in its queue for a day."""

import time
from collections.abc import Mapping, Sequence

from tunegate.gate.github import GitHub, Job

_POLL_SECONDS = 60
# A hosted job, such as the one that watches, is ended after 6 hours.
_MAX_WATCH_SECONDS = 5 * 3600


def unserved(github: GitHub, runners: Mapping[str, Sequence[str]], wait_minutes: float) -> list[str]:
    """The hardware markers to give up. A workflow's token may not list runners, so their jobs must tell."""
    waiting = {marker: _folded(labels) for marker, labels in runners.items()}
    given_up = []
    started = time.monotonic()
    survey_at = started
    while waiting and time.monotonic() < started + _MAX_WATCH_SECONDS:
        ours, now = github.jobs_of_run(github.run_id), time.monotonic()
        waiting = {marker: labels for marker, labels in waiting.items() if not _has_left_the_queue(labels, ours)}
        # Seldom, since it costs a request for each run.
        if waiting and now >= survey_at:
            survey_at = now + 60 * wait_minutes
            jobs = github.jobs_of_unfinished_runs()
            for marker, labels in list(waiting.items()):
                if _has_a_runner(labels, jobs):
                    del waiting[marker]
                elif now >= started + 60 * wait_minutes and not _may_be_busy(labels, jobs):
                    del waiting[marker]
                    given_up.append(marker)
        if waiting:
            time.sleep(_POLL_SECONDS)
    return given_up


def _has_left_the_queue(labels: set[str], jobs: Sequence[Job]) -> bool:
    return any(_folded(job.labels) == labels and job.status in ("in_progress", "completed") for job in jobs)


def _has_a_runner(labels: set[str], jobs: Sequence[Job]) -> bool:
    return any(job.runner_name and labels <= _folded(job.labels) for job in jobs)


def _may_be_busy(labels: set[str], jobs: Sequence[Job]) -> bool:
    """A job shows only the labels that it asked for, and its runner may have ours too."""
    return any(job.status == "in_progress" and labels & _folded(job.labels) for job in jobs)


def _folded(labels: Sequence[str]) -> set[str]:
    return {label.casefold() for label in labels}
