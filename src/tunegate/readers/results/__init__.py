"""Results of benchmark clients: JSON, JSON Lines or printed blocks."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from tunegate.errors import InputError
from tunegate.lines import text_lines
from tunegate.readers.grammar import logged_message
from tunegate.readers.logs import log_lines
from tunegate.readers.results.printed import printed_records
from tunegate.readers.results.result import Record, Result, result_of
from tunegate.readers.results.tools import TOOLS, records_in

MAX_JSON_BYTES = 512 * 2**20
_BLANK = re.compile(r"\s*")


def read_results(path: Path) -> list[Result]:
    """Empty if the file holds none."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save it to a file first.")
    records = json_records(path) if is_json(path) else printed_records(path)
    return [result_of(path, record) for record in records]


def is_json(path: Path) -> bool:
    """A log whose lines are JSON does not count."""
    start = next((line.strip() for line in log_lines(path) if line.strip()), "")
    return bool(re.match(r'\{\s*("|$)|\[\s*(\{|$)', start)) and logged_message(start) is None


def json_records(path: Path) -> Iterator[Record]:
    for document in _documents(path):
        for item in document if isinstance(document, list) else [document]:
            try:
                records = records_in(item)
            except (AttributeError, ArithmeticError, LookupError, TypeError, ValueError) as error:
                raise InputError(f"{path} holds a result that lacks a part, or has a wrong one: {error}.") from error
            if not records:
                raise InputError(f"{path} is JSON, but not a serving result of {TOOLS}.")
            yield from records


def _documents(path: Path) -> Iterator[object]:
    text = "".join(text_lines(path, max_bytes=MAX_JSON_BYTES))
    decoder, position = json.JSONDecoder(), 0
    while (blank := _BLANK.match(text, position)) and blank.end() < len(text):
        try:
            document, position = decoder.raw_decode(text, blank.end())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is cut short or is not valid JSON: {error}.") from error
        yield document
