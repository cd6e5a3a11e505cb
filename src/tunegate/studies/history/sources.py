"""Gathers series from run folders and files."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from statistics import median

import msgspec

from tunegate.errors import InputError
from tunegate.model import roles
from tunegate.model.metrics import HEADLINES
from tunegate.model.records import CaseRecord, Launch, series
from tunegate.model.series import Point, Reading, Series
from tunegate.readers.series import Columns, check_not_versions, read_series, shown_time
from tunegate.store.runs import Run

_SANE = (1e-30, 1e30)


def read_sources(paths: Sequence[Path], columns: Columns) -> list[Reading]:
    """Each is a file, a run folder, or a folder of run folders. What two of them hold counts once."""
    readings: list[Reading] = []
    groups = [group for path in dict.fromkeys(paths) for group in _groups_in(path, columns)]
    check_not_versions(chain.from_iterable(groups))
    if len(groups) == 1:
        return groups[0]
    seen: set[tuple[str, str, float]] = set()
    for group in groups:
        readings += [reading for reading in group if _identity(reading) not in seen]
        seen.update(map(_identity, group))
    return readings


def _identity(reading: Reading) -> tuple[str, str, float]:
    return reading.series, reading.point.time, reading.point.value


def _groups_in(path: Path, columns: Columns) -> list[list[Reading]]:
    if not path.is_dir():
        return [read_series(path, columns)]
    runs = [Run(path)] if Run(path).exists() else Run.all_in(path)
    if not runs:
        raise InputError(f"{path} is no run folder, and holds none.")
    return [list(readings_of(run)) for run in runs]


def readings_of(run: Run) -> Iterator[Reading]:
    """One for each arm, workload and metric: the median of its valid launches."""
    record = run.record()
    if record.smoke or record.rejudged:
        return
    try:
        started = datetime.fromisoformat(record.started)
    except ValueError as error:
        raise InputError(f"{run.path} is damaged: {record.started[:40]!r} is no date.") from error
    commit = record.head_commit or record.commit
    for folder in run.cases():
        case, launches = folder.record(), [launch for launch in folder.launches() if not launch.problems]
        arms = [arm for arm in case.identity.arms if not roles.is_live_twin(arm)]
        for arm in arms:
            arm_launches = [launch for launch in launches if launch.arm == arm]
            for workload, metric, value, setup in _figures(case, arm_launches):
                stem = f"{case.hardware.name}/{case.name}/{workload}/{metric}"
                build = arm_launches[0].build.label if arm_launches[0].build else arm_launches[0].version
                point = Point(started.timestamp(), shown_time(started), float(f"{value:.6g}"), commit, build)
                control = "" if roles.reference(arms) in ("", arm) else f"{stem}/{roles.reference(arms)}"
                yield Reading(f"{stem}/{arm}", point, setup, control)


def _figures(case: CaseRecord, launches: Sequence[Launch]) -> Iterator[tuple[str, str, float, str]]:
    if not launches:
        return
    identity, arm = case.identity, launches[0].arm
    machine = (identity.device, identity.device_count, identity.arms[arm], identity.metric_definitions)
    for name, workload in identity.workloads.items():
        for metric in HEADLINES:
            if values := series(launches, arm, name, metric):
                # Its repr leaves out the defaults, so that a new field starts no new series.
                yield name, metric, median(values), _digest([*machine, repr(workload)])
    for launch in launches:
        for task, evaluation in launch.evaluations.items():
            if not evaluation.problems and any(answer.expected for answer in evaluation.answers):
                yield task, "accuracy", evaluation.accuracy, _digest([*machine, evaluation.protocol])


def _digest(value: object) -> str:
    return f"setup-{hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:8]}"


def in_series(readings: Iterable[Reading]) -> tuple[list[Series], int]:
    """Also how many readings had no figure. Names that differ only in letter case are one."""
    groups: dict[str, dict[str, list[Reading]]] = defaultdict(lambda: defaultdict(list))
    empty = 0
    for reading in readings:
        if _SANE[0] < reading.point.value < _SANE[1]:
            groups[reading.series.casefold()][reading.setup].append(reading)
        else:
            empty += 1
    all_series = []
    for setups in groups.values():
        ordered = sorted(setups.values(), key=lambda of_setup: min(reading.point.order for reading in of_setup))
        for number, of_setup in enumerate(ordered, 1):
            # The first keeps its name when a second one turns up.
            suffix = f" ({of_setup[0].setup or number})" if number > 1 else ""
            points = sorted((reading.point for reading in of_setup), key=lambda point: point.order)
            control = of_setup[-1].control or _control_by_name(of_setup[0].series)
            all_series.append(
                Series(name=of_setup[0].series + suffix, points=points, control=control and control + suffix)
            )
    return all_series, empty


def _control_by_name(name: str) -> str:
    control = re.sub(r"(?<![A-Za-z])tuned(?![A-Za-z])", "control", name, flags=re.IGNORECASE)
    return "" if control == name else control
