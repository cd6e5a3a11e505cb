"""What a server log says about its engine. Reads a log of any size in constant memory."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from tunegate.files import text_lines
from tunegate.model.records import Settings
from tunegate.readers import reprs

MAX_LINE = 2**20
_MAX_TRACKED = 4096
# Only lines of settings are long. Of any other the start is enough, which bounds the time and the numbers in it.
_LONG_LINES = ("server_args=", "max_total_num_tokens=", "args: ", "LLM engine (v")
_SHORT_LINE = 1000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class LogSummary(Struct):
    """Of the last start in the log. None where the log does not say."""

    engine: str
    version: str | None = None
    ready: bool = False
    settings: Settings = {}
    kv_cache_tokens: int | None = None
    peak_running_requests: int | None = None
    notes: list[str] = []


def log_lines(path: Path) -> Iterator[str]:
    for line in text_lines(path, errors="replace", cut_at=MAX_LINE):
        yield _COLOUR.sub("", line) if "\x1b" in line else line


def read_log(path: Path) -> LogSummary | None:
    """None if no engine is recognised."""
    formats: list[_Format] = [_SGLang(), _Vllm(), _LlamaCpp()]
    rules = [(owner, *rule) for owner in formats for rule in owner.rules()]
    for line in log_lines(path):
        for owner, needle, pattern, handle in rules:
            if needle in line and (match := pattern.search(line if needle in _LONG_LINES else line[:_SHORT_LINE])):
                handle(match)
                owner.matches += needle not in _WEAK_NEEDLES
                if owner.matches == 20:
                    rules = [rule for rule in rules if rule[0] is owner]
    best = max(formats, key=lambda owner: (owner.matches, owner.named))
    return best.summary if best.matches or best.named else None


_Rule = tuple[str, re.Pattern[str], Callable[[re.Match[str]], None]]
# These can be in another engine's log too.
_WEAK_NEEDLES = ("Application startup complete", "sglang", "vllm")


def _rule(needle: str, pattern: str, handle: Callable[[re.Match[str]], None]) -> _Rule:
    """The needle is a quick test that spares most lines the pattern."""
    return needle, re.compile(pattern), handle


class _Format:
    engine: str

    def __init__(self) -> None:
        self.matches = self.named = 0
        self.summary = LogSummary(self.engine)

    def rules(self) -> list[_Rule]:
        raise NotImplementedError

    def restart(self) -> None:
        self.summary = LogSummary(self.engine, notes=["The log holds several starts; this is the last."])

    def name_rule(self) -> _Rule:
        """A start that fails early shows its engine only in a usage message or a traceback."""

        def count(_: re.Match[str]) -> None:
            self.named += 1

        return _rule(self.engine, rf'^usage: {self.engine}\b|File "[^"]*/{self.engine}/', count)

    def ready(self, _: re.Match[str]) -> None:
        self.summary.ready = True

    def version(self, match: re.Match[str]) -> None:
        self.summary.version = match[1]

    def running(self, count: int) -> None:
        self.summary.peak_running_requests = max(self.summary.peak_running_requests or 0, count)

    def settings(self, text: str) -> None:
        found, whole = reprs.fields(text)
        if len(self.summary.settings) < _MAX_TRACKED:
            self.summary.settings |= found
        note = "A line of settings is cut short."
        if not whole and note not in self.summary.notes:
            self.summary.notes.append(note)

    def open_ended_settings(self, text: str, line: str) -> None:
        """Without a closing bracket, only the line's end shows that the last value is whole."""
        self.settings(text + ")" * line.endswith("\n"))


class _SGLang(_Format):
    engine = "sglang"

    def rules(self) -> list[_Rule]:
        return [
            _rule("server_args=", r"\bserver_args=(?:ServerArgs\(|\{)(.*)", self.arguments),
            _rule("max_total_num_tokens=", r"(?<!\S)max_total_num_tokens=(\d{1,18}),.*", self.resolved),
            _rule("#running-req", r"(?:Decode|Prefill) batch.*?#running-req: (\d+),", self.batch),
            _rule("fired up and ready", "", self.ready),
            self.name_rule(),
        ]

    def arguments(self, match: re.Match[str]) -> None:
        if self.summary.settings:
            self.restart()
        self.settings(match[1])

    def resolved(self, match: re.Match[str]) -> None:
        self.summary.kv_cache_tokens = int(match[1])
        self.open_ended_settings(match[0], match.string)

    def batch(self, match: re.Match[str]) -> None:
        self.running(int(match[1]))


