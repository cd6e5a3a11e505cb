"""`tunegate report`: run folders as Markdown, HTML, JSON or JUnit."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tunegate.cli.output import JsonFlag, print_document, to_json
from tunegate.report import document, html, junit, markdown
from tunegate.store.outputs import check_output, write_output
from tunegate.store.runs import Run


class Format(StrEnum):
    MARKDOWN = "markdown"
    HTML = "html"
    JSON = "json"
    JUNIT = "junit"


_BY_SUFFIX = {".html": Format.HTML, ".htm": Format.HTML, ".json": Format.JSON, ".xml": Format.JUNIT}


def command(
    runs: Annotated[list[Path], Argument(help="Run folders. Several are merged into one report.")],
    form: Annotated[Format | None, Option("--format", help="Default: by the output's suffix, or markdown.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Default: standard output.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a report. The exit status is that of the runs' verdict."""
    if output:
        check_output(output)
    report = document.read([Run.open(path.resolve()) for path in runs])
    form = Format.JSON if as_json else form or _BY_SUFFIX.get(output.suffix.lower() if output else "")
    if form is Format.JSON:
        text = to_json(report.plain()) + "\n"
    else:
        text = {"html": html, "junit": junit}.get(str(form), markdown).render(report)
    if output:
        write_output(output, text)
    else:
        print_document(text)
    raise typer.Exit(report.verdict.exit_status)
