"""Claims about an arm's answers to one task. Each arm answers once, and answers do not depend on the block."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import ClassVar

from msgspec.structs import replace

from tunegate.claims.base import Claim, Open, holds
from tunegate.claims.evidence import Evidence
from tunegate.errors import InputError, InvalidError, UnavailableError
from tunegate.model.findings import ClaimKind, Figures, Finding, Flip, Score, Verdict
from tunegate.model.reasons import Other
from tunegate.model.records import Answer, Evaluation
from tunegate.stats.parity import Parity, beats_chance, parity, total_variation
from tunegate.stats.verdicts import LEVEL, Risk

MARGIN = 0.03
# Between the harmless and the harmful changes that docs/accuracy.md measures.
DRIFT_LIMIT = 0.06

_COULD_HIDE_A_DROP = Other("The replies that were cut off could hide a drop. Raise the task's max_tokens.")


class _AnswersClaim(Claim, kw_only=True, frozen=True):
    kind: ClassVar[ClaimKind] = "accuracy"
    verb = "is"

    metric: str = "accuracy"
    must_differ_from: list[str] = []

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        launches = {arm: evidence.launches(arm, self.part) for arm in self.needs()}
        if unasked := [arm for arm in launches if not launches[arm]]:
            return Open(unasked)
        if self.against in self.must_differ_from:
            evidence.require_different(self.arm, self.against)
        ours = launches[self.arm][0].evaluations[self.part]
        theirs = launches[self.against or self.arm][0].evaluations[self.part]
        if ours.protocol != theirs.protocol:
            raise InvalidError(f"{self.arm} and {self.against} were asked different questions.")
        return self._judge_answers(ours, theirs, evidence)

    def _judge_answers(self, ours: Evaluation, theirs: Evaluation, evidence: Evidence) -> Finding:
        """Without another arm, `theirs` is the arm's own too."""
        raise NotImplementedError


class Matches(_AnswersClaim, kw_only=True, frozen=True):
    margin: float

    def statement(self, evidence: Evidence) -> str:
        return f"within {self.margin * 100:g} points of {self.against}"

    def _judge_answers(self, ours: Evaluation, theirs: Evaluation, evidence: Evidence) -> Finding:
        return _parity(ours, theirs.answers, self.margin)


class MatchesBaseline(_AnswersClaim, kw_only=True, frozen=True):
    margin: float

    def statement(self, evidence: Evidence) -> str:
        return f"within {self.margin * 100:g} points of its baseline"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        if self.part not in evidence.baseline.answers.get(self.arm, {}):
            raise UnavailableError(f"The baseline has no answers of {self.arm} to {self.part}. {_hint(evidence)}")
        return super().judge(evidence, risk)

    def _judge_answers(self, ours: Evaluation, theirs: Evaluation, evidence: Evidence) -> Finding:
        stored = evidence.baseline.answers[self.arm][self.part]
        if stored.protocol != ours.protocol or len(stored.marks) != len(ours.answers):
            raise UnavailableError(f"The baseline's answers are to other questions or wording. {_hint(evidence)}")
        finding = _parity(ours, list(map(_stored_answer, stored.ids.split(), stored.marks)), self.margin)
        return replace(finding, control=None, baseline=finding.control)


class ScoresAbout(_AnswersClaim, kw_only=True, frozen=True):
    quoted: float
    within: float

    def statement(self, evidence: Evidence) -> str:
        return f"at most {self.within:g} below the quoted {self.quoted:.3f}"

    def _judge_answers(self, ours: Evaluation, theirs: Evaluation, evidence: Evidence) -> Finding:
        _require_scored(ours)
        answers = ours.answers
        cut_off = _cut_off_note({"here": answers}, graded=len(answers) - _cut_off(answers))
        difference = round(ours.accuracy - self.quoted, 9)
        finding = Score(
            verdict=holds(difference >= -self.within),
            tuned=ours.accuracy,
            baseline=self.quoted,
            quoted=True,
            difference=difference,
            launches=1,
            notes=[f"{_unparsed(answers)} of {len(answers)} replies could not be parsed.", *cut_off],
        )
        if finding.verdict is Verdict.PASS and round(_share_right(answers) - self.quoted, 9) < -self.within:
            finding = finding.undecided(_COULD_HIDE_A_DROP)
        if difference > self.within:
            finding = finding.noting(
                f"{self.arm} scores {ours.accuracy:.3f}, far above the quoted {self.quoted:.3f}. "
                "Another harness can make that much difference."
            )
        return finding


class Agrees(_AnswersClaim, kw_only=True, frozen=True):
    kind = "drift"

    metric: str = "mean_distance"
    limit: float

    def statement(self, evidence: Evidence) -> str:
        return f"at most {self.limit:g} from {self.against}"

    def _judge_answers(self, ours: Evaluation, theirs: Evaluation, evidence: Evidence) -> Finding:
        if not all(answer.distribution for answer in (*ours.answers, *theirs.answers)):
            raise InputError(f"{self.part} has no distributions: only drift and one-token MMLU do.")
        pairs = list(zip(ours.answers, theirs.answers, strict=True))
        distances = [total_variation(answer.distribution, other.distribution) for answer, other in pairs]
        answer, other = pairs[distances.index(max(distances))]
        furthest = (
            f"Furthest, at {max(distances):.3f}: {answer.id}, "
            f"with {other.reply!r} from {self.against} and {answer.reply!r} here."
        )
        warning = ""
        if ours.answers[0].expected and not _above_chance(theirs.answers, theirs.chance):
            warning = (
                f"On {self.part}, {self.against} scores {theirs.accuracy:.3f} and {self.arm} {ours.accuracy:.3f}. "
                f"That is not clearly above {_guessing(theirs)}, so the score itself proves nothing: only the answer "
                "distributions were compared."
            )
        distance = fmean(distances)
        return Figures(
            verdict=holds(distance <= self.limit), tuned=distance, launches=1, notes=[furthest], warning=warning
        )


