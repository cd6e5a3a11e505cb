"""Bisects a change in any metric."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tunegate.claims import work
from tunegate.claims.base import percent
from tunegate.claims.evidence import Evidence
from tunegate.model.findings import Finding, Verdict
from tunegate.model.metrics import higher_is_better, is_throughput
from tunegate.stats.bisection import Probe, Search, change_in
from tunegate.studies.bisect.base import Bisects, Progress

_RISK = 0.05  # on each side of an interval that is shown
# A fall to 0 has no ratio. It counts as one to this share, which is within the sizes that the search knows.
_SHARE_OF_ZERO = 0.01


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

    @property
    def _seeks_a_loss(self) -> bool:
        return not self.improvement

    def _unlike_work(self, evidence: Evidence) -> dict[str, str]:
        tried = {launch.arm for launch in evidence.history}
        sound = [arm for arm in self.builds if arm in tried and not evidence.fault(arm, self.part)]
        done = {arm: launches for arm in sound if (launches := evidence.work_done(arm, self.part))}
        unlike, first = {}, next(iter(done), "")
        for arm, launches in done.items():
            if difference := work.difference(self.builds[arm], launches, self.builds[first], done[first]):
                unlike[arm] = f"Unlike work: {difference}. {work.CAUSES}"
        return unlike

    def _probes(self, evidence: Evidence, usable: Sequence[str]) -> Iterator[Probe]:
        tried = {launch.arm for launch in evidence.history}
        blocks = defaultdict(list)
        for place, arm in enumerate(usable):
            launches = evidence.launches(arm, self.part) if arm in tried else []
            for launch, value in zip(launches, evidence.values(arm, self.part, self.metric), strict=True):
                blocks[launch.block].append((place, value))
        for _, block in sorted(blocks.items()):
            if len(block) == 2:
                (earlier, old), (later, new) = block
                floor = _SHARE_OF_ZERO * max(old, new) or 1
                yield Probe(earlier, later, self._sign * math.log((new or floor) / (old or floor)))

    def _is_zero(self, evidence: Evidence, arm: str) -> bool:
        """In most of its launches."""
        values = evidence.values(arm, self.part, self.metric)
        return 2 * values.count(0) > len(values)

    def _change(self, evidence: Evidence, old: str, new: str, probes: Sequence[Probe]) -> Finding:
        """The later build over the earlier one."""
        if len(probes) < 2:
            return Finding(verdict=Verdict.INCONCLUSIVE)
        if self._is_zero(evidence, old):
            note = f"{self.metric} was 0 on {self.builds[old]}, so the change has no ratio."
            return Finding(verdict=Verdict.INCONCLUSIVE, launches=len(probes), notes=[note])
        if self._is_zero(evidence, new):
            return Finding(verdict=Verdict.INCONCLUSIVE, ratio=0, low=0, high=0, launches=len(probes))
        change = change_in(probes)
        low, high = sorted(bound**self._sign for bound in change.bounds(_RISK, _RISK))
        ratio = change.ratio**self._sign
        return Finding(verdict=Verdict.INCONCLUSIVE, ratio=ratio, low=low, high=high, launches=len(probes))

    def _search(self, evidence: Evidence, usable: Sequence[str], priors: Sequence[int]) -> Progress:
        search = Search(priors, self.tolerance)
        for probe in self._probes(evidence, usable):
            search.add(probe)
        ends = self._change(evidence, usable[0], usable[-1], search.ends)
        to_launch = [usable[place] for place in search.next_pair() or ()]
        if not search.suspect:
            return Progress(self._without_a_change(evidence, usable, search, ends), to_launch, ends=ends)
        last_good, suspect = usable[search.suspect - 1], usable[search.suspect]
        finding = Finding(verdict=Verdict.INCONCLUSIVE)
        if search.stage == "found":
            verdict = Verdict.PASS if self.improvement else Verdict.FAIL
            step = self._change(evidence, last_good, suspect, search.fresh)
            notes = [*step.notes, *_other_changes(step, ends)]
            finding = replace(step, verdict=verdict, winner=suspect, against=last_good, notes=notes)
        return Progress(finding, to_launch, last_good, suspect, search.probability, ends)

    def _without_a_change(self, evidence: Evidence, usable: Sequence[str], search: Search, ends: Finding) -> Finding:
        verdict = Verdict.FAIL if self.improvement else Verdict.PASS
        sought, other = ("better", "worse") if self.improvement else ("worse", "better")
        first, last = self.builds[usable[0]], self.builds[usable[-1]]
        if search.stage == "same" and (blindness := self._why_blind(evidence, usable[0])):
            verdict, note = Verdict.INCONCLUSIVE, blindness
        elif search.stage == "same":
            note = f"In {self.metric}, {last} is not {percent(self.tolerance)} {sought} than {first}."
        elif search.stage == "reversed":
            remedy = "leave out" if self.improvement else "add"
            note = f"{last} is {other} than {first}. To find where that came, {remedy} --improvement."
        elif search.stage == "noisy":
            verdict = Verdict.INCONCLUSIVE
            note = f"The ends are too noisy to tell apart in {ends.launches} blocks. Quieten the machine, or send more."
        else:
            return ends
        return replace(ends, verdict=verdict, notes=[note])

    def _why_blind(self, evidence: Evidence, first: str) -> str:
        """Why ends that give the same figure may still differ. Empty if the figure would have shown it."""
        workload = evidence.case.identity.workloads[self.part]
        if self._is_zero(evidence, first):
            return f"{self.metric} was 0 at both ends, so no change can show. Loosen the limits, or judge a latency."
        if workload.is_paced and is_throughput(self.metric):
            return f"The client sets the {self.metric} of paced traffic, so no change can show. Leave out --metric."
        return ""


def _other_changes(step: Finding, ends: Finding) -> list[str]:
    if step.low is None or step.high is None or ends.low is None or ends.high is None:
        return []
    if step.low > ends.high or step.high < ends.low:
        return ["That is not all that differs between the ends. Bisect the builds on either side of it too."]
    return []
