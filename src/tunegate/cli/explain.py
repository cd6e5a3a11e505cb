"""`tunegate explain`: what differs between two arms of a run, and where their time went."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tunegate.cli.output import JsonFlag, print_json
from tunegate.errors import InputError
from tunegate.model.cases import MAX_LAUNCHES
from tunegate.model.fields import require
from tunegate.model.profiles import Comparison
from tunegate.model.specs import Profile
from tunegate.report import advice, html, profiles
from tunegate.report.launches import counted
from tunegate.report.terminal import printable
from tunegate.store.outputs import check_output, write_output
from tunegate.store.runs import Run
from tunegate.studies import profile as profiling
from tunegate.studies.explain import Explanation, explain
from tunegate.system.files import shown

_Traces = Annotated[
    list[Path] | None, Option(help="One launch: a PyTorch trace, or a folder with one for each rank. Repeat it.")
]


def command(
    folder: Annotated[Path | None, Argument(metavar="RUN", help="A run folder.")] = None,
    case: Annotated[str | None, Option(help="Default: every case.")] = None,
    arm: Annotated[str | None, Option(help="Default: those whose claims did not pass, or else all.")] = None,
    against: Annotated[str | None, Option(help="Default: the arm that it was compared with.")] = None,
    profile: Annotated[bool, Option("--profile", help="Launch two arms again, under a profiler.")] = False,
    workload: Annotated[str | None, Option(help="With --profile. Default: the one that changed most.")] = None,
    launches: Annotated[
        int | None, Option(min=3, max=MAX_LAUNCHES, help=f"With --profile: the blocks. Default: {profiling.BLOCKS}.")
    ] = None,
    control_trace: _Traces = None,
    tuned_trace: _Traces = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A page with the flame graph.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say what differs between two arms, the likeliest cause first. With a profile, say where the time went."""
    require(profile or not (workload or launches), "--workload and --launches go with --profile.")
    if output:
        require(profile or control_trace, "--output goes with --profile or with traces.")
        require(output.suffix.lower() in ("", ".html", ".htm"), "--output writes a page, so end its name in .html.")
        check_output(output, [*(control_trace or ()), *(tuned_trace or ())])
    if control_trace or tuned_trace:
        require(control_trace and tuned_trace, "Give both --control-trace and --tuned-trace.")
        require(not (folder or profile or case or arm or against), "Give a run folder or traces, not both.")
        _show(profiling.of_traces(control_trace or (), tuned_trace or ()), output, as_json)
    elif folder is None:
        raise InputError("Give a run folder, or --control-trace and --tuned-trace.")
    elif profile:
        run = Run.open(folder.absolute())
        asked = profiling.choose(run, case, arm, against, workload, launches or profiling.BLOCKS)
        _show(_profiled(run, asked), output, as_json, asked.folder)
    else:
        _list(explain(Run.open(folder.absolute()), case, arm, against), as_json)


def _profiled(run: Run, asked: Profile) -> Comparison:
    if (spec := run.record().spec).gate:
        raise InputError(f"What that run tested was in place only while it ran. Run: {advice.profiling(run, spec)}")
    profiling.launch_by_its_command(run, asked)
    return profiling.conclude(run, asked)


def _show(comparison: Comparison, page: Path | None, as_json: bool, raw: str = "") -> None:
    if as_json:
        print_json(profiles.as_json(comparison) | {"folder": shown(Path(raw)) if raw else None})
    else:
        print("\n".join(profiles.as_lines(comparison)))
        if raw:
            print(printable(f"Raw profiles, for Perfetto: {shown(Path(raw))}"))
    if page:
        write_output(page, html.render_profile(comparison))


def _list(explanations: list[Explanation], as_json: bool) -> None:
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
