"""What a test holds: a case and its arms. Their methods build a claim, and have the loop settle it."""

import math
import re
from collections.abc import Callable
from types import EllipsisType
from typing import Any, Generic, NoReturn, TypeVar, cast

from tunegate.claims import accuracy, baseline, logs, settings, speed
from tunegate.claims.base import Claim
from tunegate.claims.repeats import Works
from tunegate.claims.settling import CanSettle
from tunegate.engines.tunings import vllm_step_thresholds
from tunegate.errors import InputError, InvalidError, UnavailableError, unknown
from tunegate.experiment.loop import Loop
from tunegate.model import roles
from tunegate.model.cases import Case, check_tolerance
from tunegate.model.fields import check_fraction, check_type, require
from tunegate.model.findings import Verdict
from tunegate.model.metrics import HIGHER_IS_BETTER, LOAD_FIGURES, SERVER_FIGURES, higher_is_better
from tunegate.report.results import Result, result_of
from tunegate.store.baselines import note_demands

THROUGHPUT = "output_throughput"
MARGIN = 0.03
# Between the harmless and the harmful changes that docs/accuracy.md measures.
DRIFT_LIMIT = 0.06

# What a claim's method gives back: a verdict in a test, or the claim itself where several are settled together.
T = TypeVar("T")


class _Postponed:
    """Stands for a claim whose baseline is missing. The test goes on to its other claims, and is then skipped."""

    def __init__(self, error: UnavailableError) -> None:
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else self._error


class Experiment:
    """A case under test. Its arms are its attributes and its items: `case.tuned`, `case["tuned"]`."""

    def __init__(
        self, loop: Loop, *, for_baseline: bool = False, defer: Callable[[UnavailableError], None] | None = None
    ) -> None:
        """`for_baseline` measures until the run could be the baseline of each claim on one.

        `defer` is told why such a claim cannot be judged, and the test goes on to its other claims.
        """
        self._loop, self._for_baseline, self._defer = loop, for_baseline, defer

    def _ask(self, claim: Claim) -> Result:
        if isinstance(claim, baseline.StoredClaim):
            return self._ask_of_baseline(claim)
        return result_of(self._loop.ask([claim])[0])

    def _ask_of_baseline(self, claim: baseline.StoredClaim) -> Result:
        loop = self._loop
        try:
            if self._for_baseline:
                loop.settle([CanSettle(part=claim.part, demands=claim.demands())])
            return result_of(loop.ask([claim])[0])
        except UnavailableError as error:
            if not self._defer:
                raise
            self._defer(error)
            return cast(Result, _Postponed(error))
        finally:
            if loop.folder.record_path.exists():
                note_demands(loop.folder, claim.demands())

    def __getitem__(self, arm: str) -> "ArmUnderTest[Result]":
        return ArmUnderTest(self._loop, self._ask, arm)

    def __getattr__(self, arm: str) -> "ArmUnderTest[Result]":
        if arm.startswith("_"):
            raise AttributeError(arm)
        return self[arm]

    def __repr__(self) -> str:
        return f"<case {self._loop.case.name}>"


def claims_about(loop: Loop, arm: str) -> "ArmUnderTest[Claim]":
    """The same methods as a test has, giving claims that are not settled yet."""
    return ArmUnderTest(loop, lambda claim: claim, arm)


class _Subject(Generic[T]):
    def __init__(self, loop: Loop, ask: Callable[[Claim], T], arm: str, part: str = "") -> None:
        self._loop, self._ask, self._part = loop, ask, part
        self._case: Case = loop.case
        self._arm = self._known(arm)

    def _known(self, arm: str | None) -> str:
        """None stands for the case's reference."""
        name = (self._case.reference or "control") if arm is None else arm
        if not isinstance(name, str) or name not in self._case.arms:
            raise unknown("arm", name, self._case.arms)
        return name

    def _serving(self, arm: str | None) -> str:
        name = self._known(arm)
        if self._case.arms[name].resolve_only:
            raise InputError(f"{name} only resolves its arguments, so it has no measurements.")
        return name

    def _other(self, arm: str | None) -> str:
        return self._not_itself(self._serving(arm))

    def _not_itself(self, name: str) -> str:
        if name == self._arm:
            raise InputError(f"{name} cannot be compared with itself. Name another arm of {self._case.name}.")
        return name

    def _must_differ_from(self, *others: str) -> list[str]:
        if self._case.same_against_same:
            return []
        return [other for other in others if self._case.arms[other].model == self._case.arms[self._arm].model]


