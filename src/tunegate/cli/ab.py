"""`tunegate ab`: judge two arms given on the command line."""

from typing import Annotated

import typer
from typer import Option

from tunegate.cases import MAX_LAUNCHES, Arm, Case, Cost, Workload
from tunegate.cli import launching as shared
from tunegate.cli.output import JsonFlag, print_json
from tunegate.errors import InputError
from tunegate.experiment.arms import Experiment
from tunegate.experiment.schedule import Schedule
from tunegate.files import shown
from tunegate.metrics import GUARDED, LATENCIES
from tunegate.records import series
from tunegate.report.claims import closing_table, explain
from tunegate.report.terminal import table
from tunegate.statistics import spread
from tunegate.verdicts import supported_tolerance

_WORKLOAD = "load"
_Env = Annotated[list[str] | None, Option(help="NAME=VALUE. Repeat it.")]
_Install = Annotated[str | None, Option(help="The engine's environment or program.")]
_Url = Annotated[str | None, Option(help="Attach to this server, and start nothing.")]


def command(
    control: Annotated[str, Option(help="Engine arguments of the control arm, in quotes.")] = "",
    tuned: Annotated[str, Option(help="Engine arguments of the tuned arm, in quotes.")] = "",
    args: shared.SharedArgs = "",
    engine: shared.EngineName = "llamacpp",
    model: shared.Model = shared.BUILT_IN_MODEL,
    hardware: shared.HardwareName = "cpu",
    gpus: shared.Gpus = None,
    control_env: _Env = None,
    tuned_env: _Env = None,
    control_install: _Install = None,
    tuned_install: _Install = None,
    control_url: _Url = None,
    tuned_url: _Url = None,
    input_len: int = 128,
    output_len: int = 16,
    num_prompts: int = 4,
    max_concurrency: shared.Concurrency = None,
    warmup: int = 1,
    gains: Annotated[float | None, Option(help="Claim this gain in throughput. Default: no regression.")] = None,
    tolerance: float = 0.05,
    latency_tolerance: Annotated[float | None, Option(help="Default: the tolerance.")] = None,
    cost: Annotated[list[str] | None, Option(help="A known trade-off, such as median_tpot_ms=0.15.")] = None,
    expect_log: Annotated[list[str] | None, Option(help="A pattern that only the tuned arm logs.")] = None,
    same: Annotated[bool, Option("--same", help="Launch equal arms in full, to measure this site's noise.")] = False,
    launches: Annotated[int, Option(min=2, max=MAX_LAUNCHES, help="The most for each arm.")] = MAX_LAUNCHES,
    budget: shared.Budget = None,
    resume: shared.Resume = None,
    as_json: JsonFlag = False,
) -> None:
    """Launch two arms in turn, and judge throughput and latency."""

    def arm(own: str, env: list[str] | None, install: str | None, url: str | None) -> Arm:
        variables = dict(shared.assignment(each, "An environment option") for each in env or ())
        return Arm(engine, model, f"{args} {own}", env=variables, install=install and f"{install}/", url=url)

    arms = {
        "control": arm(control, control_env, control_install, control_url),
        "tuned": arm(tuned, tuned_env, tuned_install, tuned_url),
    }
    if same != (arms["control"] == arms["tuned"]):
        raise InputError("Give arms that differ, with --control and --tuned; or equal ones, with --same.")
    workload = Workload(
        input_len=input_len,
        output_len=output_len,
        num_prompts=num_prompts,
        max_concurrency=max_concurrency,
        warmup=warmup,
    )
    case = Case(
        "ab",
        hardware=shared.hardware(hardware, gpus),
        arms=arms,
        workloads={_WORKLOAD: workload},
        costs=list(map(_cost, cost or ())),
        tolerance=tolerance,
        latency_tolerance=latency_tolerance,
        max_launches=launches,
        same_against_same=same,
    )
    with shared.running(case, resume, budget, retry_invalid=True) as schedule:
        _make_claims(schedule, gains, expect_log or [])
    record, folder = schedule.context.run.record(), shown(schedule.context.run.path)
    noise = _noise(schedule) if same else {}
    if as_json:
        print_json({"verdict": record.verdict, "run": folder, "claims": record.claims, "noise": noise})
    else:
        invalid = [claim for claim in record.claims if claim.verdict == "invalid"]
        print(*map(explain, invalid[:1] or [c for c in record.claims if not c]), closing_table(record.claims), sep="\n")
        if noise:
            print(f"\nNoise between launches, and the tolerance that it supports:\n{_noise_table(noise)}")
        print(f"Verdict: {record.verdict}. Run folder: {folder}")
    raise typer.Exit(record.verdict.exit_status)


def _cost(text: str) -> Cost:
    metric, size = shared.assignment(text, "--cost")
    if not size.replace(".", "", 1).isdecimal():
        raise InputError(f"--cost takes a fraction, such as {metric}=0.15, not {size!r}.")
    return Cost(_WORKLOAD, metric, float(size), "given with --cost")


def _make_claims(schedule: Schedule, gains: float | None, patterns: list[str]) -> None:
    if schedule.case.same_against_same:
        schedule.launch_each(schedule.case.max_launches)
    arm = Experiment(schedule).tuned
    for pattern in patterns:
        arm.logs(pattern)
    load = arm[_WORKLOAD]
    load.does_not_regress() if gains is None else load.gains(at_least=gains)
    for metric in LATENCIES if schedule.case.workloads[_WORKLOAD].output_len > 1 else LATENCIES[:1]:
        load.does_not_regress(metric)


def _noise(schedule: Schedule) -> dict[str, dict[str, float]]:
    found, launches = {}, schedule.folder.launches()
    for metric in GUARDED:
        values = [value for arm in schedule.case.arms for value in series(launches, arm, _WORKLOAD, metric)]
        if len(values) > 2:
            deviation = spread([values])[0]
            supported = {f"tolerance_at_{n}_launches": supported_tolerance(deviation, n) for n in (2, 3, 4, 6, 8)}
            found[metric] = {"noise": deviation, **supported}
    return found


def _noise_table(noise: dict[str, dict[str, float]]) -> str:
    header = [name.removeprefix("tolerance_").replace("_", " ") for name in next(iter(noise.values()))]
    return table(["metric", *header], [[name, *(f"{x:.1%}" for x in found.values())] for name, found in noise.items()])
