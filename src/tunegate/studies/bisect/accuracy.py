"""Bisects a change in the answers. An arm answers once, so each build has several arms, to be asked afresh."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from tunegate.claims.accuracy import answers_as_well
from tunegate.claims.base import UNDECIDED, Open
from tunegate.claims.evidence import Evidence
from tunegate.claims.judging import judge
from tunegate.model.findings import Figures, Finding, Verdict
from tunegate.model.reasons import Other
from tunegate.model.records import Answer
from tunegate.stats.parity import total_variation
from tunegate.studies.bisect.base import Bisects, Progress, culprit

# The chance that a launch answers more like the wrong end.
_WILD = 0.02
_TO_CONFIRM, _TO_NAME = 0.9, 0.99


class BisectsAnswers(Bisects, kw_only=True, frozen=True):
    suffixes = ("", ".2", ".3", ".again")  # enough to outvote a wild one

    metric: str = "accuracy"

    def _compared(self, evidence: Evidence, old: str, new: str) -> Finding | Open:
        return judge(answers_as_well(new, old, self.part), evidence)

    def _answers(self, evidence: Evidence, arm: str) -> Sequence[Answer]:
        launches = evidence.launches(arm, self.part)
        return launches[0].evaluations[self.part].answers if launches else []

    def _distance(self, one: Sequence[Answer], other: Sequence[Answer]) -> float:
        pairs = zip(one, other, strict=True)
        if self.part == "drift":
            return fmean(total_variation(first.distribution, second.distribution) for first, second in pairs)
        return fmean(first.correct != second.correct for first, second in pairs)

    def _probabilities(self, evidence: Evidence, usable: Sequence[str], priors: Sequence[int]) -> list[float]:
        """Each launch is a vote for the end that it answers more like."""
        good, bad = self._answers(evidence, usable[0]), self._answers(evidence, usable[-1])
        masses, starts = np.array(priors, dtype=float), np.arange(1, len(usable))
        for place, arm in enumerate(usable):
            for name in self.tries(arm):
                if not (answers := self._answers(evidence, name)):
                    continue
                looks_bad = self._distance(answers, bad) < self._distance(answers, good)
                masses *= np.where((starts <= place) == looks_bad, 1 - _WILD, _WILD)
                masses /= masses.sum()
        return list(map(float, masses))

    def _search(self, evidence: Evidence, usable: Sequence[str], priors: Sequence[int]) -> Progress:
        ends = self._compared(evidence, usable[0], usable[-1])
        if isinstance(ends, Open):
            return Progress(ends.so_far, ends.arms)
        if ends.verdict is not Verdict.FAIL:
            return Progress(self._without_a_change(ends, usable), ends=ends)
        probabilities = self._probabilities(evidence, usable, priors)
        place = 1 + int(np.argmax(probabilities))
        last_good, suspect, probability = usable[place - 1], usable[place], probabilities[place - 1]
        progress = Progress(UNDECIDED, (), last_good, suspect, probability, ends)
        if probability >= _TO_CONFIRM:
            fresh = self._compared(evidence, self.tries(last_good)[-1], self.tries(suspect)[-1])
            if isinstance(fresh, Open):
                return replace(progress, to_launch=fresh.arms)
            if isinstance(fresh, Figures) and fresh.verdict is Verdict.FAIL and probability >= _TO_NAME:
                return replace(progress, finding=culprit(Verdict.FAIL, last_good, suspect, fresh))
        if probability < _TO_NAME and (arm := self._most_telling(evidence, usable, probabilities)):
            return replace(progress, to_launch=[arm])
        reason = Other("Asked afresh, no build answers clearly worse than the one before. The loss may come in steps.")
        return replace(progress, finding=UNDECIDED.undecided(reason))

    def _without_a_change(self, ends: Finding, usable: Sequence[str]) -> Finding:
        ends = replace(ends, against=usable[0])
        first, last = self.builds[usable[0]], self.builds[usable[-1]]
        if ends.verdict is Verdict.PASS:
            return replace(ends, notes=[f"{last} answers as well as {first}.", *ends.notes])
        if ends.verdict is Verdict.INCONCLUSIVE:
            why = f"These questions cannot tell whether {last} answers worse than {first}. Raise --questions."
            return ends.undecided(Other(why))
        return ends

    def _most_telling(self, evidence: Evidence, usable: Sequence[str], probabilities: Sequence[float]) -> str:
        """The arm not yet asked whose build is nearest to being as likely bad as good. Empty if all are sure."""
        unasked = []
        for arm, chance in zip(usable[1:], np.cumsum(probabilities), strict=True):
            if 4 * min(chance, 1 - chance) > 1 - _TO_NAME:
                for name in self.tries(arm)[:-1]:
                    if not self._answers(evidence, name):
                        unasked.append((abs(chance - 0.5), name))
        return min(unasked)[1] if unasked else ""
