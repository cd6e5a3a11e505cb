"""Upgrades records of format 1 as they are read. No other module knows that format, and the files stay as they are.

Each step changes one record's plain JSON in place. Format 1 gained keys over time, so any but the first ones may be
absent. A resumed run holds files of both formats, so a step cannot count on the format of the files beside its own.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tunegate.model.versioned import FORMAT, Versioned

Json = dict[str, Any]

_TOO_NOISY = re.compile(r"Too noisy to tell in (\d+) blocks\. Quieten the machine, or widen the tolerance\.")
_UNSETTLED = re.compile(r"(\d+) blocks did not settle it\. Raise --launches, and resume\.")


@dataclass(frozen=True)
class Migration:
    kind: type[Versioned]
    records: dict[Path, Json]  # those that are read together, such as a case's launches

    def upgraded(self, path: Path) -> Json:
        record = self.records[path]
        if step := _STEPS.get(self.kind.__name__):
            try:
                step(record, path)
            except KeyError as error:
                raise msgspec.ValidationError(f"it lacks the key {error}") from error
            except (AttributeError, IndexError, TypeError, ValueError) as error:
                raise msgspec.ValidationError(f"a value is of the wrong kind ({error})") from error
        return record | {"format": FORMAT}


def _run(run: Json, path: Path) -> None:
    for outcome in run.get("outcomes", []):
        for claim in outcome.get("claims", []):
            _claim(claim)


def _claim(claim: Json) -> None:
    """One flat record held the claim and all that was found, and its first note said why there was no verdict."""
    finding = claim | {"type": _shape(claim)}
    if "control" in claim:
        finding.setdefault("against", "control")
    if claim["verdict"] in ("inconclusive", "invalid") and claim.get("notes"):
        first, *rest = claim["notes"]
        finding |= {"reasons": [_reason(first)], "notes": rest}
    if claim.get("winner") and claim["kind"] == "bisect":
        finding |= {"type": "Culprit", "step": finding.copy()}
    claim["finding"], claim["predicate"] = finding, claim["statement"].removeprefix("is ")
    if claim["predicate"] != claim["statement"]:
        claim["verb"] = "is"


def _shape(claim: Json) -> str:
    if claim["kind"] == "log":
        return "LogLines"
    if claim["kind"] == "sweep" and claim.get("winner"):
        return "Winner"
    return "Score" if "difference" in claim else "Ratio"


def _reason(note: str) -> Json:
    if note == "The time budget is spent: another whole block would not fit.":
        return {"type": "OutOfBudget"}
    if noisy := _TOO_NOISY.fullmatch(note):
        return {"type": "AtBlockLimit", "blocks": int(noisy[1])}
    if unsettled := _UNSETTLED.fullmatch(note):
        return {"type": "UnfinishedSearch", "blocks": int(unsettled[1])}
    return {"type": "Other", "text": note}


def _case(case: Json, path: Path) -> None:
    pass


def _launch(launch: Json, path: Path) -> None:
    pass


def _baseline(baseline: Json, path: Path) -> None:
    pass


_STEPS: dict[str, Callable[[Json, Path], None]] = {
    "RunRecord": _run,
    "CaseRecord": _case,
    "Launch": _launch,
    "Baseline": _baseline,
}
