"""Claims that hold today's launches to stored ones, with which they share no block."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from tunegate.claims import live
from tunegate.claims.base import Open, percent
from tunegate.claims.evidence import Evidence
from tunegate.claims.figures import figure_of
from tunegate.claims.looks import by_arm, first_verdict, is_contradicted, open_or_final, with_context
from tunegate.claims.speed import SpeedClaim
from tunegate.engines import engine_named
from tunegate.errors import InvalidError, UnavailableError
from tunegate.model.baselines import Baseline, Demand
from tunegate.model.findings import Finding, Ratio, Verdict, Yardstick
from tunegate.model.metrics import figure, higher_is_better
from tunegate.model.reasons import NoisyBaseline, Other, how_to_measure_a_baseline
from tunegate.model.records import rig_of
from tunegate.stats import verdicts
from tunegate.stats.robust import typical
from tunegate.stats.verdicts import Lines, Risk

# A single number from another machine may be this far off, so a smaller miss shows nothing.
_QUOTED_DOUBT = 0.15


class StoredClaim(SpeedClaim, kw_only=True, frozen=True):
    reads_first_rounds = True

    ratio_tolerance: float  # for a stored ratio of two arms, in which the machine cancels
    quoted_tolerance: float = 0  # in place of any other on a quoted baseline, if the case or the claim gave one

    def demands(self) -> list[Demand]:
        """What a measured baseline must be sharp enough for."""
        return [Demand(self.arm, self.against, self.part, self.metric, self.ratio_tolerance, self.limit)]

    def _tolerance(self, usual: float, evidence: Evidence) -> float:
        if evidence.baseline.quoted and self.quoted_tolerance:
            return self.quoted_tolerance
        return usual

    def _conclude(self, finding: Ratio, arms: Sequence[str], evidence: Evidence) -> Finding | Open:
        is_rough = evidence.baseline.quoted and not self.quoted_tolerance
        if finding.verdict is Verdict.FAIL and is_rough and self._is_within(finding, _QUOTED_DOUBT):
            doubt = "A quoted figure is too rough to fail a miss this small. Give the case a quoted_tolerance."
            return finding.undecided(Other(f"{doubt} {_hint(evidence)}"))
        if finding.verdict is Verdict.INCONCLUSIVE and finding.launches >= self.limit and not is_contradicted(finding):
            return finding.undecided(NoisyBaseline(finding.launches, evidence.case.hardware.name))
        return open_or_final(finding, arms, self.limit)

    def _is_within(self, finding: Ratio, tolerance: float) -> bool:
        """By its best estimate."""
        lines = verdicts.no_regression(tolerance, higher_is_better(self.metric))
        return finding.ratio is not None and lines.allow(finding.ratio)

    def _figure(self, arm: str, evidence: Evidence) -> float | None:
        return figure_of(evidence, arm, self.part, self.metric)

    def _lines(self, tolerance: float) -> Lines:
        """Half of what `tolerance` allows beyond the sharp one may be the machine's doing, and raises no alarm."""
        higher = higher_is_better(self.metric)
        passes = verdicts.no_regression(tolerance, higher).passes
        sharp = verdicts.no_regression(min(tolerance, self.ratio_tolerance), higher).passes
        return Lines(passes, math.sqrt(passes / sharp), higher)

    def _require(self, stored: Sequence[float], of: str, evidence: Evidence) -> None:
        if len(stored) < (1 if evidence.baseline.quoted else 2):
            raise UnavailableError(
                f"The baseline has too few launches of {of} for {self.metric} on {self.part}. {_hint(evidence)}"
            )

    def _stored_ratios(self, evidence: Evidence) -> list[float]:
        return evidence.baseline.ratios(self.arm, self.against, self.part, self.metric)

    def _judge_figure(self, tolerance: float, evidence: Evidence, risk: Risk) -> Ratio:
        evidence.require_work_like_baseline(self.arm, self.part)
        # The figure can be judged beside a broken arm.
        other = "" if evidence.fault(self.against, self.part) else self.against
        evidence.require_right_replies(self.arm, other, self.part)
        stored = evidence.baseline.samples(self.arm, self.part, self.metric)
        today = evidence.values(self.arm, self.part, self.metric)
        if 0 in today:
            raise InvalidError(f"{self.metric} was 0 in a launch of {self.arm} on {self.part}, so there is no ratio.")
        lines = self._lines(tolerance)
        finding = first_verdict(
            {self.arm: today},
            lambda some: verdicts.judge_against_stored(today[some], stored, lines, risk),
            lines,
            self.limit,
        )
        return replace(finding, yardstick=Yardstick("baseline", typical(stored)))

    def _judge_ratio(self, evidence: Evidence, risk: Risk) -> Ratio:
        """The finding's `ratio` is today's ratio of the two arms over the stored one."""
        for arm in (self.arm, self.against):
            evidence.require_work_like_baseline(arm, self.part)
        pairs = evidence.pairs(self.arm, self.against, self.part, self.metric)
        today, stored = verdicts.ratios(pairs), self._stored_ratios(evidence)
        lines = self._lines(self._tolerance(self.ratio_tolerance, evidence))
        # A ratio from time slices is far less noisy than one from turns, and must not lend it its sharpness.
        same_rig = rig_of(evidence.made(self.arm)) == evidence.baseline.rig
        finding = first_verdict(
            by_arm(self.arm, self.against, pairs),
            lambda some: verdicts.judge_against_stored(today[some], stored, lines, risk, same_noise=same_rig),
            lines,
            self.limit,
        )
        ours, theirs = self._figure(self.arm, evidence), self._figure(self.against, evidence)
        if not (pairs and ours and theirs):
            return finding
        finding = replace(finding, yardstick=Yardstick("baseline", typical(stored), is_a_ratio=True))
        gap = f"{self.arm} is at {ours / theirs:.3f} of {self.against}; it was at {typical(stored):.3f}."
        return finding.noting(f"In {self.metric} on {self.part}, {gap}")


