"""Each tool's JSON, put under the names of `vllm bench serve`. TPOT is always the time per token after the first."""

import math
from typing import Any

from tunegate.readers.results.result import Record

TOOLS = "`vllm bench serve`, SGLang's client, AIPerf, GuideLLM, inference-perf, llama-bench or `tunegate bench`"

_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1, "sec": 1000, "s": 1000}
_STATISTICS = {"mean": "mean", "avg": "mean", "median": "median", "p50": "median", "p90": "p90", "p99": "p99"}


def records_in(document: Any) -> list[Record]:
    """Empty if it is no tool's result."""
    if not isinstance(document, dict):
        return []
    keys = document.keys()
    if keys >= {"completed", "output_throughput"}:
        return [document]
    if "aiperf_version" in keys or keys >= {"request_count", "request_latency"}:
        return [_aiperf(document)]
    if _at(document, "records", "request_latency") or _at(document, "records", "error_request_count"):
        return [_aiperf(document | document["records"])]  # as it was in 2025
    if _guidellm_totals(_at(document, "benchmarks", 0)):
        return [_guidellm(benchmark) for benchmark in document["benchmarks"]]
    if keys >= {"load_summary", "successes", "failures"}:
        return [_inference_perf(document)]
    if keys >= {"avg_ts", "n_prompt", "n_gen"}:
        return [_llama_bench(document)]
    return []


def _at(document: Any, *path: str | int) -> Any:
    """None where a step is missing."""
    try:
        for step in path:
            document = document[step]
    except (LookupError, TypeError):
        return None
    return document


def _latency(name: str, figures: Any, factor: float) -> Record:
    record: Record = {}
    for spelling, statistic in _STATISTICS.items():
        for value in (_at(figures, spelling), _at(figures, "percentiles", spelling)):
            if value is not None:
                record.setdefault(f"{statistic}_{name}_ms", float(value) * factor)
    return record


def _total(given: Any, mean: Any, count: Any) -> Any:
    """Older versions give only the mean length."""
    if given is None and mean is not None:
        return round(float(mean) * float(count))
    return given


def _aiperf(document: Record) -> Record:
    def average(name: str) -> Any:
        return _at(document, name, "avg")

    completed = average("request_count") or 0
    phases = [phase for phase in _at(document, "input_config", "phases") or () if phase.get("kind") != "warmup"]
    load = phases[-1] if phases else _at(document, "input_config", "loadgen") or {}
    record = {
        "completed": completed,
        "failed": average("error_request_count") or 0,  # left out where there was none
        "duration": average("benchmark_duration"),
        "total_input_tokens": _total(average("total_isl"), average("input_sequence_length"), completed),
        "total_output_tokens": _total(average("total_osl"), average("output_sequence_length"), completed),
        "request_throughput": average("request_throughput"),
        "output_throughput": average("output_token_throughput"),
        "total_token_throughput": average("total_token_throughput"),
        "model_id": _at(document, "input_config", "models", "items", 0, "name")
        or _at(document, "input_config", "endpoint", "model_names", 0),
        "max_concurrency": load.get("concurrency"),
        "request_rate": load.get("rate") or load.get("request_rate"),
        "burstiness": _burstiness(load.get("type") or load.get("request_rate_mode"), load.get("smoothness")),
    }
    if "aiperf_version" in document:
        # Its rates are over the whole phase, which waits for the first arrival and for word of the last reply.
        record["edge_seconds"] = 0.25 + 3 / float(record["request_rate"] or math.inf)
    if document.get("was_cancelled") or document.get("is_complete") is False:
        record["problems"] = ["the run was cancelled, or did not end"]
    for name, key in (("ttft", "time_to_first_token"), ("tpot", "inter_token_latency"), ("e2el", "request_latency")):
        if figures := document.get(key) or document.get(name):
            record |= _latency(name, figures, _MILLISECONDS[figures["unit"]])
    return record


def _burstiness(arrivals: str | None, given: float | None = None) -> float | None:
    # Even gaps are the limit of a gamma distribution whose shape grows.
    return 1e6 if arrivals == "constant" else given


