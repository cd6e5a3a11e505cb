"""What a bisection is, whatever it looks for: a claim about a line of builds, and a planner of its pairs."""

import dataclasses
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from tunegate.claims.base import Claim, Open
from tunegate.claims.evidence import Evidence
from tunegate.claims.looks import undecided, with_notes
from tunegate.experiment.planner import OUT_OF_TIME, Room, Stop, Wave, expected_seconds
from tunegate.model.findings import Finding, Verdict
from tunegate.model.reasons import UnfinishedSearch
from tunegate.stats.verdicts import Risk
from tunegate.studies.bisect.breakage import Breakage

# If this many fail before any works, the fault is most likely not in the builds.
_MOST_FAILURES_AT_FIRST = 6


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a bisection has come. Builds go by their arms."""

    finding: Finding  # with a `winner` once one is confirmed
    to_launch: Sequence[str] = ()  # empty once it is over
    last_good: str = ""
    suspect: str = ""
    probability: float | None = None  # that the change lies after the last good one, up to the suspect
    ends: Finding = dataclasses.field(default_factory=lambda: Finding(verdict=Verdict.INCONCLUSIVE))
    span: tuple[str, str] = ("", "")  # the builds that `ends` compares: the first and the last that worked


class Bisects(Claim, kw_only=True, frozen=True):
    kind = "bisect"

    builds: dict[str, str]  # as they are shown, by arm, oldest first
    limit: int  # blocks

    def needs(self) -> list[str]:
        return []

    def tries(self, arm: str) -> list[str]:
        """The arms that stand for a build. The last is for a confirmation."""
        return [arm]

    def skipped(self, evidence: Evidence) -> dict[str, str]:
        """Why, by arm."""
        return self._faults(evidence) | self._unlike_work(evidence)

    def _faults(self, evidence: Evidence) -> dict[str, str]:
        tried = {launch.arm for launch in evidence.history}
        faults = {}
        for arm in self.builds:
            for name in self.tries(arm):
                if name in tried and (fault := evidence.fault(name, self.part)):
                    faults[arm] = fault
        return faults

    def _unlike_work(self, evidence: Evidence) -> dict[str, str]:
        """How the work of a build differs from the first one's, by arm."""
        return {}

    def progress(self, evidence: Evidence) -> Progress:
        skipped = self.skipped(evidence)
        tries = {arm: self.tries(arm) for arm in self.builds}
        breakage = Breakage(evidence, tries, skipped, self._unlike_work(evidence))
        if to_launch := breakage.to_launch():
            note = f"The last build cannot be compared with the first. {skipped[breakage.first_broken]}"
            return Progress(Finding(verdict=Verdict.INCONCLUSIVE, notes=[note]), to_launch)
        left_out = {*skipped, *breakage.tail}
        usable = [arm for arm in self.builds if arm not in left_out]
        none_works = all(launch.all_problems() for launch in evidence.history)
        if len(usable) < 2 and breakage.tail:
            return self._with_breakage(Progress(Finding(verdict=Verdict.INCONCLUSIVE)), breakage, skipped)
        if len(usable) < 2 or (none_works and len(skipped) >= _MOST_FAILURES_AT_FIRST):
            reason = (
                f"{len(skipped)} of the builds did not work, so there are no two to compare. "
                f"{next(iter(skipped.values()))}"
            )
            return Progress(Finding(verdict=Verdict.INVALID, notes=[reason]))
        places = {arm: place for place, arm in enumerate(self.builds)}
        progress = self._search(evidence, usable, [places[new] - places[old] for old, new in pairwise(usable)])
        progress = dataclasses.replace(progress, span=(usable[0], usable[-1]))
        if breakage.tail:
            return self._with_breakage(progress, breakage, skipped)
        lost_ends = [self.builds[arm] for arm in skipped if places[arm] in (0, len(places) - 1)]
        if lost_ends and not (progress.to_launch or progress.finding.winner):
            note = f"{' and '.join(lost_ends)}, at an end of the list, did not work. A change there cannot be seen."
            finding = replace(progress.finding, verdict=Verdict.INCONCLUSIVE, notes=[note, *progress.finding.notes])
            return Progress(finding, ends=progress.ends, span=progress.span)
        return progress

    def _with_breakage(self, before: Progress, breakage: Breakage, skipped: dict[str, str]) -> Progress:
        """`before` is the search among the builds that work. A change that it finds came first."""
        last_good, first = breakage.last_working, breakage.first_broken
        how = "whose work differs" if first in breakage.unlike else "that fails"
        note = f"{self.builds[first]} is the first build {how}, after {self.builds[last_good]}. {skipped[first]}"
        if before.to_launch or before.finding.winner:
            return dataclasses.replace(before, finding=with_notes(before.finding, note))
        finding = Finding(verdict=Verdict.INCONCLUSIVE, notes=[note, *before.finding.notes])
        if first in breakage.unlike:
            finding = replace(finding, verdict=Verdict.INVALID)
        elif self._seeks_a_loss and breakage.is_confirmed():
            verdict = Verdict.FAIL if breakage.came_up() else Verdict.INCONCLUSIVE
            finding = replace(finding, verdict=verdict, winner=first, against=last_good)
        return Progress(finding, (), last_good, first, None, before.ends, before.span)

    @property
    def _seeks_a_loss(self) -> bool:
        return True

    def _search(self, evidence: Evidence, usable: Sequence[str], priors: Sequence[int]) -> Progress:
        """`priors` has, for each usable build after the first, how many builds it stands for."""
        raise NotImplementedError

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        progress = self.progress(evidence)
        if not progress.to_launch:
            return progress.finding
        if len({launch.block for launch in evidence.history}) < self.limit:
            return Open(progress.to_launch, so_far=progress.finding)
        return undecided(progress.finding, UnfinishedSearch(self.limit))

    def compared_arms(self, finding: Finding, evidence: Evidence) -> tuple[str, str]:
        return finding.winner, finding.against


class BisectPlanner:
    def next(self, open_claims: Sequence[Open], evidence: Evidence, room: Room) -> Wave | Stop:
        (search,) = open_claims
        if expected_seconds(search.arms, evidence) >= room.seconds:
            return OUT_OF_TIME
        is_odd = len({launch.block for launch in evidence.history}) % 2
        return [list(reversed(search.arms) if is_odd else search.arms)]
