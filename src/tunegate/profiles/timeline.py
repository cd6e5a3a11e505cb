"""Shares a trace's time out. Each moment counts once, so the parts add up to the time that passed."""

import heapq
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunegate.errors import InputError
from tunegate.model.profiles import Kind, TraceFacts
from tunegate.profiles.events import NO_LAUNCH, UNKNOWN_PHASE, Lane, Step, Tier, Trace, read_trace

_KINDS: dict[Tier, Kind] = {Tier.DEVICE: "device", Tier.HOST: "host", Tier.SPIN: "idle"}
_BETWEEN_OPERATORS, _NOTHING = "Python between operators", "nothing that the profiler sees"
_MAX_DEPTH, _MAX_PLACES = 24, 200_000
_FREE = -1
_STEPS = len(Tier)  # in place of a tier


class Place(NamedTuple):
    phase: str
    kind: Kind
    path: tuple[str, ...]  # the callers, and last what ran


class _Change(NamedTuple):
    """From this time on, a lane has this label."""

    time: float
    tier: int
    lane: int
    label: int


@dataclass(frozen=True)
class Profile:
    """Of one launch."""

    ms: dict[Place, float]
    tokens: dict[str, float]  # of its steps, by phase
    traces: list[TraceFacts]


def profile_in(path: Path) -> Profile:
    """From a trace, or from a folder with one for each rank. Ranks run side by side, so it takes their mean."""
    files = sorted(file for file in path.glob("*.json*") if file.is_file()) if path.is_dir() else [path]
    ranks = [_Timeline(read_trace(file)).profile() for file in files]
    # An engine's front end may leave a trace too, which has no steps.
    ranks = [rank for rank in ranks if rank.tokens] or [rank for rank in ranks if rank.ms]
    if not ranks:
        raise InputError(f"{path} holds no trace with operators or kernels.")
    ms: defaultdict[Place, float] = defaultdict(float)
    tokens: defaultdict[str, float] = defaultdict(float)
    for rank in ranks:
        for place, time in rank.ms.items():
            ms[place] += time / len(ranks)
        for phase, count in rank.tokens.items():
            tokens[phase] += count / len(ranks)
    return Profile(dict(ms), dict(tokens), [facts for rank in ranks for facts in rank.traces])


