"""SGLang's log."""

import re

from tunegate.readers.grammar import Log, LogRule, traceback_rule

_RANK = re.compile(r"[\[ ]DP(\d+)[\] ]")


def _arguments(log: Log, match: re.Match[str]) -> None:
    if log.summary.settings:
        log.restart()
    log.add_printed_settings(match[1])


def _resolved(log: Log, match: re.Match[str]) -> None:
    log.summary.kv_cache_tokens = int(match[2])
    log.set_settings(match)
    if log.summary.settings.get("dp_size", 1) != 1 or _rank(match) not in ("", "0"):
        log.note_pool_of_one_rank()


def _rank(match: re.Match[str]) -> str:
    rank = _RANK.search(match.string, 0, match.start())
    return rank[1] if rank else ""


def _batch(log: Log, match: re.Match[str]) -> None:
    log.count_running(int(match[1]), _rank(match))


RULES = (
    LogRule("server_args=", r"\bserver_args=(?:ServerArgs\(|\{)(.*)", _arguments, long=True),
    LogRule("max_total_num_tokens=", r"(?<!\S)(max_total_num_tokens=(\d{1,18}),.*)", _resolved, long=True),
    LogRule("#running-req", r"(?:Decode|Prefill) batch.*?#running-req: (\d+),", _batch),
    LogRule("fired up and ready", "", Log.set_ready),
    traceback_rule("sglang"),
)
