"""Judges a run's claims once more when it closes, since launches made for later tests bear on earlier ones."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from tunegate.claims.accuracy import Agrees, Matches, MatchesBaseline, ScoresAbout
from tunegate.claims.base import Claim, Open
from tunegate.claims.baseline import HoldsBaseline, HoldsGap
from tunegate.claims.elsewhere import NotFarWorse
from tunegate.claims.evidence import Evidence
from tunegate.claims.judging import conclude, judge
from tunegate.claims.logs import Logs, NeverLogs
from tunegate.claims.repeats import Repeats, Works
from tunegate.claims.replies import WritesLike
from tunegate.claims.settings import Raises, Resolves
from tunegate.claims.speed import DoesNotRegress, Gains, Measures, NearBest
from tunegate.errors import TunegateError, UnavailableError
from tunegate.model.findings import JudgedClaim, Verdict
from tunegate.model.outcomes import Outcome
from tunegate.model.reasons import Other
from tunegate.store.runs import Run
from tunegate.system.redaction import redact

_AboutSpeed = Gains | DoesNotRegress | NearBest | Measures | HoldsBaseline | HoldsGap | NotFarWorse
_AboutLaunches = Logs | NeverLogs | Resolves | Raises | Repeats | Works
_AboutAnswers = Matches | MatchesBaseline | ScoresAbout | Agrees | WritesLike


def as_data(claim: Claim) -> dict[str, Any]:
    """Empty for a claim that a record cannot hold, such as one with `pytest.approx`. That is not judged again."""
    data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(claim, enc_hook=str))
    with suppress(msgspec.ValidationError):
        if _from_data(redact(data)) == claim:
            return data
    return {}


def _from_data(data: dict[str, Any]) -> Claim:
    claim: Claim = msgspec.convert(data, _AboutSpeed | _AboutLaunches | _AboutAnswers, strict=False)
    return claim


def overturned(outcomes: Sequence[Outcome], run: Run, baselines: Path | None) -> list[Outcome]:
    """The outcomes that all of the run's launches turn into failures."""
    evidence = {folder.path.name: Evidence.stored_in(folder, baselines) for folder in run.cases()}
    failures = []
    for outcome in outcomes:
        if not outcome.asked:
            continue
        claims = [
            _again(data, judged, evidence[judged.case])
            for data, judged in zip(outcome.asked, outcome.claims, strict=True)
        ]
        if claims != outcome.claims:
            failures.append(replace(outcome, status="failed", claims=claims))
    return failures


def _again(data: dict[str, Any], judged: JudgedClaim, evidence: Evidence) -> JudgedClaim:
    if not data or judged.verdict in (Verdict.FAIL, Verdict.INVALID):
        return judged
    claim = _from_data(data)
    try:
        finding = judge(claim, evidence)
    except UnavailableError:
        return judged  # its baseline has been moved since
    except TunegateError as error:
        invalid = replace(judged.finding, verdict=Verdict.INVALID, reasons=[Other(str(error))])
        return replace(judged, finding=invalid)
    if isinstance(finding, Open) or finding.verdict in (Verdict.PASS, Verdict.INCONCLUSIVE):
        return judged
    return conclude(claim, finding, evidence)
