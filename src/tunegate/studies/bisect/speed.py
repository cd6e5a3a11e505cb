"""Bisects a change in any metric."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tunegate.claims.base import percent
from tunegate.claims.evidence import Evidence
from tunegate.errors import InvalidError
from tunegate.model.metrics import higher_is_better
from tunegate.model.records import Finding, Verdict
from tunegate.stats.bisection import Probe, Search, change_in
from tunegate.studies.bisect.base import Bisects, Progress

_RISK = 0.05  # on each side of an interval that is shown


class BisectsSpeed(Bisects, kw_only=True, frozen=True):
    tolerance: float
    improvement: bool = False  # the change that is looked for is for the better

    def statement(self, evidence: Evidence) -> str:
        first, *_, last = self.builds.values()
        return f"{'gets better with some' if self.improvement else 'gets worse with no'} build from {first} to {last}"

    @property
    def _sign(self) -> int:
        """Of the log ratio of the change that is looked for."""
        return 1 if higher_is_better(self.metric) == self.improvement else -1

    def _probes(self, evidence: Evidence, usable: Sequence[str]) -> Iterator[Probe]:
        tried = {launch.arm for launch in evidence.history}
        blocks = defaultdict(list)
        for place, arm in enumerate(usable):
            launches = evidence.launches(arm, self.part) if arm in tried else []
            for launch, value in zip(launches, evidence.values(arm, self.part, self.metric), strict=True):
                if value <= 0:
                    raise InvalidError(f"{self.metric} was 0 on {self.builds[arm]}, so there is no ratio.")
                blocks[launch.block].append((place, value))
        for _, block in sorted(blocks.items()):
            if len(block) == 2:
                (earlier, old), (later, new) = block
                yield Probe(earlier, later, self._sign * math.log(new / old))

    def _measured(self, probes: Sequence[Probe]) -> Finding:
        """The later build over the earlier one."""
        if len(probes) < 2:
            return Finding(verdict=Verdict.INCONCLUSIVE)
        change = change_in(probes)
        low, high = sorted(bound**self._sign for bound in change.bounds(_RISK, _RISK))
        ratio = change.ratio**self._sign
        return Finding(verdict=Verdict.INCONCLUSIVE, ratio=ratio, low=low, high=high, launches=len(probes))

    def _search(self, evidence: Evidence, usable: Sequence[str], priors: Sequence[int]) -> Progress:
        search = Search(priors, self.tolerance)
        for probe in self._probes(evidence, usable):
            search.add(probe)
        ends, to_launch = self._measured(search.ends), [usable[place] for place in search.next_pair() or ()]
        if not search.suspect:
            return Progress(self._without_a_change(search, ends), to_launch, ends=ends)
        last_good, suspect = usable[search.suspect - 1], usable[search.suspect]
        finding = Finding(verdict=Verdict.INCONCLUSIVE)
        if search.stage == "found":
            verdict = Verdict.PASS if self.improvement else Verdict.FAIL
            finding = replace(self._measured(search.fresh), verdict=verdict, winner=suspect, against=last_good)
            finding = replace(finding, notes=_other_changes(finding, ends))
        return Progress(finding, to_launch, last_good, suspect, search.probability, ends)

    def _without_a_change(self, search: Search, ends: Finding) -> Finding:
        verdict = Verdict.FAIL if self.improvement else Verdict.PASS
        sought, other = ("better", "worse") if self.improvement else ("worse", "better")
        if search.stage == "same":
            note = (
                f"The last build is not {percent(self.tolerance)} {sought} than the first, so there is nothing to find."
            )
        elif search.stage == "reversed":
            remedy = "leave out" if self.improvement else "add"
            note = f"The last build is {other} than the first. To find where that came, {remedy} --improvement."
        elif search.stage == "noisy":
            verdict = Verdict.INCONCLUSIVE
            note = f"The ends are too noisy to tell apart in {ends.launches} blocks. Quieten the machine, or send more."
        else:
            return ends
        return replace(ends, verdict=verdict, notes=[note])


def _other_changes(step: Finding, ends: Finding) -> list[str]:
    if step.low and step.high and ends.low and ends.high and (step.low > ends.high or step.high < ends.low):
        return ["That is not all that differs between the ends. Bisect the builds on either side of it too."]
    return []
