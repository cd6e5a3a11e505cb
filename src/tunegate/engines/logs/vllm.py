"""vLLM's log."""

import re

from tunegate.readers.grammar import Log, LogRule, traceback_rule

_LATER_RANK = re.compile(r"EngineCore_(?:DP)?[1-9]")


def _arguments(log: Log, match: re.Match[str]) -> None:
    if log.summary.ready or log.summary.settings:
        version = log.summary.version
        log.restart()
        log.summary.version = version
    log.add_printed_settings(match[1])


def _kv_cache(log: Log, match: re.Match[str]) -> None:
    log.set_kv_cache_tokens(match)
    if log.summary.settings.get("data_parallel_size", 1) != 1 or _LATER_RANK.search(match.string):
        log.note_pool_of_one_rank()


def _blocks(log: Log, match: re.Match[str]) -> None:
    size = log.summary.settings.get("block_size", "not logged")
    if size is None and match[1].lower() in ("gpu", "cuda"):
        size = 16  # what these versions take on a GPU
    if isinstance(size, int):
        log.summary.kv_cache_tokens = int(match[2]) * size


def _concurrency(log: Log, match: re.Match[str]) -> None:
    """Old versions that log no block size give the pool only as a multiple of the context."""
    if log.summary.kv_cache_tokens is None:
        log.summary.kv_cache_tokens = round(int(match[1].replace(",", "")) * float(match[2]))
        log.note("kv_cache_tokens is worked out from the maximum concurrency, which the log rounds.")


def _running(log: Log, match: re.Match[str]) -> None:
    rank = match[1] or ""
    # All ranks report at once, from the first on. Counts of the report before are over by then.
    if not rank.strip("0"):
        log.running.clear()
    log.count_running(int(match[2]), rank)


RULES = (
    LogRule("vLLM API server version", r"version v?(\d\S*)", Log.set_version),
    LogRule(" version ", r"█.*version v?(\d\S*)", Log.set_version),
    LogRule("args: ", r"(?:non-default args: \{|(?:^|\] )args: Namespace\()(.*)", _arguments, long=True),
    LogRule("LLM engine (v", r"LLM engine \(v(\S{1,100})\) with config: ", Log.set_version),
    LogRule("LLM engine (v", r"LLM engine \(v\S{1,100}\) with config: (.*)", Log.set_settings, long=True),
    LogRule("KV cache size", r"KV cache size: (\d[\d,]*) tokens", _kv_cache),
    LogRule(" blocks: ", r"(?<!, )# (\w+) blocks: (\d+),", _blocks),
    LogRule("Maximum concurrency", r"for (\d[\d,]{0,20}) tokens per request: (\d{1,9}\.\d+)x", _concurrency),
    LogRule("Running: ", r"(?:Engine (\d+): .*)?Running: (\d+) reqs", _running),
    LogRule("Application startup complete", "", Log.set_ready, weight=0),
    traceback_rule("vllm"),
)
