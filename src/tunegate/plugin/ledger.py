"""The outcomes of a run's tests, over all of its sessions, and the tests that are still to end."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from tunegate.model.outcomes import Outcome, RunRecord

_WORST_LAST = ("passed", "skipped", "xfailed", "failed")
# A run that stopped without a list of its tests. Only a session that narrows nothing can finish it.
_UNKNOWN_TESTS = "the tests of the first session"


class Ledger:
    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._earlier: dict[str, Outcome] = {}
        self._pending: dict[str, None] = {}
        self.current: dict[str, Outcome] = {}
        self.left_out: set[str] = set()

    def resume(self, record: RunRecord, *, is_narrowed: bool, is_collected: Callable[[str], bool]) -> None:
        """An outcome stands until its test runs again, and a file's fault until the file is collected whole."""
        self._pending |= dict.fromkeys(record.pending or ([] if record.finished else [_UNKNOWN_TESTS]))
        if not is_narrowed:
            self._pending.pop(_UNKNOWN_TESTS, None)
        self.left_out.update(record.left_out)
        for outcome in record.outcomes:
            if "::" in outcome.test or is_narrowed or not is_collected(outcome.test):
                is_forbidden = self._strict and outcome.status in ("skipped", "xfailed")
                self._earlier[outcome.test] = replace(outcome, status="failed") if is_forbidden else outcome

    def select(self, tests: Iterable[str]) -> None:
        self._pending |= dict.fromkeys(tests)

    def knows(self, test: str) -> bool:
        return test in self._earlier

    def note(self, new: Outcome) -> None:
        """A test may report several times: in each phase, and again after a crash or a rerun. The worst stands."""
        if not (old := self.current.get(new.test)):
            self.current[new.test] = new
            return
        worst = max(old, new, key=lambda outcome: _WORST_LAST.index(outcome.status))
        further = [pair for pair in zip(new.claims, new.asked, strict=True) if pair[0] not in old.claims]
        self.current[new.test] = replace(
            worst,
            message=worst.message or old.message or new.message,
            mishap=old.mishap or new.mishap,
            claims=[*old.claims, *(claim for claim, _ in further)],
            asked=[*old.asked, *(asked for _, asked in further)],
        )

    def overturn(self, outcome: Outcome) -> None:
        self.current[outcome.test] = outcome

    def end(self, test: str) -> None:
        self._pending.pop(test, None)
        if test not in self.current:
            self._earlier.pop(test, None)

    @property
    def outcomes(self) -> list[Outcome]:
        merged = self._earlier | self.current
        for test, earlier in self._earlier.items():
            # Skipping a test does not undo what it has shown.
            if merged[test].status == "skipped" and earlier.status in ("failed", "xfailed"):
                merged[test] = earlier
        return list(merged.values())

    @property
    def is_complete(self) -> bool:
        return not self._pending

    def fields(self) -> dict[str, Any]:
        """Of the run's record."""
        outcomes = self.outcomes
        left_out = sorted(self.left_out - {outcome.test for outcome in outcomes})
        return {"outcomes": outcomes, "pending": list(self._pending), "left_out": left_out}
