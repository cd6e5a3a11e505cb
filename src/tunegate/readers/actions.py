"""The data.js of github-action-benchmark."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec

from tunegate.errors import InputError
from tunegate.model.series import Point, Reading
from tunegate.readers.dates import shown_time
from tunegate.readers.units import unit_in

# As the action itself takes them.
_HIGHER_IS_BETTER = {
    **dict.fromkeys(("customBiggerIsBetter", "benchmarkjs", "pytest"), True),
    **dict.fromkeys(("customSmallerIsBetter", "cargo", "go", "benchmarkluau", "googlecpp", "catch2"), False),
    **dict.fromkeys(("julia", "jmh", "benchmarkdotnet"), False),
}


class _Bench(msgspec.Struct):
    name: str
    value: float | None
    unit: str = ""


class _Commit(msgspec.Struct):
    id: str = ""
    timestamp: str | None = None


class _Entry(msgspec.Struct):
    date: Annotated[float, msgspec.Meta(ge=0, le=1e14)]  # of the measurement, in milliseconds
    benches: list[_Bench]
    commit: _Commit = msgspec.field(default_factory=_Commit)
    tool: str = ""


class _Data(msgspec.Struct):
    entries: dict[str, list[_Entry]]


def action_readings(path: Path, text: str) -> list[Reading]:
    try:
        suites = msgspec.json.decode(text[text.find("{") : text.rfind("}") + 1], type=_Data, strict=False).entries
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is no data.js of github-action-benchmark: {error}.") from error
    readings: list[Reading] = []
    for suite, entries in suites.items():
        prefix = f"{suite}: " if len(suites) > 1 else ""
        entries.sort(key=lambda entry: entry.date)
        for entry, seconds in zip(entries, _times(entries), strict=True):
            readings += _readings(entry, seconds, prefix)
    return readings


def _times(entries: list[_Entry]) -> list[float]:
    """When they were measured, unless an old commit was measured late. Then, when they were committed."""
    with suppress(ValueError, OverflowError):  # a commit has no date
        dates = [datetime.fromisoformat(entry.commit.timestamp or "") for entry in entries]
        committed = [date.replace(tzinfo=date.tzinfo or UTC).astimezone(UTC).timestamp() for date in dates]
        if committed != sorted(committed):
            return committed
    return [entry.date / 1000 for entry in entries]


def _readings(entry: _Entry, seconds: float, prefix: str) -> Iterator[Reading]:
    time, measured = shown_time(datetime.fromtimestamp(seconds, UTC)), entry.date / 1000
    seen: Counter[tuple[str, str]] = Counter()
    for bench in entry.benches:
        point = Point(seconds, time, 0, entry.commit.id, measured=measured)
        if bench.value is not None and math.isfinite(bench.value):
            point.value = bench.value
        else:
            point.blank = "unmeasured"
        # Only its place in the list tells a benchmark from another of the same name.
        twins = (bench.name.casefold(), unit_in(bench.unit).kind)
        seen[twins] += 1
        name = prefix + bench.name + (f" #{seen[twins]}" if seen[twins] > 1 else "")
        yield Reading(name, point, unit=bench.unit, higher_is_better=_HIGHER_IS_BETTER.get(entry.tool))
