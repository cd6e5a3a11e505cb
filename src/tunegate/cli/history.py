"""`tunegate history`: when figures shifted, and between which builds."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tunegate.cli.forms import column_names, fraction_option
from tunegate.cli.output import JsonFlag, print_json
from tunegate.errors import InputError
from tunegate.model.fields import require
from tunegate.model.history import Gaps
from tunegate.model.series import Series
from tunegate.readers.series import Columns
from tunegate.report import history as words
from tunegate.report import history_page
from tunegate.report.terminal import printable
from tunegate.store.outputs import check_output, write_output
from tunegate.studies.history.changes import LEAST_SHIFT, history_of
from tunegate.studies.history.nights import in_series
from tunegate.studies.history.sources import read_sources


def command(
    sources: Annotated[list[Path], Argument(help="Run folders, folders of them, CSV files, or a data.js.")],
    output: Annotated[Path | None, Option("--output", "-o", help="Write a page of plots, as HTML.")] = None,
    time: Annotated[str, Option(help="The column of dates, or of numbers that grow with time.")] = "time",
    series: Annotated[
        list[str] | None, Option(help="Columns that name a series: a,b. Default: series, if any.")
    ] = None,
    value: Annotated[list[str] | None, Option(help="Columns of figures: a,b. Default: value.")] = None,
    commit: Annotated[str | None, Option(help="The column of commits. Default: commit, if there is one.")] = None,
    build: Annotated[str | None, Option(help="The column of builds. Default: build, if there is one.")] = None,
    only: Annotated[str, Option(help="Only the series whose names hold this regular expression.")] = "",
    min_shift: Annotated[float, fraction_option("Leave out smaller changes.")] = LEAST_SHIFT,
    top: Annotated[int, Option(min=1, help="Events to print.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Find lasting shifts and slow creep. It gives no verdict, so the exit status is 0 whatever it finds."""
    require(0 <= min_shift < 1, f"--min-shift is a fraction such as 0.02, not {min_shift:g}.")
    if output:
        check_output(output, sources)
    columns = Columns(time, column_names(series), column_names(value) or ["value"], commit, build)
    gaps: Gaps = {}
    all_series = in_series(read_sources(sources, columns, gaps))
    if not any(each.points for each in all_series):
        lack = f"There is no figure above 0 in {', '.join(map(str, sources[:3]))}"
        raise InputError(". ".join([lack, *words.warnings(gaps)]) + ".")
    history = history_of(_chosen(all_series, only), min_shift, controls=all_series, gaps=gaps)
    warnings = words.warnings(history.unseen)
    if output:
        write_output(output, history_page.render(history))
    if as_json:
        keys = {name: getattr(history, name) for name in ("changes", "events", "creep", "too_short")}
        unseen = {reason.name.lower(): names for reason, names in history.unseen.items()}
        print_json({"series": len(history.series), **keys, "unseen": unseen, "warnings": warnings})
        return
    print(words.as_text(history, top))
    for warning in warnings:
        print(printable(f"Warning: {warning}."), file=sys.stderr)


def _chosen(all_series: list[Series], pattern: str) -> list[Series]:
    try:
        chosen = [series for series in all_series if re.search(pattern, series.name, re.IGNORECASE)]
    except re.error as error:
        raise InputError(f"--only takes a regular expression: {error}.") from error
    if not chosen:
        raise InputError(f"No series' name holds {pattern}. One is named: {all_series[0].name}")
    return chosen
