"""`tunegate inspect`: read a server log, a benchmark client's results, or a CI log that holds both."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from tunegate.cli.output import JsonFlag, print_json, print_measurement
from tunegate.engines import read_any_log
from tunegate.engines.arguments import flatten
from tunegate.errors import InputError
from tunegate.model.metrics import figure
from tunegate.readers.grammar import LogSummary
from tunegate.readers.logs import failure_cause
from tunegate.readers.results import is_json, read_results
from tunegate.readers.results.result import Result
from tunegate.readers.results.tools import TOOLS
from tunegate.report.terminal import printable, table
from tunegate.system.redaction import learn_from, redact


def command(
    file: Annotated[Path, typer.Argument(help="An engine's log, or a benchmark client's result.")],
    as_json: JsonFlag = False,
) -> None:
    """Read a server log or another tool's result file."""
    results = read_results(file)
    summary = None if is_json(file) else read_any_log(file)
    if not (results or summary):
        raise InputError(
            f"{file} is neither a log of an engine that has an adapter, nor a result of {TOOLS}. "
            f"It ends with:\n{printable(failure_cause(file))}"
        )
    if results and summary and not (summary.settings or summary.ready or summary.peak_running_requests):
        summary = None  # a client's own traceback names its engine too
    if summary:
        learn_from(env=flatten(summary.settings))
        if not summary.ready:
            summary.notes.append(f"The log does not show the server ready. It ends with:\n{failure_cause(file)}")
    if as_json:
        document = msgspec.to_builtins(summary) or {}
        if results:
            document["results"] = [{**result.measurement.summary(), **result.workload} for result in results]
        print_json(document)
    else:
        _print_text(summary, results)
    raise typer.Exit(3 if any(result.measurement.problems for result in results) else 0)


def _print_text(summary: LogSummary | None, results: list[Result]) -> None:
    if summary:
        facts = redact(msgspec.to_builtins(summary))
        settings, notes = facts.pop("settings"), facts.pop("notes")
        print(table(("setting", "value"), [(name, str(value)[:100]) for name, value in settings.items()]))
        print()
        for name, value in facts.items():
            print(printable(f"{name}: {'not in the log' if value is None else value}"))
        for note in notes:
            print(printable(note))
    for number, result in enumerate(results, 1):
        if summary or number > 1:
            print()
        shape = []
        for name, value in result.workload.items():
            if value:
                shape.append(f"{name} {value if isinstance(value, str) else figure(value)}")
        print(printable(f"Result {number} of {len(results)}: {', '.join(shape)}"))
        print_measurement(result.measurement)
