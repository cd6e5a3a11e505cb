"""Puts a claim to the evidence, and words the result."""

from msgspec.structs import asdict, replace

from tunegate.claims import differences
from tunegate.claims.base import Claim, Open
from tunegate.claims.differences.builds import between_builds
from tunegate.claims.evidence import Evidence
from tunegate.claims.looks import undecided
from tunegate.errors import InvalidError
from tunegate.model import roles
from tunegate.model.findings import Finding, JudgedClaim, Verdict
from tunegate.model.reasons import InvalidEvidenceError, Other, Reason
from tunegate.stats.verdicts import PAIRED
from tunegate.system.files import shown

# The paired rule's risks keep a case with this many workloads, and about five claims on each, within its
# false-alarm budget. A larger case shares the same budget.
_WORKLOADS_AT_FULL_RISK = 2
_TOP_LINES = 3


def judge(claim: Claim, evidence: Evidence) -> Finding | Open:
    risk = PAIRED.shared_by(max(1, len(evidence.case.identity.workloads) / _WORKLOADS_AT_FULL_RISK))
    try:
        return claim.judge(evidence, risk)
    except InvalidEvidenceError as error:
        return Finding(verdict=Verdict.INVALID, reasons=[error.reason], notes=[str(error)])
    except InvalidError as error:
        return Finding(verdict=Verdict.INVALID, reasons=[Other(str(error))], notes=[str(error)])


def conclude(
    claim: Claim, state: Finding | Open, evidence: Evidence, why_open: Reason | str | None = None
) -> JudgedClaim:
    """A claim that is still open is inconclusive."""
    finding = state.so_far if isinstance(state, Open) else state
    if isinstance(state, Open) and why_open:
        finding = undecided(finding, Other(why_open) if isinstance(why_open, str) else why_open)
    finding = replace(finding, against=finding.against or claim.against)
    if finding.verdict is not Verdict.PASS:
        arm, against = claim.compared_arms(finding, evidence)
        finding = replace(finding, notes=[*finding.notes, *_leads(evidence, arm, against)])
        if finding.verdict is not Verdict.INVALID:
            finding = replace(finding, differences=_top_differences(claim, evidence, arm, against))
    return JudgedClaim(
        case=evidence.case.name,
        kind=claim.kind,
        statement=claim.statement(evidence),
        arm=claim.arm,
        workload=claim.part,
        metric=claim.metric,
        **asdict(finding),
    )


def _top_differences(claim: Claim, evidence: Evidence, arm: str, against: str) -> list[str]:
    lines = _since_baseline(evidence, arm) if claim.kind in ("baseline", "gap") else []
    against = against or roles.reference(list(evidence.case.identity.arms))
    if arm != against and all(differences.launches_that_worked(evidence, name) for name in (arm, against)):
        texts = [difference.text for difference in differences.between_arms(evidence, arm, against)]
        lines += [f"From {against} to {arm}: {text}" for text in texts[:_TOP_LINES] or ["no difference was found"]]
    return lines


def _since_baseline(evidence: Evidence, arm: str) -> list[str]:
    stored = evidence.baseline.builds.get(arm)
    today = next((launch.build for launch in differences.launches_that_worked(evidence, arm)), None)
    if not (stored and today) or evidence.made(roles.live_twin(arm)):
        return []
    return [f"Since the baseline: {difference.text}" for difference in between_builds(stored, today, with_source=False)]


def _leads(evidence: Evidence, arm: str, against: str) -> list[str]:
    """Where to look next."""
    latest = [made[-1] for name in (against, arm) if (made := evidence.made(name))]
    notes = []
    for launch in latest:
        if reasons := sorted({reason for gpu in launch.gpus for reason in gpu["throttling"]}):
            notes.append(f"A GPU was throttled under {launch.arm}: {', '.join(reasons)}.")
    if logs := [shown(evidence.folder / name) for launch in latest for name in launch.logs]:
        notes.append(f"Logs: {', '.join(logs)}")
    return notes
