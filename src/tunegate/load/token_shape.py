"""What a stream's token events have in common. A read that differs from it only in its text needs no parsing."""

import re
from typing import Literal

import msgspec

# The place of the bytes before the text, and those; the text's place; the place of the bytes after it, and those.
# A plain tuple is the quickest to unpack.
TokenShape = tuple[slice, bytes, slice, slice, bytes]

_MAX_BYTES = 2000
_EVENT = rb'(data:([^\r\n]*?"(?:text|content|reasoning|reasoning_content)": ?"))[^"\\\r\n]+(("[^\r\n]*)\n\n%b)'
_PLAIN = re.compile(_EVENT % b"")
_CHUNKED = re.compile(rb"[0-9a-fA-F]+\r\n" + _EVENT % rb"\r\n")
_PROBE = "a probe"


class _Delta(msgspec.Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct):
    text: str | None = None
    delta: _Delta = msgspec.field(default_factory=_Delta)
    finish_reason: None = None


class _TokenEvent(msgspec.Struct):
    """An event with one choice and nothing else to note. Any other fails to decode."""

    choices: tuple[_Choice]
    usage: None = None
    timings: None = None
    error: None = None
    object: Literal["text_completion", "chat.completion.chunk"] | None = None


def shape_of(read: bytes, *, is_chunked: bool) -> TokenShape | None:
    """None unless the read is one whole event, with a token's text and nothing else to note."""
    if len(read) > _MAX_BYTES or not (match := (_CHUNKED if is_chunked else _PLAIN).fullmatch(read)):
        return None
    head, json_before, tail, json_after = match.groups()
    try:
        (choice,) = msgspec.json.decode(json_before + _PROBE.encode() + json_after, type=_TokenEvent).choices
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    if _PROBE not in (choice.text, choice.delta.content, choice.delta.reasoning, choice.delta.reasoning_content):
        return None
    return slice(*match.span(1)), head, slice(match.end(1), -len(tail)), slice(-len(tail), None), tail
