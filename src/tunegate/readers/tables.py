"""Tables and their numbers, as spreadsheets in any locale save them."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from tunegate.errors import InputError
from tunegate.files import text_lines

NOT_MEASURED = ("", "-", "\u2013", "\u2014", "n/a", "na", "#n/a", "nan", "null")
CRASHED = ("crash", "crashed", "failed", "oom")
_MAX_TITLE_LINES = 100
_GROUPED_BY_SPACE = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_NUMBERS = {
    mark: re.compile(rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?", re.ASCII)
    for mark, group in (".,", ",.")
}


class Table:
    """Finds the header under any title lines. Columns go by their names, in any order and case."""

    def __init__(self, path: Path, needed: Sequence[str], optional: Sequence[str] = (), *, max_bytes: int) -> None:
        self._path, self._needed, self._columns = path, needed, [*needed, *optional]
        lines = text_lines(path, max_bytes=max_bytes)
        opening = list(islice(lines, _MAX_TITLE_LINES))
        for start, text in enumerate(opening):
            for delimiter in ",;\t|":
                if self._is_header([cell.strip(' "\n') for cell in text.split(delimiter)]):
                    self.delimiter, self._start, self._lines = delimiter, start, chain(opening[start:], lines)
                    return
        first = next((text.strip()[:300] for text in opening if text.strip()), "")
        beginning = f" It begins: {first}" if first else ""
        raise InputError(f"{path} has no header line with the columns {', '.join(needed)}.{beginning}")

    def _is_header(self, cells: Sequence[str]) -> bool:
        return all(_places(cells, column) for column in self._needed)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each with the number of its line. An optional column that is absent is empty."""
        reader = csv.reader(self._lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            header = next(reader)
            found = [_places(header, column) for column in self._columns]
            if any(len(places) > 1 for places in found) or not self._is_header(header):
                raise csv.Error(f"each of {', '.join(self._needed)} must head exactly one column")
            places = [own[0] if own else None for own in found]
            width, telling = 1 + max(own[0] for own in found[: len(self._needed)]), found[0][0]
            for cells in ([cell.strip() for cell in row] for row in reader):
                if not any(cells) or cells[0].startswith("#"):
                    continue
                self._check_width(cells, len(header), width)
                if cells[telling].lower() == header[telling].strip().lower() and self._is_header(cells):
                    continue
                cells += [""] * (len(header) - len(cells))
                yield self._start + reader.line_num, ["" if place is None else cells[place] for place in places]
        except csv.Error as error:
            raise InputError(f"{self._path}, line {self._start + reader.line_num}: {error}.") from error

    def _check_width(self, cells: Sequence[str], headings: int, least: int) -> None:
        if any(cells[headings:]):
            raise csv.Error(
                f"it has {len(cells)} cells under {headings} headings, so it is ambiguous whether "
                f"{self.delimiter!r} separates cells or digits. Put such numbers in quotes"
            )
        if len(cells) < least:
            raise csv.Error(f"it has {len(cells)} cells under {headings} headings")


def _places(cells: Sequence[str], column: str) -> list[int]:
    """A unit may follow a column's name."""
    names = [cell.strip("\ufeff \t").lower() for cell in cells]
    wanted = column.lower()
    return [place for place, name in enumerate(names) if wanted in (name, re.sub(r"\s*[(\[].*", "", name))]


def number_in(text: str, mark: str) -> float | None:
    """With `mark` as the decimal mark, and the other one between thousands."""
    text = _GROUPED_BY_SPACE.sub("", text)
    if not _NUMBERS[mark].fullmatch(text):
        return None
    return float(text.replace("," if mark == "." else ".", "").replace(mark, "."))


def decimal_mark(path: Path, cells: Sequence[tuple[int, str]], delimiter: str, column: str) -> str:
    """The one that all cells agree on. Each comes with the number of its line."""
    readings = {mark: [number_in(cell, mark) for _, cell in cells] for mark in ".,"}
    for (line, cell), *numbers in zip(cells, *readings.values(), strict=True):
        if numbers == [None, None]:
            raise InputError(f"{path}, line {line}: the {column} {cell[:40]!r} is not a positive number.")
    marks = [mark for mark, numbers in readings.items() if None not in numbers]
    if not marks:
        comma, point = (cells[numbers.index(None)] for numbers in readings.values())
        raise InputError(
            f"{path} is ambiguous: line {comma[0]} has a decimal comma ({comma[1]}), and line {point[0]} "
            f"a decimal point ({point[1]}). Use one of them."
        )
    if len(marks) == 2 and delimiter != ",":
        # Only ratios count, so readings that differ by one factor throughout agree.
        factors = [(one or 1) / (other or 1) for one, other in zip(*readings.values(), strict=True)]
        if not math.isclose(min(factors), max(factors)):
            line, cell = next(each for each, factor in zip(cells, factors, strict=True) if factor != 1)
            raise InputError(
                f"{path}, line {line}: {cell} is ambiguous, as its mark may start decimals or separate thousands. "
                "Save the numbers without thousands separators, or with one decimal."
            )
    return marks[0]
