"""Picks a default from sweeps on several machines."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunegate.errors import InvalidError
from tunegate.stats.student import Estimate, spread, typical

_RISK = 0.025  # one-sided

Throughputs = Mapping[str, Sequence[float]]  # by value, one for each launch; none if the value crashed


def _shares_of_best(measured: Throughputs) -> dict[str, float]:
    levels = {value: typical(launches) for value, launches in measured.items() if launches}
    return {value: level / max(levels.values()) for value, level in levels.items()}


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
    ratios = {hardware: _shares_of_best(sweep) for hardware, sweep in machines.items()}
    values = list(dict.fromkeys(value for sweep in machines.values() for value in sweep))
    if all(value.replace(".", "", 1).isdecimal() for value in values):
        values.sort(key=float)
    losses = {
        value: {name: 1 - ratio for name, shares in ratios.items() if (ratio := shares.get(value))} for value in values
    }
    worst = {
        value: max(by_machine.values()) for value, by_machine in losses.items() if len(by_machine) == len(machines)
    }
    if not worst:
        raise InvalidError(
            f"No value was measured on all of {', '.join(machines)}, so none can be chosen. Sweep some common values."
        )
    chosen = min(worst, key=lambda value: (worst[value], sum(losses[value].values())))
    noise = {name: spread([launches for launches in sweep.values() if launches]) for name, sweep in machines.items()}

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
        unmeasured=[(name, value) for name, sweep in machines.items() for value in values if value not in sweep],
        crashed=[
            (name, value) for name, sweep in machines.items() for value, launches in sweep.items() if not launches
        ],
        tied=[value for value in worst if value != chosen and is_tied(value)],
        single_runs=[name for name, (_, freedom) in noise.items() if not freedom],
    )
