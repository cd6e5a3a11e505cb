"""Results of `vllm bench serve`, SGLang's client and `tunegate bench`: JSON, JSON Lines or printed blocks."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from tunegate.errors import InputError
from tunegate.files import text_lines
from tunegate.model.metrics import HIGHER_IS_BETTER
from tunegate.model.records import Measurement
from tunegate.model.workloads import Workload
from tunegate.readers.logs import log_lines

MAX_JSON_BYTES = 512 * 2**20
# Clients' own tokenisers move a mean length by a token or two.
_LENGTH_SLACK = 0.02

_COUNTS = ("completed", "failed", "total_input_tokens", "total_output_tokens")
_LABELS = {
    "successful requests": "completed",
    "failed requests": "failed",
    "benchmark duration (s)": "duration",
    "total input tokens": "total_input_tokens",
    "total generated tokens": "total_output_tokens",
    "request throughput (req/s)": "request_throughput",
    "output token throughput (tok/s)": "output_throughput",
    "total token throughput (tok/s)": "total_token_throughput",
    "maximum request concurrency": "max_concurrency",
    "max request concurrency": "max_concurrency",
    "traffic request rate": "request_rate",
    "request rate configured (rps)": "request_rate",
    "accept length": "accept_length",
    "acceptance length": "accept_length",
}
_ROW = re.compile(r"([A-Z][A-Za-z0-9 ()/-]*): +(\S.*?)\s*$")
_LATENCY_LABEL = re.compile(r"(mean|median|p\d+) (ttft|tpot|e2el|e2e latency) \(ms\)")
_NUM_PROMPTS = re.compile(r"\bnum_prompts=(\d{1,15})\b")


class Result(Struct, frozen=True):
    measurement: Measurement
    model: str | None
    max_concurrency: float | None
    request_rate: float | None

    def is_same_launch(self, other: "Result") -> bool:
        """A printed block has the figures of its JSON to two decimals. Two launches never agree so closely."""
        own, theirs = self.measurement.metrics, other.measurement.metrics
        shared = own.keys() & theirs.keys()
        timed = shared - {*_COUNTS}
        return self == other or (len(timed) > 1 and all(_prints_alike(own[name], theirs[name]) for name in shared))

    def shape(self) -> dict[str, Any]:
        """The workload, from the totals: file names and labels are often wrong."""
        metrics = self.measurement.metrics
        completed = metrics.get("completed", 0)
        lengths = {
            f"mean_{side}_len": metrics[total] / completed if completed and total in metrics else None
            for side in ("input", "output")
            for total in [f"total_{side}_tokens"]
        }
        return {
            "model": self.model,
            "num_prompts": completed + metrics.get("failed", 0),
            **lengths,
            "max_concurrency": self.max_concurrency,
            "request_rate": self.request_rate,
        }


def _prints_alike(one: float, other: float) -> bool:
    return one == other or round(one, 2) == other or one == round(other, 2)


def shape_of(workload: Workload) -> dict[str, Any]:
    if workload.uses_cache or workload.duration or workload.capacity:
        raise InputError(
            "A result does not show which prefixes its prompts shared or how its length was set, "
            "so it can stand only for a workload of so many drawn prompts."
        )
    return {
        "num_prompts": workload.num_prompts,
        "mean_input_len": workload.input_len,
        "mean_output_len": workload.output_len,
        "max_concurrency": workload.max_concurrency,
        "request_rate": workload.request_rate,
    }


def shape_differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    def differ(name: str) -> bool:
        one, other = first[name], second[name]
        if name == "model":
            # Printed blocks name no model, and one model goes by several paths.
            return bool(one and other) and Path(one).name != Path(other).name
        if name == "max_concurrency":
            # A limit that the prompts cannot reach is no limit.
            return len({min(s[name] or math.inf, first["num_prompts"]) for s in (first, second)}) > 1
        if name.endswith("_len") and one and other:
            return bool(abs(one - other) > max(1, _LENGTH_SLACK * one))
        return bool(one != other)

    return [f"{name} {first[name]} against {second[name]}" for name in first if differ(name)]


def read_results(path: Path) -> list[Result]:
    """Empty if the file holds none."""
    start = next((line.strip() for line in log_lines(path) if line.strip()), "")
    is_json = re.match(r'\{\s*("|$)|\[\s*(\{|$)', start)
    return [_result(path, record) for record in (_json_records(path) if is_json else _blocks(path))]


def _json_records(path: Path) -> Iterator[dict[str, Any]]:
    text = "".join(text_lines(path, max_bytes=MAX_JSON_BYTES))
    decoder, position, blank = json.JSONDecoder(), 0, re.compile(r"[\s\ufeff]*")
    while (match := blank.match(text, position)) and match.end() < len(text):
        try:
            document, position = decoder.raw_decode(text, match.end())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is cut short or is not valid JSON: {error}.") from error
        for record in document if isinstance(document, list) else [document]:
            if not isinstance(record, dict) or not {"completed", "output_throughput"} <= record.keys():
                raise InputError(
                    f"{path} is JSON, but not a serving result: it has no `completed` and `output_throughput`."
                )
            yield record


def _blocks(path: Path) -> Iterator[dict[str, Any]]:
    record: dict[str, Any] | None = None
    asked = None
    for line in log_lines(path):
        if "Serving Benchmark Result" in line:
            if record is not None:
                break
            record, asked = {"num_prompts": asked}, None
        elif record is None:
            if "num_prompts=" in line and (match := _NUM_PROMPTS.search(line)):
                asked = int(match[1])
        elif "=" * 20 in line:
            yield record
            record = None
        elif match := _ROW.search(line[-200:]):
            label = match[1].lower()
            if latency := _LATENCY_LABEL.search(label):
                record[f"{latency[1]}_{latency[2].replace('e2e latency', 'e2el')}_ms"] = match[2]
            elif name := _LABELS.get(label):
                record[name] = match[2]
    if record is not None:
        raise InputError(f"{path} is cut short: a result block has no closing line.")


def _number(path: Path, record: dict[str, Any], name: str) -> float | None:
    found = record.get(name)
    if found is None or str(found).lower() in ("not set", "none", ""):
        return None
    try:
        number = float(found)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{path}: {name} is {str(found)[:40]!r}, which is not a plain number.") from None
    return number if math.isfinite(number) else None


def _texts(listed: object) -> list[str]:
    return [str(text) for text in listed] if isinstance(listed, list) else []


def _result(path: Path, raw: dict[str, Any]) -> Result:
    record = {
        name.replace("e2e_latency", "e2el").replace("total_throughput", "total_token_throughput"): found
        for name, found in raw.items()
    }
    metrics: dict[str, float] = {}
    for name in (*_COUNTS, "duration", *HIGHER_IS_BETTER, "accept_length"):
        number = _number(path, record, name)
        # The clients write 0 for a time that they did not measure.
        if number is not None and (number > 0 or (number == 0 and not name.endswith("_ms"))):
            metrics[name] = int(number) if name in _COUNTS else number
    if "completed" not in metrics:
        raise InputError(f"{path}: a result does not say how many requests succeeded.")
    errors = record.get("errors")
    failed = max(
        metrics.get("failed", 0),
        int(_number(path, record, "num_prompts") or 0) - metrics["completed"],
        sum(map(bool, errors)) if isinstance(errors, list) else 0,
    )
    metrics["failed"] = failed
    problems = _texts(record.get("problems"))
    if failed and not problems:
        problems.append(f"{failed} of {failed + metrics['completed']} requests failed")
    if not (metrics["completed"] and metrics.get("output_throughput")):
        problems.append("no output tokens were counted")
    model = record.get("model_id")
    return Result(
        Measurement(metrics=metrics, problems=problems, warnings=_texts(record.get("warnings"))),
        model if isinstance(model, str) else None,
        _number(path, record, "max_concurrency"),
        _number(path, record, "request_rate"),
    )
