"""Finds the measuring jobs that no runner takes. GitHub would keep them in its queue for a day."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from tunegate.gate.config import Job
from tunegate.gate.github import GitHub

_POLL_SECONDS = 60
# A hosted job, such as the one that watches, is ended after 6 hours.
_MAX_WATCH_SECONDS = 5 * 3600


def unserved(github: GitHub, jobs: Sequence[Job], wait_minutes: float) -> list[Job]:
    """The jobs to give up. A workflow's token may not list runners, so their jobs must tell."""
    waiting, given_up = list(jobs), []
    survey_at = started = time.monotonic()
    while waiting and time.monotonic() < started + _MAX_WATCH_SECONDS:
        for ours in github.listed(f"/actions/runs/{github.run_id}/jobs", "jobs"):
            if ours["status"] in ("in_progress", "completed"):
                waiting = [job for job in waiting if _folded(job.runner) != _folded(ours["labels"])]
        # Seldom, since it costs a request for each run.
        if waiting and (now := time.monotonic()) >= survey_at:
            survey_at = now + 60 * wait_minutes
            others = list(_jobs_of_unfinished_runs(github))
            for job in list(waiting):
                if _has_a_runner(job, others):
                    waiting.remove(job)
                elif now >= started + 60 * wait_minutes and not _may_be_busy(job, others):
                    waiting.remove(job)
                    given_up.append(job)
        if waiting:
            time.sleep(_POLL_SECONDS)
    return given_up


def _jobs_of_unfinished_runs(github: GitHub) -> Iterator[dict[str, Any]]:
    # A run that has a job in the queue can count as queued while its other jobs run.
    for status in ("in_progress", "queued"):
        for run in github.listed("/actions/runs", "workflow_runs", status=status):
            yield from github.listed(f"/actions/runs/{run['id']}/jobs", "jobs")


def _has_a_runner(job: Job, others: Sequence[dict[str, Any]]) -> bool:
    return any(other.get("runner_name") and _folded(job.runner) <= _folded(other["labels"]) for other in others)


def _may_be_busy(job: Job, others: Sequence[dict[str, Any]]) -> bool:
    """A job shows only the labels that it asked for, and its runner may have ours too."""
    return any(other["status"] == "in_progress" and _folded(job.runner) & _folded(other["labels"]) for other in others)


def _folded(labels: Sequence[str]) -> set[str]:
    return set(map(str.casefold, labels))
