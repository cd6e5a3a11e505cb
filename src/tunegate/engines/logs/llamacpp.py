"""llama-server's log."""

import re

from tunegate.readers import reprs
from tunegate.readers.grammar import Log, LogRule


def _start(log: Log, match: re.Match[str]) -> None:
    if log.summary.ready:
        log.restart()


def _build(log: Log, match: re.Match[str]) -> None:
    _start(log, match)
    log.set_version(match)


def _threads(log: Log, match: re.Match[str]) -> None:
    _start(log, match)
    log.add_settings({"n_threads": int(match[1]), "n_threads_batch": int(match[2] or match[1])})


def _pairs(log: Log, match: re.Match[str]) -> None:
    pairs = re.findall(r"(\w+) += '?([^\s,']+)", match[0])
    log.add_settings({name: reprs.value(text) for name, text in pairs})
    _size_cache(log)


def _slots(log: Log, match: re.Match[str]) -> None:
    log.add_settings({"n_parallel": int(match[1])})
    _pairs(log, match)


def _slot_context(log: Log, match: re.Match[str]) -> None:
    log.add_settings({"n_ctx_slot": int(match[1])})
    _size_cache(log)


def _size_cache(log: Log) -> None:
    settings = log.summary.settings
    size, per_slot, slots = settings.get("n_ctx"), settings.get("n_ctx_slot"), settings.get("n_slots")
    if size is None and isinstance(per_slot, int) and isinstance(slots, int):
        size = per_slot if settings.get("kv_unified") else per_slot * slots
    log.summary.kv_cache_tokens = size if isinstance(size, int) else None


def _flash_attention(log: Log, match: re.Match[str]) -> None:
    log.add_settings({"flash_attn": match[1]})


def _cache_types(log: Log, match: re.Match[str]) -> None:
    log.add_settings({"cache_type_k": match[1], "cache_type_v": match[2]})


def _slot_taken(log: Log, match: re.Match[str]) -> None:
    log.count_running(1, match[1])


def _slot_released(log: Log, match: re.Match[str]) -> None:
    log.running.pop(match[1], None)


RULES = (
    LogRule("build", r"\bbuild:? (\d+ \(\w+\)) with ", _build),
    LogRule("build_info", r"\bbuild_info: (b\d\S*)", _build),
    LogRule("loading model", r"srv +load_model: loading model", _start),
    LogRule("system_info", r"n_threads = (\d+)(?: \(n_threads_batch = (\d+)\))?", _threads),
    LogRule("llama_", r"llama_(?:context|init_from_model|new_context_with_model): +\w+ += \S+\n", _pairs),
    LogRule("n_parallel is set to auto", r"using .*\n", _pairs),
    LogRule("initializing", r"n_slots = (\d+)[\s,].*", _slots),
    LogRule("new slot", r"new slot,? n_ctx(?:_slot)? = (\d+)\s", _slot_context),
    LogRule("Flash Attention was auto", r"set to (enabled|disabled)", _flash_attention),
    LogRule("K (", r"K \((\w+)\):.*V \((\w+)\):", _cache_types),
    LogRule("launch_slot", r"id +(\d+) \|.*processing task", _slot_taken),
    LogRule("release:", r"slot +release: id +(\d+)", _slot_released),
    LogRule("listening on", r"(?:server is|llama_server:) listening on", Log.set_ready),
)
