"""Differences in what was measured, where the blocks show them beyond their noise."""

from collections.abc import Iterator, Sequence
from statistics import median

from tunegate.claims.differences.base import Difference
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


def between(old: Sequence[Launch], new: Sequence[Launch]) -> Iterator[Difference]:
    partners = {launch.block: launch for launch in old}
    blocks = [(launch, partners[launch.block]) for launch in new if launch.block in partners]
    for workload in dict.fromkeys(name for launch in new for name in launch.measurements):
        yield from _phases(workload, {words: _pairs(blocks, workload, metric) for metric, words in _PHASES.items()})
        for metric in dict.fromkeys(name for launch, _ in blocks for name in _metrics(launch, workload)):
            role, _, name = metric.rpartition(".")
            if name in _SIGNS and _differs(pairs := _pairs(blocks, workload, metric)):
                where = f"{workload}, in {role}" if role else workload
                yield Difference("behaviour", f"{_SIGNS[name]} on {where}: {_from_to(pairs)}")
    yield from _gpus(old, new, blocks)


def _metrics(launch: Launch, workload: str) -> dict[str, int | float]:
    measurement = launch.measurements.get(workload)
    return measurement.metrics if measurement and not measurement.problems else {}


def _pairs(blocks: Sequence[tuple[Launch, Launch]], workload: str, metric: str) -> list[Pair]:
    both = [(_metrics(launch, workload), _metrics(other, workload)) for launch, other in blocks]
    return [(ours[metric], other[metric]) for ours, other in both if metric in ours and metric in other]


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
    return f"{figure(median(other for _, other in pairs))} -> {figure(median(ours for ours, _ in pairs))}"


def _phases(workload: str, phases: dict[str, list[Pair]]) -> Iterator[Difference]:
    measured = {words: pairs for words, pairs in phases.items() if pairs and min(map(min, pairs)) > 0}
    if not any(map(_differs, measured.values())):
        return
    parts = []
    for words, pairs in measured.items():
        noise = "" if _differs(pairs) else ", within its noise"
        parts.append(f"{words} {_from_to(pairs)} ms ({median(verdicts.ratios(pairs)) - 1:+.0%}{noise})")
    yield Difference("phase", f"On {workload}: {'; '.join(parts)}")


def _gpus(
    old: Sequence[Launch], new: Sequence[Launch], blocks: Sequence[tuple[Launch, Launch]]
) -> Iterator[Difference]:
    for launches, other in ((new, old), (old, new)):
        always = set.intersection(*map(_throttling, launches))
        if reasons := sorted(always.difference(*map(_throttling, other))):
            yield Difference("gpu", f"A GPU was throttled under {launches[0].arm} alone: {', '.join(reasons)}")
    for key, clock in _CLOCKS.items():
        lowest = [(_lowest(launch, key), _lowest(other, key)) for launch, other in blocks]
        if _differs(pairs := [pair for pair in lowest if all(pair)]):
            yield Difference("gpu", f"Lowest GPU {clock} clock: {_from_to(pairs)} MHz")


def _throttling(launch: Launch) -> set[str]:
    return {reason for gpu in launch.gpus for reason in gpu.get("throttling", ())}


def _lowest(launch: Launch, key: str) -> float:
    return min((float(gpu[key]) for gpu in launch.gpus if gpu.get(key)), default=0)
