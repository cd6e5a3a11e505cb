"""The items of a JSON array, read only as far as they are asked for."""

import json
import re
from collections.abc import Iterator

_NOT_BLANK = re.compile(r"\S")


def array_items(pieces: Iterator[str]) -> Iterator[str]:
    """The text of each. The pieces must start with the array. Raises JSONDecodeError on reaching a fault."""
    text = _Text(pieces)
    text.take("[")
    if text.next_character() == "]":
        text.take("]")
    else:
        yield text.value()
        while text.take(",]") == ",":
            yield text.value()
    if text.next_character():
        raise json.JSONDecodeError("There is text after its end", "", 0)


class _Text:
    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces, self._held, self._at = pieces, "", 0
        # Only an item's end is looked for, so its numbers need not be converted.
        self._decoder = json.JSONDecoder(parse_int=len, parse_float=len)

    def _read_more(self) -> bool:
        """At least as much again, so that a large item is not parsed over and over."""
        rest = self._held[self._at :]
        more, length = [], 0
        for piece in self._pieces:
            more.append(piece)
            length += len(piece)
            if length > len(rest):
                break
        if length:
            self._held, self._at = "".join([rest, *more]), 0
        return length > 0

    def next_character(self) -> str:
        """Empty at the end."""
        while not (found := _NOT_BLANK.search(self._held, self._at)):
            self._at = len(self._held)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def take(self, marks: str) -> str:
        character = self.next_character()
        if not character or character not in marks:
            raise json.JSONDecodeError(f"Expecting {' or '.join(marks)}", "", 0)
        self._at += 1
        return character

    def value(self) -> str:
        self.next_character()
        while True:
            try:
                _, end = self._decoder.raw_decode(self._held, self._at)
            except json.JSONDecodeError:
                if not self._read_more():
                    raise
            else:
                item, self._at = self._held[self._at : end], end
                return item
