import csv
import gzip
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunegate.errors import InputError
from tunegate.system.lines import text_lines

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


@given(
    st.text("ab\u00e9\r\n\u2028"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([bytes, gzip.compress]),
    st.data(),
)
def test_lines_are_the_same_however_they_are_saved(tmp_path_factory, text, encoding, pack, data):
    # Files are read in pieces of 64 KiB, and the padding puts the end of one inside the text.
    before_the_cut = data.draw(st.integers(0, len(text.encode(encoding))))
    text = "x" * ((2**16 - before_the_cut) // (2 if encoding == "utf-16" else 1)) + text
    (path := tmp_path_factory.getbasetemp() / "lines").write_bytes(pack(text.encode(encoding)))
    lines = list(text_lines(path))
    assert "".join(lines) == text.replace("\r\n", "\n").replace("\r", "\n")
    assert all(line.index("\n") == len(line) - 1 for line in lines[:-1])


@pytest.mark.parametrize(("cut", "cause"), [(None, "over the limit of 1 MiB"), (40, "Cannot read")])
def test_a_compressed_file_that_is_too_large_or_cut_short(tmp_path, cut, cause):
    (tmp_path / "log").write_bytes(gzip.compress(b"x\n" * 2**20)[:cut])
    with pytest.raises(InputError, match=cause):
        list(text_lines(tmp_path / "log", max_bytes=2**20))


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


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("```\nhardware,value,throughput\nA,1,50\nA,2 (default),100 tok/s\nTotal,,150\n```", ""),
        ("| Hardware | Value | Throughput |\n|--|--:|--:|\n| A | 1 | 50 \u00b1 2 |\n| A | `2` | **100** |\nDone.", ""),
        ("A:\n+---+---+\n| ub | t/s |\n+---+---+\n| 1 | 50 |\n| 2 | 100 |", ""),
        ("hardware   value   throughput\nA          1       50\nA          2       100", ""),
        ("Hardware\t1\t2\nA\t50\t100", ""),
        ("gpu;ub;tok_s;stddev\nA;1;50,0;3\nA;2;100,0;4", "--hardware gpu --value ub --throughput tok_s"),
        ("hardware,value,run,throughput\nA,1,1,25\nA,1,2,100\nA,2,1,100\nA,2,2,100", ""),
        ("hardware,value,node,throughput\nA,1,a,50\nA,1,b,50\nA,2,a,100\nA,2,b,100", "--ignore node"),
    ],
)
def test_tables_as_people_paste_them(cli, tmp_path, table, options):
    (tmp_path / "table").write_text(table)
    assert cli("choose", "table", "--json", *options.split()).json()["losses"]["1"] == {"A": pytest.approx(0.5)}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("gpu,ub,tok_s\nA,1,50", "Its columns are: gpu, ub, tok_s"),
        ("gpu,value,throughput\nA,1,50\nB,1,51\nA,2,60\nB,2,61", "differ in gpu"),
        ("hardware,value,streams,throughput\nA,1,8,50\nA,1,64,400\nA,2,64,300", "differ in streams"),
        ("hardware,value,tp,throughput\nA,1,1,50\nA,1,2,55\nA,2,1,60\nA,2,2,66", "differ in tp"),
        ("hardware,value,throughput\nA,0.1,50\nA,0.10,55", "one number, or two versions"),
        ("hardware,ub,threads,throughput\nA,1,8,50\nA,2,4,60", "It may be: ub, threads"),
    ],
)
def test_an_ambiguous_table_is_refused(cli, tmp_path, table, cause):
    (tmp_path / "table").write_text(table)
    assert cause in cli("choose", "table").err


