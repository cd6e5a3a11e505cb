"""The noise within a case's launches, and between them."""

import math
from collections import defaultdict
from collections.abc import Collection
from itertools import groupby

from tunegate.claims.evidence import Evidence
from tunegate.model.records import Launch
from tunegate.stats.rounds import Noises, noises_of


def noises(evidence: Evidence, workload: str, metric: str) -> Noises | None:
    """Of ratios within blocks, since what the machine does to all arms alike is no noise to a claim."""
    pairs = defaultdict(list)
    for _, block in groupby(evidence.history, key=lambda launch: launch.block):
        by_arm = {launch.arm: logs for launch in block if (logs := _logarithms(launch, workload, metric))}
        first, *others = sorted(by_arm) or [""]
        for arm in others:
            pairs[first, arm].append([ours - theirs for ours, theirs in zip(by_arm[arm], by_arm[first], strict=False)])
    return noises_of(list(pairs.values()))


def proportion(evidence: Evidence, workload: str, metrics: Collection[str]) -> float:
    """Of the noise within launches to that between them, in the metric that rounds would help most."""
    known = [found.proportion for metric in metrics if (found := noises(evidence, workload, metric))]
    return max(known, default=1)


def _logarithms(launch: Launch, workload: str, metric: str) -> list[float]:
    if not (metrics := launch.valid_metrics(workload)):
        return []
    values = [each.get(metric, 0) for each in launch.measurements[workload].rounds or [metrics]]
    return list(map(math.log, values)) if min(values) > 0 else []
