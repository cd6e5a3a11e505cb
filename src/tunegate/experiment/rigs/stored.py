"""The rig that judges a stored run again. It copies the launches that still stand for the case, and runs nothing."""

import re
import shutil
from collections.abc import Callable, Collection, Generator
from itertools import count
from pathlib import Path
from threading import Event

from msgspec.structs import replace

from tunegate.engines import engine_named
from tunegate.engines.arguments import flags
from tunegate.errors import InputError
from tunegate.experiment.commands import Member, members
from tunegate.experiment.rigs import Bench, Obstacles
from tunegate.experiment.rigs.describing import digests
from tunegate.hardware.leases import Node
from tunegate.model.blocks import Block
from tunegate.model.cases import Arm, Case, Task
from tunegate.model.reasons import NothingLaunched
from tunegate.model.records import CaseRecord, Command, Identity, Launch
from tunegate.readers.workloads import identities
from tunegate.store.runs import Run
from tunegate.system.files import shown
from tunegate.system.redaction import HIDDEN

# An absolute path, a placeholder for an address, or a secret.
_DIFFERS_BY_SITE = re.compile(rf'(?:^|[ "])/|\{{[a-z]\w*\.\w+\}}|{HIDDEN}')


class StoredRig:
    def __init__(self, case: Case, source: Run, target: Run) -> None:
        self._case, self._run = case, source
        self._source, self._target = source.case(case.name), target.case(case.name)

    def check(self, parts: Collection[str]) -> Obstacles:
        return Obstacles()

    def preview(self, known: CaseRecord) -> CaseRecord:
        return known

    def hold(self, known: CaseRecord | None) -> Bench:
        case, run = self._case, shown(self._run.path)
        if not self._source.record_path.exists():
            identity = Identity(device="", device_count=0, arms={}, workloads=identities(case.workloads))
            record = CaseRecord(name=case.name, hardware=case.hardware, identity=identity, fingerprint="")
            return Bench(record, 0, NothingLaunched(run, case.name, was_measured=False))
        record = self._source.record()
        arms, parts = self._changed_arms(record), self._changed_parts(record)
        if known is None:
            self._copy(arms, parts)
        is_elsewhere = record.hardware != case.hardware
        reason = NothingLaunched(run, case.name, had_other_hardware=is_elsewhere, changed=[*arms, *parts])
        return Bench(record, 0, reason)

    def run(self, block: Block, progress: Callable[[str], None], cancelled: Event) -> Generator[Launch]:
        raise AssertionError("a bench without slots is given no block")

    def release(self) -> None:
        pass

    def _changed_arms(self, record: CaseRecord) -> list[str]:
        if record.hardware != self._case.hardware:
            return list(record.identity.arms)
        if record.digests:
            today = digests(self._case)
            return [arm for arm in self._case.arms if record.digests.get(f"arm {arm}") != today[f"arm {arm}"]]
        launches = {launch.arm: launch for launch in self._source.launches()}
        return [
            name
            for name, arm in self._case.arms.items()
            if name in launches and not _was_started_as(arm, launches[name], record)
        ]

    def _changed_parts(self, record: CaseRecord) -> list[str]:
        case, today = self._case, digests(self._case)
        stored = record.identity.workloads
        changed = [name for name, workload in identities(case.workloads).items() if stored.get(name) != workload]
        for task in case.tasks:
            key = f"task {task.name}"
            same = record.digests.get(key) == today[key] if record.digests else self._was_asked_as(task)
            if not same:
                changed.append(task.name)
        return changed

    def _was_asked_as(self, task: Task) -> bool:
        """A run without digests shows only how many questions it asked. The drift probe's are fixed."""
        asked = [launch.evaluations[task.name] for launch in self._source.launches() if task.name in launch.evaluations]
        return task.name == "drift" or all(
            len(evaluation.answers) == task.n or evaluation.problems for evaluation in asked
        )

    def _copy(self, changed_arms: Collection[str], changed_parts: Collection[str]) -> None:
        stored = [(launch, False) for launch in self._source.launches()]
        stored += [(launch, True) for launch in self._source.set_aside()]
        for launch, set_aside in stored:
            if launch.arm in changed_arms or launch.arm not in self._case.arms:
                continue
            measurements = {name: work for name, work in launch.measurements.items() if name not in changed_parts}
            evaluations = {name: work for name, work in launch.evaluations.items() if name not in changed_parts}
            self._target.add(replace(launch, measurements=measurements, evaluations=evaluations), set_aside=set_aside)
            for log in launch.logs:
                if Path(log).name != log:
                    raise InputError(f"{shown(self._source.path)} names a log outside itself: {log}.")
                # A claim about a log that is gone says so.
                if (self._source.path / log).is_file():
                    shutil.copyfile(self._source.path / log, self._target.path / log)


def _was_started_as(arm: Arm, launch: Launch, record: CaseRecord) -> bool:
    """For a run without digests, by its commands. Paths, addresses and secrets differ by site, and are left out."""
    engine, identity = engine_named(arm.engine), record.identity.arms[launch.arm]
    if (identity.engine, identity.model) != (engine.name, engine.model_identity(arm)):
        return False
    if arm.url or launch.attached:
        return arm.url == launch.install
    *prefix, program = launch.install.split(" ")
    own_path = arm.install if arm.install and "/" in arm.install else None
    if " ".join(prefix) != " ".join(arm.prefix) or (
        own_path and not program.startswith(str(Path(own_path).absolute()))
    ):
        return False
    if any(name.startswith("env.") and name.removeprefix("env.") not in arm.env for name in launch.settings):
        return False
    nodes = [Node(f"node{number}") for number in range(record.hardware.nodes)]
    today = members(arm, nodes, map(str, count(1)), "", Path())
    if len(today) != len(launch.commands):
        return False
    return all(_is_same_command(arm, member, command) for member, command in zip(today, launch.commands, strict=True))


def _is_same_command(arm: Arm, member: Member, command: Command) -> bool:
    now, then = flags(member.spec.argv), flags(command.argv)
    # A container's or Slurm's own flags stand before the engine's in the stored command.
    wrapped = arm.prefix or "srun" in command.argv
    if now.keys() - then.keys() or (then.keys() - now.keys() and not wrapped):
        return False
    written = {**flags([*arm.args, *member.process.args]), **arm.env, **member.process.env}
    written["TUNEGATE_TUNINGS"] = member.spec.env.get("TUNEGATE_TUNINGS")
    stored = {**then, **command.env}
    return all(
        value == stored.get(name) or _DIFFERS_BY_SITE.search(f"{value} {stored.get(name)}")
        for name, value in written.items()
    )
