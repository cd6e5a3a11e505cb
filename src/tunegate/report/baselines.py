"""Baselines as terminal text."""

from tunegate.model.baselines import Baseline
from tunegate.model.metrics import figure
from tunegate.report.terminal import table
from tunegate.store.revisions import best_ever, current_figures


def _change(new: float | None, old: float | None) -> str:
    return f"{new / old - 1:+.1%}" if new and old else "-"


def old_against_new(old: Baseline | None, new: Baseline) -> str:
    before = current_figures(old) if old else {}
    rows = []
    for key, value in current_figures(new).items():
        was = before.get(key)
        rows.append([*key, figure(was), figure(value), _change(value, was), _change(value, best_ever(new, *key))])
    headings = ("old (quoted)" if old and old.quoted else "old", "new (quoted)" if new.quoted else "new")
    return table(("arm", "workload", "metric", *headings, "change", "from the best"), rows)


def describe(baseline: Baseline) -> str:
    identity, kind = baseline.identity, baseline.history[-1].kind
    rows = []
    for key, value in current_figures(baseline).items():
        launches = len(baseline.samples(*key)) or 1
        rows.append([*key, figure(value), str(launches), _change(value, best_ever(baseline, *key))])
    unit = f"{kind} share of the best" if baseline.relative else kind
    lines = [
        f"{baseline.case} on {identity.device_count} x {identity.device}",
        table(("arm", "workload", "metric", unit, "launches", "from the best"), rows),
    ]
    for revision in baseline.history:
        if revision.fresh_start:
            lines.append(f"-- a break: the history above is not comparable, as {revision.fresh_start}")
        details = [f"{name} {value}" for name, value in revision.provenance.items()]
        if revision.reason:
            details.append(f"reason: {revision.reason}")
        lines.append(f"{revision.date[:10]} {revision.kind}: {'; '.join(details)}")
    return "\n".join(lines)
