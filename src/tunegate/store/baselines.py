"""Stored launches to compare against: finding them, and checking that they fit."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from tunegate.errors import StorageError, UnavailableError
from tunegate.model.baselines import Baseline, Demand, Demands
from tunegate.model.records import CaseRecord, Identity
from tunegate.store.records import read_record, write_record
from tunegate.store.runs import CaseFolder
from tunegate.system.files import shown

_DEMANDS = "demands.json"


def path_of(folder: Path, hardware: str, case: str) -> Path:
    return folder / hardware / f"{case}.json"


def load(path: Path) -> Baseline | None:
    if not path.exists():
        return None
    return read_record(path, Baseline, "Restore it from git, or delete it and run `tunegate baseline refresh`.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """For reading baselines and writing them back. The folder is kept in git, so the lock leaves nothing in it."""
    path, is_new = folder / ".lock", not folder.exists()
    try:
        while (file := _take(path)) is None:
            pass
    except OSError as error:
        raise StorageError(f"Cannot write in {shown(folder)}: {error.strerror}.") from error
    try:
        yield
    finally:
        with suppress(OSError):  # a folder that holds a baseline stays
            path.unlink()
            if is_new:
                folder.rmdir()
        os.close(file)


def _take(path: Path) -> int | None:
    """None if the last holder removed the file meanwhile, since a lock on that one keeps nobody out."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except FileNotFoundError:
        return None
    fcntl.flock(file, fcntl.LOCK_EX)
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(file), path.stat()):
            return file
    os.close(file)
    return None


def demands_in(folder: CaseFolder) -> list[Demand]:
    path = folder.path / _DEMANDS
    if not path.exists():
        return []
    return read_record(path, Demands).demands


def note_demands(folder: CaseFolder, demands: Sequence[Demand]) -> None:
    """So that a refresh knows what a baseline from this run would be asked."""
    distinct = dict.fromkeys([*demands_in(folder), *demands])
    write_record(folder.path / _DEMANDS, Demands(demands=list(distinct)))


def mismatches(baseline: Baseline, run: Identity) -> list[str]:
    """Why a run cannot be compared with a baseline. Arms and workloads that only one has do not matter."""
    stored = baseline.identity
    device = stored.device
    if baseline.quoted and (device in ("CPU", "GPU") or device.lower() in run.device.lower()):
        device = run.device  # a publication names only the family
    facts: list[tuple[str, object, object]] = [
        ("device", device, run.device),
        ("device count", stored.device_count or run.device_count, run.device_count),
        ("metric definitions", stored.metric_definitions, run.metric_definitions),
    ]
    for name in sorted(stored.arms.keys() & run.arms.keys()):
        facts.append((f"engine of {name}", stored.arms[name].engine, run.arms[name].engine))
        facts.append((f"model of {name}", stored.arms[name].model, run.arms[name].model))
    for name in sorted(stored.workloads.keys() & run.workloads.keys()):
        today = asdict(run.workloads[name])
        for field, value in asdict(stored.workloads[name]).items():
            facts.append((f"{name}'s {field}", value, today[field]))
    return [f"{what} is {there!r} there and {here!r} here" for what, there, here in facts if there != here]


def for_case(folder: Path | None, case: CaseRecord) -> Baseline:
    """The baseline that a run can be held to."""
    path = path_of(folder or Path(), case.hardware.name, case.name)
    refresh = f"tunegate baseline refresh -m {case.hardware.name}"
    baseline = load(path) if folder else None
    if baseline is None:
        raise UnavailableError(f"There is no baseline at {shown(path)}. To make one from this run: {refresh}")
    # A case without a device has no launches either, so nothing of it could be compared wrongly.
    if case.identity.device and (differences := mismatches(baseline, case.identity)):
        raise UnavailableError(
            f"{shown(path)} is not comparable: {'; '.join(differences)}. Keep this machine's baselines in "
            f"another folder with TUNEGATE_BASELINES, or start afresh with: {refresh} --replace"
        )
    return baseline
