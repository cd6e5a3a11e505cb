"""The few calls to GitHub's REST API that the gate makes."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import httpx
import msgspec

from tunegate.errors import InputError, TunegateError

# What the workflow's own token signs with. Anyone can post a comment that looks like ours.
BOT = "github-actions[bot]"
MAX_LISTED_FILES = 3000
_MAX_DESCRIPTION = 140
_ATTEMPTS = 4
_PAUSE_SECONDS = 2
_MAX_WAIT_SECONDS = 300

T = TypeVar("T")


class GitHubError(TunegateError):
    def __init__(self, message: str, retry_after: float | None) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # in seconds. None if asking again will not help


class Job(msgspec.Struct, frozen=True):
    status: str
    labels: list[str]  # that it asks of its runner
    runner_name: str | None = None


def variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise InputError(f"{name} is not set. This command runs in a GitHub workflow: see `tunegate init --workflows`.")
    return value


class GitHub(AbstractContextManager["GitHub"]):
    def __init__(self) -> None:
        repository = variable("GITHUB_REPOSITORY")
        self.run_id = variable("GITHUB_RUN_ID")
        self.run_url = f"{variable('GITHUB_SERVER_URL')}/{repository}/actions/runs/{self.run_id}"
        self._client = httpx.Client(
            base_url=f"{variable('GITHUB_API_URL')}/repos/{repository}",
            headers={
                "Authorization": f"Bearer {variable('GITHUB_TOKEN')}",
                "Accept": "application/vnd.github+json",
                "X-GitHub-Api-Version": "2022-11-28",
            },
            timeout=30,
        )

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def _request(self, method: str, url: str, body: object = None, *, may_be_absent: bool = False) -> httpx.Response:
        return _with_retries(lambda: self._send(method, url, body, may_be_absent=may_be_absent))

    def _send(self, method: str, url: str, body: object, *, may_be_absent: bool = False) -> httpx.Response:
        try:
            reply = self._client.request(method, url, json=body)
        except httpx.HTTPError as error:
            raise GitHubError(f"GitHub could not be reached for {method} {url}: {error}", _PAUSE_SECONDS) from error
        if reply.is_success or (may_be_absent and reply.status_code == 404):
            return reply
        message = f"GitHub answered {method} {url} with HTTP {reply.status_code}: {reply.text[:200]!r}"
        raise GitHubError(message, _retry_after(reply))

    def _pages(self, path: str, key: str = "", **query: str) -> Iterator[dict[str, Any]]:
        """`key` names the list, where a page is an object."""
        url: str | None = f"{path}?{urlencode({'per_page': 100, **query})}"
        while url:
            reply = self._request("GET", url)
            yield from reply.json()[key] if key else reply.json()
            url = reply.links.get("next", {}).get("url")

    def pull(self, number: int) -> Any:
        return self._request("GET", f"/pulls/{number}").json()

    def merge_base(self, base: str, head: str) -> str:
        return str(self._request("GET", f"/compare/{base}...{head}?per_page=1").json()["merge_base_commit"]["sha"])

    def changed_files(self, number: int) -> list[dict[str, Any]]:
        return list(self._pages(f"/pulls/{number}/files"))

    def can_write(self, user: str) -> bool:
        reply = self._request("GET", f"/collaborators/{quote(user, safe='')}/permission", may_be_absent=True)
        # "maintain" reads as "write" here, and "triage", which can label, as "read".
        return reply.is_success and reply.json()["permission"] in ("admin", "write")

    def remove_label(self, number: int, label: str) -> None:
        self._request("DELETE", f"/issues/{number}/labels/{quote(label, safe='')}", may_be_absent=True)

    def labels_added_after(self, number: int, moment: str) -> set[str]:
        """`moment` is as GitHub writes times: in UTC, so that they sort as text."""
        labels = set()
        for event in self._pages(f"/issues/{number}/events"):
            if event["event"] == "labeled" and event["created_at"] > moment:
                labels.add(event["label"]["name"])
        return labels

    def statuses(self, sha: str) -> dict[str, dict[str, Any]]:
        """The latest of ours in each context."""
        newest_first = [status for status in self._pages(f"/commits/{sha}/statuses") if _is_ours(status["creator"])]
        return {status["context"]: status for status in reversed(newest_first)}

    def set_status(self, sha: str, context: str, state: str, description: str) -> None:
        body = {"context": context, "state": state, "description": description[:_MAX_DESCRIPTION]}
        self._request("POST", f"/statuses/{sha}", body | {"target_url": self.run_url})

    def edit_comment(self, number: int, start: str, edit: Callable[[str], str]) -> None:
        """Our comment that begins with `start`. `edit` gets the rest of it, which is empty if there is none yet."""

        # Each attempt reads again, since a request whose answer was lost may have posted the comment.
        def attempt() -> None:
            existing = self._own_comment(number, start)
            old = existing["body"].removeprefix(start) if existing else ""
            new = edit(old)
            if new == old:
                return
            if existing:
                self._send("PATCH", f"/issues/comments/{existing['id']}", {"body": start + new})
            else:
                self._send("POST", f"/issues/{number}/comments", {"body": start + new})

        _with_retries(attempt)

    def _own_comment(self, number: int, start: str) -> dict[str, Any] | None:
        for comment in self._pages(f"/issues/{number}/comments"):
            if _is_ours(comment["user"]) and comment["body"].startswith(start):
                return comment
        return None

    def jobs_of_run(self, run_id: str) -> list[Job]:
        return msgspec.convert(list(self._pages(f"/actions/runs/{run_id}/jobs", "jobs")), list[Job])

    def jobs_of_unfinished_runs(self) -> list[Job]:
        jobs = []
        # A run that has a job in the queue can count as queued while its other jobs run.
        for status in ("in_progress", "queued"):
            for run in self._pages("/actions/runs", "workflow_runs", status=status):
                jobs += self.jobs_of_run(str(run["id"]))
        return jobs


def _is_ours(user: dict[str, Any] | None) -> bool:
    return user is not None and user["login"] == BOT


def _with_retries(call: Callable[[], T]) -> T:
    for attempt in range(1, _ATTEMPTS):
        try:
            return call()
        except GitHubError as error:
            if error.retry_after is None or error.retry_after > _MAX_WAIT_SECONDS:
                raise
            time.sleep(max(error.retry_after, attempt * _PAUSE_SECONDS))
    try:
        return call()
    except GitHubError as error:
        error.retry_after = None  # or a caller's own attempts would multiply these
        raise


def _retry_after(reply: httpx.Response) -> float | None:
    headers = reply.headers
    if reply.status_code >= 500:
        return _PAUSE_SECONDS
    if reply.status_code not in (403, 429):
        return None
    if "retry-after" in headers:
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0":
        return max(0, float(headers["x-ratelimit-reset"]) - time.time()) + 1
    return 60 if "rate limit" in reply.text.lower() else None
