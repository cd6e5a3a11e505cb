"""Gives a run's measurements to pytest-benchmark, which stores and compares them but judges nothing."""

from collections import defaultdict
from types import SimpleNamespace

import pytest

from tunegate.model.records import series
from tunegate.store.runs import Run


def hand_over(config: pytest.Config, run: Run) -> None:
    """Each launch is one round, and its time is the workload's duration.

    The `benchmark` fixture is switched off under xdist, so the entries go straight to the session.
    """
    session = getattr(config, "_benchmarksession", None)
    if session is None or not (session.json or session.save or session.autosave or session.compare):
        return
    from pytest_benchmark.stats import Metadata

    for folder in run.cases():
        case, launches = folder.record(), folder.launches()
        figures: dict[tuple[str, str], set[str]] = defaultdict(set)
        for launch in launches:
            for workload, measurement in launch.measurements.items():
                figures[launch.arm, workload].update(measurement.metrics)
        for (arm, workload), names in sorted(figures.items()):
            metrics = {name: values for name in sorted(names) if (values := series(launches, arm, workload, name))}
            name = f"{case.name}[{workload}-{arm}]"
            fixture = SimpleNamespace(
                name=name,
                fullname=f"tunegate::{case.hardware.name}::{name}",
                group=f"{case.name} {workload}",
                param=f"{workload}-{arm}",
                params={"workload": workload, "arm": arm},
                extra_info={"device": case.identity.device, **metrics},
                cprofile_stats=None,
                has_error=False,
            )
            entry = Metadata(fixture, iterations=1, options={})
            for duration in metrics.get("duration", ()):
                entry.update(duration)
            if entry:
                session.benchmarks.append(entry)
