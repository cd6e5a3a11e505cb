"""What `inspect` finds in logs, and in each tool's results."""

import json
from pathlib import Path

import pytest

BLOCK = """\
============ Serving Benchmark Result ============
Successful requests:                     110
Total generated tokens:                  500
Output token throughput (tok/s):         100.00
==================================================
"""
RANKS = """\
INFO [a.py:1] vLLM API server version 0.14.0
INFO [a.py:2] non-default args: {'data_parallel_size': 2}
INFO [a.py:3] GPU KV cache size: 9,000 tokens
INFO:     Application startup complete.
INFO [a.py:4] Engine 000: Avg prompt throughput: 1.0 tokens/s, Running: 5 reqs
INFO [a.py:4] Engine 001: Avg prompt throughput: 1.0 tokens/s, Running: 30 reqs
INFO [a.py:4] Engine 000: Avg prompt throughput: 1.0 tokens/s, Running: 20 reqs
INFO [a.py:4] Engine 001: Avg prompt throughput: 1.0 tokens/s, Running: 1 reqs
"""
RESULT = {"completed": 10, "total_output_tokens": 500, "output_throughput": 100, "duration": 5}


@pytest.fixture
def inspect(cli, tmp_path):
    def run(content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        Path("file").write_bytes(text.encode() if isinstance(text, str) else text)
        return cli("inspect", "file", "--json").json()

    return run


@pytest.mark.parametrize("line", ["{}\n", "{}  \r\n", "2026-01-01T00:00:00Z {}\n", '{{"message": "{}"}}\n'])
def test_ranks_that_report_together_are_summed(inspect, line):
    log = inspect("".join(line.format(text) for text in RANKS.splitlines()))
    assert (log["peak_running_requests"], log["kv_cache_tokens"], log["ready"]) == (35, 9000, True)
    assert "one data-parallel rank" in log["notes"][0]


def test_a_log_that_was_copied_from_a_web_page(inspect):
    assert inspect(RANKS.replace(" ", "\N{NO-BREAK SPACE}")) == inspect(RANKS)


def test_sglangs_ranks_are_summed(inspect):
    lines = [f"[00:00 DP{rank} TP{rank}] Decode batch, #running-req: {count}, x\n" for rank, count in enumerate((4, 5))]
    assert inspect("".join(lines))["peak_running_requests"] == 9


def test_a_ci_log_gives_its_server_and_its_client(inspect):
    both = inspect(f"{RANKS}+ vllm bench serve --num-prompts 200\n{BLOCK}")
    assert (both["engine"], both["results"][0]["failed"], both["results"][0]["valid"]) == ("vllm", 90, False)
    assert inspect(BLOCK)["results"][0]["failed"] is None


@pytest.mark.parametrize("sign", [{"total_output_tokens_retokenized": 0}, {"median_ttft_ms": 0}, {"median_ttft": 0}])
def test_a_result_that_generated_nothing_is_invalid(inspect, sign):
    assert [inspect(record)["results"][0]["valid"] for record in (RESULT, RESULT | sign)] == [True, False]


def guidellm(errored):
    figures = {"output_tokens_per_second": 100, "inter_token_latency_ms": 20, "time_per_output_token_ms": 99}
    metrics = {name: {"successful": {"mean": value, "median": value}} for name, value in figures.items()}
    totals = {"successful": 10, "errored": errored}
    return {"benchmarks": [{"metrics": metrics | {"request_totals": totals}, "config": {"strategy": {"streams": 2}}}]}


def aiperf(errored):
    return {
        "aiperf_version": "0.13.0",
        "request_count": {"avg": 10.0},
        "output_token_throughput": {"avg": 100},
        "inter_token_latency": {"unit": "ms", "p50": 20},
        "input_config": {"phases": [{"kind": "profiling", "concurrency": 2}]},
        **({"error_request_count": {"avg": errored}} if errored else {}),
    }


def inference_perf(errored):
    latency = {"time_per_output_token": {"median": 0.02}}
    return {
        "load_summary": {"count": 10 + errored, "concurrency": 2, "requested_rate": 10},
        "successes": {"count": 10, "throughput": {"output_tokens_per_sec": 100}, "latency": latency},
        "failures": {"count": errored},
    }


@pytest.mark.parametrize("tool", [guidellm, aiperf, inference_perf])
def test_each_tools_figures_come_under_one_name(inspect, tool):
    (result,) = inspect(tool(0))["results"]
    names = ("valid", "completed", "output_throughput", "median_tpot_ms", "max_concurrency", "request_rate")
    assert [result[name] for name in names] == [True, 10, 100, 20, 2, None]
    assert inspect(tool(2))["results"][0]["problems"] == ["2 of 12 requests failed"]


def test_an_older_aiperf_tells_its_work_by_mean_lengths(inspect):
    lengths = {"input_sequence_length": {"avg": 550.0}, "output_sequence_length": {"avg": 8.5}}
    (result,) = inspect(aiperf(0) | lengths)["results"]
    assert (result["total_input_tokens"], result["total_output_tokens"]) == (5500, 85)


def test_llama_benchs_two_kinds_of_test(inspect):
    tests = [{"n_prompt": 50, "n_gen": 0, "avg_ts": 100}, {"n_prompt": 0, "n_gen": 8, "avg_ts": 30}]
    reading, writing = inspect(tests)["results"]
    assert (reading["valid"], reading["median_ttft_ms"], writing["output_throughput"]) == (True, 500, 30)
