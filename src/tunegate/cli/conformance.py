"""`tunegate conformance`: the test for an adapter's author."""

import tempfile
from pathlib import Path

import typer

from tunegate.cli import launching as shared
from tunegate.cli.output import JsonFlag, print_json
from tunegate.cli.running import Asked, running, typed_words
from tunegate.model.specs import RunSpec
from tunegate.report.terminal import printable
from tunegate.studies import conformance
from tunegate.system.files import shown


def command(
    context: typer.Context,
    engine: shared.EngineName = None,
    model: shared.Model = None,
    program: shared.Command = "",
    args: shared.SharedArgs = "",
    env: shared.SharedEnv = None,
    hardware: shared.HardwareName = "cpu",
    gpus: shared.Gpus = None,
    as_json: JsonFlag = False,
) -> None:
    """Launch an engine twice, and check that its adapter does all that tunegate relies on."""
    arm = shared.arm(engine, model, args, env, program)
    with tempfile.TemporaryDirectory(prefix="tunegate-conformance-") as folder:
        case = conformance.case_for(arm, shared.hardware(hardware, gpus), Path(folder))
        with running(case, Asked(RunSpec(program="conformance", words=typed_words(context)))) as loop:
            loop.ask([conformance.Conforms(arm=conformance.ARM, launched=arm)])
            checks = list(conformance.checks(arm, loop.evidence()))
    run = loop.context.run
    verdict = run.record().verdict
    if as_json:
        print_json({"verdict": verdict, "checks": checks, "run": shown(run.path)})
    else:
        print(f"Verdict: {verdict}. Run folder: {shown(run.path)}")
        for check in checks:
            print(printable(f"fail: {check.name}: {check.problem}" if check.problem else f"pass: {check.name}"))
    raise typer.Exit(verdict.exit_status)
