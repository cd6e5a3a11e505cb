"""Claims that compare arms' throughput or latency within blocks."""

from typing import ClassVar

from msgspec.structs import asdict, replace

from tunegate.claims.base import Claim, Open, holds, percent
from tunegate.claims.evidence import Evidence
from tunegate.claims.figures import figure_of, with_shown_figures
from tunegate.claims.looks import by_arm, first_verdict, open_or_final, with_context
from tunegate.claims.work import Sureness
from tunegate.model.findings import ClaimKind, Figures, Finding, Ratio, Verdict
from tunegate.model.metrics import HIGHER_IS_BETTER, figure, higher_is_better
from tunegate.model.reasons import MaybeUnlikeWork
from tunegate.stats import verdicts
from tunegate.stats.robust import typical
from tunegate.stats.verdicts import Lines, Risk

# In fewer, an arm's launches may agree with each other by chance.
_BLOCKS_TO_COMPARE_WORK = 4


class SpeedClaim(Claim, kw_only=True, frozen=True):
    kind: ClassVar[ClaimKind] = "comparison"

    limit: int  # blocks
    must_differ_from: list[str] = []  # arms that are no comparison if they resolve to this arm's settings

    def compare_with(self, other: str, lines: Lines, evidence: Evidence, risk: Risk) -> Ratio:
        evidence.require_right_replies(self.arm, other, self.part)
        if doubt := self._doubt_about_work(other, evidence):
            return doubt
        if collapse := self._fell_to_zero(other, evidence):
            return collapse
        pairs = evidence.pairs(self.arm, other, self.part, self.metric)
        if other in self.must_differ_from:
            evidence.require_different(self.arm, other)
        finding = first_verdict(
            by_arm(self.arm, other, pairs),
            lambda some: verdicts.judge_pairs(pairs[some], lines, risk),
            lines,
            self.limit,
        )
        if finding.verdict is Verdict.FAIL and verdicts.is_tie(pairs):
            finding = finding.noting("The arms gave exactly the same figure in every block.")
        return with_context(replace(finding, against=other), evidence, self.arm, other, self.part, self.metric)

    def as_shown(self, finding: Finding, evidence: Evidence) -> Finding:
        if not isinstance(finding, Ratio):
            return finding
        return with_shown_figures(finding, evidence, self.arm, self.part, self.metric)

    def sharpening(self, finding: Finding, precision: float) -> Open | None:
        # No launch makes a stored figure sharper.
        is_blunt = self.kind == "comparison" and isinstance(finding, Ratio) and finding.margin > precision
        if is_blunt and finding.launches < self.limit:
            return Open([self.arm, finding.against], self.limit - finding.launches)
        return None

    def _doubt_about_work(self, other: str, evidence: Evidence) -> Ratio | None:
        """Replies that end by themselves vary, so a small difference gets more blocks. It has no verdict meanwhile."""
        blocks = len(evidence.blocks(self.arm, other, self.part))
        is_early = blocks < min(_BLOCKS_TO_COMPARE_WORK, self.limit)
        evidence.require_like_work(self.arm, other, self.part, Sureness.FAR if is_early else Sureness.SHOWN)
        if unlike := evidence.unlike_work(self.arm, other, self.part, Sureness.POSSIBLE):
            reason = MaybeUnlikeWork(**asdict(unlike))
            return Ratio(verdict=Verdict.INCONCLUSIVE, reasons=[reason], against=other, launches=blocks)
        return None

    def _fell_to_zero(self, other: str, evidence: Evidence) -> Ratio | None:
        """Such as a goodput, when no request meets the limits. That has no ratio, and is the worst loss of all."""
        figures = evidence.figures(self.arm, other, self.part, self.metric)[:2]
        if not (figures and higher_is_better(self.metric) and all(ours == 0 < theirs for ours, theirs in figures)):
            return None
        return Ratio(
            verdict=Verdict.FAIL if len(figures) == 2 else Verdict.INCONCLUSIVE,
            against=other,
            tuned=0,
            control=typical([theirs for _, theirs in figures]),
            launches=len(figures),
            notes=[f"{self.metric} was 0 in {self.arm}, and not in {other}."],
        )


