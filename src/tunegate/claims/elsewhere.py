"""A tripwire on the figures that no other claim is about: tails, gaps, host memory and start-up time."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from tunegate.claims.base import Claim, Open
from tunegate.claims.evidence import Evidence
from tunegate.model.findings import Finding, Verdict
from tunegate.model.reasons import AtBlockLimit, FarWorse
from tunegate.stats import verdicts
from tunegate.stats.verdicts import Lines, Pair, Risk

FAR = 1.5
# By metric: the least rise that matters, in its own unit.
_OF_A_LOAD = {"p99_ttft_ms": 100, "p99_itl_ms": 50, "max_itl_ms": 50}
_OF_A_LAUNCH = {"peak_host_memory_mib": 50, "startup_seconds": 2}
# A cost that is declared in a latency covers its tail too.
_GAPS = ("_itl_ms", "_tpot_ms")
_COVERED_BY: dict[str, tuple[str, ...]] = {"p99_ttft_ms": ("_ttft_ms",), "p99_itl_ms": _GAPS, "max_itl_ms": _GAPS}

Costs = dict[str, dict[str, float]]  # by workload and metric


@dataclass(frozen=True)
class Suspect:
    """A figure that looks far worse."""

    reason: FarWorse
    pairs: list[Pair]
    line: float  # the ratio that it is over


def suspects(evidence: Evidence, arm: str, other: str, costs: Costs | None = None) -> list[Suspect]:
    """The worst first."""
    found = []
    for workload, metric, pairs in _figures(evidence, arm, other):
        line = FAR * (1 + _cost(costs or {}, workload, metric))
        rise = median(ours - theirs for ours, theirs in pairs)
        if median(verdicts.ratios(pairs)) >= line and rise >= (_OF_A_LOAD | _OF_A_LAUNCH)[metric]:
            ours, theirs = map(median, zip(*pairs, strict=True))
            found.append(Suspect(FarWorse(arm, other, workload, metric, ours, theirs), pairs, line))
    return sorted(found, key=lambda suspect: suspect.reason.other_value / suspect.reason.value)


def far_worse(evidence: Evidence, arm: str, other: str) -> list[FarWorse]:
    """To be shown where no claim asks. It takes two blocks, and one wild launch of two is not enough."""
    reasons = []
    for suspect in suspects(evidence, arm, other):
        if sum(ratio >= suspect.line for ratio in verdicts.ratios(suspect.pairs)) > 1:
            reasons.append(suspect.reason)
    return reasons


def _figures(evidence: Evidence, arm: str, other: str) -> Iterator[tuple[str, str, list[Pair]]]:
    figures: dict[tuple[str, str], list[Pair]] = {}
    blocks = evidence.worked_together(arm, other)
    most = max((len(launch.measurements) for launch, _ in blocks), default=0)
    for launch, partner in blocks:
        # A launch that served fewer loads had less cause to grow.
        metrics = _OF_A_LOAD | _OF_A_LAUNCH if len(launch.measurements) == most else _OF_A_LOAD
        of_the_block = {}
        for workload in launch.measurements:
            ours, theirs = launch.valid_metrics(workload), partner.valid_metrics(workload)
            for metric in metrics:
                if ours.get(metric) and theirs.get(metric):
                    # A launch's own figures are those after its last load.
                    of_the_block[workload if metric in _OF_A_LOAD else "", metric] = (ours[metric], theirs[metric])
        for name, pair in of_the_block.items():
            figures.setdefault(name, []).append(pair)
    for (workload, metric), pairs in figures.items():
        yield workload, metric, pairs


def _cost(costs: Costs, workload: str, metric: str) -> float:
    sizes, endings = [0.0], _COVERED_BY.get(metric, (metric,))
    for name, by_metric in costs.items():
        if workload in ("", name):
            sizes += [size for declared, size in by_metric.items() if declared.endswith(endings)]
    return max(sizes)


class NotFarWorse(Claim, kw_only=True, frozen=True):
    kind = "elsewhere"

    workloads: list[str]
    costs: Costs = {}
    limit: int  # blocks

    def parts(self) -> list[str]:
        return self.workloads

    def statement(self, evidence: Evidence) -> str:
        return f"has no tail, gap, host memory or start-up time far worse than {self.against}"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        blocks = min(len(evidence.blocks(self.arm, self.against, workload)) for workload in self.workloads)
        if not blocks:
            return Open(self.needs())
        found, shown = suspects(evidence, self.arm, self.against, self.costs), []
        for suspect in found:
            lines = Lines(suspect.line, suspect.line, higher_is_better=False)
            if verdicts.judge_pairs(suspect.pairs[: self.limit], lines, risk).verdict is Verdict.FAIL:
                shown.append(suspect)
        if shown or not found:
            verdict = Verdict.FAIL if shown else Verdict.PASS
            return Finding(verdict=verdict, reasons=[suspect.reason for suspect in shown], launches=blocks)
        so_far = Finding(verdict=Verdict.INCONCLUSIVE, reasons=[suspect.reason for suspect in found], launches=blocks)
        if blocks >= self.limit:
            return so_far.undecided(AtBlockLimit(blocks))
        return Open(self.needs(), self.limit - blocks, so_far)