class HoldsBaseline(StoredClaim, kw_only=True, frozen=True):
    """The arm keeps its stored figure. Where the baseline measured it beside `against`, it keeps that ratio too."""

    kind = "baseline"
    verb = "is"

    figure_tolerance: float  # for the stored figure, in which the machine does not cancel
    ratio_required: bool = False  # the test named the other arm, so a baseline without that ratio will not do
    other_can_run: bool = True
    witness: str = ""  # an arm that shows whether a quoted figure is out of this machine's reach
    twin: str = ""  # an arm on the baseline's own build, which takes the place of the stored figure
    twin_tolerance: float = 0  # also for the stored figure, where a fall in it may be the engine's

    def demands(self) -> list[Demand]:
        (of_ratio,) = super().demands()
        of_figure = replace(of_ratio, against="", tolerance=self.figure_tolerance)
        return [of_figure, of_ratio] if self.against and self.other_can_run else [of_figure]

    def needs(self) -> list[str]:
        return super().needs() if self.other_can_run else [self.arm]

    def _is_live(self, evidence: Evidence) -> bool:
        return bool(self.twin) and not live.objection(evidence, self.arm, self.twin, self.part)

    def _holds_ratio(self, evidence: Evidence) -> bool:
        return len(self._stored_ratios(evidence)) > 1 and not evidence.baseline.quoted

    def statement(self, evidence: Evidence) -> str:
        if self._is_live(evidence):
            words = f"within {percent(self.twin_tolerance)} of its baseline, launched again"
        else:
            words = f"within {percent(self._tolerance(self.figure_tolerance, evidence))} of its baseline"
        if self._holds_ratio(evidence):
            words += f", and {percent(self._tolerance(self.ratio_tolerance, evidence))} of its ratio to {self.against}"
        return words

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        self._require_usable_baseline(evidence)
        is_live, arms = self._is_live(evidence), self._arms_to_launch(evidence)
        if is_live:
            arms.append(self.twin)
            finding = self._beside_other_arm(self._judge_beside_twin(evidence, risk), evidence)
        else:
            finding = self._judge_stored_figure(evidence, risk)
        if self._holds_ratio(evidence) and finding.verdict is not Verdict.FAIL:
            finding = self._with_ratio(finding, self._judge_ratio(evidence, risk))
        if finding.verdict is not Verdict.PASS:
            finding = finding.noting(_origin(evidence.baseline))
        elif not is_live and (doubt := self._why_not_the_machine(evidence)):
            return self._unless_it_fell(finding, doubt, evidence, risk)
        if finding.verdict is Verdict.FAIL and evidence.baseline.quoted and self.witness:
            return self._unless_witness_fell_too(finding, evidence, risk)
        return self._conclude(finding, arms, evidence)

    def _require_usable_baseline(self, evidence: Evidence) -> None:
        baseline = evidence.baseline
        self._require(baseline.samples(self.arm, self.part, self.metric), self.arm, evidence)
        if baseline.relative:
            raise UnavailableError(f"The quoted baseline has only ratios. {_hint(evidence)}")
        if self.ratio_required and not baseline.quoted:
            self._require(self._stored_ratios(evidence), f"{self.arm} beside {self.against}", evidence)
        if self._holds_ratio(evidence) and not self.other_can_run:
            raise UnavailableError(f"The baseline has the ratio of {self.arm} to {self.against}, which cannot run.")

    def _judge_stored_figure(self, evidence: Evidence, risk: Risk) -> Ratio:
        finding = self._judge_figure(self._tolerance(self.figure_tolerance, evidence), evidence, risk)
        finding = self._beside_other_arm(finding, evidence)
        if finding.verdict is not Verdict.PASS:
            finding = self._with_blame(finding, evidence)
        if self.twin:
            objection = live.objection(evidence, self.arm, self.twin, self.part)
            finding = replace(finding, warning=f"Only the baseline's stored figures were used. {objection}")
        return finding

    def _beside_other_arm(self, finding: Ratio, evidence: Evidence) -> Ratio:
        finding = replace(finding, control=self._figure(self.against, evidence) or None)
        return with_context(finding, evidence, self.arm, self.against, self.part, self.metric)

    def _why_not_the_machine(self, evidence: Evidence) -> str:
        """The figure's wide tolerance is for the machine. This says why a fall within it could be the engine's."""
        if evidence.baseline.quoted or self.figure_tolerance <= self.twin_tolerance:
            return ""
        change = live.change_since_baseline(evidence, self.arm)
        if self._holds_ratio(evidence):
            # Beside an arm that is as it was, a loss shows in the ratio.
            return change if live.change_since_baseline(evidence, self.against) else ""
        if not change and self.against and self.other_can_run:
            return f"The baseline has no ratio of {self.arm} to {self.against}"
        return change

    def _unless_it_fell(self, passed: Ratio, doubt: str, evidence: Evidence, risk: Risk) -> Finding | Open:
        sharp = replace(self, ratio_tolerance=self.twin_tolerance)._judge_figure(self.twin_tolerance, evidence, risk)
        is_over = sharp.verdict is not Verdict.INCONCLUSIVE or sharp.launches >= self.limit
        if is_over and self._is_within(sharp, self.twin_tolerance):
            return passed
        reason = Other(
            f"{doubt}, so a fall of over {percent(self.twin_tolerance)} may be the engine's, and not the machine's. "
            "Compare the old and the new with `tunegate ab`, or accept the fall with: "
            f"tunegate baseline refresh -m {evidence.case.hardware.name} --measure --reason WHY"
        )
        finding = replace(_with_interval_of(sharp, passed), tuned=sharp.tuned)
        finding = finding.noting(_origin(evidence.baseline)).undecided(reason)
        if is_over:
            return finding
        return Open(self._arms_to_launch(evidence), self.limit - sharp.launches, finding)

    def _judge_beside_twin(self, evidence: Evidence, risk: Risk) -> Ratio:
        lines = verdicts.no_regression(self.twin_tolerance, higher_is_better(self.metric))
        finding = self.compare_with(self.twin, lines, evidence, risk)
        if not (finding.control and (today := self._figure(self.twin, evidence))):
            return replace(finding, against=self.against)
        stored = typical(evidence.baseline.samples(self.arm, self.part, self.metric))
        machine = (
            f"On {self.part}, the baseline's own build gives {figure(today)} in {self.metric} today, "
            f"{today / stored:.3f} of its stored figure. That part is the machine's, and is not in the ratio."
        )
        return replace(finding, against=self.against, control=None, yardstick=Yardstick(self.twin, today)).noting(
            machine
        )

    def compared_arms(self, finding: Finding, evidence: Evidence) -> tuple[str, str]:
        ratio_decided = isinstance(finding, Ratio) and finding.is_of_ratios
        if self._is_live(evidence) and not ratio_decided:
            return self.arm, self.twin
        return self.arm, self.against

    def _unless_witness_fell_too(self, missed: Ratio, evidence: Evidence, risk: Risk) -> Finding | Open:
        beside = replace(self, against=self.witness)
        ratio = beside._judge_ratio(evidence, risk) if beside._stored_ratios(evidence) else None
        if ratio is None or ratio.verdict is Verdict.FAIL:
            return self._conclude(missed, self.needs(), evidence)
        if ratio.verdict is Verdict.PASS:
            reason = Other(
                f"{self.witness} fell as far, so a quoted figure cannot tell a slower build from this machine or "
                f"these prompts. {_hint(evidence)}"
            )
            return missed.undecided(reason)
        undecided = replace(missed, verdict=Verdict.INCONCLUSIVE)
        if ratio.launches >= self.limit:
            return undecided
        return Open([self.arm, self.witness], so_far=undecided)

    def _arms_to_launch(self, evidence: Evidence) -> list[str]:
        """The other arm comes too, unless it is broken: other claims can use these launches only as pairs."""
        if self.against and evidence.fault(self.against, self.part):
            return [self.arm]
        return self.needs()

    def _with_ratio(self, figure: Ratio, ratio: Ratio) -> Ratio:
        """The interval shown is that of the part that decides."""
        if ratio.verdict is Verdict.PASS:
            return figure
        at_limit = ratio.verdict is Verdict.INCONCLUSIVE and ratio.launches >= self.limit
        if at_limit and figure.verdict is Verdict.INCONCLUSIVE:
            return figure
        finding = _with_interval_of(ratio, figure)
        return replace(finding, verdict=ratio.verdict, is_of_ratios=True, reasons=ratio.reasons, notes=ratio.notes)

    def _with_blame(self, finding: Ratio, evidence: Evidence) -> Ratio:
        if not (finding.control and finding.control_baseline):
            return finding
        ratio = finding.control / finding.control_baseline
        loss = 1 - ratio if higher_is_better(self.metric) else ratio - 1
        if loss > self._tolerance(self.figure_tolerance, evidence) / 2:
            return finding.noting(
                f"The {self.against} arm fell too, to {ratio:.3f} of its baseline: suspect the machine or the build."
            )
        return finding.noting(f"The {self.against} arm held, at {ratio:.3f} of its baseline: suspect the tuning.")


