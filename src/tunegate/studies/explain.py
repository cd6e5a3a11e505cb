"""Picks the pairs of arms in a run that are worth explaining."""

from collections.abc import Iterable, Sequence
from itertools import product

from msgspec import Struct

from tunegate.claims import differences
from tunegate.claims.differences import Difference
from tunegate.claims.evidence import Evidence
from tunegate.errors import InputError, InvalidError, unknown
from tunegate.model import roles
from tunegate.model.findings import JudgedClaim
from tunegate.store.runs import Run
from tunegate.system.files import shown

_Pair = tuple[str, str]  # an arm, and the one that it is compared with


class Explanation(Struct, frozen=True):
    case: str
    arm: str
    against: str
    blocks: int  # that the two share
    differences: list[Difference]


def explain(run: Run, case: str | None, arm: str | None, against: str | None) -> list[Explanation]:
    explanations = []
    for evidence, new, old in pairs_to_explain(run, case, arm, against):
        blocks = len(evidence.worked_together(new, old))
        found = differences.between_arms(evidence, new, old)
        explanations.append(Explanation(evidence.case.name, new, old, blocks, found))
    return explanations


def pairs_to_explain(
    run: Run, case: str | None, arm: str | None, against: str | None
) -> list[tuple[Evidence, str, str]]:
    cases = {folder.path.name: Evidence.stored_in(folder) for folder in run.cases()}
    if case and case not in cases:
        raise unknown("case", case, cases)
    chosen = [cases[case]] if case else cases.values()
    known = {name for evidence in chosen for name in evidence.case.identity.arms}
    for name in (arm, against):
        if name and name not in known:
            raise unknown("arm", name, known)
    if arm and arm == against:
        raise InputError(f"{arm} cannot be compared with itself.")
    claims, pairs = run.record().claims, []
    for evidence in chosen:
        own_claims = [claim for claim in claims if claim.case == evidence.case.name]
        pairs += [(evidence, *pair) for pair in _pairs(evidence, own_claims, arm, against)]
    if not pairs:
        raise InvalidError(f"{shown(run.path)} has no two such arms that both worked, so there is nothing to compare.")
    return pairs


def _pairs(evidence: Evidence, claims: Sequence[JudgedClaim], arm: str | None, against: str | None) -> list[_Pair]:
    worked = list(filter(evidence.worked, evidence.case.identity.arms))

    def usable(pairs: Iterable[_Pair]) -> list[_Pair]:
        return [(new, old) for new, old in dict.fromkeys(pairs) if new != old and new in worked and old in worked]

    reference = against or roles.reference([name for name in worked if name != arm])
    if arm:
        return usable([(arm, reference)])
    if against:
        return usable(product(worked, [against]))
    pairs = [(claim.arm, roles.live_twin(claim.arm)) for claim in claims if claim.kind == "baseline" and not claim]
    pairs += [(claim.winner or claim.arm, claim.against) for claim in claims if claim.winner or not claim]
    return usable(pairs) or usable((name, reference) for name in worked if not roles.is_live_twin(name))
