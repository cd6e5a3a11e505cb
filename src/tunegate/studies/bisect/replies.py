"""Bisects a change in the replies to a load. The first build scores the others, and a score hardly varies."""

from collections.abc import Sequence

from msgspec.structs import replace

from tunegate.claims.base import UNDECIDED, Open
from tunegate.claims.evidence import Evidence
from tunegate.claims.judging import judge
from tunegate.claims.replies import WritesLike
from tunegate.model.findings import Culprit, Finding, Verdict
from tunegate.model.metrics import REPLY_DISTANCE
from tunegate.model.reasons import Other
from tunegate.studies.bisect.base import Bisects, Progress


class BisectsReplies(Bisects, kw_only=True, frozen=True):
    metric: str = REPLY_DISTANCE

    def _compared(self, evidence: Evidence, old: str, new: str) -> Finding | Open:
        return judge(WritesLike(arm=new, against=old, part=self.part), evidence)

    def _search(self, evidence: Evidence, usable: Sequence[str], priors: Sequence[int]) -> Progress:
        first, ends = usable[0], self._compared(evidence, usable[0], usable[-1])
        if isinstance(ends, Open):
            return _waiting_for(ends, Progress(ends.so_far))
        if ends.verdict is not Verdict.FAIL:
            return Progress(self._without_a_change(evidence, ends, first, usable[-1]), ends=ends)
        good, bad = 0, len(usable) - 1
        while True:
            progress = Progress(UNDECIDED, (), usable[good], usable[bad], None, ends)
            middle = (good + bad) // 2
            # Once they are neighbours, the last good build scores the suspect itself.
            old, new = (usable[good], usable[bad]) if middle == good else (first, usable[middle])
            found = self._compared(evidence, old, new)
            if isinstance(found, Open):
                return _waiting_for(found, progress)
            if middle == good:
                return replace(progress, finding=_confirmed(found, old, new))
            good, bad = (middle, bad) if found.verdict is Verdict.PASS else (good, middle)

    def _without_a_change(self, evidence: Evidence, ends: Finding, first: str, last: str) -> Finding:
        ends = replace(ends, against=first)
        if ends.verdict is not Verdict.PASS:
            return ends
        scorings = evidence.writings(last, first, self.part).scorings(first, last)
        if not any(scoring.replies for scoring in scorings):
            return ends.undecided(Other(f"No reply on {self.part} could be scored, since {scorings[0].why_not}."))
        return ends.noting(f"On {self.part}, {self.builds[last]} writes like {self.builds[first]}.")


def _waiting_for(block: Open, progress: Progress) -> Progress:
    return replace(progress, to_launch=block.arms, scorings=block.scorings)


def _confirmed(step: Finding, last_good: str, suspect: str) -> Finding:
    if step.verdict is not Verdict.FAIL:
        return UNDECIDED.undecided(Other("No build writes clearly unlike the one before. The loss may come in steps."))
    return Culprit(
        verdict=Verdict.FAIL, winner=suspect, against=last_good, reasons=step.reasons, launches=step.launches
    )