class HoldsGap(StoredClaim, kw_only=True, frozen=True):
    """A quoted gap is from other builds, so the other arm may since have become faster at no fault of this one."""

    kind = "gap"

    may_tie: bool = False  # a quoted lead may shrink to nothing

    def statement(self, evidence: Evidence) -> str:
        words = f"keeps its gap to {self.against}"
        if _has_quoted_figures(evidence.baseline):
            words += ", or else its own quoted figure,"
        words += f" within {percent(self._tolerance(self.ratio_tolerance, evidence))}"
        if self.may_tie and evidence.baseline.quoted:
            words += ", where a lead may shrink to a tie"
        return words

    def _stored_ratios(self, evidence: Evidence) -> list[float]:
        ratios = super()._stored_ratios(evidence)
        if not (self.may_tie and evidence.baseline.quoted):
            return ratios
        return [min(ratio, 1) if higher_is_better(self.metric) else max(ratio, 1) for ratio in ratios]

    def _unless_own_figure_holds(self, gap: Ratio, figure: Ratio) -> Ratio:
        if figure.verdict is Verdict.PASS:
            note = (
                f"On {self.part}, {self.arm} holds its quoted figure, at {figure.ratio:.3f} of it, "
                f"so a wider gap comes from a faster {self.against}."
            )
            return replace(gap, verdict=Verdict.PASS, reasons=[]).noting(note)
        return gap if figure.verdict is Verdict.FAIL else replace(gap, verdict=Verdict.INCONCLUSIVE)

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        self._require(self._stored_ratios(evidence), f"{self.arm} beside {self.against}", evidence)
        finding = self._judge_ratio(evidence, risk)
        if _has_quoted_figures(evidence.baseline) and finding.ratio and finding.verdict is not Verdict.PASS:
            own_figure = self._judge_figure(self._tolerance(self.ratio_tolerance, evidence), evidence, risk)
            finding = self._unless_own_figure_holds(finding, own_figure)
        if self.against in self.must_differ_from:
            evidence.require_different(self.arm, self.against)
        for launch in evidence.launches(self.against)[:1]:
            finding = finding.noting(*engine_named(launch.engine).highlights(launch.settings))
        finding = finding.noting(_origin(evidence.baseline))
        finding = with_context(finding, evidence, self.arm, self.against, self.part, self.metric)
        return self._conclude(finding, self.needs(), evidence)


def _with_interval_of(deciding: Ratio, finding: Ratio) -> Ratio:
    names = ("launches", "per_block", "ratio", "yardstick", "line", "low", "high", "level")
    return replace(finding, **{name: getattr(deciding, name) for name in names})


def _has_quoted_figures(baseline: Baseline) -> bool:
    return baseline.quoted and not baseline.relative


def _hint(evidence: Evidence) -> str:
    return how_to_measure_a_baseline(evidence.case.hardware.name)


def _origin(baseline: Baseline) -> str:
    revision = baseline.history[-1]
    details = "; ".join(f"{name} {value}" for name, value in revision.provenance.items())
    if baseline.quoted:
        return f"The baseline is quoted: it came from another build, and was not measured here ({details})."
    return f"The baseline was measured on {revision.date[:10]} ({details})."
