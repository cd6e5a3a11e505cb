"""A rig that draws launches from a table of figures. Everything above the rig is the real code."""

import math
import random
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import asdict, replace

from tunegate.claims.repeats import Repeats
from tunegate.experiment.arms import Experiment
from tunegate.experiment.loop import Context, Loop
from tunegate.experiment.rigs import Bench, Obstacles
from tunegate.experiment.rigs.describing import changes_since, describe, describe_arm
from tunegate.hosts.base import Node
from tunegate.hosts.gpus import Gpu
from tunegate.hosts.leases import Lease
from tunegate.load.rounds import combined
from tunegate.model.outcomes import RunRecord
from tunegate.model.records import Launch, Measurement, Setback
from tunegate.model.replies import ScoredReply, Scoring
from tunegate.report.results import result_of
from tunegate.stats.rounds import rounds_for
from tunegate.store import revisions
from tunegate.store.runs import Run, now


@dataclass(frozen=True)
class Timing:
    start: float  # seconds
    within: float  # the noise of a round, on top of its launch's


class SimulatedRig:
    """`figures` is by arm, workload and metric; `logs`, `settings`, `answers` and `builds` are by arm.

    `noise` is a deviation or a function that draws a logarithm. `machine` gives the speed of a slot at its nth launch.
    `crashes` has pairs of arm and index. A log is text, or a function of the index.
    With `timing`, loads take the time that their throughput gives them, and are repeated in rounds.
    """

    def __init__(self, case, folder, figures, *, noise=0.015, seed=0, machine=None, slots=1, rig="turns", **given):
        self.case, self.folder, self.figures, self.slots, self.rig = case, folder, figures, slots, rig
        self.seed, self.noise, self.machine = seed, noise, machine or (lambda slot, nth: 1)
        self.logs, self.settings, self.answers, self.crashes = (
            given.pop(name, None) or {} for name in ("logs", "settings", "answers", "crashes")
        )
        self.builds, self.timing = given.pop("builds", {}), given.pop("timing", None)
        assert not given
        self.launched, self.served = Counter(), set()

    def check(self, parts):
        return Obstacles()

    def extend(self, case):
        self.case = case

    def preview(self, known):
        return self.hold(known).record

    def changes_since(self, launches):
        return changes_since(launches, self.case, self.builds.get(launches[0].arm))

    def hold(self, known):
        hardware = self.case.hardware
        gpus = [Gpu(f"GPU-{n}", f"NVIDIA {hardware.name.upper()}", "580", "") for n in range(hardware.gpus)]
        lease = Lease([Node(f"node{n}", gpus=gpus) for n in range(hardware.nodes)])
        return Bench(describe(self.case, [lease]), self.slots)

    def release(self):
        pass

    def run(self, block, progress, cancelled):
        rounds = {}
        for position, start in enumerate(block.starts):
            arm, index = start.arm, start.index
            assert index < 200, "a claim stays open for ever"
            log = self.logs.get(arm, "")
            (self.folder / f"{arm}-{index}.log").write_text(log(index) if callable(log) else log)
            crashed = (arm, index) in self.crashes
            serves = not (crashed or self.case.arms[arm].resolve_only)
            record = describe_arm(self.case, arm, self.builds.get(arm))
            self.served.add(arm)
            measurements, seconds = (
                self.measure(arm, index, block.slot) if serves else {},
                60 * self.case.launch_minutes,
            )
            if self.timing and serves:
                measurements, seconds = self.in_rounds(block, start, measurements, rounds)
            yield Launch(
                **asdict(replace(record, settings=self.settings.get(arm, {"arm": arm}))),
                arm=arm,
                index=index,
                block=block.number,
                position=position,
                slot=block.slot,
                rig=self.rig,
                started=now(),
                seconds=seconds,
                logs=[f"{arm}-{index}.log"],
                measurements=measurements,
                evaluations={task: self.answers[arm] for task in start.tasks if serves},
                scorings=[
                    Scoring(workload=workload, writer=writer, replies=[ScoredReply(digest=writer, gaps=[0.0])])
                    for workload in block.workloads
                    for writer in start.scores
                    if serves and writer in self.served
                ],
                problems=["The engine exited with status 1."] if crashed else [],
                setback=Setback.CRASH if crashed else None,
                is_try=block.is_try,
            )

    def in_rounds(self, block, start, measurements, rounds):
        """The block's first launch fills `rounds`."""
        durations = {}
        for name in block.workloads:
            load = self.case.workloads[name]
            durations[name] = load.num_prompts * load.output_len / measurements[name].metrics["output_throughput"]
        rounds.update(rounds or rounds_for(self.timing.start, durations, block.proportions))
        draw = random.Random(f"{self.seed} {start.arm} {start.index} rounds")

        def one_round(name):
            metrics = measurements[name].metrics
            drawn = {key: value * math.exp(draw.gauss(0, self.timing.within)) for key, value in metrics.items()}
            return Measurement(metrics=drawn | {"duration": durations[name]})

        measured = {name: combined([one_round(name) for _ in range(count)]) for name, count in rounds.items()}
        return measured, self.timing.start + sum(count * durations[name] for name, count in rounds.items())

    def measure(self, arm, index, slot):
        if arm not in self.figures:
            return {}
        # Seeded for each launch, since slots run in threads.
        draw, speed = random.Random(f"{self.seed} {arm} {index}"), self.machine(slot, self.launched[slot])
        self.launched[slot] += 1

        def drawn(metric, value):
            noise = self.noise(draw) if callable(self.noise) else draw.gauss(0, self.noise)
            return value * math.exp(noise) * (1 / speed if metric.endswith("_ms") else speed)

        return {
            workload: Measurement(metrics={metric: drawn(metric, value) for metric, value in metrics.items()})
            for workload, metrics in self.figures[arm].items()
        }


