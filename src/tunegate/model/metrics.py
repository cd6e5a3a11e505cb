"""Metric names, as `vllm bench serve` spells them, and the direction in which each is better."""

from tunegate.errors import unknown

# Part of a baseline's identity: raise it when a metric changes its meaning.
DEFINITIONS = 1

HIGHER_IS_BETTER = {
    "output_throughput": True,
    "total_token_throughput": True,
    "request_throughput": True,
    "peak_running_requests": True,
    **{
        f"{statistic}_{latency}_ms": False
        for latency in ("ttft", "tpot", "e2el")
        for statistic in ("mean", "median", "p90", "p99")
    },
}
# These have no direction, so only bounds can be claimed of them.
LOAD_FIGURES = (
    *("completed", "failed", "duration", "total_input_tokens", "total_output_tokens"),
    *("client_cpu_share", "client_lag_ms", "client_worst_lag_ms"),
)
SERVER_FIGURES = ("peak_kv_use", "preemptions", "accept_length")
LATENCIES = ("median_ttft_ms", "median_tpot_ms")
GUARDED = ("output_throughput", *LATENCIES)


def higher_is_better(metric: str) -> bool:
    if not isinstance(metric, str) or metric not in HIGHER_IS_BETTER:
        raise unknown("metric", metric, HIGHER_IS_BETTER)
    return HIGHER_IS_BETTER[metric]


def figure(value: float | None) -> str:
    """A measured value as every table shows it."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
