"""A judged claim as users get it: in a test, and as JSON."""

from typing import Any

import msgspec

from tunegate.model.findings import ClaimKind, JudgedClaim, Verdict

Result = JudgedClaim


def result_of(judged: JudgedClaim) -> Result:
    return judged


def unjudged(case: str, kind: ClaimKind, why: str) -> Result:
    return Result(verdict=Verdict.INCONCLUSIVE, case=case, kind=kind, statement=why)


def as_json(claim: JudgedClaim) -> dict[str, Any]:
    return dict(msgspec.to_builtins(claim))
