"""The items of a JSON array, read only as far as they are asked for."""

import json
import math
import re
from collections.abc import Iterator

# Only an item's end is looked for, so its numbers need not be converted.
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len)
_FIRST = re.compile(r"\s*\[\s*(?P<end>\])?")
_NEXT = re.compile(r"\s*(,\s*|(?P<end>\]))")


def array_items(pieces: Iterator[str], *, is_whole: bool = True, max_item: float = math.inf) -> Iterator[str]:
    """The text of each. The pieces must start with the array. Raises JSONDecodeError on reaching a fault.

    Unless the array `is_whole`, anything may follow it. Past `max_item` characters, an item counts as a fault.
    """
    text, at, separator = "", 0, _FIRST
    while True:
        try:
            if not (before := separator.match(text, at)):
                raise json.JSONDecodeError("Expecting , or ]", text, at)
            if before["end"]:
                break
            _, at = _DECODER.raw_decode(text, before.end())
        except json.JSONDecodeError:
            # The fault may only be the end of what was read. Reading as much again spares a large item many tries.
            if len(text) - at > max_item:
                raise
            more = ""
            while len(more) <= len(text) - at and (piece := next(pieces, None)) is not None:
                more += piece
            if not more:
                raise
            text, at = text[at:] + more, 0
        else:
            yield text[before.end() : at]
            separator = _NEXT
    if is_whole and (text[before.end() :].strip() or any(map(str.strip, pieces))):
        raise json.JSONDecodeError("There is text after its end", text, at)
