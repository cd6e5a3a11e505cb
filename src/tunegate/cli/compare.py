"""`tunegate compare`: judge results that other tools stored."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from tunegate.cli.forms import fraction_option
from tunegate.cli.output import JsonFlag, print_json
from tunegate.errors import InputError
from tunegate.model.cases import check_tolerance
from tunegate.model.findings import Verdict
from tunegate.model.metrics import GUARDED, figure, higher_is_better
from tunegate.readers.results import read_results
from tunegate.readers.results.result import Result
from tunegate.readers.results.shapes import shape_differences
from tunegate.readers.results.tools import TOOLS
from tunegate.report.changes import in_words
from tunegate.report.terminal import printable, table
from tunegate.stats import verdicts
from tunegate.stats.student import estimate, typical

Results = dict[str, Result]  # by where each came from


def command(
    control: Annotated[list[Path], Option(help="Results without the change. Repeat it.")],
    tuned: Annotated[list[Path], Option(help="Results with the change. Repeat it.")],
    tolerance: Annotated[float, fraction_option("The loss that must be ruled out.")] = 0.05,
    as_json: JsonFlag = False,
) -> None:
    """Judge stored results for a regression in throughput or latency. Each result is one launch."""
    check_tolerance("--tolerance", tolerance, "output_throughput")
    arms = [_read(control), _read(tuned)]
    problems = _problems(arms[0] | arms[1])
    if min(map(len, arms)) > 1:
        problems += _in_both_arms(*arms)[:1]
    guarded = _guarded(arms[0] | arms[1])
    metrics = {} if problems else {m: judged for m in guarded if (judged := _judge(arms, m, tolerance))}
    verdict = Verdict.worst(judged["verdict"] for judged in metrics.values())
    notes = [f"{name} is in no result, and was not judged." for name in guarded if name not in metrics]
    shapes = [result.shape() for arm in arms for result in arm.values()]
    if any(None in (shape["mean_input_len"], shape["mean_output_len"]) for shape in shapes):
        notes.append("The results lack a total of tokens, so they may have had other lengths.")
    is_paced = any(result.request_rate for result in arms[0].values())
    if is_paced and verdict is Verdict.PASS and not any(name.endswith("_ms") for name in metrics):
        verdict = Verdict.INCONCLUSIVE
        notes.append("At a fixed rate the client sets the throughput, and these results have no latency to judge.")
    if min(map(len, arms)) < 2:
        notes.append("One launch says nothing of the noise: give at least two results for each arm.")
    if problems:
        notes = []
    if as_json:
        print_json({"verdict": verdict, "metrics": metrics, "problems": problems, "notes": notes})
    else:
        _print_text(verdict, metrics, [*problems, *notes])
    raise typer.Exit(verdict.exit_status)


def _print_text(verdict: Verdict, metrics: dict[str, dict[str, Any]], remarks: list[str]) -> None:
    print(printable("\n".join([f"Verdict: {verdict}", *remarks])))
    rows = []
    for name, judged in metrics.items():
        change = in_words(name, judged["ratio"], judged["low"], judged["high"])
        rows.append([name, figure(judged["control"]), figure(judged["tuned"]), change, judged["verdict"]])
    if rows:
        print(table(("metric", "control", "tuned", "change", "verdict"), rows))


def _read(paths: list[Path]) -> Results:
    by_source: Results = {}
    for path in paths:
        if not (results := read_results(path)):
            raise InputError(f"{path} holds no result of {TOOLS}.")
        for number, result in enumerate(results, 1):
            if twin := next((name for name, other in by_source.items() if other.is_same_launch(result)), None):
                raise InputError(f"{path} repeats {twin}. A copy is not another launch.")
            by_source[f"{path}, result {number}" if len(results) > 1 else str(path)] = result
    return by_source


def _in_both_arms(control: Results, tuned: Results) -> list[str]:
    return [
        f"{name} repeats {twin}: one launch is in both arms, so it was compared with itself"
        for name, result in tuned.items()
        for twin, other in control.items()
        if result.is_same_launch(other)
    ]


def _guarded(results: Results) -> list[str]:
    """Where no result has a latency's median, another statistic of it stands in, or else the end-to-end latency."""
    present = {name for result in results.values() for name in result.measurement.metrics}

    def as_given(metric: str) -> str:
        spellings = (metric.replace("median", statistic) for statistic in ("median", "mean", "p90", "p99"))
        return next((name for name in spellings if name in present), metric)

    guarded = [as_given(metric) for metric in GUARDED]
    end_to_end = as_given("median_e2el_ms")
    if end_to_end in present and not present.issuperset(guarded):
        guarded.append(end_to_end)
    # At a fixed rate, a few slow requests show neither in the throughput nor in a median.
    if any(result.request_rate for result in results.values()):
        means = ["mean_e2el_ms"] if "mean_e2el_ms" in present else ["mean_ttft_ms", "mean_tpot_ms"]
        guarded += [name for name in means if name in present and name not in guarded]
    return guarded


def _problems(results: Results) -> list[str]:
    if invalid := [f"{name}: {p}" for name, result in results.items() for p in result.measurement.problems]:
        return invalid
    if unlike := _unlike_workloads(results):
        return unlike
    for metric in _guarded(results):
        lacking = [name for name, result in results.items() if metric not in result.measurement.metrics]
        if 0 < len(lacking) < len(results):
            return [f"{lacking[0]} has no {metric}, which other results have"]
    return []


def _unlike_workloads(results: Results) -> list[str]:
    """A result that names no model or data set is like any, so the first with each such label is a reference."""
    references: dict[tuple[str | None, ...], str] = {}
    unlike = []
    for name, result in results.items():
        for first in references.values():
            if differences := shape_differences(results[first].shape(), result.shape()):
                unlike.append(f"{first} and {name} are unlike workloads: {'; '.join(differences)}")
                break
        else:
            references.setdefault((result.model, result.dataset, result.stated_lengths), name)
    return unlike


def _judge(arms: list[Results], metric: str, tolerance: float) -> dict[str, Any] | None:
    control, tuned = ([result.measurement.metrics.get(metric, 0) for result in arm.values()] for arm in arms)
    if not all([*control, *tuned]):
        return None
    lines = verdicts.no_regression(tolerance, higher_is_better(metric))
    decision = verdicts.decide(estimate(tuned, control), lines, verdicts.UNPAIRED.shared_by(len(GUARDED)))
    bounded = min(len(control), len(tuned)) > 1
    return {
        "control": typical(control),
        "tuned": typical(tuned),
        "ratio": decision.ratio,
        "low": decision.low if bounded else None,
        "high": decision.high if bounded else None,
        "verdict": decision.verdict,
    }
