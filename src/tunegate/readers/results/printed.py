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
_LATENCY = r"(?P<statistic>mean|median|p\d+) (?P<latency>ttft|tpot|e2el|e2e latency) \(ms\)"
_ROW = re.compile(rf"\b(?P<label>{'|'.join(map(re.escape, _LABELS))}|{_LATENCY}):\s+(?P<value>\S.*)", re.I | re.A)
_WORD_BEFORE = re.compile(r"\b[a-z]\w*[ -]$", re.IGNORECASE)
_MAX_ROWS = 1000
_NUM_PROMPTS = re.compile(r"(?:\bnum_prompts=|--num[-_]prompts[ =]+)(\d{1,15})\b")
# vLLM prints these before the load, and its older blocks do not repeat them.
_ANNOUNCED = re.compile(r"(Traffic request rate|Burstiness factor|Maximum request concurrency): +(\S{1,30})")


def printed_records(path: Path) -> Iterator[Record]:
    announced: Record = {}
    rows: list[re.Match[str]] | None = None  # None outside a block
    for line in log_lines(path):
        if "Serving Benchmark Result" in line:
            if rows is not None:
                break
            rows = []
        elif rows is None:
            announced |= _announced(line)
        elif "=" * 20 in line:
            yield announced | _figures(rows)
            announced, rows = {}, None
        elif row := _ROW.search(line.rstrip()[-200:]):
            rows.append(row)
            if len(rows) > _MAX_ROWS:
                break
    if rows is not None:
        raise InputError(f"{path} is cut short: a result block has no closing line.")


def _announced(line: str) -> Record:
    """What the command line, or the client itself, says of the load to come."""
    if "prompts" in line and (match := _NUM_PROMPTS.search(line)):
        # That data set has a count of its own.
        return {"num_prompts": None if "generated-shared-prefix" in line else int(match[1])}
    if (" request " in line or "Burstiness" in line) and (match := _ANNOUNCED.search(line)):
        return {_LABELS[match[1].lower()]: match[2]}
    return {}


def _figures(rows: list[re.Match[str]]) -> Record:
    """A word before a label makes it another label, such as "Peak", unless a logger puts it before every line."""
    loggers_word = next((_word_before(row) for row in rows if row["label"].lower() == "successful requests"), "")
    record: Record = {}
    for row in rows:
        if _word_before(row) not in ("", loggers_word):
            continue
        if row["latency"]:
            name = f"{row['statistic']}_{row['latency']}_ms".lower().replace("e2e latency", "e2el")
        else:
            name = _LABELS[row["label"].lower()]
        if record.setdefault(name, row["value"]) != row["value"]:
            record["given_twice"] = [name]
    return record


def _word_before(row: re.Match[str]) -> str:
    word = _WORD_BEFORE.search(row.string[: row.start()])
    return word[0] if word else ""