class SimulatedExperiment(Experiment):
    """It also gives a test the loop and the rig that it was made of, and each claim with its result."""

    def __init__(self, loop, rig, for_baseline, asked):
        super().__init__(loop, for_baseline=for_baseline)
        self.loop, self.rig, self.asked = loop, rig, asked


@contextmanager
def simulated(case, figures, folder, *, baselines=None, deadline=None, planner=None, run=None, **world):
    """Yields the experiment, and the list that its judged claims go into."""
    for_baseline = world.pop("for_baseline", False)
    claims, run = [], run or Run.new(Path(folder))
    asked = []

    def note(claim, judged):
        claims.append(result_of(judged))
        asked.append((claim, judged))

    context = Context(run, baselines, deadline, on_judged=note)
    rig = SimulatedRig(case, run.case(case.name).path, figures, **world)
    loop = Loop(case, context, rig, planner=planner)
    try:
        yield SimulatedExperiment(loop, rig, for_baseline, asked), claims
    finally:
        loop.release()


def launches_of(experiment):
    return experiment.loop.evidence().history


def order_of(experiment):
    """The blocks, as the first letters of their arms."""
    blocks = {}
    for launch in launches_of(experiment):
        blocks[launch.block] = blocks.get(launch.block, "") + launch.arm[0]
    return " ".join(blocks.values())


def baseline_of(experiment, blocks):
    loop = experiment.loop
    loop.settle([Repeats(arms=loop.usable_arms(), count=blocks)])
    run = RunRecord(started="2026", tunegate_version="", finished=True)
    return revisions.from_run(run, loop.evidence().case, list(launches_of(experiment)), None, "")


def speeds(**arms):
    return {arm: {"load": {"output_throughput": value}} for arm, value in arms.items()}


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
        marks = [mark for mark in getattr(test, "pytestmark", ()) if mark.name == "needs"]
        for arguments in combinations:
            call = partial(_call, test, arguments)
            call.needs = {name for mark in marks for name in mark.args} | {arguments.get("workload")}
            yield " ".join([name, *map(str, arguments.values())]), call


def _call(test, arguments, case):
    return test(case, **arguments)
