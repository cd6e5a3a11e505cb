"""Launches drawn from a table of figures, in place of an engine. Everything above a launch is the real code."""

import math
import random
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tunegate.experiment import schedule
from tunegate.experiment.arms import Experiment
from tunegate.launch.gpus import Gpu
from tunegate.launch.leases import Lease, Node
from tunegate.records import Launch, Measurement
from tunegate.runs import Run, now


@contextmanager
def simulated(case, figures, folder, *, noise=0.015, seed=0, baselines=None, logs=None, settings=None, answers=None):
    """`figures` is by arm, workload and metric; the others are by arm. Yields the experiment and its claims."""
    draw, claims = random.Random(seed), []

    def launch(case, name, workloads, tasks, lease, folder, progress):
        index = folder.next_index(name)
        (folder.path / f"{name}-{index}.log").write_text((logs or {}).get(name, ""))
        measurements = {
            workload: Measurement(metrics={m: x * math.exp(draw.gauss(0, noise)) for m, x in metrics.items()})
            for workload, metrics in figures.get(name, {}).items()
        }
        return Launch(
            arm=name,
            index=index,
            started=now(),
            engine=case.arms[name].engine,
            logs=[f"{name}-{index}.log"],
            settings=(settings or {}).get(name, {"arm": name}),
            measurements=measurements,
            evaluations={task: answers[name] for task in tasks if name in (answers or {})},
        )

    gpus = [Gpu(f"GPU-{n}", f"NVIDIA {case.hardware.name.upper()}", "580", "") for n in range(case.hardware.gpus)]
    lease = Lease([Node(f"node{n}", gpus=gpus) for n in range(case.hardware.nodes)])
    run = Run.new(Path(folder))
    with (
        mock.patch.multiple(schedule, launch_arm=launch, accuracy=mock.Mock()),
        mock.patch.multiple(schedule.leases, survey=lambda _: [], lease=lambda *_: lease),
        mock.patch.object(Lease, "check_idle"),
        mock.patch("tunegate.engines.base.Engine.prepare"),
        mock.patch("os.fsync"),
    ):
        launches = schedule.Schedule(case, schedule.Context(run, baselines, on_claim=claims.append))
        try:
            yield Experiment(launches), claims
        finally:
            launches.release()


def calls_of(module):
    """Each test of a module, once for each of its parameter sets: a name and a function of the experiment."""
    for name, test in vars(module).items():
        if not name.startswith("test_"):
            continue
        combinations = [{}]
        for mark in getattr(test, "pytestmark", ()):
            if mark.name == "parametrize":
                names, values = mark.args
                rows = [{names: v} if isinstance(names, str) else dict(zip(names, v, strict=True)) for v in values]
                combinations = [old | row for old in combinations for row in rows]
        for arguments in combinations:
            yield " ".join([name, *map(str, arguments.values())]), lambda case, t=test, a=arguments: t(case, **a)
