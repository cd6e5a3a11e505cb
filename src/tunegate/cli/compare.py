"""`tunegate compare`: judge results that other tools stored."""

from itertools import starmap
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from tunegate.cli.forms import fraction_option
from tunegate.cli.output import JsonFlag, print_json
from tunegate.errors import InputError
from tunegate.model.cases import check_tolerance
from tunegate.model.fields import require
from tunegate.model.findings import Verdict
from tunegate.model.metrics import GUARDED, figure, higher_is_better, is_latency
from tunegate.readers.results import read_results
from tunegate.readers.results.result import Result
from tunegate.readers.results.shapes import shape_differences
from tunegate.readers.results.tools import TOOLS
from tunegate.report.changes import in_words
from tunegate.report.terminal import printable, table
from tunegate.stats import verdicts
from tunegate.stats.student import estimate, typical

Results = dict[str, Result]  # by where each came from
Judged = dict[str, Any]  # one metric, as --json prints it


def command(
    control: Annotated[list[Path], Option(help="Results without the change. Repeat it.")],
    tuned: Annotated[list[Path], Option(help="Results with the change. Repeat it.")],
    tolerance: Annotated[float, fraction_option("The loss that must be ruled out.")] = 0.05,
    as_json: JsonFlag = False,
) -> None:
    """Judge stored results for a regression in throughput or latency. Each result is one launch."""
    check_tolerance("--tolerance", tolerance, "output_throughput")
    before, after = _read(control), _read(tuned)
    problems = _problems(before | after)
    for name, result in after.items():
        if min(len(before), len(after)) > 1 and (twin := _twin(result, before)):
            problems.append(f"{name} repeats {twin}: one launch is in both arms, so it was compared with itself")
            break
    verdict, metrics, notes = (Verdict.INVALID, {}, []) if problems else _compare(before, after, tolerance)
    if as_json:
        print_json({"verdict": verdict, "metrics": metrics, "problems": problems, "notes": notes})
    else:
        print(printable("\n".join([f"Verdict: {verdict}", *problems, *notes])))
        if metrics:
            print(
                table(
                    ("metric", "control", "tuned", "change (90% interval)", "verdict"),
                    list(starmap(_row, metrics.items())),
                )
            )
    raise typer.Exit(verdict.exit_status)


def _compare(control: Results, tuned: Results, tolerance: float) -> tuple[Verdict, dict[str, Judged], list[str]]:
    results, metrics, notes = control | tuned, {}, []
    for name in _guarded(results):
        before = [result.measurement.metrics.get(name, 0) for result in control.values()]
        after = [result.measurement.metrics.get(name, 0) for result in tuned.values()]
        if all(before + after):
            metrics[name] = _judge(name, before, after, tolerance)
        else:
            notes.append(f"{name} is in no result, and was not judged.")
    verdict = Verdict.worst(judged["verdict"] for judged in metrics.values())
    if any(None in (each.workload["mean_input_len"], each.workload["mean_output_len"]) for each in results.values()):
        notes.append("The results lack a total of tokens, so they may have had other lengths.")
    if _are_paced(results) and verdict is Verdict.PASS and not any(map(is_latency, metrics)):
        verdict = Verdict.INCONCLUSIVE
        notes.append("At a fixed rate the client sets the throughput, and these results have no latency to judge.")
    if min(len(control), len(tuned)) < 2:
        notes.append("One launch says nothing of the noise: give at least two results for each arm.")
    return verdict, metrics, notes


def _are_paced(results: Results) -> bool:
    return any(result.workload["request_rate"] for result in results.values())


def _row(metric: str, judged: Judged) -> list[str]:
    change = in_words(metric, judged["ratio"], judged["low"], judged["high"])
    return [metric, figure(judged["control"]), figure(judged["tuned"]), change, judged["verdict"]]


def _read(paths: list[Path]) -> Results:
    by_source: Results = {}
    for path in paths:
        results = read_results(path)
        require(results, f"{path} holds no result of {TOOLS}.")
        for number, result in enumerate(results, 1):
            if twin := _twin(result, by_source):
                raise InputError(f"{path} repeats {twin}. A copy is not another launch.")
            by_source[f"{path}, result {number}" if len(results) > 1 else str(path)] = result
    return by_source


def _twin(result: Result, results: Results) -> str:
    for name, other in results.items():
        if result.is_same_launch(other):
            return name
    return ""


def _guarded(results: Results) -> list[str]:
    """Where no result has a latency's median, another statistic of it stands in, or else the end-to-end latency."""
    present = {name for result in results.values() for name in result.measurement.metrics}

    def as_given(metric: str) -> str:
        for statistic in ("median", "mean", "p90", "p99"):
            if (name := metric.replace("median", statistic)) in present:
                return name
        return metric

    guarded = list(map(as_given, GUARDED))
    end_to_end = as_given("median_e2el_ms")
    if end_to_end in present and not present.issuperset(guarded):
        guarded.append(end_to_end)
    # At a fixed rate, a few slow requests show neither in the throughput nor in a median.
    if _are_paced(results):
        means = ["mean_e2el_ms"] if "mean_e2el_ms" in present else ["mean_ttft_ms", "mean_tpot_ms"]
        guarded += [name for name in means if name in present and name not in guarded]
    return guarded


def _problems(results: Results) -> list[str]:
    problems = []
    for name, result in results.items():
        problems += [f"{name}: {problem}" for problem in result.measurement.problems]
    if problems := problems or _unlike_workloads(results):
        return problems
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
            if differences := shape_differences(results[first].workload, result.workload):
                unlike.append(f"{first} and {name} are unlike workloads: {'; '.join(differences)}")
                break
        else:
            references.setdefault(itemgetter("model", "dataset", "stated_lengths")(result.workload), name)
    return unlike


def _judge(metric: str, control: list[float], tuned: list[float], tolerance: float) -> Judged:
    lines = verdicts.no_regression(tolerance, higher_is_better(metric))
    decision = verdicts.decide(estimate(tuned, control), lines, verdicts.UNPAIRED.shared_by(len(GUARDED)))
    bounded = min(len(control), len(tuned)) > 1
    return {
        "control": typical(control),
        "tuned": typical(tuned),
        "ratio": decision.ratio,
        "low": decision.shown[0] if bounded else None,
        "high": decision.shown[1] if bounded else None,
        "verdict": decision.verdict,
    }
