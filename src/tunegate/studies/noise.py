"""The noise between two equal arms, and the tolerances that it supports."""

import math
from statistics import fmean

from tunegate.claims.evidence import Evidence
from tunegate.errors import InvalidError
from tunegate.model.metrics import GUARDED, higher_is_better
from tunegate.stats.verdicts import ratios, supported_tolerance

_METRICS = (*GUARDED, "p99_ttft_ms", "p99_tpot_ms", "request_goodput", "max_request_rate")
BLOCKS = (2, 3, 4, 6, 8, 16)

Noise = dict[str, dict[str, float]]  # by metric


def noise_of(evidence: Evidence, arm: str, twin: str, workload: str) -> Noise:
    noise = {}
    for metric in _METRICS:
        try:
            pairs = evidence.pairs(arm, twin, workload, metric)
        except InvalidError:
            continue  # the claims report it, or the workload has no such metric
        if len(pairs) < 2:
            continue
        # Around zero, which is the true log ratio of equal arms.
        pair_noise = math.sqrt(fmean(math.log(ratio) ** 2 for ratio in ratios(pairs)))
        noise[metric] = {"noise": pair_noise / math.sqrt(2)}
        for blocks in BLOCKS:
            tolerance = supported_tolerance(pair_noise, blocks, higher_is_better(metric))
            noise[metric][f"tolerance_at_{blocks}_launches"] = tolerance
    return noise