class _Timeline:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._names = trace, list(trace.names)
        self._step_starts = [step.start for step in trace.steps]
        self._places: list[Place] = []  # by label. The host's have no phase: theirs is that of the moment
        self._labels: dict[Place, int] = {}
        self._kernels_in_graphs = 0

    def profile(self) -> Profile:
        hosts = [lane for lane in self._trace.lanes.values() if lane.tier is not Tier.DEVICE]
        streams = [lane for lane in self._trace.lanes.values() if lane.tier is Tier.DEVICE]
        if not (hosts or streams or self._trace.steps):
            return Profile({}, {}, [])
        labels = [self._label_calls(lane) for lane in hosts]
        launches = _Launches(hosts, labels)
        changes = [_of_steps(self._trace.steps)]
        changes += [_of_thread(number, *pair) for number, pair in enumerate(zip(hosts, labels, strict=True))]
        changes += [self._of_stream(number, lane, launches) for number, lane in enumerate(streams)]
        ms = self._shared_out(heapq.merge(*changes), *self._window(hosts, streams))
        steps = [step for step in self._trace.steps if step.is_work]
        tokens: dict[str, float] = {}
        for step in steps:
            tokens[step.phase] = tokens.get(step.phase, 0) + step.tokens
        return Profile(ms, tokens, [self._facts(steps, streams)])

    def _window(self, hosts: list[Lane], streams: list[Lane]) -> tuple[float, float]:
        """The profiler runs before the first step and after the last, and a device lags behind its host."""
        if steps := self._trace.steps:
            return steps[0].start, max([steps[-1].end, *(max(lane.ends) for lane in streams)])
        return min(min(lane.starts) for lane in hosts + streams), max(max(lane.ends) for lane in hosts + streams)

    def _label(self, place: Place) -> int:
        if place not in self._labels:
            if len(self._places) == _MAX_PLACES:
                raise InputError(f"{self._trace.path} is over the limit of {_MAX_PLACES:,} different stacks.")
            self._labels[place] = len(self._places)
            self._places.append(place)
        return self._labels[place]

    def _phase_at(self, time: float) -> str:
        """What follows a step, such as its sampling, counts with it."""
        steps = self._trace.steps
        return steps[max(0, bisect_right(self._step_starts, time) - 1)].phase if steps else UNKNOWN_PHASE

    def _label_calls(self, lane: Lane) -> "array[int]":
        labels = array("i", [_FREE]) * len(lane.starts)
        callers: list[int] = []
        for event in _in_order(lane):
            while callers and lane.ends[callers[-1]] <= lane.starts[event]:
                callers.pop()
            path = self._places[labels[callers[-1]]].path[:_MAX_DEPTH] if callers else ()
            labels[event] = self._label(Place("", _KINDS[lane.tier], path + self._names[lane.names[event]]))
            callers.append(event)
        return labels

    def _of_stream(self, number: int, lane: Lane, launches: "_Launches") -> Iterator[_Change]:
        """A kernel belongs to the step that launched it, however late it runs."""
        phase, free_from = "", -np.inf
        for event in _in_order(lane):
            path: tuple[str, ...] = ()
            if launch := launches.find(lane.correlations[event]):
                phase = self._phase_at(launch[0])
                *callers, call = self._places[launch[1]].path
                is_replayed = "GraphLaunch" in call
                path = (*callers, "graph") if is_replayed else tuple(callers)
                self._kernels_in_graphs += is_replayed and lane.names[event] in self._trace.kernel_names
            # Without a launch, it goes with the kernel before it.
            place = Place(phase or self._phase_at(lane.starts[event]), "device", path + self._names[lane.names[event]])
            # One that starts before the last has ended only waits for it.
            if lane.ends[event] > (start := max(lane.starts[event], free_from)):
                free_from = lane.ends[event]
                yield _Change(start, Tier.DEVICE, number, self._label(place))
                yield _Change(free_from, Tier.DEVICE, number, _FREE)

    def _shared_out(self, changes: Iterator[_Change], now: float, end: float) -> dict[Place, float]:
        """Lanes of one tier that are busy together get equal shares."""
        busy: list[dict[int, int]] = [{} for _ in Tier]  # labels, by tier and lane
        in_a_step = self._label(Place("", "host", (_BETWEEN_OPERATORS,)))
        otherwise = outside = self._label(Place("", "idle", (_NOTHING,)))
        phase = self._phase_at(now)
        totals: defaultdict[tuple[str, int], float] = defaultdict(float)
        for time, tier, lane, label in changes:
            if (span := min(time, end) - now) > 0:
                running = busy[0] or busy[1] or busy[2] or {0: otherwise}
                for each in running.values():
                    totals[phase, each] += span / len(running)
                now += span
            if tier == _STEPS:
                phase = self._phase_at(time)
                otherwise = in_a_step if label != _FREE else outside
            elif label == _FREE:
                busy[tier].pop(lane, None)
            else:
                busy[tier][lane] = label
        ms: defaultdict[Place, float] = defaultdict(float)
        for (phase, label), microseconds in totals.items():
            place = self._places[label]
            ms[place._replace(phase=place.phase or phase)] += microseconds / 1000
        return dict(ms)

    def _facts(self, steps: list[Step], streams: list[Lane]) -> TraceFacts:
        kernels, microseconds = 0, 0.0
        for lane in streams:
            is_kernel = np.isin(lane.names, list(self._trace.kernel_names))
            kernels += int(is_kernel.sum())
            microseconds += float(np.subtract(lane.ends, lane.starts).sum(where=is_kernel))
        return TraceFacts(
            file=self._trace.path.name,
            steps=len(steps),
            mean_step_ms=fmean(step.end - step.start for step in steps) / 1000 if steps else None,
            kernels=kernels,
            kernels_in_graphs=self._kernels_in_graphs,
            kernel_ms=microseconds / 1000,
        )


class _Launches:
    """The host's calls that started something on a device, by their correlation."""

    def __init__(self, hosts: list[Lane], labels: list["array[int]"]) -> None:
        columns: list[list[NDArray[np.generic]]] = [[np.empty(0, kind)] for kind in "qdi"]
        for lane, own in zip(hosts, labels, strict=True):
            is_launch = np.asarray(lane.correlations) != NO_LAUNCH
            for column, values in zip(columns, (lane.correlations, lane.starts, own), strict=True):
                column.append(np.asarray(values)[is_launch])
        order = np.argsort(np.concatenate(columns[0]))
        self._correlations, self._times, self._labels = (np.concatenate(column)[order].data for column in columns)

    def find(self, correlation: int) -> tuple[float, int] | None:
        """Its time and its label."""
        place = bisect_right(self._correlations, correlation) - 1
        if place < 0 or self._correlations[place] != correlation:
            return None
        return self._times[place], self._labels[place]


def _in_order(lane: Lane) -> Iterator[int]:
    """A caller comes before what it calls."""
    return iter(np.lexsort((np.negative(lane.ends), np.asarray(lane.starts))).data)


def _of_thread(number: int, lane: Lane, labels: "array[int]") -> Iterator[_Change]:
    """The innermost call has the time."""
    callers: list[int] = []
    now = -np.inf

    def ending_by(time: float) -> Iterator[_Change]:
        nonlocal now
        while callers and lane.ends[callers[-1]] <= time:
            now = max(now, lane.ends[callers.pop()])  # rounding lets a call end just after its caller
            yield _Change(now, lane.tier, number, labels[callers[-1]] if callers else _FREE)

    for event in _in_order(lane):
        yield from ending_by(lane.starts[event])
        callers.append(event)
        yield _Change(lane.starts[event], lane.tier, number, labels[event])
    yield from ending_by(np.inf)


def _of_steps(steps: list[Step]) -> Iterator[_Change]:
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        yield _Change(step.start, _STEPS, 0, 0 if step.is_work else _FREE)
        yield _Change(min(step.end, following.start) if following else step.end, _STEPS, 0, _FREE)
