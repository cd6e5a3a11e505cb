"""The plots of the HTML page, as coordinates for its SVG."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from tunegate.claims.ranking import Race
from tunegate.model import roles
from tunegate.model.baselines import comparable_history
from tunegate.model.cases import Knob
from tunegate.model.records import series
from tunegate.report.document import Section

LEFT, RIGHT, TOP, BOTTOM = 52, 348, 10, 150
_MAX_POINTS = 200

Point = tuple[float, float]


@dataclass(frozen=True)
class Trace:
    name: str
    colour: int
    points: list[Point]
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


@dataclass
class _Chart:
    """A plot in its own units. With `categories`, x counts them from 1."""

    title: str
    x_label: str
    line: bool = False
    categories: Sequence[str] = ()
    points: dict[str, list[Point]] = field(default_factory=dict)
    bars: list[tuple[float, float, float]] = field(default_factory=list)


def _drawn(chart: _Chart) -> Plot:
    xs, ys = zip(*chain(*chart.points.values()), strict=True)
    y_ticks = _ticks(max(ys))
    if names := chart.categories:
        x_ticks = [(n + 1.0, name[:10]) for n, name in enumerate(names)][:: math.ceil(len(names) / 8)]
        start, end = 0.5, len(names) + 0.5
    else:
        x_ticks = _ticks(max(xs))
        start, end = 0, x_ticks[-1][0]

    def across(x: float) -> float:
        return round(LEFT + (x - start) / (end - start) * (RIGHT - LEFT), 1)

    def up(y: float) -> float:
        return round(BOTTOM - min(1, y / y_ticks[-1][0]) * (BOTTOM - TOP), 1)

    traces = []
    for colour, (name, points) in enumerate(chart.points.items()):
        if points:
            thinned = points[:: math.ceil(len(points) / _MAX_POINTS)]
            traces.append(Trace(name, colour % 6, [(across(x), up(y)) for x, y in thinned], chart.line))
    return Plot(
        chart.title,
        chart.x_label,
        traces,
        [(across(x), label) for x, label in x_ticks],
        [(up(y), label) for y, label in y_ticks],
        [(across(x), up(low), up(high)) for x, low, high in chart.bars],
    )


def _by_arm(section: Section) -> dict[str, list[Point]]:
    """Every arm, so that each keeps its colour in all plots."""
    return {arm: [] for arm in section.first_launches}


def _cumulative(values: Sequence[float]) -> list[Point]:
    steps = []
    for n, value in enumerate(sorted(values)):
        steps += [(value, n / len(values)), (value, (n + 1) / len(values))]
    return steps


def _of_workload(section: Section, workload: str) -> Iterator[_Chart]:
    dots, running = _by_arm(section), _by_arm(section)
    ttft: dict[str, list[float]] = defaultdict(list)
    tpot: dict[str, list[float]] = defaultdict(list)
    order: list[str] = []
    for launch in section.launches:
        for throughput in series([launch], launch.arm, workload, "output_throughput"):
            order.append(str(len(order) + 1))
            dots[launch.arm].append((len(order), throughput))
            measurement = launch.measurements[workload]
            ttft[launch.arm] += measurement.ttft_ms
            tpot[launch.arm] += measurement.tpot_ms
            running[launch.arm] = measurement.running
    yield _Chart(f"{workload}: output tok/s of each launch", "launch", categories=order, points=dots)
    for name, times in (("TTFT", ttft), ("TPOT", tpot)):
        shares = {arm: _cumulative(times[arm]) for arm in dots}
        yield _Chart(f"{workload}: share of requests within a {name}", "ms", line=True, points=shares)
    yield _Chart(f"{workload}: running requests, last launch", "seconds", line=True, points=running)


def _of_baseline(section: Section, workload: str) -> _Chart:
    dots: dict[str, list[Point]] = {"quoted": [], "measured": []}
    dates = []
    for revision in comparable_history(section.history):
        if throughput := revision.figure(roles.subject(list(revision.arms)), workload, "output_throughput"):
            dates.append(revision.date[:10])
            dots[revision.kind].append((len(dates), throughput))
    return _Chart(f"{workload}: baseline history, output tok/s", "refresh", categories=dates, points=dots)


def _of_capacity(section: Section, workload: str) -> Iterator[_Chart]:
    shares, rates = _by_arm(section), _by_arm(section)
    for launch in section.launches:
        if workload in launch.measurements and not launch.setback:
            for trial in launch.measurements[workload].trials:
                if not trial.client_saturated:
                    shares[launch.arm].append((trial.rate, trial.share_within_limits))
    yield _Chart(f"{workload}: share of requests within the limits", "requests a second", points=shares)
    for place, arm in enumerate(rates, 1):
        rates[arm] = [(place, rate) for rate in section.evidence.series(arm, workload, "max_request_rate")]
    yield _Chart(f"{workload}: max_request_rate of each launch", "arm", categories=list(rates), points=rates)


def _of_sweep(section: Section, knob: Knob) -> _Chart:
    values, bars = [], []
    dots: list[Point] = []
    for place, standing in enumerate(Race(knob, section.evidence, section.winner).standings().values(), 1):
        values.append(standing.value)
        if standing.ratio:
            dots.append((place, standing.ratio))
        if standing.low and standing.high:
            bars.append((float(place), standing.low, standing.high))
    title = f"sweep: share of the best {knob.metric.removeprefix('output_')}"
    return _Chart(title, knob.name, categories=values, points={"with its interval": dots}, bars=bars)


def plots(section: Section) -> list[Plot]:
    charts = []
    if knob := section.case.knob:
        charts.append(_of_sweep(section, knob))
    for workload in section.case.identity.workloads:
        charts += [*_of_workload(section, workload), _of_baseline(section, workload), *_of_capacity(section, workload)]
    return [_drawn(chart) for chart in charts if any(chart.points.values())]