class Gains(SpeedClaim, kw_only=True, frozen=True):
    at_least: float

    def statement(self, evidence: Evidence) -> str:
        if self.at_least:
            return f"gains at least {percent(self.at_least)} over {self.against}"
        return f"beats {self.against}"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        lines = verdicts.gain(self.at_least, higher_is_better(self.metric))
        return open_or_final(self.compare_with(self.against, lines, evidence, risk), self.needs(), self.limit, lines)


class DoesNotRegress(SpeedClaim, kw_only=True, frozen=True):
    verb = "is"

    tolerance: float
    cost: float = 0
    cost_note: str = ""

    def statement(self, evidence: Evidence) -> str:
        worst = verdicts.no_regression(self.tolerance, higher_is_better(self.metric), self.cost).passes
        if worst >= 2:
            return f"at most {worst:.3g} times that of {self.against}"
        return f"within {percent(abs(worst - 1))} of {self.against}"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        lines = verdicts.no_regression(self.tolerance, higher_is_better(self.metric), self.cost)
        finding = self.compare_with(self.against, lines, evidence, risk)
        if self.cost_note:
            finding = finding.noting(self.cost_note)
        return open_or_final(finding, self.needs(), self.limit, lines)


class NearBest(SpeedClaim, kw_only=True, frozen=True):
    verb = "is"

    rivals: list[str]
    within: float

    def needs(self) -> list[str]:
        return [self.arm, *self.rivals]

    def statement(self, evidence: Evidence) -> str:
        return f"within {percent(self.within)} of the best arm"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        higher = higher_is_better(self.metric)
        lines, shared = verdicts.gain(-self.within, higher), risk.shared_by(len(self.rivals))
        findings = [self.compare_with(rival, lines, evidence, shared) for rival in self.rivals]
        worst = Verdict.worst(finding.verdict for finding in findings)
        deciding = [finding for finding in findings if finding.verdict is worst]
        furthest_behind = min if higher else max
        closest = furthest_behind(deciding, key=lambda finding: finding.ratio or 1)
        for finding in findings:
            ratio = with_shown_figures(finding, evidence, self.arm, self.part, self.metric).ratio
            closest = closest.noting(f"Against {finding.against}: {figure(ratio)}, {finding.verdict}.")
        unsettled = [finding for finding in deciding if finding.launches < self.limit]
        if worst is Verdict.INCONCLUSIVE and unsettled:
            room = self.limit - max(finding.launches for finding in unsettled)
            return Open([self.arm, *(finding.against for finding in unsettled)], room, closest)
        return open_or_final(closest, self.needs(), self.limit)


class Measures(Claim, kw_only=True, frozen=True):
    kind = "setting"
    verb = "is"

    at_least: float | None = None
    at_most: float | None = None

    def statement(self, evidence: Evidence) -> str:
        bounds = []
        if self.at_least is not None:
            bounds.append(f"at least {self.at_least:g}")
        if self.at_most is not None:
            bounds.append(f"at most {self.at_most:g}")
        return " and ".join(bounds) or "measured"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        values = evidence.values(self.arm, self.part, self.metric)
        if not values:
            return Open(self.needs())
        if self.metric in HIGHER_IS_BETTER:
            evidence.require_right_replies(self.arm, "", self.part)
        outside = [value for value in values if not self._is_within_bounds(value)]
        shown = outside[0] if outside else figure_of(evidence, self.arm, self.part, self.metric)
        return Figures(verdict=holds(not outside), tuned=shown, launches=len(values))

    def _is_within_bounds(self, value: float) -> bool:
        return (self.at_least is None or value >= self.at_least) and (self.at_most is None or value <= self.at_most)
