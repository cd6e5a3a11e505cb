"""What one pull-request event does: approvals, statuses, and which tiers start or stop."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from tunegate.gate.config import Config
from tunegate.gate.github import GitHub, GitHubError
from tunegate.gate.pull import Pull, status_name

# As in refs/heads/gh-readonly-queue/main/pr-7-COMMIT.
_QUEUE_BRANCH = re.compile(r"/pr-(\d+)-[0-9a-f]+$")


class Decision(Struct):
    """The workflow's job outputs."""

    sha: str
    merge_base: str = ""
    start: list[dict[str, Any]] = []  # a tier, and its jobs
    stop: list[str] = []  # hardware markers


def decide(github: GitHub, config: Config, event: dict[str, Any]) -> Decision:
    if "merge_group" in event:
        return _carry_over(github, config, event["merge_group"])
    number, action = event["pull_request"]["number"], event["action"]
    pull, label = Pull(github, number), event.get("label", {}).get("name")
    if action in ("labeled", "unlabeled") and label not in config.labels:
        return Decision(pull.sha)
    refusal = _review_label(github, pull, label, event) if action == "labeled" else ""
    # Again, because two labels that are added together may be handled side by side.
    pull = Pull(github, number)
    listed = {each["name"] for each in event["pull_request"]["labels"]}
    if action == "unlabeled" and label not in pull.labels:
        pull.withdraw(label)
    if action == "synchronize":
        if listed.intersection(config.labels) and "updated_at" in event["pull_request"]:
            listed -= _added_again(github, event["pull_request"])
        for name in config.labels:
            if name in listed and not pull.is_approved(name):
                pull.withdraw(name)
    # These labels have events of their own, which are on their way.
    awaited = pull.labels if action in ("opened", "labeled") else pull.labels - listed
    decision, parts = Decision(pull.sha), {}
    for name, tier in config.tiers.items():
        if label and label not in tier.labels:
            continue
        if obstacle := pull.obstacle(tier):
            if not (pull.draft or pull.closed) and awaited.issuperset(pull.unapproved(tier)):
                continue
            if action != "opened":
                decision.stop += tier.runners
            if not pull.closed:
                pull.set_status(name, "failure", refusal or obstacle)
                parts[name] = f"## tunegate {name}: no result for {pull.sha[:10]}\n\n{obstacle}."
        elif action in ("labeled", "ready_for_review", "reopened"):
            parts[name] = _start(github, pull, config, name, decision)
    pull.write_comment(parts, create=False)
    return decision


def _added_again(github: GitHub, pushed: dict[str, Any]) -> set[str]:
    """The labels that someone has added since a push, to approve that push."""
    labels = set()
    with suppress(GitHubError):
        for event in github.listed(f"/issues/{pushed['number']}/events"):
            # GitHub writes times in UTC, so they sort as text.
            if event["event"] == "labeled" and event["created_at"] > pushed["updated_at"]:
                labels.add(event["label"]["name"])
    return labels


def _start(github: GitHub, pull: Pull, config: Config, tier: str, decision: Decision) -> str:
    """Adds the tier to the decision, and returns its part of the comment."""
    try:
        if not decision.merge_base:
            comparison = github.call("GET", f"/compare/{pull.base_sha}...{pull.sha}?per_page=1").json()
            decision.merge_base = comparison["merge_base_commit"]["sha"]
    except GitHubError as error:
        print(f"::error::{error}")
        reason = "GitHub did not name the commit that this one branched from. Rebase, or add the label again"
        pull.set_status(tier, "error", reason)
        return f"## tunegate {tier}: no result for {pull.sha[:10]}\n\n{reason}."
    pull.set_status(tier, "pending", f"Measuring on {', '.join(config.tiers[tier].runners)}")
    decision.start.append({"tier": tier, "jobs": config.tiers[tier].jobs})
    return f"## tunegate {tier}: measuring {pull.sha[:10]}"


def _carry_over(github: GitHub, config: Config, group: dict[str, Any]) -> Decision:
    """A merge queue makes a commit for each pull request, and waits for the required statuses on that."""
    sha, queued = group["head_sha"], _QUEUE_BRANCH.search(group["head_ref"])
    pull = Pull(github, int(queued[1])) if queued else None
    for name, tier in config.tiers.items():
        if pull is None:
            state, description = "error", "The merge queue's branch names no pull request"
        elif pull.obstacle(tier) or pull.status(name).get("state") != "success":
            state, description = "failure", f"#{pull.number} has not passed at {pull.sha[:10]}"
        else:
            state, description = "success", f"#{pull.number} passed at {pull.sha[:10]}, before this merge"
        github.set_status(sha, status_name(name), state, description)
    return Decision(sha)


def _review_label(github: GitHub, pull: Pull, label: str, event: dict[str, Any]) -> str:
    """Record the approval, or else remove the label and say why."""
    user = event["sender"]["login"]
    reply = github.call("GET", f"/collaborators/{quote(user, safe='')}/permission", may_be_absent=True)
    # "maintain" reads as "write" here, and "triage", which can label, as "read".
    if not reply.is_success or reply.json()["permission"] not in ("admin", "write"):
        refusal = f"{user} has no write access. A maintainer must add {label}"
    elif event["pull_request"]["head"]["sha"] != pull.sha:
        refusal = f"A push came after the label. Review it, and add {label} again"
    else:
        pull.approve(label, user)
        return ""
    pull.withdraw(label)
    return refusal
