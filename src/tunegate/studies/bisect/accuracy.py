"""Bisects a change in the answers. An arm answers once, so each build has several arms, to be asked afresh."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from tunegate.claims.accuracy import Agrees, Matches
from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.claims.judging import judge
from tunegate.experiment.arms import DRIFT_LIMIT, MARGIN
from tunegate.model.findings import Finding, Verdict
from tunegate.model.records import Answer
from tunegate.stats.parity import total_variation
from tunegate.studies.bisect.base import Bisects, Progress

# The chance that a launch answers more like the wrong end.
_WILD = 0.02
_TO_CONFIRM, _TO_NAME = 0.9, 0.99


def tries(arm: str) -> list[str]:
    """Enough to outvote a wild one."""
    return [arm, f"{arm}.2", f"{arm}.3", _to_confirm(arm)]


def _to_confirm(arm: str) -> str:
    return f"{arm}.again"


class BisectsAnswers(Bisects, kw_only=True, frozen=True):
    metric: str = "accuracy"

    def statement(self, evidence: Evidence) -> str:
        first, *_, last = self.builds.values()
        return f"gets worse with no build from {first} to {last}"

    def tries(self, arm: str) -> list[str]:
        return tries(arm)

    def _compared(self, evidence: Evidence, old: str, new: str) -> Finding | Open:
        if self.part == "drift":
            return judge(Agrees(arm=new, against=old, part=self.part, limit=DRIFT_LIMIT), evidence)
        return judge(Matches(arm=new, against=old, part=self.part, margin=MARGIN), evidence)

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
        good, bad = (self._answers(evidence, arm) for arm in (usable[0], usable[-1]))
        masses, starts = np.array(priors, dtype=float), np.arange(1, len(usable))
        for place, arm in enumerate(usable):
            for answers in filter(None, (self._answers(evidence, name) for name in tries(arm))):
                looks_bad = self._distance(answers, bad) < self._distance(answers, good)
                masses *= np.where((starts <= place) == looks_bad, 1 - _WILD, _WILD)
                masses /= masses.sum()
        return list(map(float, masses))

    def _search(self, evidence: Evidence, usable: Sequence[str], priors: Sequence[int]) -> Progress:
        ends = self._compared(evidence, usable[0], usable[-1])
        if isinstance(ends, Open):
            return Progress(ends.so_far, ends.arms)
        if ends.verdict is not Verdict.FAIL:
            first, last = self.builds[usable[0]], self.builds[usable[-1]]
            note = f"{last} answers as well as {first}."
            if ends.verdict is not Verdict.PASS:
                note = f"These questions cannot tell whether {last} answers worse than {first}. Raise --questions."
            notes = ends.notes if ends.verdict is Verdict.INVALID else [note, *ends.notes]
            return Progress(replace(ends, notes=notes), ends=ends)
        probabilities = self._probabilities(evidence, usable, priors)
        place = 1 + int(np.argmax(probabilities))
        last_good, suspect, probability = usable[place - 1], usable[place], probabilities[place - 1]
        finding, to_launch = Finding(verdict=Verdict.INCONCLUSIVE), []
        if probability < _TO_CONFIRM:
            to_launch = self._most_telling(evidence, usable, probabilities)
        elif isinstance(fresh := self._compared(evidence, _to_confirm(last_good), _to_confirm(suspect)), Open):
            to_launch = list(fresh.arms)
        elif fresh.verdict is Verdict.FAIL and probability >= _TO_NAME:
            finding = replace(fresh, winner=suspect, against=last_good)
        elif probability < _TO_NAME:
            to_launch = self._most_telling(evidence, usable, probabilities)
        if not (to_launch or finding.winner):
            note = "Asked afresh, no build answers clearly worse than the one before. The loss may come in steps."
            finding = replace(finding, notes=[note])
        return Progress(finding, to_launch, last_good, suspect, probability, ends)

    def _most_telling(self, evidence: Evidence, usable: Sequence[str], probabilities: Sequence[float]) -> list[str]:
        """The arm not yet asked whose build is nearest to being as likely bad as good. None if all are sure."""
        chances = zip(usable[1:], np.cumsum(probabilities), strict=True)
        unasked = [
            (abs(chance - 0.5), name)
            for arm, chance in chances
            for name in tries(arm)[:-1]
            if 4 * min(chance, 1 - chance) > 1 - _TO_NAME and not self._answers(evidence, name)
        ]
        return [min(unasked)[1]] if unasked else []
