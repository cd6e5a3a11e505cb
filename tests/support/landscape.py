"""Sweeps on the simulated rig, with an engine whose figures are a function of its settings and its load."""

import math
import random
from unittest.mock import patch

from msgspec.structs import replace

from tests.support.scripted import load
from tests.support.simulation import SimulatedRig
from tunegate.engines.arguments import flags
from tunegate.model.metrics import per_device
from tunegate.model.records import Measurement, Setback

CRASH, BUSY = "crash", "busy"


def rig_for(engine, noise=0.003, seed=0, **world):
    """`engine` takes an arm's flags and variables, and a workload. It gives `load`'s arguments, CRASH or BUSY."""

    class Landscape(SimulatedRig):
        def run(self, block, progress, cancelled):
            for launch in super().run(block, progress, cancelled):
                arm = self.case.arms[launch.arm]
                given = {name: engine(flags(arm.args) | arm.env, self.case.workloads[name]) for name in block.workloads}
                if CRASH in given.values():
                    yield replace(launch, problems=["The engine exited."], setback=Setback.CRASH, scorings=[])
                elif BUSY in given.values():
                    yield replace(launch, problems=["A GPU was taken."], is_sites_fault=True, scorings=[])
                else:
                    draw = random.Random(f"{seed} {launch.arm} {launch.index}")
                    yield replace(
                        launch, measurements={name: self.served_with(name, given[name], draw) for name in given}
                    )

        def served_with(self, name, figures, draw):
            factor = math.exp(draw.gauss(0, noise))
            metrics = load(**figures | {"speed": figures["speed"] * factor})
            metrics["median_tpot_ms"] = figures.get("median_tpot_ms", 10) / factor
            metrics["p90_ttft_ms"] = metrics["median_ttft_ms"]
            if limit := self.case.workloads[name].goodput.get("ttft"):
                metrics["share_within_limits"] = float(metrics["median_ttft_ms"] <= limit)
                metrics["request_goodput"] = metrics["share_within_limits"] * metrics["request_throughput"]
            return Measurement(metrics=metrics | per_device(metrics, self.case.hardware.gpus or 1, self.case.price))

    def make(case, context, choice, slots, *_):
        return Landscape(case, context.run.case(case.name).path, {}, slots=slots, **world)

    return patch("tunegate.experiment.session.EngineRig", make)
