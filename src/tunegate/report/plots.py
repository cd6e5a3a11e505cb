"""The plots of the HTML page, as coordinates for its SVG."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tunegate.claims.ranking import Race
from tunegate.model.baselines import comparable_history
from tunegate.model.records import series
from tunegate.report.document import Section

LEFT, RIGHT, TOP, BOTTOM = 52, 348, 10, 150
_MAX_POINTS = 200

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Trace:
    name: str
    colour: int
    points: Points
    line: bool


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    traces: list[Trace]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    bars: list[tuple[float, float, float]]  # x, and the two ends


def _ticks(top: float) -> list[tuple[float, str]]:
    """From zero, in round steps, to at least `top`."""
    unit = 10 ** math.floor(math.log10(max(top, 1e-9) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if 5 * unit * factor >= top)
    return [(step * n, f"{step * n:,.6g}") for n in range(max(1, math.ceil(top / step)) + 1)]


def _plot(
    title: str,
    x_label: str,
    data: Mapping[str, Points],
    *,
    line: bool,
    categories: Sequence[str] = (),
    bars: Sequence[tuple[float, float, float]] = (),
) -> Iterator[Plot]:
    """With `categories`, x counts them from 1. Yields nothing if there are no points."""
    if not (points := [point for line in data.values() for point in line]):
        return
    y_ticks = _ticks(max(y for _, y in points))
    if categories:
        x_ticks = [(n + 1.0, name[:10]) for n, name in enumerate(categories)][:: math.ceil(len(categories) / 8)]
        start, end = 0.5, len(categories) + 0.5
    else:
        x_ticks = _ticks(max(x for x, _ in points))
        start, end = 0, x_ticks[-1][0]

    def across(x: float) -> float:
        return round(LEFT + (x - start) / (end - start) * (RIGHT - LEFT), 1)

    def up(y: float) -> float:
        return round(BOTTOM - min(1, y / y_ticks[-1][0]) * (BOTTOM - TOP), 1)

    traces = [
        Trace(
            name,
            colour % 6,
            [(across(x), up(y)) for x, y in line_points[:: math.ceil(len(line_points) / _MAX_POINTS)]],
            line,
        )
        for colour, (name, line_points) in enumerate(data.items())
        if line_points
    ]
    yield Plot(
        title,
        x_label,
        traces,
        [(across(x), label) for x, label in x_ticks],
        [(up(y), label) for y, label in y_ticks],
        [(across(x), up(low), up(high)) for x, low, high in bars],
    )


def _cumulative(values: Sequence[float]) -> Points:
    ordered = sorted(values)
    return [(value, (n + step) / len(ordered)) for n, value in enumerate(ordered) for step in (0, 1)]


def _of_workload(section: Section, workload: str) -> Iterator[Plot]:
    arms = list(section.first_launches)
    made = [launch for launch in section.launches if series([launch], launch.arm, workload, "output_throughput")]
    by_arm = {arm: [launch.measurements[workload] for launch in made if launch.arm == arm] for arm in arms}
    dots = {
        arm: [(n, x.measurements[workload].metrics["output_throughput"]) for n, x in enumerate(made, 1) if x.arm == arm]
        for arm in arms
    }
    order = [str(n + 1) for n in range(len(made))]
    yield from _plot(f"{workload}: output tok/s of each launch", "launch", dots, line=False, categories=order)
    for name in ("ttft", "tpot"):
        shares = {
            arm: _cumulative([x for m in measurements for x in getattr(m, f"{name}_ms")])
            for arm, measurements in by_arm.items()
        }
        yield from _plot(f"{workload}: share of requests within a {name.upper()}", "ms", shares, line=True)
    running = {arm: measurements[-1].running if measurements else [] for arm, measurements in by_arm.items()}
    yield from _plot(f"{workload}: running requests, last launch", "seconds", running, line=True)
    kept = [
        revision
        for revision in comparable_history(section.history)
        if "output_throughput" in revision.figures.get(workload, {})
    ]
    history = {
        kind: [(n, r.figures[workload]["output_throughput"]) for n, r in enumerate(kept, 1) if r.kind == kind]
        for kind in ("quoted", "measured")
    }
    dates = [revision.date[:10] for revision in kept]
    yield from _plot(f"{workload}: baseline history, output tok/s", "refresh", history, line=False, categories=dates)


def _of_capacity(section: Section, workload: str) -> Iterator[Plot]:
    shares: dict[str, list[tuple[float, float]]] = {arm: [] for arm in section.first_launches}
    for launch in section.launches:
        if workload in launch.measurements and not launch.setback:
            trials = [trial for trial in launch.measurements[workload].trials if not trial.client_saturated]
            shares[launch.arm] += [(trial.rate, trial.share_within_limits) for trial in trials]
    yield from _plot(f"{workload}: share of requests within the limits", "requests a second", shares, line=False)
    dots = {
        arm: [(place, rate) for rate in series(section.launches, arm, workload, "max_request_rate")]
        for place, arm in enumerate(shares, 1)
    }
    yield from _plot(f"{workload}: max_request_rate of each launch", "arm", dots, line=False, categories=list(shares))


def plots(section: Section) -> Iterator[Plot]:
    if knob := section.case.knob:
        ranked = list(Race(knob, section.evidence, section.winner).standings().values())
        yield from _plot(
            f"sweep: share of the best {knob.metric.removeprefix('output_')}",
            knob.name,
            {"with its interval": [(n, standing.ratio) for n, standing in enumerate(ranked, 1) if standing.ratio]},
            line=False,
            categories=[standing.value for standing in ranked],
            bars=[
                (n, standing.low, standing.high)
                for n, standing in enumerate(ranked, 1)
                if standing.low and standing.high
            ],
        )
    for workload in section.case.identity.workloads:
        yield from _of_workload(section, workload)
        yield from _of_capacity(section, workload)
