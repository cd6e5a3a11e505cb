"""What a bisection is, whatever it looks for: a claim about a line of builds, and a planner of its pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec.structs import replace

from tunegate.claims.base import Claim, Open
from tunegate.claims.evidence import Evidence
from tunegate.errors import InvalidError
from tunegate.experiment.planner import OUT_OF_TIME, Room, Stop, Wave, expected_seconds
from tunegate.model.records import Finding, Verdict
from tunegate.stats.verdicts import Risk

# If this many fail before any works, the fault is most likely not in the builds.
_MOST_FAILURES_AT_FIRST = 6


@dataclass(frozen=True)
class Progress:
    """How far a bisection has come. Builds go by their arms."""

    finding: Finding  # with a `winner` once one is confirmed
    to_launch: Sequence[str] = ()  # empty once it is over
    last_good: str = ""
    suspect: str = ""
    probability: float | None = None  # that the change lies after the last good one, up to the suspect
    ends: Finding = field(default_factory=lambda: Finding(verdict=Verdict.INCONCLUSIVE))


class Bisects(Claim, kw_only=True, frozen=True):
    kind = "bisect"

    builds: dict[str, str]  # as they are shown, by arm, oldest first
    limit: int  # blocks

    def needs(self) -> list[str]:
        return []

    def skipped(self, evidence: Evidence) -> dict[str, str]:
        """Why, by arm."""
        tried = {launch.arm for launch in evidence.history}
        faults = {arm: evidence.fault(arm, self.part) for arm in self.builds if arm in tried}
        return {arm: fault for arm, fault in faults.items() if fault}

    def progress(self, evidence: Evidence) -> Progress:
        skipped = self.skipped(evidence)
        usable = [arm for arm in self.builds if arm not in skipped]
        none_works = all(launch.all_problems() for launch in evidence.history)
        if len(usable) < 2 or (none_works and len(skipped) >= _MOST_FAILURES_AT_FIRST):
            reason = (
                f"{len(skipped)} of the builds did not work, so there are no two to compare. "
                f"{next(iter(skipped.values()))}"
            )
            return Progress(Finding(verdict=Verdict.INVALID, notes=[reason]))
        places = {arm: place for place, arm in enumerate(self.builds)}
        progress = self._search(evidence, usable, [places[new] - places[old] for old, new in pairwise(usable)])
        lost_ends = {next(iter(self.builds)), next(reversed(self.builds))} & skipped.keys()
        if lost_ends and not (progress.to_launch or progress.finding.winner):
            note = "A build at an end of the list did not work, so nothing is known about a change there."
            finding = replace(progress.finding, verdict=Verdict.INCONCLUSIVE, notes=[*progress.finding.notes, note])
            return Progress(finding, ends=progress.ends)
        return progress

    def _search(self, evidence: Evidence, usable: Sequence[str], priors: Sequence[int]) -> Progress:
        """`priors` has, for each usable build after the first, how many builds it stands for."""
        raise NotImplementedError

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        progress = self.progress(evidence)
        if progress.finding.verdict is Verdict.INVALID:
            raise InvalidError(progress.finding.notes[0])
        if not progress.to_launch:
            return progress.finding
        if len({launch.block for launch in evidence.history}) < self.limit:
            return Open(progress.to_launch, so_far=progress.finding)
        return replace(
            progress.finding, notes=[f"{self.limit} blocks did not settle it. Raise --launches, and resume."]
        )

    def compared_arms(self, finding: Finding, evidence: Evidence) -> tuple[str, str]:
        return finding.winner, finding.against


class BisectPlanner:
    def next(self, open_claims: Sequence[Open], evidence: Evidence, room: Room) -> Wave | Stop:
        (search,) = open_claims
        if expected_seconds(search.arms, evidence) >= room.seconds:
            return OUT_OF_TIME
        is_odd = len({launch.block for launch in evidence.history}) % 2
        return [list(reversed(search.arms) if is_odd else search.arms)]
