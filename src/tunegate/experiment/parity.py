"""Claims about an arm's answers to one task."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from tunegate import paired
from tunegate.cases import check_fraction
from tunegate.errors import InputError, InvalidError, UnavailableError
from tunegate.experiment.judging import Subject
from tunegate.records import Answer, Claim, Evaluation, Flip, Verdict

MARGIN = 0.03
# Between the harmless and the harmful changes that docs/accuracy.md measures.
DRIFT_LIMIT = 0.06


class Answers(Subject):
    def match(self, other: str = "control", *, margin: float = MARGIN) -> Claim:
        """Question by question, accuracy is not `margin` or more below the other arm's."""
        check_fraction("margin", margin)

        def decide() -> dict[str, Any]:
            mine, theirs = self._pair(other)
            return _parity(mine, theirs.answers, margin)

        statement = f"is within {margin * 100:g} points of {other}"
        return self._claim(decide, kind="accuracy", statement=statement, metric="accuracy", against=other)

    def match_baseline(self, *, margin: float = MARGIN) -> Claim:
        check_fraction("margin", margin)
        refresh = f"To store them from this run: tunegate baseline refresh -m {self._case.hardware.name}"
        stored = self._schedule.baseline().answers.get(self._arm, {}).get(self._part)
        if stored is None:
            raise UnavailableError(f"The baseline has no answers of {self._arm} to {self._part}. {refresh}")

        def decide() -> dict[str, Any]:
            mine = self._own()
            if stored.protocol != mine.protocol or len(stored.marks) != len(mine.answers):
                raise UnavailableError(f"The baseline's answers are to other questions or wording. {refresh}")
            theirs = [
                Answer(id=name, correct=mark == "1", choice=None if mark == "?" else "", reply="(not stored)")
                for name, mark in zip(stored.ids.split(), stored.marks, strict=True)
            ]
            found = _parity(mine, theirs, margin)
            return found | {"control": None, "baseline": found["control"]}

        statement = f"is within {margin * 100:g} points of its baseline"
        return self._claim(decide, kind="accuracy", statement=statement, metric="accuracy")

    def score_about(self, quoted: float, *, within: float) -> Claim:
        """Fails further below a published score than `within`, and warns as far above it."""
        check_fraction("quoted", quoted)
        check_fraction("within", within)

        def decide() -> dict[str, Any]:
            mine = self._own()
            _require_scored(mine)
            difference = round(mine.accuracy - quoted, 9)
            return {
                "verdict": Verdict.FAIL if difference < -within else Verdict.PASS,
                "tuned": mine.accuracy,
                "difference": difference,
                "launches": 1,
                "notes": [f"{_unparsed(mine.answers)} of {len(mine.answers)} replies could not be parsed."],
                "warning": f"{self._arm} scores {mine.accuracy:.3f}, far above the quoted {quoted:.3f}: "
                "check that the model and the protocol are the intended ones."
                if difference > within
                else "",
            }

        statement = f"is about {quoted:.3f}, give or take {within:g}"
        return self._claim(
            decide, kind="accuracy", statement=statement, metric="accuracy", baseline=quoted, quoted=True
        )

    def agree(self, other: str = "control", *, limit: float = DRIFT_LIMIT) -> Claim:
        """The mean total-variation distance between next-token distributions is at most `limit`."""
        check_fraction("limit", limit)

        def decide() -> dict[str, Any]:
            mine, theirs = self._pair(other)
            if not all(answer.distribution for answer in (*mine.answers, *theirs.answers)):
                raise InputError(f"{self._part} has no distributions: only drift and one-token MMLU do.")
            pairs = list(zip(mine.answers, theirs.answers, strict=True))
            distances = [paired.total_variation(a.distribution, b.distribution) for a, b in pairs]
            far, (own, ref) = max(zip(distances, pairs, strict=True), key=lambda each: each[0])
            notes = [f"Furthest, at {far:.3f}: {own.id}, with {ref.reply!r} from {other} and {own.reply!r} here."]
            warning = ""
            if mine.answers[0].expected and not _above_chance(theirs.answers, theirs.chance):
                warning = (
                    f"On {self._part}, {other} scores {theirs.accuracy:.3f} and {self._arm} {mine.accuracy:.3f}. "
                    "That is not clearly above chance, so the score itself proves nothing: only the answer "
                    "distributions were compared."
                )
            verdict = Verdict.PASS if fmean(distances) <= limit else Verdict.FAIL
            return {
                "verdict": verdict,
                "tuned": fmean(distances),
                "launches": 1,
                "notes": notes,
                "warning": warning,
            }

        statement = f"is at most {limit:g} from {other}"
        return self._claim(decide, kind="drift", statement=statement, metric="mean_distance", against=other)

    def _own(self) -> Evaluation:
        return self._schedule.valid([self._arm], 1, self._part)[0][0].evaluations[self._part]

    def _pair(self, other: str) -> tuple[Evaluation, Evaluation]:
        groups = self._schedule.valid([self._arm, self._known(other)], 1, self._part)
        self._require_different(*groups)
        mine, theirs = (group[0].evaluations[self._part] for group in groups)
        if mine.protocol != theirs.protocol:
            raise InvalidError(f"{self._arm} and {other} were asked different questions.")
        return mine, theirs


def _unparsed(answers: Sequence[Answer]) -> int:
    return sum(answer.choice is None for answer in answers)


def _above_chance(answers: Sequence[Answer], chance: float) -> bool:
    return paired.beats_chance(sum(answer.correct for answer in answers), len(answers), chance)


def _require_scored(evaluation: Evaluation) -> None:
    if not any(answer.expected for answer in evaluation.answers):
        raise InputError("This task has no right answers to score: use `agree`.")


def _parity(mine: Evaluation, theirs: Sequence[Answer], margin: float) -> dict[str, Any]:
    _require_scored(mine)
    reference = fmean(answer.correct for answer in theirs)
    if not _above_chance(theirs, mine.chance):
        raise InvalidError(
            f"The reference scores {reference:.3f} on {len(theirs)} questions ({_unparsed(theirs)} not parsed), "
            f"which is not clearly above chance ({mine.chance:.3f}), so equal scores prove nothing. "
            "Use a stronger model or more questions, or compare distributions with `agree`."
        )
    found = paired.parity([a.correct for a in theirs], [a.correct for a in mine.answers], margin)
    return {
        "verdict": found.verdict,
        "tuned": mine.accuracy,
        "control": reference,
        "difference": found.difference,
        "low": found.low,
        "high": found.high,
        "launches": 1,
        "notes": [
            f"Of {len(theirs)} questions, {found.lost} were lost and {found.gained} gained. The smallest drop "
            f"that this run could have found is {found.detectable * 100:.1f} points. Not parsed: "
            f"{_unparsed(mine.answers)} here, {_unparsed(theirs)} in the reference."
        ],
        "flips": [
            Flip(
                id=own.id,
                expected=own.expected,
                lost=ref.correct,
                control_reply=ref.reply,
                tuned_reply=own.reply,
            )
            for own, ref in zip(mine.answers, theirs, strict=True)
            if own.correct != ref.correct
        ],
    }