# By a file that the command names: its exit status, and what it prints.
FIELD = {
    "sglang-nothing-generated.jsonl": (3, "nothing was generated"),
    "sglang-nothing-generated-tuned.jsonl": (3, "nothing was generated"),
    "sglang-2025-concurrency-8.txt": (3, "max_concurrency 8 against 64"),
    "sglang-2025-concurrency-16-one.txt": (0, "Written"),
    "sglang-lost-requests.txt": (3, '"failed": 90'),
    "seconds-tuned.jsonl": (1, "Verdict: fail"),
    "burstiness-1.jsonl": (3, "burstiness 1 against 100"),
    "vllm-dp2.log": (0, '"kv_cache_tokens": 100000,\n  "peak_running_requests": 80'),
    "llamacpp-2026-08.log": (0, '"kv_cache_tokens": 8192'),
    "llamacpp-build-info.log": (0, "b8700-0a1b2c3d4"),
    "vllm-0.7-cuda-blocks.log": (0, '"kv_cache_tokens": 16000'),
    "sweep-two-workloads.csv": (0, "Choose 512"),
    "sweep-own-headings.csv": (2, "gpu, ubatch, tok_s, stddev"),
    "sweep-vllm-summary.json": (0, "Choose 8"),
    "llama-bench.jsonl": (0, "Choose 1024"),
    "model-by-name.jsonl": (0, "Verdict: pass"),
    "model-by-snapshot-one.json": (0, "Written"),
    **dict.fromkeys(("vllm-json-lines.log", "vllm.log.gz"), (0, '"peak_running_requests": 7')),
    **dict.fromkeys(("aiperf.json", "guidellm.json", "inference-perf.json"), (0, '"median_ttft_ms": 200.0')),
    **dict.fromkeys(
        ("sweep-markdown.md", "sweep-box.txt", "sweep-wide.tsv", "sweep-plus-minus.csv", "sweep-marked-default.csv"),
        (0, "Choose 1024: its worst loss is 3.85%"),
    ),
}


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", " \r\n"), ("utf-16", "\r\n")])
def test_the_files_from_the_field(cli, data, encoding, ending):
    for path in (data / "field").glob("*.*"):
        shutil.copyfile(path, path.name)
        if path.suffix not in (".gz", ".py"):
            Path(path.name).write_bytes(path.read_text().replace("\n", ending).encode(encoding))
    with (data / "field/cases.tsv").open() as listing:
        rows = csv.reader(listing, delimiter="\t", quoting=csv.QUOTE_NONE)
        commands = [shlex.split(row[0])[1:] for row in rows if row[-1] == "files"]
    assert commands
    for command in commands:
        status, text = next(FIELD[word] for word in command if word in FIELD)
        result = cli(*command)
        assert (result.status, text in result.out + result.err) == (status, True), command


LOW = "hardware,value,concurrency,throughput\nA,512,8,95\nA,1024,8,100\n"
HIGH = "hardware,value,concurrency,throughput\nA,512,64,1000\nA,1024,64,800\n"


def titled(title, table):
    rows = [line.split(",") for line in table.splitlines()]
    return "".join([f"## {title}\n", *(f"| {name} | {value} | {figure} |\n" for name, value, _, figure in rows)])


def chosen(cli, files, *options):
    for number, text in enumerate(files):
        Path(str(number)).write_text(text)
    return cli("choose", *map(str, range(len(files))), "--json", *options)


@pytest.mark.parametrize("column", ["concurrency", "prompt_len"])
def test_workloads_stay_apart_across_files(cli, column):
    choice = chosen(cli, [LOW.replace("concurrency", column), HIGH.replace("concurrency", column)]).json()
    assert choice["value"] == 512
    assert choice["worst_loss"] == pytest.approx(0.05)


@pytest.mark.parametrize(
    "files",
    [
        [titled("8 streams", LOW) + titled("64 streams", HIGH)],
        [titled("Concurrency 8", LOW), titled("Concurrency 64", HIGH)],
        [titled("Run at concurrency 8", LOW) + titled("Run at night", HIGH)],
        [titled("Run 8 clients, input 9", LOW) + titled("Run 64 clients, input 9", HIGH)],
        [titled("Run 8 users", LOW) + titled("Run 64 users", HIGH)],
        [titled("Run 1, 8 users", LOW) + titled("Run 2, 64 users", HIGH)],
        ["Few\n|hardware|512|1024|\n|A|95|100|\nMany\n|hardware|512|1024|\n|A|1000|800|\n"],
    ],
)
def test_titles_are_refused_until_they_are_named_as_workloads(cli, files):
    assert "Add --workload title " in chosen(cli, files).err
    choice = chosen(cli, files, "--workload=title").json()
    assert choice["value"] == 512
    assert choice["worst_loss"] == pytest.approx(0.05)


def test_an_unknown_column_that_differs_between_files_is_named(cli):
    for name, text in (("low", LOW), ("high", HIGH)):
        Path(name).write_text(text.replace("concurrency", "streams"))
    assert "differ in streams" in cli("choose", "low", "high").err


def test_titles_that_may_hide_a_workload_are_named(cli):
    for name, text in (("quiet", LOW), ("busy", HIGH)):
        Path(name).write_text(titled(name, text))
    assert "differ in title" in cli("choose", "quiet", "busy").err


AGAIN = LOW.replace(",95", ",96").replace(",100", ",101")


