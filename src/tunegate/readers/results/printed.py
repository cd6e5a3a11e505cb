"""The blocks that the clients of vLLM and SGLang print, among any other lines."""

import re
from collections.abc import Iterator
from pathlib import Path

from tunegate.errors import InputError
from tunegate.readers.logs import log_lines
from tunegate.readers.results.result import Record

_LABELS = {
    "successful requests": "completed",
    "failed requests": "failed",
    "benchmark duration (s)": "duration",
    "total input tokens": "total_input_tokens",
    "total generated tokens": "total_output_tokens",
    "total generated tokens (retokenized)": "total_output_tokens_retokenized",
    "request throughput (req/s)": "request_throughput",
    "output token throughput (tok/s)": "output_throughput",
    "total token throughput (tok/s)": "total_token_throughput",
    "maximum request concurrency": "max_concurrency",
    "max request concurrency": "max_concurrency",
    "max reqeuest concurrency": "max_concurrency",  # as SGLang spelt it in 2025
    "burstiness factor": "burstiness",
    "traffic request rate": "request_rate",
    "request rate configured (rps)": "request_rate",
    "accept length": "accept_length",
    "acceptance length": "accept_length",
}
_ROW = re.compile(r"([A-Z][A-Za-z0-9 ()/-]*): +(\S.*?)\s*$")
_LATENCY_LABEL = re.compile(r"(mean|median|p\d+) (ttft|tpot|e2el|e2e latency) \(ms\)")
_NUM_PROMPTS = re.compile(r"(?:\bnum_prompts=|--num[-_]prompts[ =]+)(\d{1,15})\b")
# vLLM prints these before the load, and its older blocks do not repeat them.
_ANNOUNCED = re.compile(r"(Traffic request rate|Burstiness factor|Maximum request concurrency): +(\S{1,30})")


def printed_records(path: Path) -> Iterator[Record]:
    record: Record = {}
    is_in_block = False
    for line in log_lines(path):
        if "Serving Benchmark Result" in line:
            if is_in_block:
                break
            is_in_block = True
        elif not is_in_block:
            record |= _announced(line)
        elif "=" * 20 in line:
            yield record
            record, is_in_block = {}, False
        else:
            record |= _row(line)
    if is_in_block:
        raise InputError(f"{path} is cut short: a result block has no closing line.")


def _announced(line: str) -> Record:
    """What the command line, or the client itself, says of the load to come."""
    if "prompts" in line and (match := _NUM_PROMPTS.search(line)):
        # That data set has a count of its own.
        return {"num_prompts": None if "generated-shared-prefix" in line else int(match[1])}
    if (" request " in line or "Burstiness" in line) and (match := _ANNOUNCED.search(line)):
        return {_LABELS[match[1].lower()]: match[2]}
    return {}


def _row(line: str) -> Record:
    if not (match := _ROW.search(line.rstrip()[-200:])):
        return {}
    label = match[1].lower()
    if latency := _LATENCY_LABEL.search(label):
        return {f"{latency[1]}_{latency[2].replace('e2e latency', 'e2el')}_ms": match[2]}
    return {name: match[2] for known, name in _LABELS.items() if label == known or label.endswith(f" {known}")}
