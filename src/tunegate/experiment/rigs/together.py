"""Has several arms serve a load at once, each in its own time slices."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from threading import Barrier

from tunegate.experiment.launching import Launcher, Stage
from tunegate.experiment.threads import side_by_side
from tunegate.hosts.slicing import SLICE_SECONDS, Lane, sliced


def serve_together(
    stage: Stage,
    weights: Mapping[Launcher, float],
    serve: Callable[[Launcher, Lane], None],
    *,
    seconds: float = SLICE_SECONDS,
    rest: float = 0,
    watching: bool = False,
) -> None:
    """An arm's share of the slices follows its weight. With a `rest` of 2, none runs for two thirds of the time."""
    barrier = Barrier(len(weights))

    def serve_in(lane: Lane, launcher: Launcher) -> None:
        try:
            with lane.running(weights[launcher]):
                serve(launcher, replace(lane, others=barrier))
        finally:
            barrier.abort()

    arms = [launcher.deployment.pids() for launcher in weights]
    # The last lane has no processes, so its slices are the rests.
    with sliced([*arms, []], seconds, watching=watching) as (*lanes, none), none.running(rest * sum(weights.values())):
        side_by_side([partial(serve_in, *pair) for pair in zip(lanes, weights, strict=True)], stage.cancelled)
