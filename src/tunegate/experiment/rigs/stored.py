"""The rig that judges a stored run again. It copies the launches that still stand for the case, and runs nothing."""

import shutil
from collections.abc import Callable, Collection, Generator, Sequence
from pathlib import Path
from threading import Event

from msgspec.structs import replace

from tunegate.errors import InputError
from tunegate.experiment.rigs import Bench, Obstacles
from tunegate.experiment.rigs.describing import changed_parts, edits_since, tasks_of
from tunegate.model.blocks import Block
from tunegate.model.cases import Case
from tunegate.model.metrics import per_device
from tunegate.model.reasons import NothingLaunched
from tunegate.model.records import CaseRecord, Identity, Launch
from tunegate.readers.workloads import identities
from tunegate.store.runs import Run
from tunegate.system.files import shown


class StoredRig:
    def __init__(self, case: Case, source: Run, target: Run) -> None:
        self._case, self._run = case, source
        self._source, self._target = source.case(case.name), target.case(case.name)

    def check(self, parts: Collection[str]) -> Obstacles:
        return Obstacles()

    def extend(self, case: Case) -> None:
        self._case = case

    def preview(self, known: CaseRecord) -> CaseRecord:
        return known

    def changes_since(self, launches: Sequence[Launch]) -> list[str]:
        return []  # only those that still stand were copied

    def hold(self, known: CaseRecord | None) -> Bench:
        case, run = self._case, shown(self._run.path)
        identity = Identity(device="", device_count=0, arms={}, workloads=identities(case.workloads))
        if not self._source.record_path.exists():
            record = CaseRecord(name=case.name, hardware=case.hardware, identity=identity)
            return Bench(record, 0, NothingLaunched(run, case.name, was_measured=False))
        record = self._source.record()
        if record.hardware != case.hardware:
            return Bench(record, 0, NothingLaunched(run, case.name, had_other_hardware=True))
        record = replace(record, price=case.price)
        launches, parts = self._source.launches(), changed_parts(record, identity, tasks_of(case))
        changed, standing = [], []
        for name, arm in case.arms.items():
            if edits := edits_since([launch for launch in launches if launch.arm == name], arm):
                changed.append(f"{name} ({'; '.join(edits)})")
            else:
                standing.append(name)
        if known is None:
            self._copy(launches, standing, parts, set_aside=False)
            self._copy(self._source.set_aside(), standing, parts, set_aside=True)
        return Bench(record, 0, NothingLaunched(run, case.name, changed=[*changed, *parts]))

    def run(self, block: Block, progress: Callable[[str], None], cancelled: Event) -> Generator[Launch]:
        raise AssertionError("a bench without slots is given no block")

    def release(self) -> None:
        pass

    def _priced(self, metrics: dict[str, float]) -> dict[str, float]:
        """At today's price."""
        devices = metrics.get("devices") or self._case.hardware.devices
        unpriced = {name: value for name, value in metrics.items() if name != "cost_per_million_tokens"}
        return unpriced | per_device(metrics, devices, self._case.price)

    def _copy(self, launches: list[Launch], arms: list[str], changed_parts: list[str], *, set_aside: bool) -> None:
        for launch in launches:
            if launch.arm not in arms:
                continue
            measurements = {}
            for name, work in launch.measurements.items():
                if name not in changed_parts:
                    rounds = list(map(self._priced, work.rounds))
                    measurements[name] = replace(work, metrics=self._priced(work.metrics), rounds=rounds)
            evaluations = {name: work for name, work in launch.evaluations.items() if name not in changed_parts}
            scorings = [each for each in launch.scorings if each.writer in arms and each.workload in measurements]
            standing = replace(launch, measurements=measurements, evaluations=evaluations, scorings=scorings)
            self._target.add(standing, set_aside=set_aside)
            for log in launch.logs:
                if Path(log).name != log:
                    raise InputError(f"{shown(self._source.path)} names a log outside itself: {log}.")
                # A claim about a log that is gone says so.
                if (self._source.path / log).is_file():
                    shutil.copyfile(self._source.path / log, self._target.path / log)
