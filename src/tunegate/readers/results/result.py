"""One result of a benchmark client, and whether it is valid."""

import math
from pathlib import Path
from typing import Any

from msgspec import Struct

from tunegate.errors import InputError
from tunegate.model.fields import require
from tunegate.model.metrics import HIGHER_IS_BETTER
from tunegate.model.records import Measurement
from tunegate.readers.results.fit import FITTED, misfit

# A result under the names that `vllm bench serve` gives its figures.
Record = dict[str, Any]

_COUNTS = ("completed", "failed", "total_input_tokens", "total_output_tokens")
# Special tokens print as nothing, so a healthy share can be well under 1.
_LEAST_RETOKENIZED = 0.1


class Result(Struct, frozen=True):
    measurement: Measurement
    workload: dict[str, Any]  # its count and lengths are from the totals, as file names and labels are often wrong
    misfit: str = ""  # the one of its problems that is a contradiction between its figures

    def is_same_launch(self, other: "Result") -> bool:
        """A printed block has the figures of its JSON to two decimals. Two launches never agree so closely."""
        ours, theirs = self.measurement.metrics, other.measurement.metrics
        shared = ours.keys() & theirs.keys()
        timed = shared - {*_COUNTS}
        return self == other or (len(timed) > 1 and all(_prints_alike(ours[name], theirs[name]) for name in shared))


def _prints_alike(one: float, other: float) -> bool:
    return one == other or round(one, 2) == other or one == round(other, 2)


def result_of(path: Path, written: Record) -> Result:
    record: Record = {}
    for name, value in written.items():
        name = name.replace("e2e_latency", "e2el").replace("total_throughput", "total_token_throughput")
        record[name] = value
        if name.startswith("p50_"):
            record.setdefault(name.replace("p50_", "median_"), value)
    try:
        metrics = _metrics(record)
        problems, contradiction = _problems(record, metrics), ""
        if not problems and (contradiction := _misfit(record, metrics)):
            problems.append(contradiction)
        measurement = Measurement(metrics=metrics, problems=problems, warnings=_texts(record, "warnings"))
        return Result(measurement, _workload(record, metrics), contradiction)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _workload(record: Record, metrics: dict[str, float]) -> dict[str, Any]:
    rate = _number(record, "request_rate")
    read = record.get("random_input_len") or record.get("input_len")
    written = record.get("random_output_len") or record.get("output_len")
    has_totals = {"total_input_tokens", "total_output_tokens"} <= metrics.keys()
    return {
        "model": _text(record, "model_id"),
        "num_prompts": metrics["completed"] + metrics.get("failed", 0),
        "mean_input_len": _per_request(metrics, "total_input_tokens"),
        "mean_output_len": _per_request(metrics, "total_output_tokens"),
        "max_concurrency": _number(record, "max_concurrency"),
        "request_rate": rate,
        "burstiness": _number(record, "burstiness") if rate else None,
        "context_depth": _number(record, "n_depth") or None,  # tokens in llama-bench's context before each test
        "dataset": _text(record, "dataset_name"),
        "stated_lengths": f"{read} in, {written} out"[:100] if (read or written) and not has_totals else None,
    }


def _per_request(metrics: dict[str, float], total: str) -> float | None:
    tokens = metrics.get(total)
    if tokens is None and {"duration", "output_throughput"} <= metrics.keys():
        # The rates still tell how much work it was.
        if total == "total_output_tokens":
            tokens = metrics["output_throughput"] * metrics["duration"]
        elif "total_token_throughput" in metrics:
            tokens = (metrics["total_token_throughput"] - metrics["output_throughput"]) * metrics["duration"]
    return tokens / metrics["completed"] if metrics["completed"] and tokens is not None else None


def _metrics(record: Record) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for name in (*_COUNTS, "duration", *HIGHER_IS_BETTER, "accept_length"):
        if name.endswith("_ms"):
            # The clients write 0 for a time that they did not measure.
            if (time := _milliseconds(record, name) or 0) > 0:
                metrics[name] = time
        elif (number := _number(record, name)) is not None and number >= 0:
            metrics[name] = int(number) if name in _COUNTS else number
    require("completed" in metrics, "a result does not say how many requests succeeded.")
    # Each of these may tell of lost requests. With none of them, it is not known how many were sent.
    failures = [metrics["failed"]] if "failed" in metrics else []
    if asked := _number(record, "num_prompts"):
        failures.append(max(0, int(asked) - metrics["completed"]))
    if isinstance(errors := record.get("errors"), list):
        failures.append(sum(map(bool, errors)))
    if isinstance(lengths := record.get("output_lens"), list):
        failures.append(lengths.count(0))
    if failures:
        metrics["failed"] = max(failures)
    return metrics


def _milliseconds(record: Record, name: str) -> float | None:
    """Some pipelines drop `_ms` from the names, and give seconds."""
    in_seconds = name.removesuffix("_ms")
    if name in record or (seconds := _number(record, in_seconds)) is None:
        return _number(record, name)
    if seconds > (_number(record, "duration") or math.inf):
        raise InputError(f"{in_seconds} has no unit, and in seconds it would outlast the load. Name it {name}.")
    return seconds * 1000


def _problems(record: Record, metrics: dict[str, float]) -> list[str]:
    problems = _texts(record, "problems")
    if (failed := metrics.get("failed")) and not problems:
        problems.append(f"{failed} of {failed + metrics['completed']} requests failed")
    if record.get("prompts_only"):
        throughput, tokens = metrics.get("total_token_throughput"), metrics.get("total_input_tokens")
    else:
        throughput, tokens = metrics.get("output_throughput"), metrics.get("total_output_tokens")
    retokenized = _number(record, "total_output_tokens_retokenized")
    if not (metrics["completed"] and throughput) or tokens == 0:
        problems.append("no output tokens were counted")
    # SGLang's client counts the tokens that it asked for, whatever came.
    elif retokenized == 0:
        problems.append("nothing was generated: the replies hold 0 retokenized tokens")
    elif retokenized and retokenized < _LEAST_RETOKENIZED * (counted := metrics.get("total_output_tokens", 0)):
        problems.append(f"next to nothing was generated: {counted} tokens were counted, and {retokenized:.0f} came")
    elif _milliseconds(record, "median_ttft_ms") == 0:
        problems.append("the median TTFT is 0, so most requests streamed no token")
    return problems


def _misfit(record: Record, metrics: dict[str, float]) -> str:
    if twice := _texts(record, "given_twice"):
        return f"it gives two figures for {twice[0]}"
    lengths, total = record.get("output_lens"), metrics.get("total_output_tokens")
    if isinstance(lengths, list) and len(lengths) == metrics["completed"] and total:
        listed = sum(length for length in lengths if isinstance(length, int))
        if listed != total:
            return f"its output_lens add up to {listed}, but total_output_tokens is {total}"
    figures = dict(metrics)
    for name in (*sorted(FITTED), "failed", "edge_seconds", "recounted_output_tokens"):
        if (number := _number(record, name)) is not None:
            figures[name] = number
    return misfit(figures, record)


def _number(record: Record, name: str) -> float | None:
    value = record.get(name)
    if str(value).lower() in ("not set", "none", ""):
        return None
    try:
        number = float(str(value))
    except ValueError:
        raise InputError(f"{name} is {str(value)[:40]!r}, which is not a plain number.") from None
    return number if math.isfinite(number) else None


def _text(record: Record, name: str) -> str | None:
    text = record.get(name)
    return text if isinstance(text, str) else None


def _texts(record: Record, name: str) -> list[str]:
    listed = record.get(name)
    return list(map(str, listed)) if isinstance(listed, list) else []
