"""The record of what a case is measured with, by which a run is resumed or judged again."""

import re
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from tunegate.accuracy.asker import digest
from tunegate.engines import engine_named
from tunegate.hardware.leases import Lease
from tunegate.model.cases import Arm, Case
from tunegate.model.records import ArmIdentity, CaseRecord, Identity
from tunegate.readers.workloads import identities
from tunegate.store.records import as_stored
from tunegate.system.redaction import HIDDEN

# Stored digests leave out the values of exactly these variables, so this cannot follow the rules of redaction.
_LEFT_OUT = re.compile(
    r"(api[-_]?keys?|access[-_]?key|secret|password|passwd|credential)|((?<!bos)(?<!eos)(?<!per)[-_]token$)",
    re.IGNORECASE,
)


def describe(case: Case, slots: Sequence[Lease], cautions: Sequence[str] = ()) -> CaseRecord:
    lease = slots[0]
    device, count = lease.device() if lease.nodes else ("attached server", 0)
    arms, installs = {}, []
    for name, arm in case.arms.items():
        engine = engine_named(arm.engine)
        arms[name] = ArmIdentity(engine.name, engine.model_identity(arm))
        installs.append(engine.build_stamp(arm))
    record = CaseRecord(
        name=case.name,
        hardware=case.hardware,
        identity=Identity(device=device, device_count=count, arms=arms, workloads=identities(case.workloads)),
        fingerprint=digest([{name: _as_written(arm) for name, arm in case.arms.items()}, case.tasks, installs]),
        digests=digests(case),
        setups={name: setup_of(arm) for name, arm in case.arms.items()},
        hosts=[node.name for node in lease.nodes],
        gpu_uuids=[gpu.uuid for slot in slots for gpu in slot.gpus],
        driver=lease.gpus[0].driver if lease.gpus else "",
        cautions=list(cautions),
        knob=case.knob,
    )
    return as_stored(record)


def digests(case: Case) -> dict[str, str]:
    """Of the arms and tasks as they are written, and so the same on a machine that has no engine."""
    written: dict[str, object] = {f"arm {name}": _as_written(arm) for name, arm in case.arms.items()}
    written |= {f"task {task.name}": task for task in case.tasks}
    return {name: digest(_without_keys(msgspec.to_builtins(value))) for name, value in written.items()}


def setup_of(arm: Arm) -> str:
    return digest(_without_keys(_as_written(replace(arm, install=None))))


def _as_written(arm: Arm) -> object:
    """Stored digests of arms without a command do not have that field."""
    fields = msgspec.to_builtins(arm)
    if not arm.command:
        del fields["command"]
    return fields


def _without_keys(data: object) -> object:
    if isinstance(data, dict):
        return {name: HIDDEN if item and _LEFT_OUT.search(name) else _without_keys(item) for name, item in data.items()}
    return list(map(_without_keys, data)) if isinstance(data, list | tuple) else data
