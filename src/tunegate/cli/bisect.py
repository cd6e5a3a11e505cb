"""`tunegate bisect`: the build with which something got worse."""

import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace as replace_fields
from typer import Option

from tunegate.builds import git
from tunegate.cli import launching as shared
from tunegate.cli.forms import fraction_option
from tunegate.cli.running import Asked, running, with_run_options
from tunegate.cli.traffic import Fields, main_metric, workloads_of
from tunegate.errors import TunegateError
from tunegate.experiment.loop import Loop
from tunegate.experiment.probes.profile import obstacle
from tunegate.model.builds import Recipe
from tunegate.model.cases import Case, Task, check_tolerance
from tunegate.model.fields import require
from tunegate.model.findings import JudgedClaim
from tunegate.model.specs import MAX_BISECT_BLOCKS
from tunegate.readers.builds import MAX_BUILDS, Listed, read_builds
from tunegate.report.bisection import Answer, as_lines
from tunegate.report.launches import incidents
from tunegate.report.progress import Progress
from tunegate.report.scope import scope
from tunegate.stats.bisection import DEFAULT_BLOCKS
from tunegate.studies import profile as profiling
from tunegate.studies.bisect.accuracy import BisectsAnswers
from tunegate.studies.bisect.answer import answer_of, deciding
from tunegate.studies.bisect.base import Bisects
from tunegate.studies.bisect.planner import BisectPlanner
from tunegate.studies.bisect.replies import BisectsReplies
from tunegate.studies.bisect.speed import BisectsSpeed
from tunegate.system.files import shown


@with_run_options
def command(
    *,
    builds: Annotated[Path | None, Option(help="A file with one build on each line, oldest first.")] = None,
    commits: Annotated[str | None, Option(help="GOOD..BAD, in place of --builds.")] = None,
    repo: Annotated[str, Option(help="With --commits: a git repository's path or address.")] = ".",
    build_command: Annotated[str, Option(help="With --commits: it gets a checkout, and a folder to fill.")] = "",
    setup: shared.Setup,
    traffic: Fields,
    warmup: shared.Warmup = None,
    metric: shared.Metric = None,
    replies: Annotated[bool, Option("--replies", help="Find where the replies to the load changed.")] = False,
    task: shared.TaskName = None,
    questions: shared.Questions = 500,
    improvement: Annotated[bool, Option("--improvement", help="Find where the metric got better.")] = False,
    tolerance: Annotated[float, fraction_option("The ends are alike once a change of this size is ruled out.")] = 0.02,
    launches: Annotated[
        int, Option(min=2, max=MAX_BISECT_BLOCKS, help="The most blocks, each of two launches.")
    ] = DEFAULT_BLOCKS,
    profile: Annotated[bool, Option("--profile", help="End with a profile of the two builds.")] = False,
    asked: Asked,
) -> None:
    """Find the first build that is worse. Exit status: 1 if one is found, and 0 if the ends are alike."""
    listed = {f"build{number}": build for number, build in enumerate(_listed(builds, commits, repo, build_command), 1)}
    base = setup.arm()
    arms = {name: replace(base, install=build.install) for name, build in listed.items()}
    names = {name: build.text for name, build in listed.items()}
    # The planner proposes the others.
    first, *_, last = arms.items()
    case = Case("bisect", hardware=setup.where, arms=dict([first, last]))
    claims: list[Bisects] = []
    if task or replies:
        require(
            not (metric or improvement), "--task and --replies look for damage, and take no --metric or --improvement."
        )
        require(not (task and replies), "Give --task or --replies, not both.")
    if profile:
        require(not (task or replies), "--profile explains a change in speed, and takes no --task or --replies.")
        require(not (lack := obstacle(base)), f"The builds cannot be profiled: {lack}")
    if task:
        case = replace(case, tasks=[Task(task, n=questions)])
        claims.append(BisectsAnswers(builds=names, part=task, limit=launches))
    else:
        case = replace(case, workloads=workloads_of(traffic, warmup, [base], setup.where))
    for name, workload in case.workloads.items():
        if replies:
            claims.append(BisectsReplies(builds=names, part=name, limit=launches))
            continue
        judged_by = main_metric(workload, metric)
        check_tolerance("--tolerance", tolerance, judged_by)
        claims.append(
            BisectsSpeed(
                builds=names, part=name, metric=judged_by, tolerance=tolerance, improvement=improvement, limit=launches
            )
        )
    planner = BisectPlanner(claims[0], arms)
    with running(case, asked, planner, planner.launches(), retry_invalid=True) as loop:
        claim = deciding(loop, claims)
        (judged,) = loop.ask([claim])
        answer = answer_of(claim, judged, loop.evidence(), listed, shown(loop.context.run.path))
    answer.scope = scope(loop.context.run)
    if profile and answer.change:
        _add_profile(answer, judged, loop, names)
    private_errors = incidents([launch for launch in loop.folder.spoiled() if launch.private_errors])
    asked.end(answer.verdict.exit_status, answer, *as_lines(answer), *private_errors)


def _add_profile(answer: Answer, judged: JudgedClaim, loop: Loop, names: dict[str, str]) -> None:
    """The answer stands, whatever becomes of this."""
    run = loop.context.run
    try:
        asked = profiling.choose(run, arm=judged.winner, against=judged.against, workload=answer.workload)
        with closing(Progress(sys.stderr)) as progress:
            profiling.launch(loop.case, asked, progress)
        answer.profile = replace_fields(profiling.conclude(run, asked, names), stacks=[])
    except TunegateError as error:
        answer.notes.append(f"There is no profile. {error}")


def _listed(builds: Path | None, commits: str | None, repo: str, build_command: str) -> list[Listed]:
    require(bool(builds) != bool(commits), "Give either --builds FILE or --commits GOOD..BAD.")
    require(bool(commits) == bool(build_command), "--commits and --build-command go together.")
    listed = read_builds(builds) if builds else _commits(str(commits), git.located(repo), build_command)
    require(2 <= len(listed) <= MAX_BUILDS, f"A bisection takes from 2 to {MAX_BUILDS} builds, not {len(listed)}.")
    return listed


def _commits(span: str, repository: str, build_command: str) -> list[Listed]:
    good, _, bad = span.partition("..")
    require(good and bad and not bad.startswith("."), f"--commits takes GOOD..BAD, not {span!r}.")
    return [
        Listed(commit, f"{Recipe('git', (f'{repository}@{commit}',))} {build_command}", subject=subject)
        for commit, subject in git.commits_between(repository, good, bad)
    ]
