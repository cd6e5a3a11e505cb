"""`tunegate inspect`: read a server log, or a benchmark client's results."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from tunegate.cli.output import JsonFlag, print_json, print_measurement
from tunegate.engines.base import flatten
from tunegate.errors import InputError
from tunegate.readers.logs import LogSummary, failure_cause, read_log
from tunegate.readers.results import Result, read_results
from tunegate.redaction import learn_from, redact
from tunegate.report.terminal import printable, table


def command(
    file: Annotated[Path, typer.Argument(help="A log of SGLang, vLLM or llama.cpp, or a serving result.")],
    as_json: JsonFlag = False,
) -> None:
    """Read a server log or another tool's result file."""
    if results := read_results(file):
        _show_results(results, as_json)
        raise typer.Exit(3 if any(result.measurement.problems for result in results) else 0)
    if (summary := read_log(file)) is None:
        raise InputError(
            f"{file} is neither a log of SGLang, vLLM or llama.cpp, nor a "
            f"result of `vllm bench serve` or SGLang's client. It ends with:\n{printable(failure_cause(file))}"
        )
    learn_from(env=flatten(summary.settings))
    if not summary.ready:
        summary.notes.append(f"The log does not show the server ready. It ends with:\n{failure_cause(file)}")
    _show_log(summary, as_json)


def _show_results(results: list[Result], as_json: bool) -> None:
    if as_json:
        return print_json({"results": [{**result.measurement.summary(), **result.shape()} for result in results]})
    for number, result in enumerate(results, 1):
        shape = ", ".join(
            f"{name} {round(value, 1) if isinstance(value, float) else value}"
            for name, value in result.shape().items()
            if value
        )
        print(printable(f"{chr(10) * (number > 1)}Result {number} of {len(results)}: {shape}"))
        print_measurement(result.measurement)
    return None


def _show_log(summary: LogSummary, as_json: bool) -> None:
    found = redact(msgspec.to_builtins(summary))
    if as_json:
        return print_json(found)
    settings, notes = found.pop("settings"), found.pop("notes")
    print(table(("setting", "value"), [(name, str(value)[:100]) for name, value in settings.items()]))
    facts = [f"{name}: {'not in the log' if value is None else value}" for name, value in found.items()]
    return print(printable("\n".join(["", *facts, *notes])))
