"""`tunegate conformance`: the test for an adapter's author."""

import tempfile
from pathlib import Path

import typer

from tunegate.cli.launching import Setup
from tunegate.cli.output import JsonFlag
from tunegate.cli.running import Asked, running, with_setup
from tunegate.studies import conformance
from tunegate.system.files import shown


@with_setup
def command(context: typer.Context, setup: Setup, as_json: JsonFlag = False) -> None:
    """Launch an engine twice, and check that its adapter does all that tunegate relies on."""
    arm, asked = setup.arm(), Asked(context, as_json=as_json)
    with (
        tempfile.TemporaryDirectory(prefix="tunegate-conformance-") as folder,
        running(conformance.case_for(arm, setup.where, Path(folder)), asked) as loop,
    ):
        (judged,) = loop.ask([conformance.Conforms(arm=conformance.ARM, launched=arm)])
        checks = list(conformance.checks(arm, loop.evidence()))
    run = shown(loop.context.run.path)
    heading = f"Verdict: {judged.verdict}. Run folder: {run}"
    document = {"verdict": judged.verdict, "checks": checks, "run": run}
    asked.end(judged.verdict.exit_status, document, heading, *map(str, checks))
