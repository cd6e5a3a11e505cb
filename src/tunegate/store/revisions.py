"""A baseline's next revision, from a run or a quoted result, and what gets worse with it."""

from msgspec.structs import replace

from tunegate.errors import InputError, InvalidError, unknown
from tunegate.model import roles
from tunegate.model.baselines import Baseline, Figures, Revision, StoredAnswers, comparable_history
from tunegate.model.cases import Case
from tunegate.model.findings import Verdict
from tunegate.model.metrics import GUARDED, HEADLINES, HIGHER_IS_BETTER
from tunegate.model.outcomes import RunRecord
from tunegate.model.records import Answer, ArmIdentity, CaseRecord, Evaluation, Identity, Launch, rig_of, series
from tunegate.readers.results.result import Result
from tunegate.readers.results.shapes import shape_differences, shape_of
from tunegate.readers.workloads import identities
from tunegate.stats.robust import typical
from tunegate.store.baselines import mismatches
from tunegate.store.runs import now

_Samples = dict[str, dict[str, dict[str, list[float]]]]  # arm, workload, metric


def _marks(evaluation: Evaluation) -> StoredAnswers:
    return StoredAnswers(
        protocol=evaluation.protocol,
        ids=" ".join(answer.id for answer in evaluation.answers),
        marks="".join(map(_mark, evaluation.answers)),
    )


def _mark(answer: Answer) -> str:
    if answer.cut_off:
        return "-"
    return "?" if answer.choice is None else str(int(answer.correct))


def _check_usable(run: RunRecord, case: CaseRecord, launches: list[Launch]) -> None:
    problems = [
        f"{launch.arm} #{launch.index}: {p}" for launch in launches if not launch.setback for p in launch.all_problems()
    ]
    for claim in run.claims:
        # A claim may be invalid against the old baseline alone, and a new one is the remedy for that.
        if claim.case == case.name and claim.verdict is Verdict.INVALID and claim.kind not in ("baseline", "gap"):
            problems.append(str(claim.reason or "a claim was invalid"))
    if not run.finished:
        problems.append("it did not finish. Resume it with --tunegate-resume")
    if not any(launch.measurements or launch.evaluations for launch in launches):
        problems.append("nothing was measured")
    if problems:
        raise InvalidError(f"The run of {case.name} is invalid, so it cannot be a baseline: {problems[0]}")


def _check_spread(case: CaseRecord, blocks: dict[str, dict[str, list[int]]]) -> None:
    """Other arms may have a single launch, since an arm is repeated only while a claim about it is open."""
    if not blocks:
        return
    arms = [arm for arm in case.identity.arms if arm in blocks]
    arm = roles.subject(arms) or max(arms, key=lambda name: sum(map(len, blocks[name].values())))
    for workload, numbers in blocks[arm].items():
        if len(numbers) < 2:
            raise InputError(
                f"The run has one launch of {case.name}'s {arm} arm on {workload}, which shows no spread. "
                "Make a fuller run with --measure."
            )


def from_run(run: RunRecord, case: CaseRecord, launches: list[Launch], old: Baseline | None, reason: str) -> Baseline:
    """`old` lends its history, and the answers to tasks that the run did not put."""
    # The old baseline's live twin is no part of the new one.
    launches = [launch for launch in launches if not roles.is_live_twin(launch.arm)]
    arms = {name: arm for name, arm in case.identity.arms.items() if not roles.is_live_twin(name)}
    case = replace(case, identity=replace(case.identity, arms=arms))
    _check_usable(run, case, launches)
    launches = [launch for launch in launches if not launch.setback]
    measured: _Samples = {}
    blocks: dict[str, dict[str, list[int]]] = {}
    answers = {arm: dict(tasks) for arm, tasks in old.answers.items()} if old else {}
    for arm, workload in dict.fromkeys((launch.arm, name) for launch in launches for name in launch.measurements):
        blocks.setdefault(arm, {})[workload] = [
            launch.block for launch in launches if launch.arm == arm and workload in launch.measurements
        ]
        by_metric = {metric: series(launches, arm, workload, metric) for metric in HIGHER_IS_BETTER}
        measured.setdefault(arm, {})[workload] = {
            metric: [float(f"{value:.6g}") for value in values]
            for metric, values in by_metric.items()
            if values and min(values) > 0
        }
    for launch in launches:
        for task, evaluation in launch.evaluations.items():
            if any(answer.expected for answer in evaluation.answers):
                answers.setdefault(launch.arm, {})[task] = _marks(evaluation)
    _check_spread(case, blocks)
    measured = {arm: measured[arm] for arm in case.identity.arms if arm in measured}
    provenance = {
        **{f"{launch.arm} engine": f"{launch.engine} {launch.version}" for launch in launches},
        "driver": case.driver,
        "host": ", ".join(case.hosts),
        "commit": run.commit,
    }
    figures = figures_of(measured, answers)
    revision = Revision(
        date=run.started,
        kind="measured",
        reason=reason,
        provenance={name: value for name, value in provenance.items() if value},
        figures=figures.get(roles.subject(list(figures)), {}),
        arms=figures,
    )
    return Baseline(
        case=case.name,
        hardware=case.hardware.name,
        identity=case.identity,
        launches=measured,
        blocks=blocks,
        rig=rig_of(launches),
        builds={launch.arm: launch.build for launch in launches if launch.build and launch.arm in measured},
        setups={arm: setup for arm, setup in case.setups.items() if arm in measured},
        answers=answers,
        history=[*(old.history if old else ()), revision],
    )


