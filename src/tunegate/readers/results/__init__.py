"""Results of benchmark clients: JSON, JSON Lines or printed blocks."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from tunegate.errors import InputError
from tunegate.model.fields import require
from tunegate.readers.grammar import logged_message
from tunegate.readers.logs import log_lines
from tunegate.readers.results.printed import printed_records
from tunegate.readers.results.result import Record, Result, result_of
from tunegate.readers.results.tools import TOOLS, records_in
from tunegate.system.lines import text_pieces

MAX_JSON_BYTES = 512 * 2**20
_OPENING_LINES = 200
_NOT_BLANK = re.compile(r"\S")
_JSON_START = re.compile(r'\{\s*("|$)|\[\s*(\{|$)')
_FENCE = re.compile(r"^[ \t]*(?:```|~~~).*", re.MULTILINE)
_SOUNDS_LIKE_A_RESULT = re.compile("throughput|_per_sec|avg_ts")


def read_results(path: Path) -> list[Result]:
    """Empty if the file holds none."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save it to a file first.")
    results = [result_of(path, record) for record in json_records(path)]
    if is_json(path):
        return results
    printed = [result_of(path, record) for record in printed_records(path)]
    # A page may show one launch in both forms.
    return results + [block for block in printed if not any(map(block.is_same_launch, results))]


def is_json(path: Path) -> bool:
    """A log whose lines are JSON does not count."""
    start = next(filter(None, _opening(path)), "")
    return bool(_JSON_START.match(start)) and logged_message(start) is None


def _opening(path: Path) -> Iterator[str]:
    return map(str.strip, islice(log_lines(path), _OPENING_LINES))


def json_records(path: Path) -> Iterator[Record]:
    """Those of a JSON file, or of the code blocks of a page in Markdown."""
    if is_json(path):
        for records in _records_by_item(path, "".join(text_pieces(path, max_bytes=MAX_JSON_BYTES))):
            require(records, f"{path} is JSON, but not a serving result of {TOOLS}.")
            yield from records
    elif any(map(_FENCE.match, _opening(path))):
        page = "".join(text_pieces(path, max_bytes=MAX_JSON_BYTES, errors="replace"))
        for block in map(str.strip, _FENCE.split(page)[1::2]):
            # Other blocks may hold settings, commands or a log.
            if _JSON_START.match(block) and _SOUNDS_LIKE_A_RESULT.search(block):
                yield from chain.from_iterable(_records_by_item(path, block))


def _records_by_item(path: Path, text: str) -> Iterator[list[Record]]:
    """The text may hold several documents, and each may be an array."""
    decoder, position = json.JSONDecoder(), 0
    while start := _NOT_BLANK.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is cut short or is not valid JSON: {error}.") from error
        try:
            yield from map(records_in, document if isinstance(document, list) else [document])
        except (AttributeError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path} holds a result that lacks a part, or has a wrong one: {error}.") from error
