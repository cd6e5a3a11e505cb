"""The few calls to GitHub's REST API that the gate makes."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import quote

import httpx

from tunegate.errors import InputError, TunegateError

# What the workflow's own token signs with. Anyone can post a comment that looks like ours.
BOT = "github-actions[bot]"
MAX_LISTED_FILES = 3000
_MAX_DESCRIPTION = 140
_ATTEMPTS = 4
_MAX_WAIT_SECONDS = 300


def variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise InputError(f"{name} is not set. This command runs in a GitHub workflow: see `tunegate init --workflows`.")
    return value


class GitHub(AbstractContextManager["GitHub"]):
    def __init__(self) -> None:
        repository = variable("GITHUB_REPOSITORY")
        self.run_url = f"{variable('GITHUB_SERVER_URL')}/{repository}/actions/runs/{variable('GITHUB_RUN_ID')}"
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
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                reply = self._client.request(method, url, json=body)
            except httpx.HTTPError as error:
                raise TunegateError(f"GitHub could not be reached for {method} {url}: {error}") from error
            if reply.is_success or (may_be_absent and reply.status_code == 404):
                return reply
            wait = _retry_after(reply, attempt)
            if wait is None or wait > _MAX_WAIT_SECONDS or attempt == _ATTEMPTS:
                break
            time.sleep(wait)
        raise TunegateError(f"GitHub answered {method} {url} with HTTP {reply.status_code}: {reply.text[:200]!r}")

    def _pages(self, path: str) -> Iterator[dict[str, Any]]:
        url: str | None = f"{path}?per_page=100"
        while url:
            reply = self._request("GET", url)
            yield from reply.json()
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

    def statuses(self, sha: str) -> dict[str, dict[str, Any]]:
        """The latest of ours in each context."""
        newest_first = [status for status in self._pages(f"/commits/{sha}/statuses") if _is_ours(status["creator"])]
        return {status["context"]: status for status in reversed(newest_first)}

    def set_status(self, sha: str, context: str, state: str, description: str) -> None:
        body = {"context": context, "state": state, "description": description[:_MAX_DESCRIPTION]}
        self._request("POST", f"/statuses/{sha}", body | {"target_url": self.run_url})

    def own_comment(self, number: int, start: str) -> dict[str, Any] | None:
        comments = self._pages(f"/issues/{number}/comments")
        return next(
            (comment for comment in comments if _is_ours(comment["user"]) and comment["body"].startswith(start)), None
        )

    def write_comment(self, number: int, existing: dict[str, Any] | None, body: str) -> None:
        if existing:
            self._request("PATCH", f"/issues/comments/{existing['id']}", {"body": body})
        else:
            self._request("POST", f"/issues/{number}/comments", {"body": body})


def _is_ours(user: dict[str, Any] | None) -> bool:
    return user is not None and user["login"] == BOT


def _retry_after(reply: httpx.Response, attempt: int) -> float | None:
    """Seconds to wait, or None if asking again will not help."""
    headers = reply.headers
    if reply.status_code >= 500:
        # A POST may have gone through, and a second would post a second comment.
        return None if reply.request.url.path.endswith("/comments") and reply.request.method == "POST" else attempt
    if reply.status_code not in (403, 429):
        return None
    if "retry-after" in headers:
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0":
        return max(0, float(headers["x-ratelimit-reset"]) - time.time()) + 1
    return 60 * attempt if "rate limit" in reply.text.lower() else None
