"""What a search's launches show of each combination, once the site's own faults are set aside."""

import math
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean

from tunegate.claims.evidence import Evidence
from tunegate.claims.figures import figure_of
from tunegate.claims.soundness import DEFAULT, damaged_values
from tunegate.model.cases import Knob
from tunegate.model.metrics import CAPACITY_SHARE, higher_is_better
from tunegate.model.reasons import Reason
from tunegate.model.records import Launch, Setback

STOCK = DEFAULT
# The least by which a latency counts as over its limit, or under it.
_LEAST_STRAIN = 0.02


@dataclass(frozen=True)
class Result:
    """Of one combination at one load."""

    arm: str
    workload: str
    figure: float  # in the metric that is ranked
    merit: float  # a logarithm, in which higher is better and the limits play no part
    score: float  # the same with them
    strain: float  # the logarithm of the worst latency over its limit. Below 0 where the limits are met

    @property
    def meets_limits(self) -> bool:
        return self.strain < 0


def has_failed(launch: Launch) -> bool:
    """A pause, or a rig that did not suit it, is no failure."""
    if launch.setback in (Setback.PAUSE, Setback.RIG):
        return False
    measured = launch.measurements.values()
    return bool(launch.problems) or (bool(measured) and all(measurement.problems for measurement in measured))


def site_faults(evidence: Evidence) -> list[Launch]:
    """The launches whose failure says nothing of their settings."""
    history = evidence.history
    worked = [launch for launch in history if not (has_failed(launch) or launch.setback)]
    good_blocks, stock_can_work = {launch.block for launch in worked}, any(each.arm == STOCK for each in worked)
    found = []
    for is_failure, launches in groupby(history, key=has_failed):
        run = list(launches)
        # An outage shows when the stock arm fails too, and nothing else in its block works.
        is_outage = any(launch.arm == STOCK and launch.block not in good_blocks for launch in run) and stock_can_work
        # Until something has worked, a stock arm that cannot start looks the same as an outage.
        is_early = run[0] is history[0] and bool(worked)
        for launch in run:
            is_excused = is_failure and (is_outage or (is_early and launch.arm == STOCK))
            if is_excused or launch.is_sites_fault or launch.setback is Setback.PAUSE:
                found.append(launch)
    return found


def blamed(evidence: Evidence) -> Evidence:
    """Without the site's faults. An arm's first failed try is repeated too, as a first crash always is."""
    excused = {(launch.arm, launch.index) for launch in site_faults(evidence)}
    history, failed = [], set()
    for launch in evidence.history:
        if (launch.arm, launch.index) in excused:
            continue
        is_forgiven = launch.is_try and has_failed(launch) and not launch.setback and launch.arm not in failed
        if not is_forgiven:
            history.append(launch)
        if has_failed(launch):
            failed.add(launch.arm)
    return replace(evidence, history=history)


class Tries:
    def __init__(self, evidence: Evidence) -> None:
        assert evidence.case.knob
        self.knob: Knob = evidence.case.knob
        self.evidence = blamed(evidence)
        self.tried = list(dict.fromkeys(launch.arm for launch in evidence.history if launch.arm != STOCK))
        self.faults: dict[str, str] = {}
        self.to_repeat: list[str] = []  # arms of which nothing is known yet
        self.damaged: dict[str, Reason] = {}
        self.loads: dict[str, list[str]] = {}  # by arm: those that it has served
        for arm in (STOCK, *self.tried):
            faults = {load: self.evidence.fault(arm, load) for load in self.knob.workloads}
            if all(faults.values()):
                self.faults[arm] = faults[self.knob.workload]
            elif loads := [load for load in faults if not faults[load] and self.evidence.launches(arm, load)]:
                self.loads[arm] = loads
            else:
                self.to_repeat.append(arm)
        for load in self.knob.workloads:
            arms = [arm for arm in self.tried if load in self.loads.get(arm, ())]
            self.damaged |= damaged_values(self.knob.on(load), self.evidence, arms)

    def results(self, *, of_tries_alone: bool = False) -> list[Result]:
        """The best first. Figures rest on the stock arm's wherever they share a block with it."""
        evidence = self.evidence
        found: list[Result] = []
        if of_tries_alone:
            evidence = replace(evidence, history=[launch for launch in evidence.history if launch.is_try])
        for arm, loads in self.loads.items():
            if arm not in self.damaged:
                found += filter(None, (self._result(evidence, arm, load) for load in loads))
        return sorted(found, key=lambda result: (not result.meets_limits, -result.score))

    def best_of_each(self, *, of_tries_alone: bool = False) -> dict[str, Result]:
        """By arm, at its best load. The best first."""
        best: dict[str, Result] = {}
        for result in self.results(of_tries_alone=of_tries_alone):
            best.setdefault(result.arm, result)
        return best

    def _result(self, evidence: Evidence, arm: str, load: str) -> Result | None:
        # A goodput is 0 past the limits, which would say nothing of how near they were.
        is_goodput = self.knob.metric == "request_goodput"
        metric = "request_throughput" if is_goodput else self.knob.metric
        if not evidence.values(arm, load, metric) or not (value := figure_of(evidence, arm, load, metric, STOCK)):
            return None
        share, sign = share_within_limits(evidence, arm, load), 1 if higher_is_better(metric) else -1
        figure = value * share if is_goodput else value
        merit = sign * math.log(value)
        score = sign * math.log(figure) if share >= CAPACITY_SHARE else merit
        return Result(arm, load, figure, merit, score, _strain(evidence, arm, load, share))


def share_within_limits(evidence: Evidence, arm: str, load: str) -> float:
    return fmean(evidence.series(arm, load, "share_within_limits") or [1])


def _strain(evidence: Evidence, arm: str, load: str, share: float) -> float:
    strains = []
    for latency, limit in evidence.case.identity.workloads[load].goodput.items():
        if limit and (p90 := figure_of(evidence, arm, load, f"p90_{latency}_ms", STOCK)):
            strains.append(math.log(p90 / limit))
    if share >= CAPACITY_SHARE:
        return min(max(strains, default=-1), -_LEAST_STRAIN)
    return max(max(strains, default=1), _LEAST_STRAIN)
