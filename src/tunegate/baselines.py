"""Stored launches to compare against: finding them, checking that they fit, and refreshing them."""

from dataclasses import asdict
from pathlib import Path

from tunegate.cases import Case
from tunegate.errors import InputError, InvalidError, unknown
from tunegate.files import read_record
from tunegate.metrics import GUARDED, HIGHER_IS_BETTER
from tunegate.readers.results import Result, shape_differences, shape_of
from tunegate.records import (
    ArmIdentity,
    Baseline,
    CaseRecord,
    Evaluation,
    Identity,
    Launch,
    Revision,
    RunRecord,
    StoredAnswers,
    Verdict,
    series,
)
from tunegate.runs import now
from tunegate.statistics import typical

QUOTED_TOLERANCE = 0.15


def path_of(folder: Path, hardware: str, case: str) -> Path:
    return folder / hardware / f"{case}.json"


def load(path: Path) -> Baseline | None:
    if not path.exists():
        return None
    return read_record(path, Baseline, "Restore it from git, or delete it and run `tunegate baseline refresh`.")


def mismatches(baseline: Baseline, run: Identity) -> list[str]:
    """Why a run cannot be compared with a baseline. Arms and workloads that only one has do not matter."""
    stored = baseline.identity
    anywhere = baseline.quoted and stored.device in ("CPU", "GPU")
    family = anywhere or (baseline.quoted and stored.device.lower() in run.device.lower())
    pairs: dict[str, tuple[object, object]] = {
        "device": (run.device if family else stored.device, run.device),
        "device count": (stored.device_count or run.device_count, run.device_count),
        "metric definitions": (stored.metric_definitions, run.metric_definitions),
    }
    for name in sorted(stored.arms.keys() & run.arms.keys()):
        pairs[f"engine of {name}"] = stored.arms[name].engine, run.arms[name].engine
        pairs[f"model of {name}"] = stored.arms[name].model, run.arms[name].model
    for name in sorted(stored.workloads.keys() & run.workloads.keys()):
        new = asdict(run.workloads[name])
        pairs |= {f"{name}'s {key}": (old, new[key]) for key, old in asdict(stored.workloads[name]).items()}
    return [f"{what} is {old!r} there and {new!r} here" for what, (old, new) in pairs.items() if old != new]


def _marks(evaluation: Evaluation) -> StoredAnswers:
    return StoredAnswers(
        protocol=evaluation.protocol,
        ids=" ".join(answer.id for answer in evaluation.answers),
        marks="".join("?" if a.choice is None else str(int(a.correct)) for a in evaluation.answers),
    )


def _check_usable(run: RunRecord, case: CaseRecord, launches: list[Launch]) -> None:
    problems = [f"{each.arm} #{each.index}: {p}" for each in launches for p in each.all_problems()]
    problems += [" ".join(c.notes[:1]) for c in run.claims if c.case == case.name and c.verdict is Verdict.INVALID]
    if not run.finished:
        problems.append("it did not finish. Resume it with --tunegate-resume")
    if not any(each.measurements or each.evaluations for each in launches):
        problems.append("nothing was measured")
    if problems:
        raise InvalidError(f"The run of {case.name} is invalid, so it cannot be a baseline: {problems[0]}")


