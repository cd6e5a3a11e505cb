"""The outcomes of a run's tests, over all of its sessions, and the tests that are still to end."""

from collections.abc import Callable

from msgspec.structs import replace

from tunegate.model.outcomes import Outcome, RunRecord

_WORST_LAST = ("passed", "skipped", "xfailed", "failed")


class Ledger:
    def __init__(self) -> None:
        self.earlier: dict[str, Outcome] = {}  # of the run's earlier sessions
        self.current: dict[str, Outcome] = {}
        self.pending: dict[str, None] = {}  # a set that keeps its order
        self.left_out: set[str] = set()

    def resume(self, record: RunRecord, *, strict: bool, stands: Callable[[str], bool]) -> None:
        """`stands` says whether an entry of the record still counts."""
        self.pending |= dict.fromkeys(filter(stands, record.pending))
        self.left_out.update(record.left_out)
        for outcome in record.outcomes:
            if strict and outcome.status in ("skipped", "xfailed"):
                outcome = replace(outcome, status="failed")
            if stands(outcome.test):
                self.earlier[outcome.test] = outcome

    def note(self, new: Outcome) -> None:
        """A test may report several times: in each phase, and again after a crash or a rerun. The worst stands."""
        old = self.current.setdefault(new.test, new)
        worst = max(old, new, key=lambda outcome: _WORST_LAST.index(outcome.status))
        worded = max(worst, old, new, key=lambda outcome: bool(outcome.message))
        claims, asked = list(old.claims), list(old.asked)
        for claim, as_asked in zip(new.claims, new.asked, strict=True):
            if claim not in old.claims:
                claims.append(claim)
                asked.append(as_asked)
        worst = replace(worst, message=worded.message, cause=worded.cause, mishap=old.mishap or new.mishap)
        self.current[new.test] = replace(worst, claims=claims, asked=asked)

    def revise(self, old: Outcome, new: Outcome) -> None:
        """It stays with the session that it is from."""
        for outcomes in (self.earlier, self.current):
            if outcomes.get(old.test) is old:
                outcomes[old.test] = new

    def end(self, test: str) -> None:
        self.pending.pop(test, None)
        if test not in self.current:
            self.earlier.pop(test, None)

    def outcomes(self) -> dict[str, Outcome]:
        merged = self.earlier | self.current
        for test, earlier in self.earlier.items():
            # Skipping a test does not undo what it has shown.
            if merged[test].status == "skipped" and earlier.status in ("failed", "xfailed"):
                merged[test] = earlier
        return merged
