"""How a claim about speed reads its blocks: one more at each look, until the first verdict."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from statistics import fmean, stdev

from msgspec.structs import replace

from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.errors import TunegateError
from tunegate.model.findings import Finding, Ratio, Verdict
from tunegate.model.reasons import AtBlockLimit, Contradicted
from tunegate.stats.robust import typical
from tunegate.stats.verdicts import LEVEL, Comparison, Lines, Pair

_LATEST_BLOCKS = 3
# Only for the time that is shown: a verdict comes at about so many standard errors, once the noise is known.
_ERRORS_TO_A_VERDICT, _BLOCKS_FOR_THE_NOISE = 2.5, 3


def first_verdict(
    per_block: Mapping[str, list[float]], look: Callable[[slice], Comparison], lines: Lines, limit: int
) -> Ratio:
    """`look` judges some of the blocks. The first verdict within `limit` of them stands, and all give the figures."""
    ours, *others = per_block.values()
    if not ours:
        return Ratio(verdict=Verdict.INCONCLUSIVE)
    for count in range(1, min(len(ours), limit) + 1):
        verdict = look(slice(count)).verdict
        if verdict is not Verdict.INCONCLUSIVE:
            break
    whole = look(slice(None))
    finding = Ratio(
        verdict=verdict,
        tuned=typical(ours),
        control=typical(others[0]) if others else None,
        ratio=whole.ratio,
        line=lines.passes,
        launches=len(ours),
        per_block=dict(per_block),
    )
    if len(ours) > 1:
        finding = replace(finding, low=whole.shown[0], high=whole.shown[1], level=LEVEL)
    if verdict is Verdict.FAIL and whole.verdict is Verdict.PASS:
        return finding.noting(f"It failed on its first {count} blocks. All {len(ours)} together would have passed.")
    if verdict is Verdict.PASS and count < len(ours) and _is_undone(whole, look, count, len(ours), lines):
        verdict = Verdict.FAIL if whole.verdict is Verdict.FAIL else Verdict.INCONCLUSIVE
        return replace(finding, verdict=verdict, reasons=[Contradicted(count, len(ours))])
    return finding


def _is_undone(whole: Comparison, look: Callable[[slice], Comparison], passed: int, blocks: int, lines: Lines) -> bool:
    """The later blocks are judged alone too, and so are the latest: among many, a few would be taken for wild ones."""
    later = [look(slice(first, None)) for first in {passed, max(passed, blocks - _LATEST_BLOCKS)}]
    failed = [comparison for comparison in later if comparison.verdict is Verdict.FAIL]
    return not all(lines.allow(comparison.ratio) for comparison in (whole, *failed))


def by_arm(arm: str, other: str, pairs: Sequence[Pair]) -> dict[str, list[float]]:
    return {arm: [ours for ours, _ in pairs], other: [theirs for _, theirs in pairs]}


def without_zero(pair: Pair, share: float) -> Pair:
    """A figure of 0, such as a goodput, has no ratio. It counts as this share of the other figure."""
    first, second = pair
    floor = share * max(pair) or 1
    return first or floor, second or floor


def open_or_final(finding: Ratio, arms: Sequence[str], limit: int, lines: Lines | None = None) -> Ratio | Open:
    if finding.verdict is not Verdict.INCONCLUSIVE:
        return finding
    if finding.launches < limit:
        likely = _likely_blocks(finding, lines) if lines else None
        return Open(arms, limit - finding.launches, finding, likely_blocks=likely)
    if is_contradicted(finding):
        return finding
    return finding.undecided(AtBlockLimit(finding.launches))


def _likely_blocks(finding: Ratio, lines: Lines) -> float | None:
    """Still to come, if the ratio and its scatter stay as they are."""
    if finding.launches < 2 or not finding.ratio or len(finding.per_block) != 2:
        return None
    scatter = stdev(math.log(ours / theirs) for ours, theirs in zip(*finding.per_block.values(), strict=True))
    distance = max(abs(math.log(finding.ratio / line)) for line in (lines.passes, lines.fails))
    return max(1, _BLOCKS_FOR_THE_NOISE + (_ERRORS_TO_A_VERDICT * scatter / (distance or 1e-9)) ** 2 - finding.launches)


def is_contradicted(finding: Finding) -> bool:
    return any(isinstance(reason, Contradicted) for reason in finding.reasons)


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
