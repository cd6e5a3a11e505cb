"""Run folders made without an engine."""

from tests.support import fakes
from tests.support.simulation import simulated
from tunegate.model.builds import Build
from tunegate.model.outcomes import Outcome
from tunegate.model.specs import RunSpec


def run_folder(parent, tuned=200, control=100, *, noise=0.001, log="tuned it\n", strict=True, case=None, **world):
    figures = {arm: {"load": {"output_throughput": x}} for arm, x in (("control", control), ("tuned", tuned))}
    with simulated(case or fakes.case(), figures, parent, noise=noise, logs={"tuned": log}, **world) as (
        experiment,
        claims,
    ):
        run = experiment.loop.context.run
        run.start(RunSpec(words=["-m", "cpu"], marker="cpu", strict=strict))
        experiment.tuned["load"].gains(at_least=0.2)
        experiment.tuned.logs("(?P<line>tuned.*)")
    outcomes = [
        Outcome(test="t.py::t", status="passed" if c else "failed", reproduce="pytest t.py", claims=[c]) for c in claims
    ]
    run.update(finished=True, outcomes=outcomes)
    return run


def nights(parent, speeds, first=0):
    """A run for each pair of the tuned arm's and the control's speed. Night N has the build vN and the commit cN."""
    runs = []
    for night, (tuned, control) in enumerate(speeds, first):
        builds = dict.fromkeys(("control", "tuned"), Build(source="/engine", version=f"v{night}"))
        runs.append(run_folder(parent, tuned, control, seed=night, builds=builds))
        runs[-1].update(started=f"2026-03-{night + 1:02}T02:00:00.000+00:00", commit=f"c{night}")
    return runs