class ArmUnderTest(_Subject[T]):
    def __getitem__(self, workload: str) -> "Performance[T]":
        if workload not in self._case.workloads:
            raise unknown("workload", workload, self._case.workloads)
        return Performance(self._loop, self._ask, self._serving(self._arm), workload)

    def answers(self, task: str) -> "Answers[T]":
        if task not in (names := [known.name for known in self._case.tasks]):
            raise unknown("task", task, names)
        return Answers(self._loop, self._ask, self._serving(self._arm), task)

    def logs(self, pattern: str, *, unlike: str | EllipsisType | None = ...) -> T:
        """A regular expression matches in every launch of this arm, and in none of the arm `unlike`.

        That is the case's reference unless it is given, and no arm if it is None.
        """
        if unlike is ...:
            unlike = None if self._case.reference in ("", self._arm) else self._case.reference
        other = "" if unlike is None else self._not_itself(self._known(unlike))
        return self._ask(logs.Logs(arm=self._arm, against=other, pattern=self._pattern(pattern, other)))

    def never_logs(self, pattern: str) -> T:
        return self._ask(logs.NeverLogs(arm=self._arm, pattern=self._pattern(pattern, "")))

    def resolves(self, setting: str, value: object) -> T:
        check_type("setting", setting, str)
        return self._ask(settings.Resolves(arm=self._arm, setting=setting, value=value))

    def raises(self, setting: str, *, over: str | None = None) -> T:
        """A resolved number, such as `kv_cache_tokens`, is larger than in another arm."""
        check_type("setting", setting, str)
        return self._ask(settings.Raises(arm=self._arm, against=self._not_itself(self._known(over)), metric=setting))

    def setting(self, name: str) -> Any:
        """What the engine resolved, for a claim that depends on the machine. It is no claim itself."""
        (launched,) = self._loop.settle([Works(arm=self._arm)])
        if launched.verdict is Verdict.INVALID:
            raise InvalidError(str(launched.reason))
        if not launched:
            raise UnavailableError(f"{self._arm} has not resolved {name}. {launched.reason}")
        return settings.setting_of(self._loop.evidence().launches(self._arm)[0], name)

    def _pattern(self, pattern: str | re.Pattern[str], other: str) -> str:
        """As text, which a run folder can keep."""
        check_type("pattern", getattr(pattern, "pattern", pattern), str)
        try:
            compiled = re.compile(pattern)
        except re.error as error:
            raise InputError(f"/{pattern}/ is not a regular expression: {error}.") from error
        if compiled.search("") and compiled.search("\0"):
            raise InputError(f"The pattern /{compiled.pattern}/ matches every line, so it checks nothing.")
        for arm in filter(None, (self._arm, other)):
            if self._case.arms[arm].url:
                raise UnavailableError(f"{arm} is an attached server, so there is no log to check.")
        if isinstance(pattern, str):
            return pattern
        letters = "".join(letter for letter in "aimsx" if compiled.flags & re.RegexFlag[letter.upper()])
        return f"(?{letters}){compiled.pattern}" if letters else compiled.pattern


