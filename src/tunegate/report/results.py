"""A judged claim as users get it, in a test and as JSON: flat, whatever the shape of its finding."""

from typing import Any

import msgspec
from msgspec.structs import asdict

from tunegate.model.findings import JudgedClaim, LogLines, Ratio
from tunegate.report.claims import flips, notes

_STRUCTURE = {"finding", "step", "type"}
_PUT_IN_WORDS = {"verb", "predicate", "reasons", "per_block", "is_of_ratios", "line", "throttling", "log_paths"}


class Result(JudgedClaim, frozen=True):
    """What a claim's method gives a test. It has the fields of every finding, blank where they do not apply."""

    def __getattr__(self, name: str) -> Any:
        blanks = {"difference": None} | asdict(Ratio(verdict=self.verdict)) | asdict(LogLines(verdict=self.verdict))
        fields = blanks | asdict(self.figures) | asdict(self.finding) | {"notes": notes(self), "flips": flips(self)}
        if name not in fields:
            raise AttributeError(f"A claim's result has no attribute {name!r}.")
        return fields[name]


def result_of(judged: JudgedClaim) -> Result:
    return Result(**asdict(judged))


def as_json(claim: JudgedClaim) -> dict[str, Any]:
    """Keys that do not apply are left out, except `metric`."""
    stored = msgspec.to_builtins(claim)
    finding = stored["finding"]
    keys = {"metric": ""} | stored | finding.get("step", {}) | finding | {"statement": claim.statement}
    if claim.reason:
        keys["reason"] = msgspec.to_builtins(claim.reason)
    if words := notes(claim):
        keys["notes"] = words
    return {name: value for name, value in keys.items() if name not in _STRUCTURE | _PUT_IN_WORDS}
