"""What one pull-request event does: approvals, statuses, and which tiers start or stop."""

from typing import Any

from msgspec import Struct

from tunegate.gate.config import Config
from tunegate.gate.github import GitHub
from tunegate.gate.pull import Pull


class Decision(Struct):
    """The workflow's job outputs."""

    sha: str
    merge_base: str = ""
    start: list[dict[str, Any]] = []  # tier, and its jobs: marker and runner
    stop: list[str] = []  # hardware markers


def jobs(config: Config, tier: str) -> list[dict[str, Any]]:
    return [{"marker": marker, "runner": runner} for marker, runner in config.tiers[tier].runners.items()]


def decide(github: GitHub, config: Config, event: dict[str, Any]) -> Decision:
    number, action = event["pull_request"]["number"], event["action"]
    pull, label = Pull(github, number), event.get("label", {}).get("name")
    if action in ("labeled", "unlabeled") and label not in config.labels:
        return Decision(pull.sha)
    refusal = _review_label(github, pull, label, event) if action == "labeled" else ""
    # Again, because two labels that are added together are handled side by side.
    pull = Pull(github, number)
    for gate_label in config.labels:
        gone = action == "unlabeled" and gate_label == label and gate_label not in pull.labels
        if gone or (action == "synchronize" and not pull.is_approved(gate_label)):
            pull.withdraw(gate_label)
    decision, parts = Decision(pull.sha), {}
    for name, tier in config.tiers.items():
        if label and label not in tier.labels:
            continue
        if obstacle := pull.obstacle(tier):
            if action in ("opened", "labeled") and not pull.draft and pull.labels >= {*tier.labels}:
                continue  # another label's event is on its way, and will decide
            decision.stop += tier.runners if action != "opened" else ()
            if not pull.closed:
                pull.set_status(name, "failure", refusal or obstacle)
                parts[name] = f"## tunegate {name}: no result for {pull.sha[:10]}\n\n{obstacle}."
        elif action in ("labeled", "ready_for_review", "reopened"):
            pull.set_status(name, "pending", f"Measuring on {', '.join(tier.runners)}")
            decision.start.append({"tier": name, "jobs": jobs(config, name)})
            parts[name] = f"## tunegate {name}: measuring {pull.sha[:10]}"
    pull.write_comment(parts, create=False)
    if decision.start:
        decision.merge_base = github.merge_base(pull.base_sha, pull.sha)
    return decision


def _review_label(github: GitHub, pull: Pull, label: str, event: dict[str, Any]) -> str:
    """Record the approval, or else remove the label and say why."""
    user = event["sender"]["login"]
    if not github.can_write(user):
        refusal = f"{user} has no write access. A maintainer must add {label}"
    elif event["pull_request"]["head"]["sha"] != pull.sha:
        refusal = f"A push came after the label. Review it, and add {label} again"
    else:
        pull.approve(label, user)
        return ""
    pull.withdraw(label)
    return refusal
