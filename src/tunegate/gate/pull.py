"""A pull request as it stands now, which may be later than the event being handled."""

import re
from typing import Any
from urllib.parse import quote

from tunegate.gate.config import Tier
from tunegate.gate.github import GitHub, GitHubError, with_retries

# What the workflow's own token signs with. Anyone can post a comment that looks like ours.
_BOT = "github-actions[bot]"
_COMMENT = "<!-- tunegate -->\n"
_PART = re.compile(r"^<!-- tunegate:(\w+) -->\n", re.MULTILINE)


def status_name(tier: str) -> str:
    return f"tunegate/{tier}"


class Pull:
    def __init__(self, github: GitHub, number: int) -> None:
        self._github, self.number = github, number
        details = github.call("GET", f"/pulls/{number}").json()
        self.sha: str = details["head"]["sha"]
        self.base_sha: str = details["base"]["sha"]
        self.draft: bool = details["draft"]
        self.closed: bool = details["state"] != "open"
        self.labels: set[str] = {label["name"] for label in details["labels"]}
        self._statuses: dict[str, dict[str, Any]] = {}  # the latest of ours in each context
        for status in github.listed(f"/commits/{self.sha}/statuses"):
            if _is_ours(status["creator"]):
                self._statuses.setdefault(status["context"], status)

    def _approval(self, label: str) -> str:
        # The number, because two pull requests can have the same commit.
        return f"tunegate/label/{label} (#{self.number})"

    def is_approved(self, label: str) -> bool:
        """A label outlives a push, so the approval is kept on the commit, where a fork cannot write."""
        return label in self.labels and self._statuses.get(self._approval(label), {}).get("state") == "success"

    def approve(self, label: str, user: str) -> None:
        self._set(self._approval(label), "success", f"{user} approved this commit")

    def withdraw(self, label: str) -> None:
        if label in self.labels:
            self._github.call("DELETE", f"/issues/{self.number}/labels/{quote(label, safe='')}", may_be_absent=True)
            self.labels.remove(label)
        if self._statuses.get(self._approval(label), {}).get("state") == "success":
            self._set(self._approval(label), "error", "The approval was withdrawn")

    def unapproved(self, tier: Tier) -> list[str]:
        return [label for label in tier.labels if not self.is_approved(label)]

    def obstacle(self, tier: Tier) -> str:
        """Why a tier may not run. Empty if it may."""
        missing = self.unapproved(tier)
        if self.closed:
            return "The pull request is closed"
        if self.draft and missing:
            return f"Drafts do not run. Mark it ready for review, and add the {' and '.join(missing)} label"
        if self.draft:
            return "Drafts do not run. Mark it ready for review"
        if not missing:
            return ""
        if tier.labels[-1] not in missing:
            return f"Blocked until {missing[0]} is there"
        return f"A maintainer must add the {' and '.join(missing)} label to run this commit"

    def status(self, tier: str) -> dict[str, str]:
        return self._statuses.get(status_name(tier), {})

    def set_status(self, tier: str, state: str, description: str) -> None:
        self._set(status_name(tier), state, description)

    def _set(self, context: str, state: str, description: str) -> None:
        self._github.set_status(self.sha, context, state, description)
        self._statuses[context] = {"state": state, "description": description}

    def write_comment(self, parts: dict[str, str], *, create: bool) -> None:
        """One comment, with a part for each tier. Without `create`, only parts that exist are replaced."""
        try:
            # Each attempt reads again, since a request whose answer was lost may have posted the comment.
            with_retries(lambda: self._write_comment(parts, create=create))
        except GitHubError as error:
            # The status is the gate, and a locked conversation takes no comment.
            print(f"::warning::The comment was not written. {error}")

    def _write_comment(self, parts: dict[str, str], *, create: bool) -> None:
        method, url, pieces = "POST", f"/issues/{self.number}/comments", []
        for comment in self._github.listed(url):
            if _is_ours(comment["user"]) and comment["body"].startswith(_COMMENT):
                method, url, pieces = "PATCH", f"/issues/comments/{comment['id']}", _PART.split(comment["body"])
                break
        old = dict(zip(pieces[1::2], pieces[2::2], strict=True))
        new = old | {tier: f"{text.rstrip()}\n\n" for tier, text in parts.items() if create or tier in old}
        if new != old:
            body = "".join(f"<!-- tunegate:{tier} -->\n{text.rstrip()}\n\n" for tier, text in sorted(new.items()))
            self._github.call_once(method, url, {"body": _COMMENT + body})


def _is_ours(user: dict[str, Any] | None) -> bool:
    return user is not None and user["login"] == _BOT
