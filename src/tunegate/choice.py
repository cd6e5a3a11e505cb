"""Ranks a knob's values on one machine, and picks a default across several."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunegate.cases import Knob
from tunegate.errors import InvalidError
from tunegate.records import Launch, series
from tunegate.statistics import Estimate, spread, typical

# One-sided, and shared among the values: dropping the best one by bad luck would spoil a sweep.
_RISK = 0.025

Throughputs = Mapping[str, Sequence[float]]  # by value, one for each launch; none if the value crashed


@dataclass(frozen=True)
class Standing:
    """One value on one machine. The interval is around `ratio`, its share of the best value's throughput."""

    value: str
    launches: int
    throughput: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def behind(self) -> bool:
        return self.ratio is None or (self.high is not None and self.high < 1)


def throughputs(knob: Knob, launches: Sequence[Launch]) -> dict[str, list[float]]:
    """A value with any failed launch counts as crashed: a default must start every time."""
    failed = {launch.arm for launch in launches if launch.all_problems()}
    found = {arm: series(launches, arm, knob.workload, "output_throughput") for arm in knob.values}
    return {
        value: [] if arm in failed else found[arm] for arm, value in knob.values.items() if found[arm] or arm in failed
    }


def standings(measured: Throughputs) -> list[Standing]:
    working = [each for each in measured.values() if each]
    best = max(working, key=typical, default=())
    deviation, freedom = spread(working)

    def standing(value: str, own: Sequence[float]) -> Standing:
        if not own:
            return Standing(value, 0)
        ratio = typical(own) / typical(best)
        if not freedom or own is best:
            return Standing(value, len(own), typical(own), ratio)
        found, risk = (
            Estimate(ratio, deviation * math.sqrt(1 / len(own) + 1 / len(best)), freedom),
            _RISK / len(working),
        )
        return Standing(value, len(own), typical(own), ratio, *found.bounds(risk, risk))

    return [standing(value, own) for value, own in measured.items()]


@dataclass(frozen=True)
class Choice:
    value: str
    worst_loss: float
    losses: dict[str, dict[str, float]]  # by value, then hardware
    unmeasured: list[tuple[str, str]]  # hardware and value
    crashed: list[tuple[str, str]]
    tied: list[str]
    single_runs: list[str]  # hardware whose noise is unknown


def choose(machines: Mapping[str, Throughputs]) -> Choice:
    """Of the values that work on every machine, the one with the smallest worst loss against each machine's best."""
    ratios = {hardware: {each.value: each.ratio for each in standings(found)} for hardware, found in machines.items()}
    values = list(dict.fromkeys(value for found in machines.values() for value in found))
    if all(value.replace(".", "", 1).isdecimal() for value in values):
        values.sort(key=float)
    losses = {value: {name: 1 - ratio for name, own in ratios.items() if (ratio := own.get(value))} for value in values}
    worst = {value: max(own.values()) for value, own in losses.items() if len(own) == len(machines)}
    if not worst:
        raise InvalidError(
            f"No value was measured on all of {', '.join(machines)}, so none can be chosen. Sweep some common values."
        )
    chosen = min(worst, key=lambda value: (worst[value], sum(losses[value].values())))
    noise = {name: spread([each for each in found.values() if each]) for name, found in machines.items()}

    def is_tied(value: str) -> bool:
        """No machine shows it to lose more than the chosen value does at its worst."""
        for name, loss in losses[value].items():
            deviation, freedom = noise[name]
            error = deviation * math.sqrt(1 / len(machines[name][value]) + 1 / len(machines[name][chosen]))
            high = Estimate(1 - loss, error, freedom).bounds(_RISK, _RISK)[1] if freedom else 1 - loss
            if high < 1 - worst[chosen]:
                return False
        return True

    return Choice(
        value=chosen,
        worst_loss=worst[chosen],
        losses=losses,
        unmeasured=[(name, value) for name, found in machines.items() for value in values if value not in found],
        crashed=[(name, value) for name, found in machines.items() for value, own in found.items() if not own],
        tied=[value for value in worst if value != chosen and is_tied(value)],
        single_runs=[name for name, (_, freedom) in noise.items() if not freedom],
    )
