"""Reads one response's server-sent events into a Timing. Keeps no more than an unfinished line."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from tunegate.load.arrivals import Arrivals
from tunegate.load.job import Call, Reply, Timing
from tunegate.model.replies import finish_reason, was_aborted

MAX_EVENT_BYTES = 16 * 2**20
# Each further line has the whole event parsed again.
_MAX_EVENT_LINES = 500
_TOO_MANY_EVENTS = "the stream does not end: it is over the limit of 1000 events and 4 a token"
_MAX_COUNT = 2**40
_Count = Annotated[int, msgspec.Meta(ge=0, le=_MAX_COUNT)] | None


class _Delta(msgspec.Struct, gc=False):
    role: Any = None
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: Any = None


class _Choice(msgspec.Struct, gc=False):
    text: str | None = None
    delta: _Delta | None = None
    finish_reason: Any = None


class _Details(msgspec.Struct):
    cached_tokens: _Count = None
    cache_n: Annotated[int, msgspec.Meta(le=_MAX_COUNT)] | None = None
    reasoning_tokens: _Count = None


class _Usage(msgspec.Struct):
    prompt_tokens: _Count = None
    completion_tokens: _Count = None
    completion_tokens_details: _Details | None = None
    prompt_tokens_details: _Details | None = None


class _Event(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: _Details | None = None
    error: Any = None
    object: Any = None


_decode = msgspec.json.Decoder(_Event).decode


def _text_of(choice: _Choice) -> Any:
    if choice.text or not (delta := choice.delta):
        return choice.text
    return delta.content or delta.reasoning or delta.reasoning_content or delta.tool_calls


def _add_to(reply: Reply, choice: _Choice) -> None:
    if not (delta := choice.delta):
        reply.answer.append(choice.text or "")
        return
    if delta.content and isinstance(delta.content, str):
        reply.answer.append(delta.content)
    if isinstance(reasoning := delta.reasoning or delta.reasoning_content, str):
        reply.reasoning.append(reasoning)
    for piece in delta.tool_calls if isinstance(delta.tool_calls, list) else ():
        match piece:
            case {"function": dict(function)}:
                index = piece.get("index")
                call = reply.calls.setdefault(index if isinstance(index, int) else 0, Call())
                call.name = call.name or str(function.get("name") or "")
                call.arguments.append(str(function.get("arguments") or ""))


def server_words(body: bytes) -> str:
    """The message in an error body, however the engine nests it."""
    try:
        document = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        document = body[:1000].decode(errors="replace")
    for key in ("error", "message"):
        if isinstance(document, dict):
            document = document.get(key) or document
    return " ".join(str(document).split())[:300]


class StreamReader:
    __slots__ = (
        "_after_cr",
        "_arrivals",
        "_data",
        "_events",
        "_has_events",
        "_is_error",
        "_partial",
        "_room",
        "_stray",
        "_whole",
        "done",
        "reply",
        "timing",
    )

    def __init__(self, timing: Timing, reply: Reply | None = None) -> None:
        """`reply` collects the text, where that is wanted."""
        self.timing, self.reply = timing, reply
        self.done = False
        self._arrivals = Arrivals(timing)
        self._partial = bytearray()
        self._data = b""  # of an event spread over several lines
        self._stray = b""
        self._after_cr = self._is_error = self._whole = self._has_events = False
        # Generous bounds, so that a server that never stops is stopped.
        self._events = 4 * timing.asked_output + 1000
        self._room = 4 * MAX_EVENT_BYTES + 8192 * timing.asked_output

    def feed(self, chunk: bytes, stamp: float) -> None:
        if self.done or not chunk:
            return None
        self._room -= len(chunk)
        if self._room < 0:
            return self.fail("the stream does not end: it is over the limit of 64 MiB and 8 KiB a token")
        if self._after_cr and chunk[0] == 10:
            chunk = chunk[1:]
        self._after_cr = chunk[-1:] == b"\r"
        lines = chunk.splitlines()
        unfinished = lines.pop() if lines and chunk[-1] not in b"\r\n" else b""
        if self._partial and lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        for line in lines:
            if self.done:
                return None
            if line or self._data:
                self._line(line, stamp)
        self._partial += unfinished
        if len(self._partial) + len(self._data) > MAX_EVENT_BYTES:
            self.fail(f"an event is over the limit of {MAX_EVENT_BYTES >> 20} MiB")
        return None

    def needs_only_counts(self, stamp: float) -> bool:
        """Of further tokens, only the times matter."""
        is_between_events = not (self._partial or self._data or self._is_error or self._after_cr)
        is_under_way = self._arrivals.is_flowing(stamp) and not (self.done or self._whole)
        return is_between_events and is_under_way and self.reply is None

    @property
    def stamps(self) -> Sequence[float]:
        """Of the events that carried a token."""
        return self._arrivals.stamps

    def feed_tokens(self, stamps: Sequence[float]) -> None:
        """Whole events that each have only text."""
        self._arrivals.texts(stamps)
        self._events -= len(stamps)
        if self._events < 0:
            self.fail(_TOO_MANY_EVENTS)

    def end(self, stamp: float) -> None:
        """The response is over."""
        self.feed(b"\n\n\n", stamp)
        if self._whole:
            self._finish()
        elif self._stray and not self._has_events:
            self.fail(f"the server did not stream, though it was asked to: {server_words(self._stray)}")
        else:
            words = f": {server_words(self._stray)}" if self._stray else ""
            self.fail(f"the stream was cut short{words}")

    def _finish(self) -> None:
        if self.done:
            return
        self.done, timing = True, self.timing
        # Some servers leave the reasoning out of the count.
        if timing.output_tokens is not None and timing.output_tokens + timing.reasoning_tokens == timing.asked_output:
            timing.output_tokens = timing.asked_output
        self._arrivals.settle()

    def fail(self, reason: str) -> None:
        if not self.done:
            self.timing.error = reason
            self.done = True

    def _line(self, line: bytes, stamp: float) -> None:
        name, _, value = line.partition(b":")
        if name == b"data":
            self._has_events = True
            self._event(self._data + value if self._data else value, stamp)
        elif not line:
            self.fail(f"an event is not valid JSON: {server_words(self._data)}")
        elif name == b"error":
            self.fail(server_words(value) or "an error without a message")
        elif name == b"event":
            self._is_error = value.strip() == b"error"
        elif name not in (b"", b"id", b"retry") and len(self._stray) < 1000:
            self._stray += line[:1000]

    def _event(self, data: bytes, stamp: float) -> None:
        if self._is_error:
            return self.fail(server_words(data) or "an error without a message")
        try:
            event = _decode(data)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return self._undecoded(data, error)
        self._data = b""
        self._events -= 1
        if self._events < 0:
            return self.fail(_TOO_MANY_EVENTS)
        if event.error or event.object == "error":
            return self.fail(server_words(data))
        timing, usage = self.timing, event.usage
        if usage:
            self._count(usage)
        if event.timings and event.timings.cache_n is not None:
            timing.cached_tokens = max(0, event.timings.cache_n)
        for choice in event.choices or ():
            self._choice(choice, usage.completion_tokens if usage else None, stamp)
        return None

    def _undecoded(self, data: bytes, error: Exception) -> None:
        if data.strip() == b"[DONE]":
            self._finish()
        elif isinstance(error, msgspec.ValidationError):
            self.fail(f"an event is not in OpenAI's form: {error}: {server_words(data)}")
        elif (lines := data.count(b"\n")) >= _MAX_EVENT_LINES or lines * len(data) > 4 * MAX_EVENT_BYTES:
            self.fail(f"an event is spread over too many lines: the limit is {_MAX_EVENT_LINES}, and fewer if long")
        elif data.strip():
            self._data = data + b"\n"

    def _choice(self, choice: _Choice, counted: int | None, stamp: float) -> None:
        timing, delta = self.timing, choice.delta
        if text := _text_of(choice):
            self._arrivals.text(stamp, text, counted)
            if self.reply is not None:
                _add_to(self.reply, choice)
        elif not (choice.finish_reason or self._whole or (counted or 0) >= timing.asked_output):
            # An event with only a role comes before any token is made.
            is_blank = choice.text == "" or (delta and delta.content == "" and not delta.role)
            if is_blank:
                self._arrivals.blank(stamp)
        if choice.finish_reason:
            self._whole = True
            self._arrivals.close(stamp)
            timing.finish_reason = finish_reason(choice.finish_reason)
            if was_aborted(timing.finish_reason):
                self.fail(f"aborted by the server (finish_reason {timing.finish_reason})")

    def _count(self, usage: _Usage) -> None:
        timing = self.timing
        timing.input_tokens, timing.output_tokens = usage.prompt_tokens, usage.completion_tokens
        if usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens is not None:
            timing.cached_tokens = usage.prompt_tokens_details.cached_tokens
        if usage.completion_tokens_details:
            timing.reasoning_tokens = usage.completion_tokens_details.reasoning_tokens or 0
