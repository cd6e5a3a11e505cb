"""Stored launches to compare against: finding them, and checking that they fit."""

from dataclasses import asdict
from pathlib import Path

from tunegate.errors import UnavailableError
from tunegate.files import shown
from tunegate.model.records import (
    Baseline,
    CaseRecord,
    Identity,
)
from tunegate.versioned import read_record


def path_of(folder: Path, hardware: str, case: str) -> Path:
    return folder / hardware / f"{case}.json"


def load(path: Path) -> Baseline | None:
    if not path.exists():
        return None
    return read_record(path, Baseline, "Restore it from git, or delete it and run `tunegate baseline refresh`.")


def mismatches(baseline: Baseline, run: Identity) -> list[str]:
    """Why a run cannot be compared with a baseline. Arms and workloads that only one has do not matter."""
    stored = baseline.identity
    anywhere = baseline.quoted and stored.device in ("CPU", "GPU")
    family = anywhere or (baseline.quoted and stored.device.lower() in run.device.lower())
    pairs: dict[str, tuple[object, object]] = {
        "device": (run.device if family else stored.device, run.device),
        "device count": (stored.device_count or run.device_count, run.device_count),
        "metric definitions": (stored.metric_definitions, run.metric_definitions),
    }
    for name in sorted(stored.arms.keys() & run.arms.keys()):
        pairs[f"engine of {name}"] = stored.arms[name].engine, run.arms[name].engine
        pairs[f"model of {name}"] = stored.arms[name].model, run.arms[name].model
    for name in sorted(stored.workloads.keys() & run.workloads.keys()):
        new = asdict(run.workloads[name])
        pairs |= {f"{name}'s {key}": (old, new[key]) for key, old in asdict(stored.workloads[name]).items()}
    return [f"{what} is {old!r} there and {new!r} here" for what, (old, new) in pairs.items() if old != new]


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
