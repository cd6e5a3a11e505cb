"""The rows of a sweep, one for each figure, whatever shape its file has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tunegate.files import shown
from tunegate.readers.results import is_json, json_records
from tunegate.readers.results.result import result_of
from tunegate.readers.sweeps.columns import HARDWARE, THROUGHPUT, Columns, Row
from tunegate.readers.tables import Table, place_of, places_of, without_unit

MAX_BYTES = 16 * 2**20
_WANTED = "the columns hardware, value and throughput. Name others with --hardware, --value and --throughput"
_SUMMARIES = ("total", "totals", "sum", "mean", "average")


def read_rows(path: Path, columns: Columns) -> tuple[list[Row], str]:
    """Also what separates the cells, which says something about decimal marks."""
    if path.is_file() and is_json(path):
        rows = list(_of_results(path))
        # A client writes a file for each run, and so such files are one sweep together.
        return _from_source(rows, "these results" if len(rows) == 1 else shown(path)), ","
    table = Table(path, partial(_is_header, columns), max_bytes=MAX_BYTES, wanted=_WANTED)
    rows = [row for line, cells in table.rows() for row in _of_table(table, line, cells, columns)]
    return _from_source(rows, shown(path)), table.delimiter


def _from_source(rows: list[Row], source: str) -> list[Row]:
    return [replace(row, source=source) for row in rows]


def _is_header(columns: Columns, cells: Sequence[str]) -> bool:
    has_throughput = any(places_of(name, cells) for name in columns.throughput_names)
    return len(cells) > 1 and (has_throughput or _is_wide(columns, cells))


def _is_wide(columns: Columns, cells: Sequence[str]) -> bool:
    """A row for each hardware, and a column for each value."""
    headings = [cell for cell in cells[1:] if cell]
    is_hardware = without_unit(cells[0]) == (columns.hardware or HARDWARE[0]).lower()
    return is_hardware and len(headings) > 1 and all(heading[0].isdigit() for heading in headings)


def _of_table(table: Table, line: int, cells: list[str], columns: Columns) -> Iterator[Row]:
    headings = table.headings
    if cells[0].lower() in _SUMMARIES:
        return
    if _is_wide(columns, headings):
        for value, cell in zip(headings[1:], cells[1:], strict=False):
            yield Row(line, {without_unit(headings[0]): cells[0], "value": value, THROUGHPUT[0]: cell}, table.title)
        return
    places = [place_of(table, line, name) for name in (*columns.throughput_names, *columns.named, "value", *HARDWARE)]
    if any(place is not None and place >= len(cells) for place in places):
        raise table.error(line, f"it has {len(cells)} cells under {len(headings)} headings")
    # The unit stays where it alone tells two columns apart.
    names = [without_unit(heading) for heading in headings]
    names = [name if names.count(name) == 1 else whole.lower() for name, whole in zip(names, headings, strict=True)]
    yield Row(line, dict(zip(names, cells + [""] * len(names), strict=False)), table.title)


def _of_results(path: Path) -> Iterator[Row]:
    for number, record in enumerate(json_records(path), 1):
        result = result_of(path, record)
        # SGLang's `concurrency` is measured, and no setting.
        cells = {
            name.lower(): "" if value is None else str(value)
            for name, value in record.items()
            if not isinstance(value, list | dict) and name not in ("concurrency", "prompts_only")
        }
        if result.measurement.problems:
            cells = {name: "crashed" if "throughput" in name or name in THROUGHPUT else c for name, c in cells.items()}
        yield Row(number, cells)
