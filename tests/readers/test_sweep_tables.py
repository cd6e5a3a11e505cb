"""How `choose` reads other people's sweeps, and keeps unlike rows apart."""

import json
import re
from pathlib import Path

import pytest

RESULT = {"completed": 10, "total_output_tokens": 500, "output_throughput": 100, "duration": 5}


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


def vllm_result(seqs, throughput, read=1000, written=100, **more):
    totals = {"total_input_tokens": 10 * read, "total_output_tokens": 10 * written}
    return {"completed": 10, **totals, "output_throughput": throughput, "max_num_seqs": seqs, **more}


def as_files(results):
    return list(map(json.dumps, results))


def as_table(results):
    rows = [results[0].keys(), *(result.values() for result in results)]
    return ["\n".join(",".join(map(str, row)) for row in rows)]


@pytest.mark.parametrize("save", [as_files, as_table])
@pytest.mark.parametrize("other", [{"read": 8000}, {"written": 900}, {"read": 50, "written": 50}])
def test_results_of_other_lengths_are_ranked_apart(cli, save, other):
    results = [vllm_result(4, 95), vllm_result(8, 100), vllm_result(4, 1000, **other), vllm_result(8, 800, **other)]
    choice = chosen(cli, save(results)).json()
    assert choice["value"] == 4
    assert choice["worst_loss"] == pytest.approx(0.05)
    assert len(choice["single_runs"]) == 2


def test_lengths_that_change_with_the_value_are_refused(cli):
    files = as_files([vllm_result(4, 95), vllm_result(8, 900, read=100)])
    refusal = chosen(cli, files)
    assert refusal.status == 2
    assert chosen(cli, files, *re.search(r"--ignore \S+", refusal.err)[0].split()).json()["value"] == 8


def test_lengths_that_only_a_tokeniser_moved_are_one_workload(cli):
    files = as_files([vllm_result(4, 95), vllm_result(8, 100, read=1003, written=101)])
    assert chosen(cli, files).json()["losses"]["8"] == {"these results": 0}


def test_a_crash_makes_no_length_of_its_own(cli):
    results = [vllm_result(seqs, 90 + seqs, read) for seqs in (4, 8) for read in (1000, 8000)]
    results.append(vllm_result(16, 200, read=7000, failed=3))
    choice = chosen(cli, as_files(results)).json()
    assert choice["value"] == 8
    assert choice["crashed"] == [{"hardware": "these results, input_len 8000", "value": 16}]


def test_a_row_that_lost_requests_is_a_crash_under_any_heading(cli):
    table = "hardware,value,completed,failed,tok_s\nA,1,40,0,400\nA,2,4,36,900\n"
    assert chosen(cli, [table], "--throughput=tok_s").json()["value"] == 1
