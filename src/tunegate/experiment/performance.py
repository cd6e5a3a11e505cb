"""Claims about an arm's throughput and latency on one workload."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from tunegate import verdicts
from tunegate.baselines import QUOTED_TOLERANCE
from tunegate.cases import check_fraction
from tunegate.errors import InputError, InvalidError, OutOfLaunchesError, TunegateError, UnavailableError
from tunegate.experiment.judging import Subject
from tunegate.metrics import figure, higher_is_better
from tunegate.records import Baseline, Claim, Verdict, series
from tunegate.statistics import Estimate, estimate, typical
from tunegate.verdicts import Comparison

THROUGHPUT = "output_throughput"
# Gain, TTFT, TPOT, baseline and gap: the claims on one workload that share a case's false-alarm risk.
_CLAIMS_PER_WORKLOAD = 5

_Groups = Sequence[Sequence[float]]


class Performance(Subject):
    def gains(self, metric: str = THROUGHPUT, *, at_least: float, over: str = "control") -> Claim:
        better = higher_is_better(metric)
        check_fraction("at_least", at_least, below=math.inf if better else 1)

        def rule(groups: _Groups) -> Comparison:
            found = estimate(groups[:1], groups[1:])
            return verdicts.gains(found, at_least=at_least, higher_is_better=better, claims=self._claims)

        statement = f"gains at least {_percent(at_least)} over {over}" if at_least else f"beats {over}"
        return self._comparison(statement, metric, over, rule, [])

    def does_not_regress(self, metric: str = THROUGHPUT, *, against: str = "control") -> Claim:
        tolerance = self._case.tolerance_for(metric)
        cost = self._case.cost_of(self._part, metric) if against == "control" else None

        def rule(groups: _Groups) -> Comparison:
            return self._holds(estimate(groups[:1], groups[1:]), metric, tolerance, cost.size if cost else 0)

        statement = f"is within {_percent(tolerance)} of {against}"
        if cost:
            statement += f" at a cost of {_percent(cost.size)}"
        return self._comparison(statement, metric, against, rule, [f"Declared cost: {cost.reason}"] if cost else [])

    def is_near_best(self, metric: str = THROUGHPUT, *, within: float) -> Claim:
        """No arm that the case's knob sweeps, or else no arm at all, is better by more than `within`."""
        check_fraction("within", within)
        swept = self._case.knob.values if self._case.knob else self._case.serving_arms
        rivals = [arm for arm in swept if arm != self._arm]
        if not rivals:
            raise InputError(f"{self._case.name} has no other arm for {self._arm} to be near.")
        better = higher_is_better(metric)

        def rule(groups: _Groups) -> Comparison:
            found, claims = estimate(groups[:1], groups[1:]), self._claims * len(rivals)
            return verdicts.gains(found, at_least=-within, higher_is_better=better, claims=claims)

        def decide() -> dict[str, Any]:
            found: list[dict[str, Any]] = []
            notes = []
            for rival in rivals:
                if problems := [p for each in self._schedule.made(rival)[:1] for p in each.problems]:
                    raise InvalidError(f"{rival} could not be measured, so the best is unknown: {problems[0]}")
                found.append(self._settle(metric, [self._arm, rival], rule) | {"against": rival})
                notes.append(f"Against {rival}: {found[-1]['ratio']:.3f}, {found[-1]['verdict']}.")
            worst = Verdict.worst(each["verdict"] for each in found)
            closest = (min if better else max)((f for f in found if f["verdict"] is worst), key=lambda f: f["ratio"])
            return closest | {"notes": [*closest["notes"], *notes]}

        statement = f"is within {_percent(within)} of the best arm"
        return self._claim(decide, kind="comparison", statement=statement, metric=metric)

    def holds_baseline(self, metric: str = THROUGHPUT) -> Claim:
        baseline, stored = self._stored(metric, [self._arm])
        if baseline.relative:
            raise UnavailableError(f"The quoted baseline has only ratios. {self._refresh_hint}")
        tolerance = self._baseline_tolerance(baseline, metric)

        def rule(groups: _Groups) -> Comparison:
            found = estimate(groups, [], typical(stored[0])) if baseline.quoted else estimate(groups, stored)
            return self._holds(found, metric, tolerance)

        def decide() -> dict[str, Any]:
            found = self._settle(metric, [self._arm], rule) | self._beside(metric, "control")
            if found["verdict"] is not Verdict.PASS:
                found["notes"] += [*self._blame(metric, found, tolerance), _origin(baseline)]
            return found

        statement = f"is within {_percent(tolerance)} of its baseline"
        return self._claim(decide, kind="baseline", statement=statement, metric=metric)

    def holds_gap(self, metric: str = THROUGHPUT, *, to: str) -> Claim:
        """The ratio to another arm is no worse than the baseline's. The claim's `ratio` is now over then."""
        arms = [self._arm, self._known(to)]
        baseline, stored = self._stored(metric, arms)
        tolerance = self._baseline_tolerance(baseline, metric)
        then = typical(stored[0]) / typical(stored[1])

        def rule(groups: _Groups) -> Comparison:
            if baseline.quoted:
                return self._holds(estimate(groups[:1], groups[1:], then), metric, tolerance)
            return self._holds(estimate([groups[0], stored[1]], [groups[1], stored[0]]), metric, tolerance)

        def decide() -> dict[str, Any]:
            found = self._settle(metric, arms, rule)
            gap = f"{self._arm} is at {found['tuned'] / found['control']:.3f} of {to}; it was at {then:.3f}."
            found["notes"] += [gap, *self._highlights(to), _origin(baseline)]
            return found

        statement = f"keeps its gap to {to} within {_percent(tolerance)}"
        return self._claim(decide, kind="gap", statement=statement, metric=metric, against=to)

    def measures(self, metric: str, *, at_least: float | None = None, at_most: float | None = None) -> Claim:
        """A figure that hardly varies, such as a share of steps, is reported and within any bounds given."""

        def decide() -> dict[str, Any]:
            (value,) = self._values(metric, [self._arm], 1)[0]
            within = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
            return {"verdict": Verdict.PASS if within else Verdict.FAIL, "tuned": value, "launches": 1}

        limits = {"at least": at_least, "at most": at_most}
        bounds = " and ".join(f"{word} {limit:g}" for word, limit in limits.items() if limit is not None)
        return self._claim(decide, kind="setting", statement=f"is {bounds or 'measured'}", metric=metric)

    @property
    def _claims(self) -> int:
        return _CLAIMS_PER_WORKLOAD * len(self._case.workloads)

    @property
    def _refresh_hint(self) -> str:
        return f"To measure one: tunegate baseline refresh -m {self._case.hardware.name} --measure"

    def _holds(self, found: Estimate, metric: str, tolerance: float, cost: float = 0) -> Comparison:
        return verdicts.no_regression(
            found,
            tolerance=tolerance,
            higher_is_better=higher_is_better(metric),
            cost=cost,
            claims=self._claims,
        )

    def _comparison(
        self,
        statement: str,
        metric: str,
        against: str,
        rule: Callable[[_Groups], Comparison],
        notes: list[str],
    ) -> Claim:
        def decide() -> dict[str, Any]:
            found = self._settle(metric, [self._arm, self._known(against)], rule)
            return found | {"notes": [*found["notes"], *notes]}

        return self._claim(decide, kind="comparison", statement=statement, metric=metric, against=against)

    def _values(self, metric: str, arms: Sequence[str], count: int) -> list[list[float]]:
        groups = self._schedule.valid(arms, count, self._part)
        if len(groups) == 2:
            self._require_different(*groups)
        values = [series(group, arm, self._part, metric) for arm, group in zip(arms, groups, strict=True)]
        for arm, found in zip(arms, values, strict=True):
            if len(found) < count:
                raise InvalidError(f"{metric} was not measured in every launch of {arm} on {self._part}.")
        return values

    def _settle(self, metric: str, arms: Sequence[str], rule: Callable[[_Groups], Comparison]) -> dict[str, Any]:
        """Look after each round, and stop at the first verdict: test order then changes nothing."""
        groups, notes = self._values(metric, arms, 1), []
        try:
            while (found := rule(groups)).verdict is Verdict.INCONCLUSIVE:
                if len(groups[0]) == self._case.max_launches:
                    raise OutOfLaunchesError(
                        f"Too noisy to tell in {len(groups[0])} launches. Quieten the machine, or widen the margin."
                    )
                groups = self._values(metric, arms, len(groups[0]) + 1)
        except OutOfLaunchesError as error:
            notes.append(str(error))
        if found.verdict is not Verdict.PASS:
            notes += [f"{arm}: {', '.join(map(figure, values))}" for arm, values in zip(arms, groups, strict=True)]
        bounded = len(groups[0]) > 1
        return self._beside(metric, arms[-1]) | {
            "verdict": found.verdict,
            "tuned": typical(groups[0]),
            "control": typical(groups[1]) if len(groups) > 1 else None,
            "ratio": found.ratio,
            "low": found.low if bounded else None,
            "high": found.high if bounded else None,
            "launches": len(groups[0]),
            "notes": notes,
        }

    def _measured_so_far(self, arm: str, metric: str) -> list[float]:
        return series(self._schedule.made(arm), arm, self._part, metric)

    def _beside(self, metric: str, other: str) -> dict[str, Any]:
        """What is shown with a verdict without deciding it."""
        values = self._measured_so_far(other, metric)
        lengths = {arm: self._measured_so_far(arm, "accept_length") for arm in (other, self._arm)}
        found: dict[str, Any] = {
            "control": typical(values) if values else None,
            "accept_lengths": {arm: fmean(each) for arm, each in lengths.items() if each},
        }
        with suppress(TunegateError):  # a baseline's faults are for the claims on it to report
            baseline = self._schedule.baseline()
            for field, arm in (("baseline", self._arm), ("control_baseline", other)):
                if (stored := baseline.samples(arm, self._part, metric)) and not baseline.relative:
                    found |= {field: typical(stored), "quoted": baseline.quoted}
        return found

    def _stored(self, metric: str, arms: Sequence[str]) -> tuple[Baseline, list[list[float]]]:
        higher_is_better(metric)
        baseline = self._schedule.baseline()
        stored = [baseline.samples(arm, self._part, metric) for arm in arms]
        for arm, values in zip(arms, stored, strict=True):
            if len(values) < (1 if baseline.quoted else 2):
                raise UnavailableError(
                    f"The baseline has too few launches of {arm} for {metric} on {self._part}. {self._refresh_hint}"
                )
        return baseline, stored

    def _baseline_tolerance(self, baseline: Baseline, metric: str) -> float:
        return max(self._case.tolerance_for(metric), QUOTED_TOLERANCE if baseline.quoted else 0)

    def _blame(self, metric: str, found: dict[str, Any], tolerance: float) -> list[str]:
        if self._arm == "control" or not (found["control"] and found.get("control_baseline")):
            return []
        ratio = found["control"] / found["control_baseline"]
        loss = 1 - ratio if higher_is_better(metric) else ratio - 1
        if loss > tolerance / 2:
            return [f"The control arm fell too, to {ratio:.3f} of its baseline: suspect the machine or the build."]
        return [f"The control arm held, at {ratio:.3f} of its baseline: suspect the tuning."]


def _origin(baseline: Baseline) -> str:
    revision = baseline.history[-1]
    details = "; ".join(f"{name} {value}" for name, value in revision.provenance.items())
    if baseline.quoted:
        return f"The baseline is quoted: it came from another build, and was not measured here ({details})."
    return f"The baseline was measured on {revision.date[:10]} ({details})."


def _percent(fraction: float) -> str:
    return f"{fraction * 100:.4g}%"
