"""`tunegate report`: run folders as Markdown, HTML, JSON or JUnit."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from tunegate.cli.output import JsonFlag, print_document, to_json
from tunegate.report import document, html, junit, markdown
from tunegate.store.outputs import check_output, write_output
from tunegate.store.runs import Run

_Format = Literal["markdown", "html", "json", "junit"]
_BY_SUFFIX: dict[str, _Format] = {".html": "html", ".htm": "html", ".json": "json", ".xml": "junit"}


def command(
    runs: Annotated[list[Path], Argument(help="Run folders. Several are merged into one report.")],
    form: Annotated[_Format | None, Option("--format", help="Default: by the output's suffix, or markdown.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Default: standard output.")] = None,
    with_replies: Annotated[
        bool, Option("--with-replies", help="Show your own prompts, replies and errors in Markdown too.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a report. The exit status is that of the runs' verdict."""
    if output:
        check_output(output)
        form = form or _BY_SUFFIX.get(output.suffix.lower())
    report = document.read([Run.open(path.resolve()) for path in runs])
    if as_json or form == "json":
        text = to_json(report.plain()) + "\n"
    elif form == "html":
        text = html.render(report)
    elif form == "junit":
        text = junit.render(report)
    else:
        text = markdown.render(report, with_private=with_replies)
    if output:
        write_output(output, text)
    else:
        print_document(text)
    raise typer.Exit(report.verdict.exit_status)
