"""Turns timings into metrics, and names every way in which the work differed from what was asked."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, median

from tunegate.load.job import Job, Result, Timing
from tunegate.load.prompts import UNIQUE_WITHIN
from tunegate.model.records import Measurement
from tunegate.redaction import redact

MAX_CPU_SHARE = 0.9
MAX_LAG_MS = 20
MAX_LAG_SHARE_OF_TTFT = 0.05
_TEMPLATE_TOKENS = 512


def percentile(ordered: Sequence[float], share: float) -> float:
    """Linear interpolation, as numpy does it."""
    below, fraction = divmod((len(ordered) - 1) * share, 1)
    above = min(int(below) + 1, len(ordered) - 1)
    return ordered[int(below)] * (1 - fraction) + ordered[above] * fraction


def _latencies(timing: Timing) -> dict[str, float]:
    first, last = timing.first_token, timing.last_token
    if first is None or last is None:
        return {}
    found = {"ttft": (first - timing.sent) * 1000, "e2el": (last - timing.sent) * 1000}
    if last > first and (timing.output_tokens or 0) > 1:
        found["tpot"] = (last - first) * 1000 / ((timing.output_tokens or 0) - 1)
    return found


def summarise(job: Job, results: Sequence[Result], goodput: Mapping[str, float] | None = None) -> Measurement:
    timings = [timing for result in results for timing in result.timings]
    good = [timing for timing in timings if not timing.error]
    metrics: dict[str, float] = {"completed": len(good), "failed": len(timings) - len(good)}
    series: dict[str, list[float]] = {"ttft": [], "tpot": [], "e2el": []}
    within_limits = 0
    for latencies in map(_latencies, good):
        for name, value in latencies.items():
            series[name].append(value)
        within_limits += bool(latencies) and all(latencies.get(n, 0) <= v for n, v in (goodput or {}).items())
    if good:
        duration = max(t.last_token or t.ended for t in good) - min(result.started for result in results)
        metrics |= {"duration": duration, "request_throughput": len(good) / duration}
        if goodput:
            metrics["request_goodput"] = within_limits / duration
        if all(t.input_tokens is not None and t.output_tokens is not None for t in good):
            read, written = sum(t.input_tokens or 0 for t in good), sum(t.output_tokens or 0 for t in good)
            metrics |= {
                "total_input_tokens": read,
                "total_output_tokens": written,
                "output_throughput": written / duration,
                "total_token_throughput": (read + written) / duration,
            }
    for name, values in series.items():
        if ordered := sorted(values):
            metrics |= {f"mean_{name}_ms": fmean(ordered), f"median_{name}_ms": median(ordered)}
            metrics |= {f"p{p}_{name}_ms": percentile(ordered, p / 100) for p in (90, 99)}
    metrics |= {
        "client_cpu_share": max(result.cpu_share for result in results),
        "client_lag_ms": max(result.mean_lag for result in results) * 1000,
        "client_worst_lag_ms": max(result.worst_lag for result in results) * 1000,
    }
    problems = [*_failures(timings), *_wrong_work(job, good), *_client_problems(metrics)]
    return Measurement(
        metrics=metrics,
        problems=redact(problems, [job.api_key] if job.api_key else []),
        ttft_ms=[round(value, 3) for value in series["ttft"]],
        tpot_ms=[round(value, 3) for value in series["tpot"]],
        e2el_ms=[round(value, 3) for value in series["e2el"]],
    )


def _failures(timings: Sequence[Timing]) -> list[str]:
    errors = Counter(timing.error for timing in timings if timing.error)
    if not errors:
        return []
    causes = "; ".join(f"{error} ({count})" for error, count in errors.most_common(3))
    return [f"{errors.total()} of {len(timings)} requests failed: {causes}"]


def _wrong_work(job: Job, timings: Sequence[Timing]) -> list[str]:
    found: dict[str, list[str]] = {}
    for t in timings:
        if t.input_tokens is None or t.output_tokens is None:
            found.setdefault("came without usage", []).append("so their token counts are unknown")
            continue
        if t.output_tokens != t.asked_output:
            found.setdefault("had the wrong output length", []).append(
                f"such as {t.output_tokens} of {t.asked_output} tokens. Check that the context length holds "
                f"{t.input_tokens + t.asked_output} tokens for each request, and that ignore_eos is honoured"
            )
        if t.asked_input is None:
            shared = 0.9 * t.input_tokens
        else:
            # A server may put a BOS token before random ids, and a chat template around words.
            least, most = t.asked_input, t.asked_input + (0 if job.natural else 1)
            if not job.sends_ids:
                least, most = least * 9 // 10, most * 11 // 10 + _TEMPLATE_TOKENS
            if not least <= t.input_tokens <= most:
                found.setdefault("had the wrong prompt length", []).append(
                    f"such as {t.input_tokens} tokens for {t.asked_input}. Check the context length"
                )
            shared = max(0, t.input_tokens - t.asked_input) + UNIQUE_WITHIN
        if t.cached_tokens > shared:
            found.setdefault("hit the prefix cache", []).append(
                f"such as {t.cached_tokens} of {t.input_tokens} tokens. Flush it, or change the prompts"
            )
    return [f"{len(cases)} of {len(timings)} requests {what}, {cases[0]}" for what, cases in found.items()]


def _client_problems(metrics: Mapping[str, float]) -> list[str]:
    lag, share = metrics["client_lag_ms"], metrics["client_cpu_share"]
    limit = max(MAX_LAG_MS, MAX_LAG_SHARE_OF_TTFT * metrics.get("median_ttft_ms", 0))
    if lag > limit:
        cause = f"its event loop lagged {lag:.0f} ms on average, over the limit of {limit:.0f}"
    elif share > MAX_CPU_SHARE and metrics.get("duration", 0) > 1:
        cause = f"it used {share:.0%} of a core, over the limit of {MAX_CPU_SHARE:.0%}"
    else:
        return []
    return [f"the client was the bottleneck: {cause}. Give it more processes, or a quieter machine"]
