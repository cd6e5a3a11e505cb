"""How a case's launches went, in words: which rig ran them, and what went wrong on the way."""

from collections.abc import Sequence

from tunegate.model.records import CaseRecord, Launch, Setback
from tunegate.store.runs import Run

_RIGS = {"turns": "in turns", "slices": "in time slices"}
_SETBACKS = {
    Setback.CRASH: "crashed",
    Setback.PAUSE: "was paused, and does not count",
    Setback.RIG: "does not count",
    None: "was invalid",
}


def rigs_used(launches: Sequence[Launch]) -> str:
    """Empty if nothing was timed."""
    timed = [launch for launch in launches if launch.measurements and not launch.setback]
    parts = []
    for rig, words in _RIGS.items():
        on_rig = [launch for launch in timed if launch.rig == rig]
        if blocks := len({launch.block for launch in on_rig}):
            note = next((f" ({launch.rig_note})" for launch in on_rig if launch.rig_note), "")
            parts.append(f"{counted(blocks, 'block', 'blocks')} {words}{note}")
    if (slots := len({launch.slot for launch in timed})) > 1:
        parts.append(f"side by side on {slots} slots")
    return f"Rig: {', '.join(parts)}." if parts else ""


def cautions(case: CaseRecord, launches: Sequence[Launch]) -> list[str]:
    """What may have skewed the figures, or hidden something that did."""
    queries = sorted({query for launch in launches for gpu in launch.gpus for query in gpu.get("refused", ())})
    refusals = [f"Under load, NVML refused to report {', '.join(queries)}."] if queries else []
    warnings: dict[str, str] = {}
    for launch in launches:
        for workload, measurement in launch.measurements.items():
            if measurement.warnings:
                warnings.setdefault(f"{launch.arm} on {workload}", ". ".join(measurement.warnings))
    about_streams = [f"{where}: {warning}." for where, warning in warnings.items()]
    gaps = {launch.arm: launch.log_gap for launch in launches if launch.log_gap}
    about_logs = [f"A log of {arm} is not whole: {gap}." for arm, gap in gaps.items()]
    return [f"Caution: {caution}" for caution in (*case.cautions, *refusals, *about_streams, *about_logs)]


def incidents(spoiled: Sequence[Launch]) -> list[str]:
    lines = []
    for launch in spoiled:
        problem = " ".join(" ".join(launch.all_problems()[:1]).split())
        if len(problem) > 400:
            problem = f"{problem[:200]} ... {problem[-195:]}"
        lines.append(f"Launch {launch.index} of {launch.arm} {_SETBACKS[launch.setback]}: {problem}")
    return lines


def account(run: Run) -> list[str]:
    """For the terminal, above the verdict."""
    lines = []
    for folder in run.cases():
        launches = folder.launches()
        facts = [rigs_used(launches), *cautions(folder.record(), launches), *incidents(folder.spoiled())]
        lines += [f"{folder.path.name}: {fact}" for fact in facts if fact]
    if source := run.record().rejudged:
        lines.append(f"Judged again from {source}. Nothing was launched.")
    if run.record().smoke:
        lines.append("A smoke run judges no speed and no accuracy, so its verdict is inconclusive at best.")
    return lines


def counted(count: int, one: str, several: str) -> str:
    return f"{count} {one if count == 1 else several}"