@pytest.mark.parametrize(
    "files",
    [
        [titled("Monday", LOW), titled("Tuesday", AGAIN)],
        [titled("Run 1", LOW) + titled("Run 2", AGAIN)],
        [titled("Sweep, input 1024 tokens, run 1", LOW), titled("Sweep, input 1024 tokens, run 2", AGAIN)],
        [titled("conc=8 run=1", LOW) + titled("conc=8 (run 2 of 2)", AGAIN)],
        [LOW.replace("concurrency", "build_id"), AGAIN.replace("concurrency", "build_id").replace(",8,", ",9,")],
        [titled("Run 1, concurrency 8", LOW) + titled("Run 2, concurrency 8", AGAIN)],
        [LOW.replace("concurrency", "job_id"), AGAIN.replace("concurrency", "job_id").replace(",8,", ",9,")],
        [LOW.replace("concurrency", "commit"), AGAIN.replace("concurrency", "commit").replace(",8,", ",a,")],
    ],
)
def test_close_rows_are_repeats_only_once_the_advised_option_says_so(cli, files):
    refusal = chosen(cli, files)
    assert refusal.status == 2
    choice = chosen(cli, files, *re.search(r"--ignore \S+", refusal.err)[0].split()).json()
    assert choice["value"] == 1024
    assert choice["losses"]["1024"] == {"A": 0}
    assert choice["single_runs"] == []


def test_a_title_is_not_taken_to_mean_another_files_column(cli):
    files = [titled("Concurrency 8", LOW), AGAIN]
    assert len(chosen(cli, files).json()["single_runs"]) == 2
    assert chosen(cli, files, "--ignore=title,concurrency").json()["single_runs"] == []


def test_two_spellings_of_a_share_are_one_value(cli):
    choice = chosen(cli, [LOW.replace("512", "0.9"), AGAIN.replace("512", "0.90")]).json()
    assert list(choice["losses"]) == ["0.9", "1024"]
    assert choice["single_runs"] == []


@pytest.mark.parametrize("column", ["streams", "concurrency", "host", "batch_wait_ms", "total_gpus", "notes", "label"])
def test_a_column_that_changes_with_the_value_is_refused(cli, column):
    refusal = chosen(cli, [f"hardware,value,{column},throughput\nA,512,8,95\nA,1024,64,100\n"])
    assert f"0, line 2, and 0, line 3, differ in {column}: '8' and '64'" in refusal.err.replace(f"{Path.cwd()}/", "")


def test_a_column_that_only_one_file_has_is_refused(cli):
    files = [LOW.replace("concurrency", "fa"), "hardware,value,throughput\nA,512,60\nA,1024,50\n"]
    assert "differ in fa" in chosen(cli, files).err
    assert len(chosen(cli, files, "--workload=fa").json()["losses"]["512"]) == 2


def test_a_column_that_holds_still_on_each_machine_needs_no_name(cli):
    table = "hardware,driver,ub,throughput\nA,550,1,50\nA,550,2,60\nB,570,1,70\nB,570,2,80\n"
    assert chosen(cli, [table]).json()["value"] == 2


def test_a_machine_is_one_however_each_file_writes_its_letters(cli):
    assert chosen(cli, [LOW, AGAIN.replace("A,", "a,")]).json()["losses"]["1024"] == {"A": 0}


def test_a_mistyped_column_is_not_ignored(cli):
    assert "has no column hots" in chosen(cli, [LOW], "--ignore=hots").err


@pytest.mark.parametrize("name", ["vllm_bench_serve_result.json", "sglang_bench_oai_default_ratio_result.jsonl"])
def test_no_figure_of_a_real_client_is_taken_for_a_setting(cli, data, name):
    record = json.loads((data / "captures/sglang-1.0.1" / name).read_text().splitlines()[0])
    other = {key: value * 1.001 if isinstance(value, float) else value for key, value in record.items()}
    for key in ("burstiness", "random_range_ratio"):
        other[key] = record.get(key)
    assert chosen(cli, [json.dumps(record | {"seqs": 4}), json.dumps(other | {"seqs": 8})]).json()["value"] == 8


@pytest.mark.parametrize("column", ["workload_id", "dataset_id", "config_id"])
def test_an_id_of_the_work_is_no_id_of_a_repeat(cli, column):
    Path("one").write_text(LOW.replace("concurrency", column))
    Path("other").write_text(AGAIN.replace("concurrency", column).replace(",8,", ",9,"))
    assert f"differ in {column}" in cli("choose", "one", "other").err


