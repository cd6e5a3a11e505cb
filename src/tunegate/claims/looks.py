"""How a claim about speed reads its blocks: one more at each look, until the first verdict."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from statistics import fmean

from msgspec.structs import replace

from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.errors import TunegateError
from tunegate.model.findings import Ratio, Verdict
from tunegate.model.reasons import AtBlockLimit
from tunegate.stats.robust import typical
from tunegate.stats.verdicts import Comparison, Pair


def first_verdict(per_block: Mapping[str, list[float]], look: Callable[[int], Comparison]) -> Ratio:
    """`look` judges the first so many values. Blocks after the verdict are not read, so test order cannot matter."""
    ours, *others = per_block.values()
    if not ours:
        return Ratio(verdict=Verdict.INCONCLUSIVE)
    for count in range(1, len(ours) + 1):
        comparison = look(count)
        if comparison.verdict is not Verdict.INCONCLUSIVE:
            break
    finding = Ratio(
        verdict=comparison.verdict,
        tuned=typical(ours[:count]),
        control=typical(others[0][:count]) if others else None,
        ratio=comparison.ratio,
        launches=count,
        per_block={arm: values[:count] for arm, values in per_block.items()},
    )
    if count == 1:
        return finding
    return replace(finding, low=comparison.low, high=comparison.high)


def by_arm(arm: str, other: str, pairs: Sequence[Pair]) -> dict[str, list[float]]:
    return {arm: [ours for ours, _ in pairs], other: [theirs for _, theirs in pairs]}


def without_zero(pair: Pair, share: float) -> Pair:
    """A figure of 0, such as a goodput, has no ratio. It counts as this share of the other figure."""
    first, second = pair
    floor = share * max(pair) or 1
    return first or floor, second or floor


def open_or_final(finding: Ratio, arms: Sequence[str], limit: int) -> Ratio | Open:
    if finding.verdict is not Verdict.INCONCLUSIVE:
        return finding
    if finding.launches < limit:
        return Open(arms, limit - finding.launches, finding)
    return finding.undecided(AtBlockLimit(finding.launches))


def with_context(finding: Ratio, evidence: Evidence, arm: str, other: str, workload: str, metric: str) -> Ratio:
    """Adds what is shown beside a verdict without deciding it: acceptance lengths, and the baseline's figures."""
    lengths = {}
    for name in (other, arm):
        if values := evidence.series(name, workload, "accept_length"):
            lengths[name] = fmean(values)
    finding = replace(finding, accept_lengths=lengths)
    with suppress(TunegateError):  # a baseline's faults are for the claims on it to report
        baseline = evidence.baseline
        if baseline.relative:
            return finding
        if ours := baseline.samples(arm, workload, metric):
            finding = replace(finding, baseline=typical(ours), quoted=baseline.quoted)
        if theirs := baseline.samples(other, workload, metric):
            finding = replace(finding, control_baseline=typical(theirs), quoted=baseline.quoted)
    return finding
