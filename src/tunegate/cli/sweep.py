"""`tunegate sweep`: measure the values of some knobs, over some loads."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from tunegate.cli import launching as shared
from tunegate.cli.running import Asked, with_run_options
from tunegate.cli.sweeping import Sweep, rank, trace
from tunegate.cli.traffic import Fields, main_metric
from tunegate.cli.vary import MAX_COMBINATIONS, grids_of, workloads_over
from tunegate.errors import UnavailableError
from tunegate.model.cases import MAX_LAUNCHES, Knob, Task
from tunegate.model.fields import require
from tunegate.model.metrics import REPLY_DISTANCE

_BLOCKS, _BLOCKS_FOR_LOADS_ALONE = 5, 3


@with_run_options
def command(
    *,
    vary: Annotated[
        list[str],
        Option(help="-ub=32,64, NAME=1..8, a switch alone, or a field of the load: max_concurrency=1,4. Repeat it."),
    ],
    search: Annotated[
        int | None, Option(min=1, max=MAX_COMBINATIONS, metavar="N", help="Try at most N combinations, and not all.")
    ] = None,
    setup: shared.Setup,
    traffic: Fields,
    warmup: shared.Warmup = None,
    task: shared.TaskName = None,
    questions: shared.Questions = 500,
    cost: Annotated[str | None, Option(help="A loss that a value may have, as reply_distance=0.03.")] = None,
    metric: shared.Metric = None,
    launches: Annotated[
        int | None,
        Option(
            min=2, max=MAX_LAUNCHES, help="The most blocks for the race, and again to confirm its leader. Default: 5."
        ),
    ] = None,
    seed: Annotated[int, Option(help="For the order of launches, and for a search's choices.")] = 0,
    asked: Asked,
) -> None:
    """Launch every combination of the values, or search among them, and confirm the winner."""
    grid, loads = grids_of(vary)
    workloads = workloads_over(loads, traffic, warmup)
    metrics = {main_metric(workload, metric) for workload in workloads.values()}
    require(len(metrics) == 1, f"These loads are judged by {' and '.join(sorted(metrics))}. Choose one with --metric.")
    first, *others = workloads
    knob = Knob(" ".join(grid.knobs), {}, first, metrics.pop(), _reply_loss(cost), task or "", others)
    asked.check_cost(knob.metric, setup)
    tasks = [Task(task, n=questions)] if task else []
    sweep = Sweep(setup, grid, loads, workloads, knob, tasks, launches or _BLOCKS, seed, asked)
    if search:
        try:
            from tunegate.cli import searching
        except ModuleNotFoundError as error:
            raise UnavailableError("--search needs scikit-learn: pip install 'tunegate[search]'") from error
        searching.search(sweep, search)
    elif not grid.knobs and loads.size > 1:
        require(not task, "--task compares the answers of a knob's values, and only the load varies here.")
        trace(replace(sweep, limit=launches or _BLOCKS_FOR_LOADS_ALONE))
    else:
        require(
            2 <= grid.size <= MAX_COMBINATIONS,
            f"A sweep takes from 2 to {MAX_COMBINATIONS} combinations of values. To try some of more, add --search N.",
        )
        rank(sweep)


def _reply_loss(cost: str | None) -> float:
    if cost is None:
        return 0
    metric, size = shared.cost_in(cost)
    require(metric == REPLY_DISTANCE and 0 < size < 1, f"A sweep's --cost is {REPLY_DISTANCE}=SIZE, between 0 and 1.")
    return size
