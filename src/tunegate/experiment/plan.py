"""What cases would launch, and what that would cost, without starting anything."""

import shlex
from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec

from tunegate.experiment.commands import members
from tunegate.experiment.smoke import shrunk
from tunegate.hardware.gpus import Gpu
from tunegate.hardware.leases import Node
from tunegate.model.cases import Case
from tunegate.model.records import Command
from tunegate.system.redaction import redact

# For each arm, in simulation at 1.5% noise: see docs/verdicts.md.
_LIKELY_LAUNCHES = 5


class _Range(NamedTuple):
    least: float
    likely: float
    most: float

    def times(self, factor: float) -> "_Range":
        return _Range(*(value * factor for value in self))

    def __str__(self) -> str:
        least, likely, most = (f"{value:.3g}" if value < 100 else f"{value:,.0f}" for value in self)
        return likely if least == most else f"at least {least}, likely {likely}, at most {most}"


def plan(selected: Sequence[tuple[Case, Collection[str]]], at_least: int = 0, *, smoke: bool = False) -> list[str]:
    """Each case comes with the workloads and tasks that its tests need."""
    lines, bills = [], []
    for case, needs in selected:
        launches = _Range(1, 1, 1).times(len(case.serving_arms)) if smoke else _launches(case, needs, at_least)
        minutes = launches.times(case.launch_minutes)
        lines += ["", _heading(case, launches), f"  minutes: {minutes}"]
        if gpus := case.hardware.gpus * case.hardware.nodes:
            bills.append(minutes.times(gpus / 60))
            lines.append(f"  GPU-hours: {bills[-1]}")
        lines += _work(shrunk(case) if smoke else case, needs)
        lines += _commands(case)
    if bills:
        total = _Range(*map(sum, zip(*bills, strict=True)))
        lines += ["", f"GPU-hours in all: {total}. These rest on each case's `launch_minutes`, which is a guess."]
    return lines


def _launches(case: Case, needs: Collection[str], at_least: int) -> _Range:
    # A verdict on speed takes two launches. Logs, settings and answers take one.
    timed = any(name in needs for name in case.workloads)
    least, most = (max(count, at_least) for count in ((2, case.max_launches) if timed else (1, 1)))
    arms = len(case.serving_arms)
    # At worst, the arm under test is launched again beside each of the others.
    return _Range(least * arms, min(max(_LIKELY_LAUNCHES, least), most) * arms, most * max(arms, 2 * (arms - 1)))


def _heading(case: Case, launches: _Range) -> str:
    hardware, quick = case.hardware, len(case.arms) - len(case.serving_arms)
    how_many = f"{launches.least} to {launches.most}" if launches.least < launches.most else str(launches.most)
    return (
        f"{case.name} on {f'{hardware.nodes} nodes of ' if hardware.nodes > 1 else ''}"
        f"{f'{hardware.gpus} x ' if hardware.gpus else ''}{hardware.name}: "
        f"{how_many} launches{f', and {quick} that load no weights' if quick else ''}"
    )


def _work(case: Case, needs: Collection[str]) -> list[str]:
    return [
        *(f"  workload {name}: {workload}" for name, workload in case.workloads.items() if name in needs),
        *(f"  once for each arm: {task}" for task in case.tasks if task.name in needs),
    ]


def _commands(case: Case) -> list[str]:
    hardware = case.hardware
    gpus = [Gpu(f"GPU{n}", hardware.name, "", "") for n in range(hardware.gpus)]
    nodes = [Node(f"NODE{n}", f"NODE{n}", n == 0, hardware.nodes > 1, gpus) for n in range(hardware.nodes)]
    lines = []
    for name, arm in case.arms.items():
        if arm.url:
            lines.append(f"  {name}: attaches to {arm.url}")
            continue
        for member in members(arm, nodes, map(str, count(30000)), "tunegate-ID", Path(name)):
            command = msgspec.convert(redact(msgspec.to_builtins(member.record())), Command)
            label = name if len(arm.processes) == 1 else f"{name} ({command.role})"
            added = {key: value for key, value in command.env.items() if key.lower() != "no_proxy"}
            variables = [f"{key}={shlex.quote(value)}" for key, value in added.items()]
            lines.append(f"  {label}: {' '.join([*variables, shlex.join(command.argv)])}")
    return lines
