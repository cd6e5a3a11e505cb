"""GitHub's REST API, with its pages, faults and rate limits."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import httpx

from tunegate.errors import InputError, TunegateError

_MAX_DESCRIPTION = 140
_ATTEMPTS = 4
_PAUSE_SECONDS = 2
_MAX_WAIT_SECONDS = 300

T = TypeVar("T")


class GitHubError(TunegateError):
    def __init__(self, message: str, retry_after: float | None) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # in seconds. None if asking again will not help


def variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise InputError(f"{name} is not set. This command runs in a GitHub workflow: see `tunegate init --workflows`.")
    return value


class GitHub(httpx.Client):
    def __init__(self) -> None:
        repository = variable("GITHUB_REPOSITORY")
        self.run_id = variable("GITHUB_RUN_ID")
        self.run_url = f"{variable('GITHUB_SERVER_URL')}/{repository}/actions/runs/{self.run_id}"
        headers = {
            "Authorization": f"Bearer {variable('GITHUB_TOKEN')}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        super().__init__(base_url=f"{variable('GITHUB_API_URL')}/repos/{repository}", headers=headers, timeout=30)

    def call(self, method: str, url: str, body: object = None, *, may_be_absent: bool = False) -> httpx.Response:
        return with_retries(lambda: self.call_once(method, url, body, may_be_absent=may_be_absent))

    def call_once(self, method: str, url: str, body: object, *, may_be_absent: bool = False) -> httpx.Response:
        try:
            reply = self.request(method, url, json=body)
        except httpx.HTTPError as error:
            raise GitHubError(f"GitHub could not be reached for {method} {url}: {error}", _PAUSE_SECONDS) from error
        if reply.is_success or (may_be_absent and reply.status_code == 404):
            return reply
        message = f"GitHub answered {method} {url} with HTTP {reply.status_code}: {reply.text[:200]!r}"
        raise GitHubError(message, _retry_after(reply))

    def listed(self, path: str, key: str = "", **query: str) -> Iterator[dict[str, Any]]:
        """The items of all pages. `key` names their list, where a page is an object."""
        url = str(httpx.URL(path, params={"per_page": 100, **query}))
        while url:
            reply = self.call("GET", url)
            yield from reply.json()[key] if key else reply.json()
            url = reply.links.get("next", {}).get("url", "")

    def set_status(self, sha: str, context: str, state: str, description: str) -> None:
        body = {"context": context, "state": state, "description": description[:_MAX_DESCRIPTION]}
        self.call("POST", f"/statuses/{sha}", body | {"target_url": self.run_url})


def with_retries(call: Callable[[], T]) -> T:
    attempts = 0
    while True:
        attempts += 1
        try:
            return call()
        except GitHubError as error:
            if error.retry_after is None or error.retry_after > _MAX_WAIT_SECONDS or attempts == _ATTEMPTS:
                error.retry_after = None  # or a caller's own attempts would multiply these
                raise
            time.sleep(max(error.retry_after, attempts * _PAUSE_SECONDS))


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
