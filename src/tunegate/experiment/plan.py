"""What a case would launch, without starting anything."""

import shlex
from collections.abc import Collection
from itertools import count
from pathlib import Path

from tunegate.experiment.commands import members
from tunegate.hardware.leases import Node
from tunegate.model.cases import Case


def plan(case: Case, needs: Collection[str], at_least: int = 0) -> list[str]:
    hardware = case.hardware
    several = hardware.nodes > 1
    nodes = [Node(f"NODE{n}", f"NODE{n}", n == 0, several) for n in range(hardware.nodes)]
    workloads = [name for name in case.workloads if name in needs]
    serving, quick = len(case.serving_arms), len(case.arms) - len(case.serving_arms)
    # A verdict on speed takes two launches. Logs, settings and answers take one.
    least, most = (max(each, at_least) for each in ((2, case.max_launches) if workloads else (1, 1)))
    likely = min(max(5, least), most)
    minutes = [each * serving * case.launch_minutes for each in (least, likely, most)]
    lines = [
        f"{case.name} on {f'{hardware.nodes} nodes of ' if several else ''}"
        f"{f'{hardware.gpus} x ' if hardware.gpus else ''}{hardware.name}: "
        f"{least * serving} to {most * serving} launches{f', and {quick} that load no weights' if quick else ''}",
        "  time: {:.3g} to {:.3g} minutes, and about {:.3g} on a quiet machine".format(*minutes[::2], minutes[1]),
        *(f"  workload {name}: {case.workloads[name]}" for name in workloads),
        *(f"  once for each arm: {task}" for task in case.tasks if task.name in needs),
    ]
    for name, arm in case.arms.items():
        if arm.url:
            lines.append(f"  {name}: attaches to {arm.url}")
            continue
        for member in members(arm, nodes, map(str, count(30000)), "tunegate-ID", Path(name)):
            command = member.record()
            label = name if len(arm.processes) == 1 else f"{name} ({command.role})"
            own = {key: value for key, value in command.env.items() if key.lower() != "no_proxy"}
            variables = [f"{key}={shlex.quote(value)}" for key, value in own.items()]
            lines.append(f"  {label}: {' '.join([*variables, shlex.join(command.argv)])}")
    return lines
