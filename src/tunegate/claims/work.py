"""Whether two sets of launches did like work. A speed counts only if they read and wrote the same amounts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from statistics import fmean

from tunegate.model.reasons import UnlikeWork
from tunegate.stats.student import Estimate, spread, typical

# Tokenisers and templates move a mean length by this share, or by a token.
_SLACK = 0.02
# Sampled replies vary between launches. That explains no difference beyond this factor.
_FAR = 1.25
_RISK = 0.005  # on each side
_STANDARD_ERRORS = 4
_VERBS = {"input": "read", "output": "wrote"}

Metrics = Mapping[str, float]


@dataclass(frozen=True)
class _Lengths:
    """Of an arm's prompts, or of its replies. Each list has a figure for each launch that counted it."""

    means: list[float]
    deviations: list[float]
    requests: float  # of a launch


class Sureness(IntEnum):
    """That a difference in lengths is real."""

    NONE = 0
    POSSIBLE = 1  # the means differ, by no more than the launches of one arm do
    SHOWN = 2
    FAR = 3  # one launch of each is enough


def unlike(
    name: str, launches: Sequence[Metrics], other_name: str, others: Sequence[Metrics], least: Sureness = Sureness.SHOWN
) -> UnlikeWork | None:
    """From the metrics of each launch. None if the work is alike, or was not counted."""
    for side, verb in _VERBS.items():
        ours, theirs = _lengths(launches, side), _lengths(others, side)
        if ours and theirs and _sureness(ours, theirs) >= least:
            return UnlikeWork(verb, name, typical(ours.means), other_name, typical(theirs.means))
    return None


def most_unlike(done: Mapping[str, Sequence[Metrics]]) -> UnlikeWork | None:
    """Among several arms, by name: between the two that read, or else wrote, the least and the most."""
    for side in _VERBS:
        means = {}
        for name, launches in done.items():
            if counted := _lengths(launches, side):
                means[name] = typical(counted.means)
        if means:
            least, most = min(means, key=means.__getitem__), max(means, key=means.__getitem__)
            if found := unlike(least, done[least], most, done[most]):
                return found
    return None


def _lengths(launches: Iterable[Metrics], side: str) -> _Lengths | None:
    means, deviations, counts = [], [], []
    for metrics in launches:
        tokens, requests = metrics.get(f"total_{side}_tokens"), metrics.get("completed")
        if tokens and requests:
            means.append(tokens / requests)
            counts.append(requests)
            if (deviation := metrics.get(f"std_{side}_len")) is not None:
                deviations.append(deviation)
    return _Lengths(means, deviations, fmean(counts)) if counts else None


def _sureness(ours: _Lengths, theirs: _Lengths) -> Sureness:
    groups = [ours.means, theirs.means]
    shorter, longer = sorted(map(typical, groups))
    allowed = max(1, _SLACK * longer) + _explained_by_counts(ours, theirs, longer)
    if longer <= shorter + allowed:
        return Sureness.NONE
    if longer > _FAR * shorter + allowed:
        return Sureness.FAR
    deviation, freedom = spread(groups)
    error = deviation * math.sqrt(1 / len(ours.means) + 1 / len(theirs.means))
    least, _ = Estimate(longer / shorter, error, freedom).bounds(_RISK, _RISK)
    return Sureness.SHOWN if least * shorter > shorter + allowed else Sureness.POSSIBLE


def _explained_by_counts(ours: _Lengths, theirs: _Lengths, mean: float) -> float:
    """Under a duration the faster arm gets further through the same requests, and their mean length moves."""
    part, whole = sorted((ours, theirs), key=lambda lengths: lengths.requests)
    # For like work the part is a sample of the whole, so it is the whole's spread that counts. Cut prompts have none.
    deviation = max(whole.deviations or part.deviations, default=mean)
    return _STANDARD_ERRORS * deviation * math.sqrt(1 / part.requests - 1 / whole.requests)


def from_rates(rates: Metrics, requests: float) -> Metrics:
    """A baseline has no counts, and its three throughputs give them. Empty if one is missing."""
    if not rates.keys() >= {"request_throughput", "output_throughput", "total_token_throughput"}:
        return {}
    seconds = requests / rates["request_throughput"]
    return {
        "completed": requests,
        "total_input_tokens": max(0, rates["total_token_throughput"] - rates["output_throughput"]) * seconds,
        "total_output_tokens": rates["output_throughput"] * seconds,
    }
