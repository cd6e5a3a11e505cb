"""Baselines as terminal text."""

from tunegate.baselines import best_ever, other_arms
from tunegate.metrics import GUARDED, figure
from tunegate.records import Baseline
from tunegate.report.terminal import table
from tunegate.statistics import typical


def _change(new: float | None, old: float | None) -> str:
    return f"{new / old - 1:+.1%}" if new and old else "-"


def _drift(baseline: Baseline, workload: str, metric: str) -> str:
    now = baseline.history[-1].figures.get(workload, {}).get(metric)
    return _change(now, best_ever(baseline, workload, metric)) if now else "-"


def old_against_new(old: Baseline | None, new: Baseline) -> str:
    before = old.history[-1].figures if old else {}
    rows = [
        ["tuned", workload, metric, figure(was), figure(value), _change(value, was), _drift(new, workload, metric)]
        for workload, figures in new.history[-1].figures.items()
        for metric, value in figures.items()
        for was in [before.get(workload, {}).get(metric)]
    ]
    others = other_arms(old) if old else {}
    for (arm, workload), value in other_arms(new).items():
        was = others.get((arm, workload))
        rows.append([arm, workload, "output_throughput", figure(was), figure(value), _change(value, was), "-"])
    headings = ("old (quoted)" if old and old.quoted else "old", "new (quoted)" if new.quoted else "new")
    return table(("arm", "workload", "metric", *headings, "change", "from the best"), rows)


def describe(baseline: Baseline) -> str:
    identity, kind = baseline.identity, baseline.history[-1].kind
    rows = [
        [arm, workload, metric, figure(typical(values)), str(len(values)), drift]
        for arm, workloads in baseline.launches.items()
        for workload, metrics in workloads.items()
        for metric in GUARDED
        if (values := metrics.get(metric))
        for drift in [_drift(baseline, workload, metric) if arm == "tuned" else "-"]
    ]
    rows += [
        [arm, task, "accuracy", figure(stored.accuracy), "1", "-"]
        for arm, tasks in baseline.answers.items()
        for task, stored in tasks.items()
        if stored.marks
    ]
    unit = f"{kind} share of the best" if baseline.relative else kind
    lines = [
        f"{baseline.case} on {identity.device_count} x {identity.device}",
        table(("arm", "workload", "metric", unit, "launches", "from the best"), rows),
    ]
    for revision in baseline.history:
        details = [f"{name} {value}" for name, value in revision.provenance.items()]
        details += [f"reason: {revision.reason}"] * bool(revision.reason)
        lines.append(f"{revision.date[:10]} {revision.kind}: {'; '.join(details)}")
    return "\n".join(lines)