def _guidellm_totals(benchmark: Any) -> Any:
    return _at(benchmark, "metrics", "request_totals") or _at(benchmark, "request_totals")


def _guidellm(benchmark: Record) -> Record:
    metrics, totals = benchmark["metrics"], _guidellm_totals(benchmark)
    strategy = _at(benchmark, "config", "strategy") or _at(benchmark, "args", "strategy") or {}

    def successful(name: str, *path: str) -> Any:
        return _at(metrics, name, "successful", *path)

    def total(name: str) -> Any:
        return _total(successful(name, "total_sum"), successful(name, "mean"), totals["successful"])

    record = {
        "completed": totals["successful"],
        "failed": totals["errored"],
        "duration": benchmark.get("duration"),
        "total_input_tokens": total("prompt_token_count"),
        "total_output_tokens": total("output_token_count"),
        "request_throughput": successful("requests_per_second", "mean"),
        "output_throughput": successful("output_tokens_per_second", "mean"),
        "total_token_throughput": successful("tokens_per_second", "mean"),
        "model_id": _at(benchmark, "config", "backend", "model") or _at(benchmark, "worker", "backend_model"),
        "max_concurrency": strategy.get("streams") or strategy.get("max_concurrency"),
        "request_rate": strategy.get("rate"),
        "burstiness": _burstiness(strategy.get("type_")),
    }
    if unfinished := int(totals.get("incomplete") or 0):
        record["warnings"] = [f"{unfinished} requests were still running when the benchmark ended, and do not count"]
    if unfinished or benchmark.get("warmup_duration") or benchmark.get("cooldown_duration"):
        # A request that crosses an edge of the window is whole in the totals, and cut in the rates.
        longest = successful("request_latency", "max") or successful("request_latency", "mean") or 0
        record["edge_seconds"] = 1.5 * float(longest)
    record |= _latency("ttft", successful("time_to_first_token_ms"), 1)
    # Its own time per output token includes the first.
    record |= _latency("tpot", successful("inter_token_latency_ms"), 1)
    record |= _latency("e2el", successful("request_latency"), 1000)
    return record


def _inference_perf(document: Record) -> Record:
    successes, load = document["successes"], document["load_summary"]
    read = _total(None, _at(successes, "prompt_len", "mean"), successes["count"])
    written = _total(None, _at(successes, "output_len", "mean"), successes["count"])
    record = {
        "completed": successes["count"],
        "failed": document["failures"]["count"],
        "num_prompts": load.get("count"),
        "duration": document.get("benchmark_time_seconds"),
        "total_input_tokens": _at(successes, "prompt_tokens", "total") or read,
        "total_output_tokens": _at(successes, "output_tokens", "total") or written,
        # Its rates are of the tokens that it counted itself, unless it is told to take the server's count.
        "recounted_output_tokens": written,
        "request_throughput": _at(successes, "throughput", "requests_per_sec"),
        "output_throughput": _at(successes, "throughput", "output_tokens_per_sec"),
        "total_token_throughput": _at(successes, "throughput", "total_tokens_per_sec"),
        "max_concurrency": load.get("concurrency"),
        # Under a limit on concurrency, it writes the count of requests here.
        "request_rate": None if load.get("concurrency") else load.get("requested_rate"),
    }
    for name, key in (("ttft", "time_to_first_token"), ("tpot", "time_per_output_token"), ("e2el", "request_latency")):
        record |= _latency(name, _at(successes, "latency", key), 1000)
    return record


def _llama_bench(test: Record) -> Record:
    """A test reads a prompt, generates, or does both. Its rate is of all its tokens."""
    read, written, rate = int(test["n_prompt"]), int(test["n_gen"]), float(test["avg_ts"])
    repeats = len(test.get("samples_ts") or [rate])
    record = test | {
        "completed": repeats,
        "failed": 0,
        "total_input_tokens": read * repeats,
        "total_output_tokens": written * repeats,
        "total_token_throughput": rate,
        "model_id": test.get("model_filename"),
        "max_concurrency": 1,
    }
    if not written:
        return record | {"prompts_only": True, "median_ttft_ms": 1000 * read / rate}
    return record | {"output_throughput": rate * written / (read + written)}
