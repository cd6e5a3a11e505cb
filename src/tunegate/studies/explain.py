"""Picks the pairs of arms in a run that are worth explaining."""

from collections.abc import Sequence

from msgspec import Struct

from tunegate.claims import differences
from tunegate.claims.differences import Difference
from tunegate.claims.evidence import Evidence
from tunegate.errors import InputError, InvalidError, unknown
from tunegate.model import roles
from tunegate.model.findings import JudgedClaim
from tunegate.store.runs import Run
from tunegate.system.files import shown


class Explanation(Struct, kw_only=True, frozen=True):
    case: str
    arm: str
    against: str
    blocks: int  # that the two share
    differences: list[Difference]


def explain(run: Run, case: str | None, arm: str | None, against: str | None) -> list[Explanation]:
    cases = {folder.path.name: Evidence.stored_in(folder) for folder in run.cases()}
    if case and case not in cases:
        raise unknown("case", case, cases)
    chosen = [cases[case]] if case else list(cases.values())
    known = {name for evidence in chosen for name in evidence.case.identity.arms}
    for name in (arm, against):
        if name and name not in known:
            raise unknown("arm", name, known)
    if arm and arm == against:
        raise InputError(f"{arm} cannot be compared with itself.")
    claims = run.record().claims
    explanations = [
        _explanation(evidence, *pair)
        for evidence in chosen
        for pair in _pairs(evidence, [claim for claim in claims if claim.case == evidence.case.name], arm, against)
    ]
    if not explanations:
        raise InvalidError(f"{shown(run.path)} has no two such arms that both worked, so there is nothing to compare.")
    return explanations


def _pairs(
    evidence: Evidence, claims: Sequence[JudgedClaim], arm: str | None, against: str | None
) -> list[tuple[str, str]]:
    worked = [name for name in evidence.case.identity.arms if evidence.worked(name)]
    if arm or against:
        pairs = [(name, against or roles.reference([n for n in worked if n != arm])) for name in worked]
        pairs = [pair for pair in pairs if arm in (None, pair[0])]
    else:
        pairs = [(claim.arm, roles.live_twin(claim.arm)) for claim in claims if claim.kind == "baseline" and not claim]
        pairs += [(claim.winner or claim.arm, claim.against) for claim in claims if claim.winner or not claim]
    usable = [pair for pair in dict.fromkeys(pairs) if pair[0] != pair[1] and set(pair) <= set(worked)]
    if usable or arm or against:
        return usable
    reference = roles.reference(worked)
    return [(name, reference) for name in worked if reference not in ("", name) and not roles.is_live_twin(name)]


def _explanation(evidence: Evidence, arm: str, against: str) -> Explanation:
    return Explanation(
        case=evidence.case.name,
        arm=arm,
        against=against,
        blocks=len(evidence.worked_together(arm, against)),
        differences=differences.between_arms(evidence, arm, against),
    )
