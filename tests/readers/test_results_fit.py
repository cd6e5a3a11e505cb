"""A result is read by whole labels, and checked against itself."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.targets import as_file
from tunegate.readers.results import read_results

BLOCK = """\
============ Serving Benchmark Result ============
Successful requests:                     40
Benchmark duration (s):                  10.00
Total input tokens:                      8000
Total generated tokens:                  4000
Request throughput (req/s):              4.00
Output token throughput (tok/s):         400.00
Peak output token throughput (tok/s):    640.00
Total token throughput (tok/s):          1200.00
Median TTFT (ms):                        60.00
Steady-state Median TTFT (ms):           50.00
==================================================
"""
RESULT = {
    "completed": 40,
    "duration": 10.0,
    "total_input_tokens": 8000,
    "total_output_tokens": 4000,
    "request_throughput": 4.0,
    "output_throughput": 400.0,
    "total_token_throughput": 1200.0,
    "median_ttft_ms": 60.0,
}


def aiperf(rate=400):
    figures = {"request_count": 40, "output_token_throughput": rate, "total_osl": 4000, "benchmark_duration": 10.0}
    latencies = {"ttft": {"unit": "ms", "p50": 60}, "request_latency": {"unit": "ms", "p50": 1000}}
    return {name: {"avg": value} for name, value in figures.items()} | latencies


def guidellm(rate=400, **more):
    means = {"output_tokens_per_second": rate, "output_token_count": 100, "request_latency": 1}
    metrics = {name: {"successful": {"mean": value}} for name, value in means.items()}
    metrics["time_to_first_token_ms"] = {"successful": {"median": 60}}
    totals = {"successful": 40, "errored": 0}
    return {"benchmarks": [{"duration": 10.0, "request_totals": totals, "metrics": metrics, **more}]}


def inference_perf(rate=400, recounted=100):
    successes = {
        "count": 40,
        "output_tokens": {"total": 4000},
        "output_len": {"mean": recounted},
        "throughput": {"output_tokens_per_sec": rate},
    }
    return {"benchmark_time_seconds": 10.0, "load_summary": {}, "successes": successes, "failures": {"count": 0}}


def result_in(content):
    with as_file((content if isinstance(content, str) else json.dumps(content)).encode()) as path:
        (result,) = read_results(path)
    return result.measurement


@pytest.mark.parametrize(
    "content",
    [
        *(
            "".join(prefix + line for line in BLOCK.splitlines(keepends=True))
            for prefix in ("", "INFO ", "2026-01-01T00:00:00.1Z ", "[rank0]:", "client-1  | ")
        ),
        {"records": aiperf()},
        guidellm(),
        f"```json\n{json.dumps(RESULT, indent=1)}\n```\n",
        f'# Run 7\nWith\n```\n{{"tp": 2}}\n```\nI get:\n~~~\n{json.dumps(RESULT)}\n~~~\nWhy?',
        f"```\n{BLOCK}```\n```json\n{json.dumps(RESULT)}\n```",
    ],
)
def test_the_mean_is_read_and_never_the_peak(content):
    measurement = result_in(content)
    assert measurement.problems == []
    assert measurement.metrics["completed"] == 40
    assert measurement.metrics["output_throughput"] == 400
    assert measurement.metrics["median_ttft_ms"] == 60


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (RESULT | {"output_throughput": 640.0}, "output_throughput 640"),
        (RESULT | {"output_throughput": 388.0}, "output_throughput 388"),
        (RESULT | {"output_throughput": 640.0, "duration": None}, "output_throughput 640"),
        (RESULT | {"request_throughput": 8.0}, "request_throughput 8"),
        (RESULT | {"total_token_throughput": 800.0}, "total_token_throughput 800"),
        (RESULT | {"duration": 10_000.0}, "the duration is 1e+04 s"),
        (RESULT | {"duration": 0}, "the duration is 0 s"),
        (RESULT | {"duration": -10}, "duration is below 0"),
        (RESULT | {"median_ttft_ms": 60_000}, "median_ttft_ms is 60000"),
        (RESULT | {"output_lens": [50] * 40}, "add up to 2000"),
        (BLOCK.replace("400.00", "640.00"), "output_throughput 640"),
        (BLOCK.replace("Steady-state ", ""), "two figures for median_ttft_ms"),
        (aiperf(640), "output_throughput 640"),
        (guidellm(640), "output_throughput 640"),
        (guidellm(340), "output_throughput 340"),
        (guidellm(640, warmup_duration=2), "output_throughput 640"),
        (inference_perf(640), "output_throughput 640"),
    ],
)
def test_figures_that_do_not_fit_each_other_are_invalid(content, cause):
    (problem,) = result_in(content).problems
    assert cause in problem


@pytest.mark.parametrize("content", [guidellm(370, warmup_duration=2), inference_perf(360, recounted=90)])
def test_a_tools_own_way_to_count_is_no_misfit(content):
    assert result_in(content).problems == []


@given(st.integers(1, 5000), st.integers(2, 4000), st.floats(0.01, 100))
def test_rounding_for_print_is_no_misfit(requests, length, seconds_per_request):
    seconds, tokens = requests * seconds_per_request, requests * length
    rows = {
        "Successful requests": requests,
        "Benchmark duration (s)": f"{seconds:.2f}",
        "Total generated tokens": tokens,
        "Request throughput (req/s)": f"{requests / seconds:.2f}",
        "Output token throughput (tok/s)": f"{tokens / seconds:.2f}",
    }
    lines = [BLOCK.splitlines()[0], *(f"{label}:  {value}" for label, value in rows.items()), "=" * 50]
    assert result_in("\n".join(lines)).problems == []


def test_real_clients_printed_blocks_agree_with_their_json(data):
    paths = list(data.glob("captures/*/*bench*stdout.txt"))
    assert len(paths) > 3
    for path in paths:
        (printed,) = read_results(path)
        (saved,) = read_results(next(path.parent.glob(path.name.replace("stdout.txt", "result.*"))))
        assert printed.measurement.problems == saved.measurement.problems == []
        assert printed.is_same_launch(saved), path


def save(name, records):
    Path(name).write_text("\n".join(map(json.dumps, records)))


def test_no_command_takes_a_misfit(cli):
    save("good", [RESULT | {"median_ttft_ms": 60 + n / 10, "seqs": 4} for n in range(3)])
    save("bad", [RESULT | {"median_ttft_ms": 60 + n / 10, "seqs": 8, "output_throughput": 640} for n in range(3)])
    save("one", [RESULT | {"output_throughput": 640}])
    Path("table").write_text("hardware;value;duration;total_output_tokens;output_throughput\nA;1;10,0;4000;640,5\n")
    Path("case.py").write_text("from tests.support import fakes\nCASE = fakes.case()")
    for command in (
        "inspect one",
        "compare --control good --tuned bad",
        "choose good bad",
        "choose table",
        "baseline import one --case case.py:CASE --workload load --source here",
    ):
        result = cli(*command.split())
        assert result.status == 3, command
        assert "do not fit each other" in result.out + result.err, command


def test_rates_show_unlike_work_where_totals_are_missing(cli):
    for name, rate in (("control", 400), ("tuned", 800)):
        save(name, [{"completed": 40, "duration": 10.0, "output_throughput": rate + n / 10} for n in range(3)])
    found = cli("compare", "--control=control", "--tuned=tuned", "--json").json()
    assert "mean_output_len 100 against 200" in found["problems"][0]


PACED = {"completed": 40, "total_output_tokens": 4000, "duration": 10.0, "request_rate": 4}


def test_paced_results_without_a_latency_pass_nothing(cli):
    for name, start in (("control", 400), ("tuned", 401)):
        save(name, [PACED | {"output_throughput": start + n / 10} for n in range(4)])
    assert cli("compare", "--control=control", "--tuned=tuned", "--json").json()["verdict"] == "inconclusive"
    save("sweep", [PACED | {"output_throughput": rate, "seqs": rate} for rate in (400, 401)])
    assert "fixed request_rate" in cli("choose", "sweep").err
    assert cli("choose", "sweep", "--throughput=output_throughput", "--json").json()["value"] == 401


def test_paced_results_are_chosen_by_latency(cli):
    slow = {"seqs": 4, "output_throughput": 401, "mean_ttft_ms": 30, "mean_tpot_ms": 30}
    fast = {"seqs": 8, "output_throughput": 400, "mean_ttft_ms": 10, "mean_tpot_ms": 10}
    save("sweep", [PACED | slow, PACED | fast])
    choice = cli("choose", "sweep", "--json").json()
    assert choice["value"] == 8
    assert choice["losses"]["4"] == {"sweep, by latency": pytest.approx(2 / 3)}


def test_a_tables_row_that_lost_requests_is_not_chosen(cli):
    Path("table").write_text("hardware,value,completed,failed,throughput\nA,1,40,0,400\nA,2,4,36,900\n")
    assert cli("choose", "table", "--json").json()["value"] == 1


def test_a_few_slow_requests_fail_paced_results(cli):
    medians = {"output_throughput": 400, "median_ttft_ms": 10, "median_tpot_ms": 10}
    for name, mean in (("control", 11), ("tuned", 30)):
        save(name, [PACED | medians | {"mean_ttft_ms": mean + n / 100} for n in range(4)])
    assert cli("compare", "--control=control", "--tuned=tuned", "--json").json()["verdict"] == "fail"
