"""How a claim about speed reads its blocks: one more at each look, until the first verdict."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import fmean

from msgspec.structs import replace

from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.errors import TunegateError
from tunegate.model.findings import Finding, Verdict
from tunegate.model.metrics import figure
from tunegate.model.reasons import AtBlockLimit, Reason
from tunegate.model.records import series
from tunegate.stats.robust import typical
from tunegate.stats.verdicts import Comparison


def first_verdict(series_by_arm: Sequence[tuple[str, Sequence[float]]], look: Callable[[int], Comparison]) -> Finding:
    """`look` judges the first so many values. Blocks after the verdict are not read, so test order cannot matter."""
    available = len(series_by_arm[0][1])
    if not available:
        return Finding(verdict=Verdict.INCONCLUSIVE)
    for count in range(1, available + 1):
        comparison = look(count)
        if comparison.verdict is not Verdict.INCONCLUSIVE:
            break
    used = [(arm, values[:count]) for arm, values in series_by_arm]
    listings = [f"{arm}: {', '.join(map(figure, values))}" for arm, values in used]
    return Finding(
        verdict=comparison.verdict,
        tuned=typical(used[0][1]),
        control=typical(used[1][1]) if len(used) > 1 else None,
        ratio=comparison.ratio,
        low=comparison.low if count > 1 else None,
        high=comparison.high if count > 1 else None,
        launches=count,
        notes=[] if comparison.verdict is Verdict.PASS else listings,
    )


def open_or_final(finding: Finding, arms: Sequence[str], limit: int) -> Finding | Open:
    if finding.verdict is not Verdict.INCONCLUSIVE:
        return finding
    if finding.launches < limit:
        return Open(arms, limit - finding.launches, finding)
    return undecided(finding, AtBlockLimit(finding.launches))


def undecided(finding: Finding, reason: Reason) -> Finding:
    notes = [str(reason), *finding.notes]
    return replace(finding, verdict=Verdict.INCONCLUSIVE, reasons=[reason, *finding.reasons], notes=notes)


def with_notes(finding: Finding, *notes: str) -> Finding:
    return replace(finding, notes=[*finding.notes, *notes])


def with_context(finding: Finding, evidence: Evidence, arm: str, other: str, workload: str, metric: str) -> Finding:
    """Adds what is shown beside a verdict without deciding it: acceptance lengths, and the baseline's figures."""
    lengths = {name: series(evidence.history, name, workload, "accept_length") for name in (other, arm)}
    finding = replace(finding, accept_lengths={name: fmean(values) for name, values in lengths.items() if values})
    with suppress(TunegateError):  # a baseline's faults are for the claims on it to report
        baseline = evidence.baseline
        ours, theirs = (baseline.samples(name, workload, metric) for name in (arm, other))
        if (ours or theirs) and not baseline.relative:
            finding = replace(
                finding,
                baseline=typical(ours) if ours else None,
                control_baseline=typical(theirs) if theirs else None,
                quoted=baseline.quoted,
            )
    return finding
