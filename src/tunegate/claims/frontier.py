"""The frontier: what an arm serves on each device against what each user gets, as the load rises."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from tunegate.claims.base import Claim, Open, percent
from tunegate.claims.evidence import Evidence, value_of
from tunegate.claims.looks import by_arm, first_verdict
from tunegate.claims.speed import DoesNotRegress
from tunegate.model.findings import Finding, Ratio, Verdict
from tunegate.model.metrics import higher_is_better, is_throughput
from tunegate.model.reasons import AtBlockLimit, FrontierLoss, Reason
from tunegate.model.workloads import Workload
from tunegate.stats import verdicts
from tunegate.stats.verdicts import Risk


def curves(workloads: Mapping[str, Workload]) -> list[list[str]]:
    """The groups of workloads that differ only in their pace."""
    groups: list[list[str]] = []
    for name, workload in workloads.items():
        if group := next((group for group in groups if workloads[group[0]].differs_only_in_pace(workload)), None):
            group.append(name)
        else:
            groups.append([name])
    return [group for group in groups if len(group) > 1]


def loads_on_curves(workloads: Mapping[str, Workload]) -> list[str]:
    return [name for curve in curves(workloads) for name in curve]


@dataclass(frozen=True)
class _Part:
    """Of the frontier: one figure at one load."""

    claim: DoesNotRegress
    finding: Finding
    wants_blocks: bool


class HoldsFrontier(Claim, kw_only=True, frozen=True):
    """Throughput holds at each load. A user's speed may fall there only if another load gives both figures back."""

    kind = "frontier"

    totals: list[DoesNotRegress]  # one for each load
    users: list[DoesNotRegress]
    tolerance: float  # for throughput
    limit: int  # blocks

    def parts(self) -> list[str]:
        return [claim.part for claim in self.totals]

    def statement(self, evidence: Evidence) -> str:
        statement = f"holds the frontier of {self.against} within {percent(self.tolerance)}"
        widest = max(claim.tolerance for claim in (*self.totals, *self.users))
        return f"{statement}, and {percent(widest)} in latency" if widest > self.tolerance else statement

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        parts = []
        for total in self.totals:
            throughput = self._throughput(total, evidence)
            parts.append(_judged(throughput, evidence, risk))
            if not is_throughput(total.metric):
                parts.append(_judged(total, evidence, risk))
        parts += [self._for_a_user(claim, evidence, risk) for claim in self.users]
        verdict = Verdict.worst(part.finding.verdict for part in parts)
        deciding = [part for part in parts if part.finding.verdict is verdict is not Verdict.PASS]
        finding = Finding(
            verdict=verdict,
            reasons=[reason for part in deciding for reason in self._reasons(part, evidence)],
            launches=max(part.finding.launches for part in parts),
        )
        if verdict is not Verdict.INCONCLUSIVE:
            return finding
        if unsettled := [part.finding.launches for part in deciding if part.wants_blocks]:
            return Open(self.needs(), self.limit - min(unsettled), finding)
        return finding.undecided(AtBlockLimit(finding.launches))

    def _throughput(self, total: DoesNotRegress, evidence: Evidence) -> DoesNotRegress:
        """For each device, where the arms use different numbers of them."""
        if not is_throughput(total.metric):
            total = replace(total, metric="output_throughput", tolerance=self.tolerance, cost=0)
        devices = {count for arm in self.needs() for count in evidence.series(arm, total.part, "devices")}
        return replace(total, metric="output_throughput_per_device") if len(devices) > 1 else total

    def _for_a_user(self, claim: DoesNotRegress, evidence: Evidence, risk: Risk) -> _Part:
        """A larger batch slows each user, and is no loss to one who can have the old point at a lower load."""
        part = _judged(claim, evidence, risk)
        if part.finding.verdict is Verdict.PASS or not isinstance(part.finding, Ratio):
            return part
        workloads, total = evidence.case.identity.workloads, self.totals[self.parts().index(claim.part)]
        total = self._throughput(total, evidence)
        matches = {
            Verdict.worst(self._at(load, each, evidence, risk) for each in (claim, total))
            for load in self.parts()
            if workloads[load].differs_only_in_pace(workloads[claim.part])
        }
        if Verdict.PASS in matches:
            return _Part(claim, replace(part.finding, verdict=Verdict.PASS), wants_blocks=False)
        if Verdict.INCONCLUSIVE in matches:
            finding = replace(part.finding, verdict=Verdict.INCONCLUSIVE)
            return _Part(claim, finding, wants_blocks=finding.launches < self.limit)
        return part

    def _at(self, load: str, claim: DoesNotRegress, evidence: Evidence, risk: Risk) -> Verdict:
        """The claim's verdict if the arm's figure is taken at another load."""
        pairs = [
            (value_of(ours, load, claim.metric), value_of(theirs, claim.part, claim.metric))
            for ours, theirs in evidence.blocks(self.arm, self.against, claim.part)
            if load in ours.measurements
        ]
        if not pairs:
            return Verdict.INCONCLUSIVE
        lines = verdicts.no_regression(claim.tolerance, higher_is_better(claim.metric))
        per_block = by_arm(self.arm, self.against, pairs)
        return first_verdict(
            per_block, lambda some: verdicts.judge_pairs(pairs[some], lines, risk), lines, self.limit
        ).verdict

    def _reasons(self, part: _Part, evidence: Evidence) -> Iterator[Reason]:
        found = part.claim.as_shown(part.finding, evidence)
        if isinstance(found, Ratio) and found.tuned is not None and found.control:
            has_fallen = found.verdict is Verdict.FAIL
            yield FrontierLoss(part.claim.part, part.claim.metric, found.tuned, found.control, has_fallen)
        yield from (reason for reason in found.reasons if not isinstance(reason, AtBlockLimit))


def _judged(claim: DoesNotRegress, evidence: Evidence, risk: Risk) -> _Part:
    state = claim.judge(evidence, risk)
    if isinstance(state, Open):
        return _Part(claim, state.so_far, wants_blocks=True)
    return _Part(claim, state, wants_blocks=False)