class _Vllm(_Format):
    engine = "vllm"

    def rules(self) -> list[_Rule]:
        return [
            _rule("vLLM API server version", r"version v?(\d\S*)", self.version),
            _rule("█", r"█.*version v?(\d\S*)", self.version),
            _rule("args: ", r"(?:non-default args: \{|\] args: Namespace\()(.*)", self.arguments),
            _rule("LLM engine (v", r"LLM engine \(v(\S{1,100})\) with config: (.*)", self.config),
            _rule("KV cache size", r"KV cache size: (\d[\d,]*) tokens", self.kv_cache),
            _rule("PU blocks: ", r"# (?:GPU|cuda) blocks: (\d+),", self.blocks),
            _rule("Running: ", r"Running: (\d+) reqs", lambda match: self.running(int(match[1]))),
            _rule("Application startup complete", "", self.ready),
            self.name_rule(),
        ]

    def arguments(self, match: re.Match[str]) -> None:
        if self.summary.ready or self.summary.settings:
            version = self.summary.version
            self.restart()
            self.summary.version = version
        self.settings(match[1])

    def config(self, match: re.Match[str]) -> None:
        self.version(match)
        self.open_ended_settings(match[2], match.string)

    def kv_cache(self, match: re.Match[str]) -> None:
        self.summary.kv_cache_tokens = int(match[1].replace(",", ""))

    def blocks(self, match: re.Match[str]) -> None:
        if isinstance(size := self.summary.settings.get("block_size"), int):
            self.summary.kv_cache_tokens = int(match[1]) * size


class _LlamaCpp(_Format):
    engine = "llamacpp"

    def __init__(self) -> None:
        super().__init__()
        self._busy: set[str] = set()

    def rules(self) -> list[_Rule]:
        return [
            _rule("build", r"\bbuild:? (\d+ \(\w+\)) with ", self.build),
            _rule("system_info", r"n_threads = (\d+)(?: \(n_threads_batch = (\d+)\))?", self.threads),
            _rule("llama_", r"llama_(?:context|init_from_model|new_context_with_model): +(\w+ += \S+)\n", self.pairs),
            _rule("n_parallel is set to auto", r"using (.*)\n", self.pairs),
            _rule("initializing slots", r"(n_slots = \d+)\s.*|(n_slots = \d+),.*", self.slots),
            _rule("new slot", r"new slot,? n_ctx(?:_slot)? = (\d+)\s", self.slot_context),
            _rule("Flash Attention was auto", r"set to (enabled|disabled)", self.flash_attention),
            _rule("K (", r"K \((\w+)\):.*V \((\w+)\):", self.cache_types),
            _rule("launch_slot", r"id +(\d+) \|.*processing task", self.slot_taken),
            _rule("release:", r"slot +release: id +(\d+)", lambda match: self._busy.discard(match[1])),
            _rule("server is listening on", "", self.ready),
        ]  # fmt: skip

    def _restart_if_served(self) -> None:
        if self.summary.ready:
            self.restart()
            self._busy.clear()

    def build(self, match: re.Match[str]) -> None:
        self._restart_if_served()
        self.version(match)

    def threads(self, match: re.Match[str]) -> None:
        self._restart_if_served()
        self.summary.settings |= {"n_threads": int(match[1]), "n_threads_batch": int(match[2] or match[1])}

    def pairs(self, match: re.Match[str]) -> None:
        settings = self.summary.settings
        if len(settings) < _MAX_TRACKED:
            settings |= {name: reprs.value(text) for name, text in re.findall(r"(\w+) += ([^\s,]+)", match[0])}
        self._size_cache()

    def slots(self, match: re.Match[str]) -> None:
        self.pairs(match)
        self.summary.settings["n_parallel"] = self.summary.settings["n_slots"]

    def slot_context(self, match: re.Match[str]) -> None:
        self.summary.settings["n_ctx_slot"] = int(match[1])
        self._size_cache()

    def _size_cache(self) -> None:
        settings = self.summary.settings
        size, each = settings.get("n_ctx"), settings.get("n_ctx_slot")
        if size is None and isinstance(each, int) and "n_slots" in settings:
            size = each if settings.get("kv_unified") else each * settings["n_slots"]
        self.summary.kv_cache_tokens = size if isinstance(size, int) else None

    def flash_attention(self, match: re.Match[str]) -> None:
        self.summary.settings["flash_attn"] = match[1]

    def cache_types(self, match: re.Match[str]) -> None:
        self.summary.settings |= {"cache_type_k": match[1], "cache_type_v": match[2]}

    def slot_taken(self, match: re.Match[str]) -> None:
        if len(self._busy) < _MAX_TRACKED:
            self._busy.add(match[1])
        self.running(len(self._busy))


_CAUSE = re.compile(r"(?:Error|Exception)\b: |\berror(?: while [^:]*)?: |^\S+ E ")
# Engines log some errors as they start well, such as the hub's 404 for a file that they can do without.
_NOT_A_CAUSE = re.compile(r"root cause above|[Ii]gnore import error|exiting due to|retry\(\) failed|hf_quant_config")


def failure_cause(path: Path) -> str:
    """The first lines that look like errors, since later ones follow from them, and the last. Or else the tail."""
    first: list[str] = []
    last: deque[str] = deque(maxlen=3)
    tail: deque[str] = deque(maxlen=10)
    for line in log_lines(path) if path.exists() else ():
        if line := line.strip()[:400]:
            tail.append(line)
            if _CAUSE.search(line) and not _NOT_A_CAUSE.search(line) and line not in (*first, *last):
                (first if len(first) < 2 else last).append(line)
    return "\n".join(f"    {line}" for line in [*first, *last] or tail or ["(the log is empty)"])
