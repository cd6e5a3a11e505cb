"""A run's frontiers: for each arm and load, the throughput of a device and the speed that a user sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from tunegate.claims.evidence import Evidence
from tunegate.claims.figures import figure_of
from tunegate.claims.frontier import loads_on_curves
from tunegate.claims.ranking import Race
from tunegate.claims.tries import STOCK, Tries
from tunegate.model import roles
from tunegate.model.metrics import COSTS, figure, with_unit
from tunegate.model.workloads import PACE
from tunegate.stats.verdicts import LEVEL, estimate_from

LEGEND = (
    f"Intervals are {LEVEL:.0%}, over launches. A user's tok/s is 1000 / median TPOT. "
    "A point is on the frontier if no other is ahead of it in both figures. Of two within 2%, the lower TTFT counts."
)
_TIE = 1.02


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.low is None:
            return figure(self.value)
        return f"{figure(self.value)} ({figure(self.low)} to {figure(self.high)})"


@dataclass(frozen=True)
class Point:
    arm: str
    value: str  # of the knob, or else the arm's name
    workload: str
    launches: int
    per_device: Estimate
    per_user: Estimate | None  # None where a reply has one token
    others: dict[str, float] = field(default_factory=dict)  # by metric
    is_on_frontier: bool = False


def loads_of(evidence: Evidence) -> list[str]:
    """Those of a sweep over several loads, or else those that differ only in their pace."""
    knob = evidence.case.knob
    if knob and knob.other_workloads:
        return knob.workloads
    return loads_on_curves(evidence.case.identity.workloads)


def points(evidence: Evidence, loads: Sequence[str], winners: Mapping[str, str] | None = None) -> list[Point]:
    """By arm, and then by load. `winners` are a sweep's, by load."""
    knob, found, out = evidence.case.knob, [], set[str]()
    if knob and knob.is_searched:
        tries = Tries(evidence)
        evidence, out = tries.evidence, set(tries.damaged)
    for load in loads:
        arms, anchor = _sound_arms(evidence, load, (winners or {}).get(load, ""))
        for arm in arms:
            if arm not in out and (point := _point(evidence, arm, load, anchor)):
                found.append(replace(point, value=knob.values.get(arm, arm)) if knob else point)
    order = list(evidence.case.identity.arms)
    found.sort(key=lambda point: order.index(point.arm))
    return [
        replace(point, is_on_frontier=not any(_beats(evidence, other, point) for other in found)) for point in found
    ]


def _sound_arms(evidence: Evidence, load: str, winner: str) -> tuple[list[str], str]:
    """Those whose speed counts, and the one whose figure the others' rest on."""
    knob = evidence.case.knob
    if knob and not knob.is_searched:
        race = Race(knob.on(load), evidence, winner)
        return ([] if race.unlike_work else [*race.working, *race.scoreless]), race.leader
    arms, reference = [], roles.reference(list(evidence.case.identity.arms))
    for arm in evidence.case.identity.arms:
        writings = evidence.writings(arm, "" if arm == reference else reference, load)
        if not (evidence.fault(arm, load) or writings.what_voids_a_speed(may_be_excused=True)):
            arms.append(arm)
    return arms, STOCK if knob else ""


def _point(evidence: Evidence, arm: str, load: str, anchor: str) -> Point | None:
    if not (total := _estimate(evidence, arm, load, "output_throughput", anchor)):
        return None
    devices = median(evidence.series(arm, load, "devices") or [evidence.case.hardware.devices])
    per_device = Estimate(total.value / devices, total.low and total.low / devices, total.high and total.high / devices)
    step = _estimate(evidence, arm, load, "median_tpot_ms", anchor)
    per_user = step and Estimate(1000 / step.value, step.high and 1000 / step.high, step.low and 1000 / step.low)
    others = {}
    for metric in ("median_ttft_ms", *COSTS):
        if value := figure_of(evidence, arm, load, metric, anchor):
            others[metric] = value
    return Point(arm, arm, load, len(evidence.series(arm, load, "output_throughput")), per_device, per_user, others)


def _estimate(evidence: Evidence, arm: str, load: str, metric: str, anchor: str) -> Estimate | None:
    """Its interval is as wide as the arm's own launches make it, so it holds the machine's drift too."""
    values = evidence.series(arm, load, metric)
    if not (value := figure_of(evidence, arm, load, metric, anchor)):
        return None
    if len(values) < 2 or min(values) <= 0:
        return Estimate(value)
    own = estimate_from([(each, 1.0) for each in values])
    return Estimate(value, *(bound * value / own.ratio for bound in own.shown))


def _beats(evidence: Evidence, one: Point, other: Point) -> bool:
    workloads = evidence.case.identity.workloads
    if one.workload != other.workload and not workloads[one.workload].differs_only_in_pace(workloads[other.workload]):
        return False
    leads = [one.per_device.value / other.per_device.value]
    if one.per_user and other.per_user:
        leads.append(one.per_user.value / other.per_user.value)
    # Past saturation, more load only makes the queue longer.
    if all(1 / _TIE < lead < _TIE for lead in leads):
        return one.others.get("median_ttft_ms", 0) < other.others.get("median_ttft_ms", 0) / _TIE
    return min(leads) > 1


def as_table(found: Sequence[Point], first_heading: str) -> tuple[list[str], list[list[str]]]:
    metrics = list(dict.fromkeys(metric for point in found for metric in point.others))
    header = [first_heading, "load", "launches", "tok/s a device", "tok/s a user", *map(with_unit, metrics), "frontier"]
    rows = []
    for point in found:
        row = [point.value, point.workload, str(point.launches), str(point.per_device), str(point.per_user or "-")]
        row += [figure(point.others.get(metric)) for metric in metrics]
        rows.append([*row, "on it" if point.is_on_frontier else "-"])
    return header, rows


def as_json(point: Point, evidence: Evidence) -> dict[str, Any]:
    workload = evidence.case.identity.workloads[point.workload]
    keys: dict[str, Any] = {"arm": point.arm, "value": point.value, "workload": point.workload}
    keys |= {name: getattr(workload, name) for name in sorted(PACE)}
    for name, found in (("output_throughput_per_device", point.per_device), ("tokens_per_user", point.per_user)):
        keys |= {name: found and found.value, f"{name}_low": found and found.low, f"{name}_high": found and found.high}
    keys |= dict.fromkeys(COSTS) | point.others
    return keys | {"launches": point.launches, "on_frontier": point.is_on_frontier}
