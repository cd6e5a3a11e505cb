"""`tunegate explain`: what differs between two arms of a run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tunegate.cli.output import JsonFlag, print_json
from tunegate.report.launches import counted
from tunegate.report.terminal import printable
from tunegate.store.runs import Run
from tunegate.studies.explain import explain


def command(
    run: Annotated[Path, Argument(help="A run folder.")],
    case: Annotated[str | None, Option(help="Default: every case.")] = None,
    arm: Annotated[str | None, Option(help="Default: those whose claims did not pass, or else all.")] = None,
    against: Annotated[str | None, Option(help="Default: the arm that it was compared with.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say what differs between two arms, the likeliest cause first."""
    explanations = explain(Run.open(run.absolute()), case, arm, against)
    if as_json:
        print_json({"comparisons": explanations})
        return
    for explanation in explanations:
        blocks = counted(explanation.blocks, "block", "blocks")
        heading = f"{explanation.case}, from {explanation.against} to {explanation.arm}, in {blocks}"
        if explanation.differences:
            print(printable("\n  ".join([f"{heading}:", *(difference.text for difference in explanation.differences)])))
        else:
            print(printable(f"{heading}: found no difference in builds, settings, logs or behaviour."))
    if any(explanation.differences for explanation in explanations):
        print("These are differences, and none is shown to be a cause. To test one, change it alone in `tunegate ab`.")