def from_run(run: RunRecord, case: CaseRecord, launches: list[Launch], old: Baseline | None, reason: str) -> Baseline:
    """`old` lends its history, and the answers to tasks that the run did not put."""
    _check_usable(run, case, launches)
    measured: dict[str, dict[str, dict[str, list[float]]]] = {}
    answers = {arm: dict(tasks) for arm, tasks in old.answers.items()} if old else {}
    for arm, workload in dict.fromkeys((each.arm, name) for each in launches for name in each.measurements):
        found = {metric: series(launches, arm, workload, metric) for metric in HIGHER_IS_BETTER}
        measured.setdefault(arm, {})[workload] = {
            metric: [float(f"{value:.6g}") for value in values]
            for metric, values in found.items()
            if values and min(values) > 0
        }
    for launch in launches:
        for task, evaluation in launch.evaluations.items():
            if any(answer.expected for answer in evaluation.answers):
                answers.setdefault(launch.arm, {})[task] = _marks(evaluation)
    for workload, metrics in measured.get("tuned", {}).items():
        if len(metrics["output_throughput"]) < 2:
            raise InputError(
                f"The run has one launch of {case.name}'s tuned arm on {workload}, which shows no spread. "
                "Make a fuller run with --measure."
            )
    provenance = {
        **{f"{launch.arm} engine": f"{launch.engine} {launch.version}" for launch in launches},
        "driver": case.driver,
        "host": ", ".join(case.hosts),
        "commit": run.commit,
    }
    figures = figures_of(measured.get("tuned", {}))
    for task, stored in answers.get("tuned", {}).items():
        figures[task] = {"accuracy": round(stored.accuracy, 6)}
    revision = Revision(
        date=run.started,
        kind="measured",
        reason=reason,
        provenance={name: value for name, value in provenance.items() if value},
        figures=figures,
    )
    return Baseline(
        case=case.name,
        hardware=case.hardware.name,
        identity=case.identity,
        launches=measured,
        answers=answers,
        history=[*(old.history if old else ()), revision],
    )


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
        arms={name: ArmIdentity(each.engine, each.model) for name, each in case.arms.items()},
        workloads=dict(case.workloads),
    )
    if old and (not old.quoted or old.relative or mismatches(old, identity)):
        raise InputError(f"{case.name} has a measured or unlike baseline, which a quoted result does not replace.")
    launches = {name: dict(workloads) for name, workloads in old.launches.items()} if old else {}
    metrics = result.measurement.metrics
    launches.setdefault(arm, {})[workload] = {name: [metrics[name]] for name in GUARDED if name in metrics}
    figures = figures_of(launches.get("tuned", {}))
    revision = Revision(date=now(), kind="quoted", reason=reason, provenance={"source": source}, figures=figures)
    return Baseline(
        case=case.name,
        hardware=case.hardware.name,
        identity=identity,
        launches=launches,
        history=[*(old.history if old else ()), revision],
    )


def figures_of(workloads: dict[str, dict[str, list[float]]]) -> dict[str, dict[str, float]]:
    return {
        workload: {metric: float(f"{typical(found[metric]):.6g}") for metric in GUARDED if metric in found}
        for workload, found in workloads.items()
    }


def best_ever(baseline: Baseline, workload: str, metric: str) -> float:
    values = [r.figures[workload][metric] for r in baseline.history if metric in r.figures.get(workload, {})]
    return max(values) if HIGHER_IS_BETTER.get(metric, True) else min(values)


def other_arms(baseline: Baseline) -> dict[tuple[str, str], float]:
    """The throughput of each arm but the tuned one, by arm and workload."""
    return {
        (arm, workload): typical(found["output_throughput"])
        for arm, workloads in baseline.launches.items()
        for workload, found in workloads.items()
        if arm != "tuned" and "output_throughput" in found
    }


def _gaps(baseline: Baseline) -> dict[str, float]:
    return {
        f"{workload} gap to {arm}": typical(tuned) / throughput
        for (arm, workload), throughput in other_arms(baseline).items()
        if arm != "control" and (tuned := baseline.samples("tuned", workload, "output_throughput"))
    }


def worsened(old: Baseline, new: Baseline) -> list[str]:
    before, gaps = old.history[-1].figures, _gaps(old)
    return [name for name, ratio in _gaps(new).items() if ratio < gaps.get(name, 0)] + [
        f"{workload} {metric}"
        for workload, figures in new.history[-1].figures.items()
        for metric, value in figures.items()
        if (was := before.get(workload, {}).get(metric)) is not None
        if (value < was if HIGHER_IS_BETTER.get(metric, True) else value > was)
    ]


def dropped(old: Baseline, new: Baseline) -> list[str]:
    """What the old baseline has, the case still has, and the new one lacks."""
    return [
        f"{arm} on {workload}"
        for arm, workloads in old.launches.items()
        for workload in workloads
        if arm in new.identity.arms and workload in new.identity.workloads
        if workload not in new.launches.get(arm, {})
    ]
