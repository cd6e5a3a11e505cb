"""Upgrades records of format 1 as they are read. No other module knows that format, and the files stay as they are.

Each step changes one record's plain JSON in place. Format 1 gained keys over time, so any but the first ones may be
absent. A resumed run holds files of both formats, so a step cannot count on the format of the files beside its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tunegate.model.versioned import FORMAT, Versioned

Json = dict[str, Any]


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
    pass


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
