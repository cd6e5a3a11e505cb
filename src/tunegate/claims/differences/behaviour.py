"""Differences in what was measured, where the blocks show them beyond their noise."""

from collections.abc import Iterator, Sequence
from statistics import median

from tunegate.claims.differences.base import Difference
from tunegate.claims.evidence import Evidence
from tunegate.model.findings import Verdict
from tunegate.model.metrics import figure
from tunegate.model.records import Launch
from tunegate.stats import verdicts
from tunegate.stats.verdicts import Pair, Risk

_PHASES = {"median_ttft_ms": "prefill (TTFT)", "median_tpot_ms": "decode (TPOT)"}
_SIGNS = {
    "peak_running_requests": "Peak batch size",
    "peak_kv_use": "Peak KV use",
    "preemptions": "Preemptions",
    "accept_length": "Acceptance length",
    "prefix_hit_rate": "Cache hit rate",
}
_CLOCKS = {"min_sm_clock_mhz": "SM", "min_memory_clock_mhz": "memory"}
# Some twenty figures are looked at, both ways.
_RISK = Risk(wrong_pass=0.001, false_alarm=0.001)
_LEAST = 0.02


def between(evidence: Evidence, arm: str, against: str) -> Iterator[Difference]:
    blocks = evidence.worked_together(arm, against)
    for workload in evidence.case.identity.workloads:
        figures = _pairs_by_metric(blocks, workload)
        yield from _phases(workload, figures)
        for metric, pairs in figures.items():
            role, _, name = metric.rpartition(".")
            if name in _SIGNS and _differs(pairs):
                where = f"{workload}, in {role}" if role else workload
                yield Difference("behaviour", f"{_SIGNS[name]} on {where}: {_from_to(pairs)}")
    yield from _throttled_alone(evidence, arm, against)
    yield from _throttled_alone(evidence, against, arm)
    yield from _clocks(blocks)


def _metrics(launch: Launch, workload: str) -> dict[str, int | float]:
    measurement = launch.measurements.get(workload)
    return measurement.metrics if measurement and not measurement.problems else {}


def _pairs_by_metric(blocks: Sequence[tuple[Launch, Launch]], workload: str) -> dict[str, list[Pair]]:
    pairs: dict[str, list[Pair]] = {}
    for launch, partner in blocks:
        theirs = _metrics(partner, workload)
        for metric, value in _metrics(launch, workload).items():
            if metric in theirs:
                pairs.setdefault(metric, []).append((value, theirs[metric]))
    return pairs


def _differs(pairs: Sequence[Pair]) -> bool:
    if len(pairs) < 2:
        return False
    ours, other = zip(*pairs, strict=True)
    if min(*ours, *other) <= 0:
        return (min(ours) > 0 and not any(other)) or (min(other) > 0 and not any(ours))
    # A count that never varies, and differs by more than a race for one place could make it.
    if len(set(pairs)) == 1 and max(pairs[0]) >= 2 * min(pairs[0]) and abs(ours[0] - other[0]) > 1:
        return True
    looks = (verdicts.judge_pairs(pairs, verdicts.gain(_LEAST, higher), _RISK) for higher in (True, False))
    return any(look.verdict is Verdict.PASS for look in looks)


def _from_to(pairs: Sequence[Pair]) -> str:
    ours, theirs = zip(*pairs, strict=True)
    return f"{figure(median(theirs))} -> {figure(median(ours))}"


def _phases(workload: str, figures: dict[str, list[Pair]]) -> Iterator[Difference]:
    parts, one_differs = [], False
    for metric, words in _PHASES.items():
        pairs = figures.get(metric)
        if not pairs or min(map(min, pairs)) <= 0:
            continue
        change = f"{median(verdicts.ratios(pairs)) - 1:+.0%}"
        if _differs(pairs):
            one_differs = True
        else:
            change += ", within its noise"
        parts.append(f"{words} {_from_to(pairs)} ms ({change})")
    if one_differs:
        yield Difference("phase", f"On {workload}: {'; '.join(parts)}")


def _throttled_alone(evidence: Evidence, arm: str, other: str) -> Iterator[Difference]:
    always = set.intersection(*map(throttling, evidence.worked(arm)))
    if reasons := sorted(always.difference(*map(throttling, evidence.worked(other)))):
        yield Difference("gpu", f"A GPU was throttled under {arm} alone: {', '.join(reasons)}")


def _clocks(blocks: Sequence[tuple[Launch, Launch]]) -> Iterator[Difference]:
    for key, clock in _CLOCKS.items():
        lowest = [(_lowest(launch, key), _lowest(partner, key)) for launch, partner in blocks]
        pairs = list(filter(all, lowest))
        if _differs(pairs):
            yield Difference("gpu", f"Lowest GPU {clock} clock: {_from_to(pairs)} MHz")


def throttling(launch: Launch) -> set[str]:
    return {reason for gpu in launch.gpus for reason in gpu.get("throttling", ())}


def _lowest(launch: Launch, key: str) -> float:
    return min((float(gpu[key]) for gpu in launch.gpus if gpu.get(key)), default=0)