def test_versions_are_not_pooled_across_files(cli):
    Path("old").write_text(LOW.replace("512", "0.1"))
    Path("new").write_text(AGAIN.replace("512", "0.10"))
    assert "one number, or two versions" in cli("choose", "old", "new").err


def test_a_result_file_that_lost_requests_is_a_crash_of_its_value(cli):
    for value, failed in ((4, 0), (8, 0), (16, 3)):
        record = RESULT | {"max_num_seqs": value, "output_throughput": 90 + value, "failed": failed}
        Path(f"s{value}").write_text(json.dumps(record))
    choice = cli("choose", "s4", "s8", "s16", "--json").json()
    assert (choice["value"], [crash["value"] for crash in choice["crashed"]]) == (8, [16])
    assert "no row with a throughput" in cli("choose", "s16", "--value=max_num_seqs").err


def test_a_result_file_for_each_value_is_one_sweep(cli):
    for value, throughput in ((4, 90), (8, 100), (16, 80)):
        record = RESULT | {"max_num_seqs": value, "output_throughput": throughput, "duration": 500 / throughput}
        Path(f"s{value}").write_text(json.dumps(record))
    assert cli("choose", "s4", "s8", "s16", "--json").json()["value"] == 8


@pytest.mark.parametrize(
    ("control", "tuned", "verdict"),
    [
        ({"mean_ttft_ms": 10}, {"mean_ttft_ms": 10}, "pass"),
        ({"mean_ttft_ms": 10}, {"mean_ttft_ms": 100}, "fail"),
        ({}, {"total_output_tokens_retokenized": 5}, "invalid"),
        ({"total_output_tokens": 0}, {"total_output_tokens": 0}, "invalid"),
        ({}, {"output_lens": [100] * 5 + [0] * 5}, "invalid"),
        ({"model_id": "/models/llama-70b/hf"}, {"model_id": "/models/llama-8b/hf"}, "invalid"),
        ({"model_id": "/models/llama-8b/hf"}, {"model_id": "meta/Llama-8B"}, "pass"),
        ({"model_id": "/models/v1"}, {"model_id": "/models/v2"}, "invalid"),
        ({"model_id": "/sft/checkpoint-100"}, {"model_id": "/sft/checkpoint-900"}, "invalid"),
        ({"model_id": "/sft/checkpoint-100"}, {"model_id": "/sft"}, "invalid"),
        ({"model_id": "/a/sft/checkpoint-100/hf"}, {"model_id": "/b/sft/checkpoint-100"}, "pass"),
        ({"model_id": "/qwen/model.gguf"}, {"model_id": "/qwen/model.safetensors"}, "invalid"),
        ({"model_id": "/models--a--b/snapshots/1f"}, {"model_id": "/models--a--b/snapshots/2e"}, "invalid"),
        ({"median_e2el_ms": 500}, {"median_e2el_ms": 4000}, "fail"),
        ({"p50_tpot_ms": 5}, {"p50_tpot_ms": 50}, "fail"),
        ({"random_input_len": 8000}, {"random_input_len": 100}, "invalid"),
        ({"input_len": 8, "total_input_tokens": 90}, {"input_len": 1024, "total_input_tokens": 90}, "pass"),
        ({"dataset_name": "random"}, {"dataset_name": "sharegpt"}, "invalid"),
    ],
)
def test_compare_passes_only_the_same_work_done_as_well(cli, control, tuned, verdict):
    for name, fields, start in (("control", control, 100), ("tuned", tuned, 101)):
        launches = [RESULT | fields | {"output_throughput": start + launch / 10} for launch in range(4)]
        Path(name).write_text("\n".join(map(json.dumps, launches)))
    assert cli("compare", "--control=control", "--tuned=tuned", "--json").json()["verdict"] == verdict


@pytest.mark.parametrize("label", ["dataset_name", "model_id"])
def test_a_result_without_a_label_does_not_make_two_labels_alike(cli, label):
    launches = [RESULT | {label: name, "output_throughput": 100 + n / 10} for n, name in enumerate([None, *"aabbb"])]
    Path("control").write_text("\n".join(map(json.dumps, launches[:3])))
    Path("tuned").write_text("\n".join(map(json.dumps, launches[3:])))
    assert "a against b" in cli("compare", "--control=control", "--tuned=tuned", "--json").json()["problems"][0]


def test_a_pipe_is_refused(cli):
    os.mkfifo("pipe")
    assert "Save it to a file first" in cli("inspect", "pipe").err
