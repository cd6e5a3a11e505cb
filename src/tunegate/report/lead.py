"""What every report starts with: the verdict and, unless it is a pass, the one claim that matters and what to run."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from tunegate.model.cases import MAX_LAUNCHES
from tunegate.model.findings import JudgedClaim, Verdict
from tunegate.model.outcomes import Outcome, Ruling, RunRecord
from tunegate.report.claims import figures, sentence
from tunegate.report.terminal import printable
from tunegate.store.runs import Run, ruling_on
from tunegate.system.files import shown

_OPENINGS = {Verdict.FAIL: "Failed", Verdict.INVALID: "Not measured rightly", Verdict.INCONCLUSIVE: "Undecided"}
_MAX_REASON = 600


@dataclass(frozen=True)
class Lead:
    ruling: Ruling
    reasons: Sequence[str] = ()
    next_command: str = ""

    def advice(self) -> list[str]:
        lines = [*self.reasons, f"Next: {self.next_command}"] if self.next_command else self.reasons
        return list(map(printable, lines))

    def lines(self) -> list[str]:
        return [printable(self.ruling.line), *self.advice()]


def lead(runs: Sequence[Run], commit: str = "") -> Lead:
    """With a `commit` it is for the gate's comment, whose reader does not have the run folder."""
    ruling = ruling_on(runs, commit)
    if ruling.verdict is Verdict.PASS:
        return Lead(ruling)
    records = {run: run.record() for run in runs}
    deciding = [
        (run, outcome, claim)
        for run, record in records.items()
        for outcome in record.outcomes
        for claim in outcome.claims
        if claim.verdict is ruling.verdict
    ]
    if deciding:
        run, outcome, claim = max(deciding, key=lambda entry: _weight(entry[2]))
        again = outcome.reproduce or records[run].command
        return Lead(ruling, _about(claim), again if commit else _to_look_into(run, claim) or again)
    for run, record in records.items():
        if record.verdict is ruling.verdict:
            return Lead(ruling, *_without_a_claim(run, record, is_at_hand=not commit))
    return Lead(ruling)


def _weight(claim: JudgedClaim) -> tuple[bool, float]:
    """A setting that is not in effect explains a loss of speed, and a large loss matters more than a small one."""
    ratio = claim.ratio or 1
    return claim.kind in ("log", "setting", "launch"), max(ratio, 1 / ratio)


def _about(claim: JudgedClaim) -> list[str]:
    lines = [f"{_OPENINGS[claim.verdict]}: {claim.case}: {sentence(claim)}"]
    details = [figures(claim), *claim.differences[:1]]
    if claim.verdict is not Verdict.FAIL or not figures(claim):
        details += claim.notes[:1]
    return [*lines, *(f"  {detail[:_MAX_REASON]}" for detail in details if detail)]


def _to_look_into(run: Run, claim: JudgedClaim) -> str:
    """Empty where running it again is the next step."""
    folder = run.case(claim.case)
    if claim.verdict is Verdict.INVALID:
        logs = [folder.path / log for launch in folder.spoiled() for log in launch.logs]
        return shlex.join(["less", shown(logs[-1])] if logs else ["tunegate", "report", shown(run.path)])
    if claim.verdict is Verdict.INCONCLUSIVE:
        return _with_more_blocks(run, claim)
    has_two_arms = len({launch.arm for launch in folder.launches()}) > 1
    return shlex.join(["tunegate", "explain" if has_two_arms else "report", shown(run.path)])


def _with_more_blocks(run: Run, claim: JudgedClaim) -> str:
    record = run.record()
    if any("budget" in note for note in claim.notes[:1]):
        return _resuming(run, record)
    if record.command.startswith("tunegate ab ") and "--launches" in record.command and claim.launches < MAX_LAUNCHES:
        return _resuming(run, record, "launches")
    return ""


def _resuming(run: Run, record: RunRecord, limit: str = "budget") -> str:
    """Its own command, without the options that name its folder, or the `limit` that stopped it."""
    option = "--tunegate-" if record.command.startswith("pytest") else "--"
    dropped = {f"{option}{name}" for name in ("run", "resume", limit)}
    words, kept = iter(shlex.split(record.command)), []
    for word in words:
        if word in dropped:
            next(words, None)
        elif word.partition("=")[0] not in dropped:
            kept.append(word)
    return shlex.join([*kept, f"{option}resume={shown(run.path)}"])


def _without_a_claim(run: Run, record: RunRecord, *, is_at_hand: bool) -> tuple[list[str], str]:
    unjudged = sorted(
        (outcome for outcome in record.outcomes if outcome.is_unjudged), key=lambda outcome: outcome.status != "failed"
    )
    if record.smoke and not any(outcome.status == "failed" for outcome in unjudged):
        return [], record.command.replace(" --tunegate-smoke", "")
    if not record.finished:
        return ["The run did not finish."], _resuming(run, record) if is_at_hand else record.command
    if not unjudged:
        return ["No test made a claim."], f"{record.command} --collect-only"
    return [_why(unjudged[0])], _after(unjudged[0], record)


def _why(outcome: Outcome) -> str:
    cause = outcome.message.strip().splitlines()[-1:] or [outcome.test]
    return f"{outcome.status.capitalize()}: {cause[0][:_MAX_REASON]}"


def _after(outcome: Outcome, record: RunRecord) -> str:
    words = shlex.split(record.command)
    if "-m" in words[:-1] and (outcome.status == "skipped" or outcome.mishap is Verdict.INVALID):
        return shlex.join(["tunegate", "doctor", "-m", words[words.index("-m") + 1]])
    return outcome.reproduce or record.command
