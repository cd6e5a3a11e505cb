"""All that happened in a run, and the one function that turns it into a verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from msgspec import Struct

from tunegate.model.baselines import Revision
from tunegate.model.findings import JudgedClaim, Verdict
from tunegate.model.specs import Rejudge, RunSpec, Smoke, command_for
from tunegate.model.versioned import Versioned
from tunegate.system.files import shown

Status = Literal["passed", "failed", "skipped", "xfailed"]
_NAMES_SHOWN = 3


class Outcome(Struct, kw_only=True, frozen=True):
    """How one test ended."""

    test: str
    status: Status
    message: str = ""  # why it was skipped, or failed otherwise than by a claim
    cause: str = ""  # the last line of pytest's traceback, if the message holds one
    mishap: Verdict | None = None  # what such a failure counts as, beside the claims
    reproduce: str = ""
    claims: list[JudgedClaim] = []
    asked: list[dict[str, Any]] = []  # the claims as values, to judge them again when later launches have come

    @property
    def summary(self) -> str:
        """The message, for where a traceback would be too long."""
        return self.cause or self.message.strip()

    @property
    def is_unjudged(self) -> bool:
        """It did not pass, for a reason that none of its claims shows."""
        return self.status != "passed" and (all(self.claims) or self.mishap is not None)


class RunRecord(Versioned, kw_only=True, frozen=True):
    max_bytes: ClassVar[int] = 2**30  # it holds both replies to every question that flipped

    started: str
    spec: RunSpec = RunSpec()
    tunegate_version: str
    commit: str = ""  # of the suite
    head_commit: str | None = None  # of what `gate measure` put under test. Empty if that was no git checkout
    finished: bool = False  # every selected test came to an end
    pending: list[str] = []  # tests that were selected, in any session of this run, and have not ended
    left_out: list[str] = []  # tests for the hardware that was asked for, which were deselected
    outcomes: list[Outcome] = []
    history: dict[str, list[Revision]] = {}  # by case: that of the baseline in use

    @property
    def command(self) -> str:
        return command_for(self.spec)

    @property
    def smoke(self) -> bool:
        return isinstance(self.spec.purpose, Smoke)

    @property
    def rejudged(self) -> str:
        """The run whose launches these are. Empty if they are its own."""
        return shown(Path(self.spec.purpose.source)) if isinstance(self.spec.purpose, Rejudge) else ""

    @property
    def claims(self) -> list[JudgedClaim]:
        return [claim for outcome in self.outcomes for claim in outcome.claims]

    @property
    def verdict(self) -> Verdict:
        return rule([self]).verdict

    def losses_of_speed(self) -> dict[str, JudgedClaim]:
        """A failed claim for each "CASE WORKLOAD" that has one."""
        return {f"{claim.case} {claim.workload}": claim for claim in self.claims if claim.is_a_loss_of_speed}


@dataclass(frozen=True)
class Ruling:
    """The printed verdict, the exit status, the report and the gate's answer are all read from this."""

    verdict: Verdict
    caveat: str  # follows the verdict wherever that is shown
    tally: str
    not_measured: str  # names the tests. Empty if there are none
    fails_pytest: bool  # outside strict mode, a skip does not
    objection: str  # why the gate does not accept a pass

    @property
    def headline(self) -> str:
        return f"{self.verdict}{self.caveat}"

    @property
    def passes_gate(self) -> bool:
        return self.verdict is Verdict.PASS and not self.objection

    @property
    def line(self) -> str:
        return f"Verdict: {self.headline} ({self.tally}). {self.not_measured}".strip()


def rule(runs: Sequence[RunRecord], *, crashes: int = 0, commit: str = "") -> Ruling:
    """`crashes` counts those of the runs' engines. `commit` is the one that the gate was asked about."""
    verdict = Verdict.worst(map(_verdict, runs))
    with_crashes = f", with {crashes} engine {'crash' if crashes == 1 else 'crashes'}" if crashes else ""
    objections = [_objection(run, commit) for run in runs if verdict is Verdict.PASS]
    return Ruling(
        verdict=verdict,
        caveat=with_crashes,
        tally=_tally(runs),
        not_measured=_not_measured(runs),
        fails_pytest=any(map(_fails_pytest, runs)),
        objection=next(filter(None, objections), ""),
    )


def _verdict(run: RunRecord) -> Verdict:
    verdicts = [Verdict.worst(claim.verdict for claim in run.claims)]
    if not run.finished:
        verdicts.append(Verdict.INVALID)
    if run.smoke:
        verdicts.append(Verdict.INCONCLUSIVE)
    for outcome in run.outcomes:
        if outcome.status == "failed" and outcome.is_unjudged:
            verdicts.append(outcome.mishap or Verdict.FAIL)
    return Verdict.worst(verdicts)


def _fails_pytest(run: RunRecord) -> bool:
    if run.spec.strict:
        return _verdict(run) is not Verdict.PASS
    return not run.finished or not all(run.claims) or any(outcome.status == "failed" for outcome in run.outcomes)


def _objection(run: RunRecord, commit: str) -> str:
    measured = run.commit if run.head_commit is None else run.head_commit
    if run.rejudged:
        return "The run judged stored launches, and measured nothing"
    if not run.spec.strict or any(outcome.is_unjudged for outcome in run.outcomes):
        return "The run was not strict"
    if run.left_out:
        return f"The run left tests out: {_test_names(run.left_out)}"
    if commit and measured and measured != commit:
        return f"The run is of commit {measured[:10]}, not {commit[:10]}"
    return ""


def _tally(runs: Sequence[RunRecord]) -> str:
    counts = Counter(str(claim.verdict) for run in runs for claim in run.claims)
    parts = []
    if not counts:
        # A run that was stopped may hold blocks.
        parts.append("nothing was measured" if all(run.finished for run in runs) else "no claim was judged")
    counts.update("not judged" for run in runs for outcome in run.outcomes if outcome.is_unjudged)
    if counts:
        parts.append(", ".join(f"{count} {name}" for name, count in counts.items()))
    if not all(run.finished for run in runs):
        parts.append("a run did not finish")
    if any(run.smoke for run in runs):
        parts.append("a smoke run, which judges no speed")
    return "; ".join([*parts, *(f"judged again from {run.rejudged}" for run in runs if run.rejudged)])


def _not_measured(runs: Sequence[RunRecord]) -> str:
    tests = [
        outcome.test for run in runs for outcome in run.outcomes if outcome.is_unjudged and outcome.status != "failed"
    ]
    tests += [test for run in runs for test in run.pending]
    return f"Not measured: {_test_names(tests)}." if tests else ""


def _test_names(tests: Sequence[str]) -> str:
    names = ", ".join(test.partition("::")[2] or test for test in tests[:_NAMES_SHOWN])
    return f"{names} and {len(tests) - _NAMES_SHOWN} more" if len(tests) > _NAMES_SHOWN else names
