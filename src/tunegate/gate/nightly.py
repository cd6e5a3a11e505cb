"""What the nightly workflow keeps: every night's figures, the last good night, and what it has reported."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from tunegate.model.findings import Verdict
from tunegate.model.history import Change, Creep, History
from tunegate.model.metrics import figure
from tunegate.model.series import Reading, Series
from tunegate.model.versioned import Versioned
from tunegate.readers.dates import shown_time
from tunegate.readers.series import Columns, as_csv
from tunegate.report import history as words
from tunegate.report import history_page, markdown
from tunegate.report.terminal import table
from tunegate.stats.shifts import LASTING
from tunegate.store.records import read_record
from tunegate.store.runs import Run, ruling_on
from tunegate.studies.history.changes import LEAST_SHIFT, history_of
from tunegate.studies.history.nights import in_series
from tunegate.studies.history.sources import read_sources, readings_of
from tunegate.system.files import write_all_or_none
from tunegate.system.lines import text_lines

# So that the notice fits a GitHub issue.
_MOST_EVENTS, _MOST_LINES = 5, 20


class _Notice(msgspec.Struct, frozen=True):
    series: str
    start: float  # the order of the first point that it concerns, and of the last
    end: float
    rose: bool


class _Reported(Versioned, kw_only=True, frozen=True):
    notices: list[_Notice] = []


@dataclass(frozen=True)
class Night:
    """Both are Markdown."""

    summary: str
    notice: str  # empty unless something is new


def keep(folder: Path, runs: Sequence[Run], *, accept: bool) -> Night:
    """Each run's folder is named for its hardware marker. With `accept`, a run that failed becomes the good one."""
    figures, state = folder / "history.csv", folder / "reported.json"
    readings = read_sources([*([figures] if figures.exists() else []), *(run.path for run in runs)], Columns())
    history = history_of(in_series(readings), LEAST_SHIFT)
    reported = list(read_record(state, _Reported).notices) if state.exists() else []
    changes, creep = _take_new(history, reported)
    comparisons = [_beside_last_good(run, folder, readings) for run in runs]
    files = {
        figures: as_csv(readings).encode(),
        folder / "index.html": history_page.render(history).encode(),
        state: msgspec.json.format(msgspec.json.encode(_Reported(notices=reported))),
    }
    for run in runs:
        ruling, record = ruling_on([run]), run.record()
        if ruling.passes_gate or (accept and ruling.verdict is not Verdict.INVALID):
            night = shown_time(datetime.fromisoformat(record.started))
            files[_last_good(folder, run)] = f"{record.head_commit or record.commit}\n{night}\n".encode()
    write_all_or_none(files)
    notice = _notice(history, changes, creep)
    parts = ["## tunegate history", words.summary(history), notice, *comparisons]
    return Night("\n\n".join(filter(None, parts)) + "\n", notice)


def _last_good(folder: Path, run: Run) -> Path:
    """Two lines, a commit and a time. The workflow reads the first."""
    return folder / "last-good" / run.path.name


def _beside_last_good(run: Run, folder: Path, readings: Sequence[Reading]) -> str:
    marker = markdown.text(run.path.name)
    if not _last_good(folder, run).exists():
        return f"There is no earlier good night on {marker}."
    commit, night, *_ = (*(line.strip() for line in text_lines(_last_good(folder, run))), "", "")
    then = {(reading.series, reading.setup): reading.point.value for reading in readings if reading.point.time == night}
    pairs = [(reading, old) for reading in readings_of(run) if (old := then.get((reading.series, reading.setup)))]
    pairs.sort(key=lambda pair: -abs(pair[0].point.value / pair[1] - 1))
    rows = [
        [reading.series, figure(old), figure(reading.point.value), f"{reading.point.value / old - 1:+.1%}"]
        for reading, old in pairs
    ]
    heading = f"### {marker}, beside the last good night, {markdown.text(f'{night[:10]} {commit[:12]}')}"
    lines = table(("series", "then", "tonight", "change"), rows).splitlines()
    return f"{heading}\n\nSingle nights, which share no block, so this is no verdict.\n\n{markdown.block(lines)}"


def _take_new(history: History, reported: list[_Notice]) -> tuple[list[Change], list[Creep]]:
    """Adds them to `reported`."""
    by_name = {series.name: series for series in history.series}
    earlier = list(reported)

    def is_new(name: str, start: int, end: int, ratio: float) -> bool:
        points = by_name[name].points
        notice = _Notice(name, points[start].order, points[end].order, ratio > 1)
        if any(_is_same(notice, old, by_name[name]) for old in earlier if old.series == name):
            return False
        reported.append(notice)
        return True

    return (
        [change for change in history.changes if is_new(change.series, change.index, change.index, change.ratio)],
        [creep for creep in history.creep if is_new(creep.series, creep.start_index, creep.end_index, creep.ratio)],
    )


def _is_same(new: _Notice, old: _Notice, series: Series) -> bool:
    """Later nights may move a shift by a point or two, or show that it was the start of a creep."""
    orders = [point.order for point in series.points]
    start, end, old_start, old_end = (bisect_left(orders, at) for at in (new.start, new.end, old.start, old.end))
    if new.start == new.end and old.start != old.end:
        return new.rose == old.rose and old_start <= start <= old_end
    return new.rose == old.rose and start < old_end + LASTING and old_start < end + LASTING


def _notice(history: History, changes: Sequence[Change], creep: Sequence[Creep]) -> str:
    if not (changes or creep):
        return ""
    blocks = list(_event_blocks(history, changes))
    if creep:
        blocks.insert(_MOST_EVENTS, markdown.block(list(map(words.creep_line, creep[:_MOST_LINES]))))
    closing = "`index.html` in the history's branch has all of them, with plots. `tunegate bisect` finds the commit."
    return "\n\n".join(["### New since the last night", *blocks[: _MOST_EVENTS + 1], closing])


def _event_blocks(history: History, changes: Sequence[Change]) -> Iterator[str]:
    for number in sorted({change.event for change in changes}):
        in_event = [change for change in history.changes_in(number) if change in changes]
        yield markdown.block([line[:400] for line in words.event_lines(history.events[number], in_event, _MOST_LINES)])