def after_a_break(old: Baseline, new: Baseline, why: str) -> Baseline:
    """`new`, with the history of a baseline that it cannot be compared with."""
    return replace(new, history=[*old.history, replace(new.history[-1], fresh_start=why)])


def from_result(
    result: Result, case: Case, arm: str, workload: str, old: Baseline | None, source: str, reason: str
) -> Baseline:
    """A quoted baseline: `old`, with one arm's figures on one workload taken from another tool's result."""
    if arm not in case.arms:
        raise unknown("arm", arm, case.arms)
    if workload not in case.workloads:
        raise unknown("workload", workload, case.workloads)
    if problems := result.measurement.problems:
        raise InvalidError(f"The result is invalid, so it cannot be a baseline: {problems[0]}.")
    wanted = {"model": case.arms[arm].model, **shape_of(case.workloads[workload])}
    if differences := shape_differences(wanted, result.shape()):
        raise InputError(f"The workload {workload} and the result are unlike: {'; '.join(differences)}.")
    identity = Identity(
        device=case.hardware.name.upper(),
        device_count=case.hardware.gpus * case.hardware.nodes,
        arms={name: ArmIdentity(described.engine, described.model) for name, described in case.arms.items()},
        workloads=identities(case.workloads),
    )
    if old and (not old.quoted or old.relative or mismatches(old, identity)):
        raise InputError(f"{case.name} has a measured or unlike baseline, which a quoted result does not replace.")
    launches = {name: dict(workloads) for name, workloads in old.launches.items()} if old else {}
    metrics = result.measurement.metrics
    launches.setdefault(arm, {})[workload] = {name: [metrics[name]] for name in GUARDED if name in metrics}
    figures = figures_of(launches, {})
    revision = Revision(
        date=now(),
        kind="quoted",
        reason=reason,
        provenance={"source": source},
        figures=figures.get(roles.subject(case.serving_arms), {}),
        arms=figures,
    )
    return Baseline(
        case=case.name,
        hardware=case.hardware.name,
        identity=identity,
        launches=launches,
        history=[*(old.history if old else ()), revision],
    )


def figures_of(samples: _Samples, answers: dict[str, dict[str, StoredAnswers]]) -> dict[str, Figures]:
    """By arm."""
    figures: dict[str, Figures] = {}
    for arm, workloads in samples.items():
        for workload, metrics in workloads.items():
            shown = {metric: float(f"{typical(metrics[metric]):.6g}") for metric in HEADLINES if metric in metrics}
            figures.setdefault(arm, {})[workload] = shown
    for arm, tasks in answers.items():
        for task, stored in tasks.items():
            if stored.marks:
                figures.setdefault(arm, {})[task] = {"accuracy": round(stored.accuracy, 6)}
    return figures


def current_figures(baseline: Baseline) -> dict[tuple[str, str, str], float]:
    """By arm, workload and metric."""
    # The revision's own figures come first: older files summed their launches up by the mean, not the median.
    recorded = baseline.history[-1].by_arm()
    return {
        (arm, workload, metric): recorded.get(arm, {}).get(workload, {}).get(metric, value)
        for arm, figures in figures_of(baseline.launches, baseline.answers).items()
        for workload, metrics in figures.items()
        for metric, value in metrics.items()
    }


def best_ever(baseline: Baseline, arm: str, workload: str, metric: str) -> float | None:
    earlier = [
        revision.by_arm().get(arm, {}).get(workload, {}).get(metric)
        for revision in comparable_history(baseline.history)
    ]
    values = [value for value in earlier if value is not None]
    best = max if HIGHER_IS_BETTER.get(metric, True) else min
    return best(values, default=None)


def _gaps(baseline: Baseline) -> dict[tuple[str, str], float]:
    """The figures of the arm under test over each other arm's. Without such an arm, each over the reference's."""
    arms = list(baseline.launches)
    if subject := roles.subject(arms):
        compared = [(subject, other) for other in arms if other != subject]
    else:
        compared = [(arm, roles.reference(arms)) for arm in arms if arm != roles.reference(arms)]
    gaps = {}
    for arm, other in compared:
        for workload, metrics in baseline.launches[arm].items():
            for metric in metrics:
                if ratios := baseline.ratios(arm, other, workload, metric):
                    gaps[f"{arm}'s {workload} gap to {other} in {metric}", metric] = float(f"{typical(ratios):.5g}")
    return gaps


def _holdable(baseline: Baseline) -> dict[tuple[str, str], float]:
    """Every figure that a claim can hold, by its name and its metric."""
    stored = {
        (arm, workload, metric): float(f"{typical(values):.6g}")
        for arm, workloads in baseline.launches.items()
        for workload, metrics in workloads.items()
        for metric, values in metrics.items()
    }
    figures = current_figures(baseline)
    figures |= {key: value for key, value in stored.items() if key not in figures}
    arm_figures = {
        (f"{arm}'s {workload} {metric}", metric): value for (arm, workload, metric), value in figures.items()
    }
    return arm_figures | _gaps(baseline)


def worsened(old: Baseline, new: Baseline) -> list[str]:
    before, worse = _holdable(old), []
    for (name, metric), value in _holdable(new).items():
        was = before.get((name, metric), value)
        if value < was if HIGHER_IS_BETTER.get(metric, True) else value > was:
            worse.append(name)
    return worse


def dropped(old: Baseline, new: Baseline) -> list[str]:
    """What the old baseline has, the case still has, and the new one lacks."""
    return [
        f"{arm} on {workload}"
        for arm, workloads in old.launches.items()
        for workload in workloads
        if arm in new.identity.arms and workload in new.identity.workloads
        if workload not in new.launches.get(arm, {})
    ]