class Performance(_Subject[T]):
    def gains(self, metric: str = THROUGHPUT, *, at_least: float, over: str | None = None) -> T:
        check_fraction("at_least", at_least, below=math.inf if higher_is_better(metric) else 1)
        other = self._other(over)
        claim = speed.Gains(
            arm=self._arm,
            against=other,
            part=self._part,
            metric=metric,
            at_least=at_least,
            limit=self._case.max_launches,
            must_differ_from=self._must_differ_from(other),
        )
        return self._ask(claim)

    def does_not_regress(
        self, metric: str | None = None, *, against: str | None = None, tolerance: float | None = None
    ) -> T:
        metric, other = self._metric(metric), self._other(against)
        cost = self._case.cost_of(self._part, metric, self._arm, other)
        claim = speed.DoesNotRegress(
            arm=self._arm,
            against=other,
            part=self._part,
            metric=metric,
            tolerance=_given_or(self._case.tolerance_for(metric), "tolerance", tolerance, metric),
            cost=cost.size if cost else 0,
            cost_note=f"Declared cost: {cost.reason}" if cost else self._unassigned_cost(metric),
            limit=self._case.max_launches,
            must_differ_from=self._must_differ_from(other),
        )
        return self._ask(claim)

    def is_near_best(self, metric: str | None = None, *, within: float) -> T:
        """No arm that the case's knob sweeps, or else no arm at all, is better by more than `within`."""
        check_fraction("within", within)
        metric = self._metric(metric)
        higher_is_better(metric)
        swept = self._case.knob.values if self._case.knob else self._case.serving_arms
        rivals = [self._serving(arm) for arm in swept if arm != self._arm and not roles.is_live_twin(arm)]
        if not rivals:
            raise InputError(f"{self._case.name} has no other arm for {self._arm} to be near.")
        claim = speed.NearBest(
            arm=self._arm,
            part=self._part,
            metric=metric,
            rivals=rivals,
            within=within,
            limit=self._case.max_launches,
            must_differ_from=self._must_differ_from(*rivals),
        )
        return self._ask(claim)

    def holds_baseline(
        self,
        metric: str | None = None,
        *,
        against: str | None = None,
        tolerance: float | None = None,
        ratio_tolerance: float | None = None,
        witness: str | None = None,
    ) -> T:
        """The arm keeps its stored figure within `tolerance`, and its ratio to `against` within `ratio_tolerance`.

        A quoted figure that the arm `witness` misses as well is inconclusive, since it is from another machine.
        """
        metric = self._metric(metric)
        other = self._case.reference if against is None else self._other(against)
        if other == self._arm:
            other = ""
        twin, usual = roles.live_twin(self._arm), self._case.tolerance_for(metric)
        for_figure = _given_or(self._case.baseline_tolerance_for(metric), "tolerance", tolerance, metric)
        for_ratio = _given_or(usual, "ratio_tolerance", ratio_tolerance, metric)
        claim = baseline.HoldsBaseline(
            arm=self._arm,
            against=other,
            part=self._part,
            metric=metric,
            figure_tolerance=for_figure,
            ratio_tolerance=for_ratio,
            ratio_required=against is not None,
            other_can_run=other in self._loop.usable_arms() and not self._case.arms[other].url,
            twin=twin if twin in self._case.arms and twin not in self._loop.check().arms else "",
            # The machine cancels beside a twin, so what was allowed for the machine does not apply.
            twin_tolerance=min(for_figure, usual if tolerance is None else for_ratio),
            witness=witness if witness and self._other(witness) in self._loop.usable_arms() else "",
            quoted_tolerance=tolerance or self._case.quoted_tolerance or 0,
            limit=self._case.max_launches,
        )
        return self._ask(claim)

    def holds_gap(
        self, metric: str | None = None, *, to: str, tolerance: float | None = None, may_tie: bool = False
    ) -> T:
        """The ratio to another arm is no worse than the baseline's. The claim's `ratio` is now over then.

        With `may_tie`, a lead that is only quoted need not be kept.
        """
        metric, other = self._metric(metric), self._other(to)
        claim = baseline.HoldsGap(
            may_tie=may_tie,
            arm=self._arm,
            against=other,
            part=self._part,
            metric=metric,
            ratio_tolerance=_given_or(self._case.tolerance_for(metric), "tolerance", tolerance, metric),
            quoted_tolerance=tolerance or self._case.quoted_tolerance or 0,
            limit=self._case.max_launches,
            must_differ_from=self._must_differ_from(other),
        )
        return self._ask(claim)

    def measures(self, metric: str, *, at_least: float | None = None, at_most: float | None = None) -> T:
        """A figure that hardly varies, such as a share of steps, is reported and within any bounds given."""
        if metric not in (known := self._measurable()):
            raise unknown("metric", metric, known)
        check_type("at_least", at_least, float | None)
        check_type("at_most", at_most, float | None)
        require(at_least is None or at_most is None or at_least <= at_most, "at_least cannot be above at_most.")
        return self._ask(
            speed.Measures(arm=self._arm, part=self._part, metric=metric, at_least=at_least, at_most=at_most)
        )

    def _metric(self, named: str | None) -> str:
        """Where the client paces the requests, a slower server shows only in their latency."""
        return self._case.workloads[self._part].speed_metric if named is None else named

    def _measurable(self) -> list[str]:
        of_a_server = [*SERVER_FIGURES, *vllm_step_thresholds()]
        servers = [
            process.role for process in self._case.arms[self._arm].processes if process.serves and not process.command
        ]
        if len(servers) > 1:
            of_a_server = [f"{role}.{name}" for role in servers for name in of_a_server]
        return [*HIGHER_IS_BETTER, *LOAD_FIGURES, *of_a_server]

    def _unassigned_cost(self, metric: str) -> str:
        unnamed = any((cost.workload, cost.metric, cost.arm) == (self._part, metric, None) for cost in self._case.costs)
        if unnamed and not roles.subject(self._case.serving_arms):
            return f"The declared cost in {metric} excuses no arm, because it could mean several. Give it `arm=`."
        return ""


def _given_or(default: float, name: str, given: float | None, metric: str) -> float:
    if given is None:
        return default
    check_tolerance(name, given, metric)
    return given


class Answers(_Subject[T]):
    def match(self, other: str | None = None, *, margin: float = MARGIN) -> T:
        """Question by question, accuracy is not `margin` or more below the other arm's."""
        check_fraction("margin", margin)
        other = self._other(other)
        claim = accuracy.Matches(
            arm=self._arm, against=other, part=self._part, margin=margin, must_differ_from=self._must_differ_from(other)
        )
        return self._ask(claim)

    def match_baseline(self, *, margin: float = MARGIN) -> T:
        check_fraction("margin", margin)
        return self._ask(accuracy.MatchesBaseline(arm=self._arm, part=self._part, margin=margin))

    def score_about(self, quoted: float, *, within: float) -> T:
        """A floor: the score is at most `within` below a published one. That far above, it gets a note."""
        check_fraction("quoted", quoted)
        check_fraction("within", within)
        return self._ask(accuracy.ScoresAbout(arm=self._arm, part=self._part, quoted=quoted, within=within))

    def agree(self, other: str | None = None, *, limit: float = DRIFT_LIMIT) -> T:
        """The mean total-variation distance between next-token distributions is at most `limit`."""
        check_fraction("limit", limit)
        other = self._other(other)
        claim = accuracy.Agrees(
            arm=self._arm, against=other, part=self._part, limit=limit, must_differ_from=self._must_differ_from(other)
        )
        return self._ask(claim)
