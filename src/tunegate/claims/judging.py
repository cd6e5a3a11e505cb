"""Puts a claim to the evidence, and words the result."""

from msgspec.structs import asdict, replace

from tunegate.claims.base import Claim, Open
from tunegate.claims.evidence import Evidence
from tunegate.errors import InvalidError
from tunegate.files import shown
from tunegate.model.records import Finding, JudgedClaim, Launch, Verdict, differing_settings
from tunegate.stats.verdicts import PAIRED

# The paired rule's risks keep a case with this many workloads, and about five claims on each, within its
# false-alarm budget. A larger case shares the same budget.
_WORKLOADS_AT_FULL_RISK = 2
_MAX_SHOWN_SETTINGS = 12


def judge(claim: Claim, evidence: Evidence) -> Finding | Open:
    risk = PAIRED.shared_by(max(1, len(evidence.case.identity.workloads) / _WORKLOADS_AT_FULL_RISK))
    try:
        return claim.judge(evidence, risk)
    except InvalidError as error:
        return Finding(verdict=Verdict.INVALID, notes=[str(error)])


def conclude(claim: Claim, state: Finding | Open, evidence: Evidence, why_open: str = "") -> JudgedClaim:
    """A claim that is still open is inconclusive."""
    finding = replace(state.so_far, notes=[why_open, *state.so_far.notes]) if isinstance(state, Open) else state
    finding = replace(finding, against=finding.against or claim.against)
    if finding.verdict is not Verdict.PASS:
        finding = replace(finding, notes=[*finding.notes, *_leads(evidence, claim.arm, finding.against)])
    return JudgedClaim(
        case=evidence.case.name,
        kind=claim.kind,
        statement=claim.statement(evidence),
        arm=claim.arm,
        workload=claim.part,
        metric=claim.metric,
        **asdict(finding),
    )


def _leads(evidence: Evidence, arm: str, against: str) -> list[str]:
    """Where to look next."""
    latest = [made[-1] for name in (against, arm) if (made := evidence.made(name))]
    notes = []
    if len(latest) == 2 and latest[0].engine == latest[1].engine and all(launch.settings for launch in latest):
        notes.append(f"Settings that differ ({against} -> {arm}): {_differences(*latest)}")
    for launch in latest:
        if reasons := sorted({reason for gpu in launch.gpus for reason in gpu["throttling"]}):
            notes.append(f"A GPU was throttled under {launch.arm}: {', '.join(reasons)}.")
    if logs := [shown(evidence.folder / name) for launch in latest for name in launch.logs]:
        notes.append(f"Logs: {', '.join(logs)}")
    return notes


def _differences(first: Launch, second: Launch) -> str:
    parts = [f"{name} {_brief(old)} -> {_brief(new)}" for name, (old, new) in differing_settings(first, second).items()]
    listing = "; ".join(parts[:_MAX_SHOWN_SETTINGS]) or "none"
    if len(parts) > _MAX_SHOWN_SETTINGS:
        listing += f", and {len(parts) - _MAX_SHOWN_SETTINGS} more"
    return listing


def _brief(value: object) -> str:
    text = str(value)
    return text if len(text) <= 50 else f"{text[:24]}...{text[-23:]}"
