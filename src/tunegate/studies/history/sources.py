"""Gathers readings from run folders and files."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain
from operator import attrgetter
from pathlib import Path
from statistics import median

import msgspec

from tunegate.errors import InputError
from tunegate.model import roles
from tunegate.model.fields import require
from tunegate.model.history import Gaps, Unseen
from tunegate.model.metrics import HEADLINES
from tunegate.model.records import CaseRecord, Launch, series
from tunegate.model.series import Point, Reading
from tunegate.readers.dates import shown_time
from tunegate.readers.series import Columns, check_not_versions, read_series
from tunegate.store.runs import Run

# A suite's case is one thing under its name, and an edit to it should show as a shift. These names say nothing.
_COMMANDS_CASES = ("ab", "sweep", "bisect")
_identity = attrgetter("series", "point.time", "point.value", "others")


def read_sources(paths: Sequence[Path], columns: Columns, gaps: Gaps | None = None) -> list[Reading]:
    """Each is a file, a run folder, or a folder of run folders. What two of them hold counts once.

    What is left out is noted in `gaps`. Without a place for that note, a damaged run is an error.
    """
    notes: Gaps = {} if gaps is None else gaps
    groups: list[list[Reading]] = []
    for path in dict.fromkeys(paths):
        if not path.is_dir():
            groups.append(read_series(path, columns, notes))
            continue
        for run in _runs_in(path):
            try:
                groups.append(list(readings_of(run, notes)))
            except InputError as error:
                if gaps is None:
                    raise
                notes.setdefault(Unseen.DAMAGED, []).append(str(error))
    check_not_versions(chain.from_iterable(groups))
    if len(groups) == 1:
        return groups[0]
    readings: list[Reading] = []
    seen: set[tuple[object, ...]] = set()
    for group in groups:
        readings += [reading for reading in group if _identity(reading) not in seen]
        seen.update(map(_identity, group))
    return readings


def _runs_in(path: Path) -> list[Run]:
    """A run that has lost its own record counts too, so that it is named as damaged."""
    if Run(path).exists():
        return [Run(path)]
    folders = sorted({record.parent for record in path.glob("*/run.json")})
    require(folders, f"{path} is no run folder, and holds none.")
    folders += sorted({record.parents[1] for record in path.glob("*/*/case.json")} - {*folders})
    return list(map(Run, folders))


def readings_of(run: Run, gaps: Gaps | None = None) -> Iterator[Reading]:
    """One for each arm, workload and metric: the median of its valid launches."""
    record = run.record()
    cases = [] if record.smoke or record.rejudged else run.cases()
    if not cases and gaps is not None:
        gaps.setdefault(Unseen.NOT_A_NIGHT, []).append(run.path.name)
    try:
        started = datetime.fromisoformat(record.started)
    except ValueError as error:
        raise InputError(f"{run.path} is damaged: {record.started[:40]!r} is no date.") from error
    seconds, commit = started.timestamp(), record.head_commit or record.commit
    for folder in cases:
        case, launches = folder.record(), [launch.in_first_round() for launch in folder.launches()]
        arms = [arm for arm in case.identity.arms if not roles.is_live_twin(arm)]
        asked = _arms_asked_for(arms, launches) if case.name in _COMMANDS_CASES else []
        for arm in arms:
            arm_launches = [launch for launch in launches if launch.arm == arm]
            arm_launches.sort(key=lambda launch: bool(launch.problems))
            for workload, metric, value, setup in _figures(case, arm_launches, asked):
                stem = f"{case.hardware.name}/{case.name}/{workload}/{metric}"
                build = arm_launches[0].build.label if arm_launches[0].build else ""
                point = Point(seconds, shown_time(started), float(f"{value or 0:.6g}"), commit, build, seconds)
                if value is None:
                    point.blank = "failed"
                control = "" if roles.reference(arms) in ("", arm) else f"{stem}/{roles.reference(arms)}"
                yield Reading(f"{stem}/{arm}", point, setup, control)


def _arms_asked_for(arms: Sequence[str], launches: Sequence[Launch]) -> list[str]:
    """The same for all arms of a run, so that each series finds its control."""
    by_arm = {}
    for launch in sorted(launches, key=lambda launch: not launch.problems):
        by_arm[launch.arm] = _digest(launch.over_time())
    return list(dict.fromkeys(by_arm[arm] for arm in arms if arm in by_arm))


def _figures(
    case: CaseRecord, launches: Sequence[Launch], asked: Sequence[str]
) -> Iterator[tuple[str, str, float | None, str]]:
    """None stands for work that was tried, and of which no launch was valid."""
    if not launches:
        return
    identity, arm = case.identity, launches[0].arm
    machine = (identity.device, identity.device_count, identity.arms[arm], identity.metric_definitions, *asked)
    started = [launch for launch in launches if not launch.problems]
    for name, workload in identity.workloads.items():
        # Its repr leaves out the defaults, so that a new field starts no new series.
        setup = _digest([*machine, repr(workload)])
        was_tried = not started or any(name in launch.measurements for launch in launches)
        for metric in dict.fromkeys((*HEADLINES, workload.speed_metric)):
            if values := series(launches, arm, name, metric):
                yield name, metric, median(values), setup
            elif metric == workload.speed_metric and was_tried:
                yield name, metric, None, setup
    for launch in started:
        for task, evaluation in launch.evaluations.items():
            if any(answer.expected for answer in evaluation.answers):
                accuracy = None if evaluation.problems else evaluation.accuracy
                yield task, "accuracy", accuracy, _digest([*machine, evaluation.protocol])


def _digest(value: object) -> str:
    return f"setup-{hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:8]}"