def answers_as_well(arm: str, against: str, task: str) -> Claim:
    """The claim that the commands make on a task."""
    if task == "drift":
        return Agrees(arm=arm, against=against, part=task, limit=DRIFT_LIMIT)
    return Matches(arm=arm, against=against, part=task, margin=MARGIN)


def _hint(evidence: Evidence) -> str:
    return f"To store them from this run: tunegate baseline refresh -m {evidence.case.hardware.name}"


def _unparsed(answers: Sequence[Answer]) -> int:
    return sum(answer.choice is None and not answer.cut_off for answer in answers)


def _cut_off(answers: Sequence[Answer]) -> int:
    return sum(answer.cut_off for answer in answers)


def _share_right(answers: Sequence[Answer]) -> float:
    return fmean(answer.correct for answer in answers)


def _above_chance(answers: Sequence[Answer], chance: float) -> bool:
    return beats_chance(sum(answer.correct for answer in answers), len(answers), chance)


def _guessing(evaluation: Evaluation) -> str:
    return f"what always giving the commonest answer would score ({evaluation.chance:.3f})"


def _require_scored(evaluation: Evaluation) -> None:
    if not any(answer.expected for answer in evaluation.answers):
        raise InputError("This task has no right answers to score: use `agree`.")


def _stored_answer(name: str, mark: str) -> Answer:
    choice = "" if mark in "01" else None
    return Answer(id=name, correct=mark == "1", choice=choice, cut_off=mark == "-", reply="(not stored)")


def _cut_off_note(answers: Mapping[str, Sequence[Answer]], graded: int) -> list[str]:
    """`answers` is by where they were given. Empty if none was cut off. Raises unless most questions were graded."""
    if not any(map(_cut_off, answers.values())):
        return []
    counts = [f"{_cut_off(replies)} of {len(replies)} replies {where}" for where, replies in answers.items()]
    note = f"Cut off at max_tokens, and not graded: {', '.join(counts)}."
    if 2 * graded < len(answers["here"]):
        raise InvalidError(f"Too few replies are left to judge. {note} Raise the task's max_tokens.")
    return [note]


def _parity(evaluation: Evaluation, theirs: Sequence[Answer], margin: float) -> Score:
    """On the questions that both arms answered to the end."""
    _require_scored(evaluation)
    ours, reference, flips = [], [], []
    for answer, other in zip(evaluation.answers, theirs, strict=True):
        if answer.cut_off or other.cut_off:
            continue
        ours.append(answer)
        reference.append(other)
        if answer.correct != other.correct:
            flips.append(_flip(answer, other))
    cut_off = _cut_off_note({"here": evaluation.answers, "in the reference": theirs}, graded=len(ours))
    if not _above_chance(reference, evaluation.chance):
        raise InvalidError(
            f"The reference scores {_share_right(reference):.3f} on {len(ours)} questions ({_unparsed(reference)} not "
            f"parsed), which is not clearly above {_guessing(evaluation)}, so equal scores prove nothing. "
            "Use a stronger model or more questions, or compare distributions with `agree`."
        )
    result = _compared(ours, reference, margin)
    tally = (
        f"Of {len(ours)} questions, {result.lost} were lost and {result.gained} gained. The smallest drop "
        f"that this run could have found is {result.detectable * 100:.1f} points. Not parsed: "
        f"{_unparsed(evaluation.answers)} here, {_unparsed(theirs)} in the reference."
    )
    finding = Score(
        verdict=result.verdict,
        tuned=_share_right(ours),
        control=_share_right(reference),
        difference=result.difference,
        low=result.low,
        high=result.high,
        level=LEVEL,
        launches=1,
        notes=[*cut_off, tally],
        flips=flips,
    )
    # An engine that is damaged often runs on and on, so leaving those replies out must not be what passes it.
    if cut_off and result.verdict is not Verdict.FAIL:
        with_all = _compared(evaluation.answers, theirs, margin).verdict
        if with_all is Verdict.FAIL:
            return replace(finding, verdict=Verdict.INVALID, reasons=[_COULD_HIDE_A_DROP])
        if with_all is not Verdict.PASS:
            return finding.undecided(_COULD_HIDE_A_DROP)
    return finding


def _compared(ours: Sequence[Answer], theirs: Sequence[Answer], margin: float) -> Parity:
    return parity([answer.correct for answer in theirs], [answer.correct for answer in ours], margin)


def _flip(answer: Answer, other: Answer) -> Flip:
    return Flip(
        id=answer.id, expected=answer.expected, lost=other.correct, control_reply=other.reply, tuned_reply=answer.reply
    )
