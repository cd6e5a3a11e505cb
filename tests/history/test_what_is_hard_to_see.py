"""Repeats, falls to 0, unlike rows and units, and what `history` says of all that it could not see."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.history.test_shifts import noisy
from tests.support.stored import nights
from tunegate import Workload
from tunegate.model.records import Measurement
from tunegate.model.specs import RunSpec, Smoke
from tunegate.readers.series import Columns
from tunegate.report import history_page
from tunegate.store.records import write_record
from tunegate.studies.history.changes import history_of
from tunegate.studies.history.nights import in_series
from tunegate.studies.history.sources import read_sources

START = datetime(2026, 3, 1, 23, 30, tzinfo=UTC)
FLAT, DROP = noisy([100] * 16, seed=1), noisy([100] * 8 + [80] * 8)


def at(night, minutes=0):
    return START + timedelta(days=night, minutes=minutes)


@pytest.fixture
def history(cli):
    def run(header, rows, *options):
        Path("h.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        return cli("history", "h.csv", "--json", *options).json()

    return run


@pytest.fixture
def one_series(history):
    return lambda values, name="tok/s": history("time,series,value", [(n, name, x) for n, x in enumerate(values)])


def shifts(found):
    return [(change["series"], change["index"], round(change["ratio"], 1)) for change in found["changes"]]


@pytest.mark.parametrize("minutes_apart", [0, 20])
def test_five_repeats_a_night_are_one_point(history, minutes_apart):
    draw, rows = random.Random(0), []
    for name in ("drops", *"abcde"):
        for night in range(30):
            level = draw.gauss(80 if name == "drops" and night >= 12 else 100, 1.5)
            rows += [(at(night, n * minutes_apart), name, draw.gauss(level, 0.2), n) for n in range(5)]
    assert shifts(history("time,series,value,repeat", rows)) == [("drops", 12, 0.8)]


def test_commits_of_one_night_and_runs_of_one_sitting_are_points_of_their_own(history):
    commits = [(at(n // 2, n), "a", value, f"c{n}") for n, value in enumerate(DROP)]
    assert shifts(history("time,series,value,commit", commits)) == [("a", 8, 0.8)]
    sitting = [(at(0, n), "a", value) for n, value in enumerate(DROP)]
    assert shifts(history("time,series,value", sitting)) == [("a", 8, 0.8)]


@pytest.mark.parametrize(("name", "cell"), [("goodput", 0), ("goodput", "crashed"), ("ttft ms", "crashed")])
@pytest.mark.parametrize("good_nights", [1, 10])
def test_a_lasting_fall_to_zero_is_the_worst_regression(history, name, cell, good_nights):
    values = [*FLAT[:good_nights], cell, cell, cell]
    rows = [(n, name, x) for n, x in enumerate(values)] + [(n, "other", x) for n, x in enumerate([900] * 5 + [9] * 8)]
    found = history("time,series,value", rows, "-o", "page.html")
    change = found["changes"][0]
    assert (change["series"], change["index"], change["ratio"]) == (name, good_nights, 0)
    assert change["worse"] is True
    assert found["events"][0]["series"] == [name]
    assert "-100.0%, worse" in Path("page.html").read_text()


def test_a_time_of_zero_is_no_gain(one_series):
    assert one_series([*FLAT, 0, 0, 0], "ttft ms")["changes"][0]["worse"] is None


def test_shifts_are_placed_right_after_a_return_from_zero(one_series):
    changes = one_series([*FLAT[:4], 0, 0, 0, *DROP])["changes"]
    assert [(change["index"], change["worse"]) for change in changes] == [(4, True), (7, False), (15, True)]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from([0, 0, 50, 100, "", "oom"]), st.integers(1, 2))))
def test_any_mix_of_figures_and_blanks_gives_a_page(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "mix.csv"
    path.write_text("\n".join(["time,value,tp", *(",".join(map(str, row)) for row in rows)]))
    history = history_of(in_series(read_sources([path], Columns())), 0.02)
    assert bool(history.series or history.unseen) == bool(rows)
    assert "tunegate history" in history_page.render(history)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ([0] * 16, "no_figure"),
        ([*FLAT[:14], 0, 0], "no_figure_lately"),
        ([*FLAT[:8], *[""] * 8], "no_figure_lately"),
        (FLAT[:10], "stopped"),
        ([*FLAT[:14], 50, 50], "just_moved"),
        ([*[""] * 12, *FLAT[:4]], "too_short"),
        ([100, 300, 170, 60] * 4, "noisy"),
        ([*FLAT[:8], 0, *FLAT[9:]], "blanks"),
    ],
)
def test_a_series_that_could_hide_a_regression_is_named(history, cli, values, reason):
    rows = [(n, name, x) for name, series in (("steady", FLAT), ("<odd>", values)) for n, x in enumerate(series)]
    assert history("time,series,value", rows)["unseen"][reason] == ["<odd>"]
    printed = cli("history", "h.csv", "-o", "page.html")
    assert "Not seen: 1 series" in printed.out
    assert "<odd>" in printed.err
    assert ": &lt;odd&gt;" in Path("page.html").read_text()


def test_a_steady_series_has_nothing_unseen(one_series):
    assert one_series(FLAT)["warnings"] == []


@pytest.mark.parametrize("column", ["concurrency", "streams"])
@pytest.mark.parametrize("factor", [1, 6])
def test_a_column_that_no_option_names_keeps_unlike_rows_apart(history, column, factor):
    loads = ((1, FLAT, 1), (8, FLAT[::-1], 1), (64, DROP, factor))
    rows = [(at(n, load), "a", load, values[n] * scale, f"j{n}") for n in range(16) for load, values, scale in loads]
    found = history(f"time,series,{column},value,job", rows)
    assert found["series"] == 3
    assert shifts(found) == [(f"a {column}=64", 8, 0.8)]


def test_a_workload_that_changes_for_good_is_no_shift(history):
    found = history("time,series,isl,value", [(n, "a", 128 if n < 8 else 4096, x) for n, x in enumerate(DROP)])
    assert found["series"] == 2
    assert shifts(found) == []


def test_machines_that_take_turns_are_kept_apart_and_a_renamed_one_is_not(history):
    turns = [
        (2 * n + k, "a", gpu, x) for n in range(16) for k, gpu, x in ((0, "big", 2 * FLAT[n]), (1, "old", DROP[n]))
    ]
    assert shifts(history("time,series,gpu,value", turns)) == [("a gpu=old", 8, 0.8)]
    renamed = [(n, "a", "H100" if n < 8 else "NVIDIA H100", x) for n, x in enumerate(DROP)]
    assert shifts(history("time,series,gpu,value", renamed)) == [("a", 8, 0.8)]


@pytest.mark.parametrize("column", ["job", "host", "runner", "machine", "node", "label"])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_values_that_come_every_night_are_kept_apart(history, column, has_gaps):
    rows = []
    for n in range(16):
        jobs = [("decode", DROP[n]), ("prefill", 1.1 * FLAT[n]), ("mixed", 1.18 * FLAT[n])]
        if has_gaps and n % 3:
            del jobs[n % 3]
        rows += [(at(n), "a", *job) for job in jobs]
    assert shifts(history(f"time,series,{column},value", rows)) == [(f"a {column}=decode", 8, 0.8)]


@pytest.mark.parametrize("column", ["engine", "backend", "dtype", "batch_size"])
def test_an_upgrade_stays_in_its_series(history, column):
    found = history(f"time,series,{column},value", [(n, "a", 1 + n // 8, x) for n, x in enumerate(DROP)])
    assert shifts(found) == [("a", 8, 0.8)]


def test_an_upgrade_that_is_taken_back_stays_in_its_series(history):
    rows = [(n, "a", "v2" if 8 <= n < 16 else "v1", x) for n, x in enumerate(DROP + FLAT)]
    assert [change["index"] for change in history("time,series,engine,value", rows)["changes"]] == [8, 16]


def test_engines_that_run_side_by_side_are_followed_through_their_upgrades(history):
    rows = [(n, "a", f"vllm-0.{n // 8}", x) for n, x in enumerate(DROP)]
    rows += [(n, "a", f"sglang-0.{n // 8}", 1.1 * x) for n, x in enumerate(FLAT)]
    assert shifts(history("time,series,engine,value", rows)) == [("a engine=vllm-0.0", 8, 0.8)]


def test_runners_in_any_order_are_kept_apart_only_if_they_differ(history):
    order = "abbacabccabacbca" * 3
    levels = noisy([100] * 24 + [80] * 24)
    alike = [(n, "a", order[n], x) for n, x in enumerate(levels)]
    assert shifts(history("time,series,runner,value", alike)) == [("a", 24, 0.8)]
    unlike = [(n, "a", order[n], x if order[n] == "a" else 130) for n, x in enumerate(levels)]
    assert shifts(history("time,series,runner,value", unlike)) == [("a runner=a", order[:24].count("a"), 0.8)]


def test_a_runner_that_is_drawn_for_each_job_splits_nothing(history):
    rows = []
    for n, (one, other) in enumerate(["xy", "xy", "yx", "yx"] * 4):
        rows += [(n, "a", one, "decode", DROP[n]), (n, "a", other, "prefill", 1.1 * FLAT[n])]
    assert shifts(history("time,series,runner,job,value", rows)) == [("a job=decode", 8, 0.8)]


def test_a_measured_column_splits_nothing(history):
    rows = [(n, "a", x, 4000 + 5 * n + k, n * k % 7) for n, x in enumerate(DROP) for k in range(3)]
    assert shifts(history("time,series,value,output_tokens,watts", rows)) == [("a", 8, 0.8)]


def test_rows_far_apart_that_nothing_labels_are_kept_apart(history):
    rows = [(n, "a", value) for n in range(16) for value in (9 * FLAT[n], 3 * FLAT[n], DROP[n])]
    assert shifts(history("time,series,value", rows)) == [("a #3", 8, 0.8)]


def test_a_table_without_series_has_one_for_each_column(history):
    found = history("time,tok_s,ttft_ms", zip(range(16), DROP, FLAT, strict=True), "--value=tok_s,ttft_ms")
    assert found["series"] == 2
    assert shifts(found) == [("tok_s", 8, 0.8)]


def test_a_row_that_contradicts_itself_is_left_out(history):
    rows = [(n, 4000, 10.0, 640 if n in (2, 9) else 400) for n in range(16)]
    found = history("time,total_output_tokens,duration,output_throughput", rows, "--value=output_throughput")
    assert [row.split(":")[0] for row in found["unseen"]["misfit"]] == ["h.csv, line 4", "h.csv, line 11"]


@pytest.mark.parametrize("rate", ["request_rate", "qps", "rate", "Target RPS", "Request rate (req/s)"])
def test_throughput_at_a_fixed_rate_is_not_all_there_is_to_see(history, rate):
    rows = [(n, 4, FLAT[n], DROP[n]) for n in range(16)]
    assert history(f"time,{rate},tok_s,ttft_ms", rows, "--value=tok_s")["unseen"] == {"paced": ["h.csv"]}
    assert history(f"time,{rate},tok_s,ttft_ms", rows, "--value=tok_s,ttft_ms")["unseen"] == {}
    named = [(n, 4, "tok_s", x) for n, x in enumerate(FLAT)]
    assert history(f"time,{rate},series,value", named)["unseen"] == {"paced": ["h.csv"]}


@pytest.mark.parametrize("rates", [FLAT, ["inf"] * 16])
def test_a_measured_or_unlimited_rate_is_no_pace(history, rates):
    assert history("time,qps,tok_s", zip(range(16), rates, FLAT, strict=True), "--value=tok_s")["unseen"] == {}


@pytest.fixture
def data_js(cli):
    def run(benches_by_night, tool="customSmallerIsBetter", commits=range(16)):
        entries = [
            {
                "commit": {"id": f"c{commit}", "timestamp": at(commit, -60).isoformat()},
                "date": at(night).timestamp() * 1000,
                "tool": tool,
                "benches": [{"name": "x", "value": value, "unit": unit} for value, unit in benches_by_night(commit)],
            }
            for night, commit in enumerate(commits)
        ]
        Path("data.js").write_text(f"window.BENCHMARK_DATA = {json.dumps({'entries': {'Nightly': entries}})}")
        return cli("history", "data.js", "--json").json()

    return run


def test_benchmarks_of_one_name_are_kept_apart(data_js):
    assert shifts(data_js(lambda n: [(FLAT[n], "ms"), (DROP[n], "ms")])) == [("x #2", 8, 0.8)]


@pytest.mark.parametrize(
    ("before", "after", "factor"),
    [
        ("ms", "s", 1e-3),
        ("\u00b5s/op", "ns/iter", 1e3),
        ("tok/s", "Tokens per minute", 60),
        ("MiB", "GiB", 1 / 1024),
        ("ns/op\t {} B/op\t 2 allocs/op", "ns/op\t {} B/op", 1),
        ("ms (\u00b1{}%)", "ms, n={}", 1),
    ],
)
def test_a_change_of_unit_is_one_series(data_js, before, after, factor):
    found = data_js(lambda n: [(DROP[n], before.format(n)) if n < 7 else (DROP[n] * factor, after.format(n))])
    assert shifts(found) == [("x", 8, 0.8)]


def test_units_that_cannot_be_converted_are_named(data_js):
    assert data_js(lambda n: [(DROP[n], "ms" if n < 8 else "tok/s")])["unseen"] == {"other_setup": ["x", "x (tok/s)"]}


@pytest.mark.parametrize(
    ("tool", "unit", "worse"),
    [
        ("customBiggerIsBetter", "score", True),
        ("customSmallerIsBetter", "errors/s", False),
        ("customBiggerIsBetter", "ms", False),
        ("go", "tokens/s", True),
    ],
)
def test_the_direction_comes_from_the_unit_or_the_tool(data_js, tool, unit, worse):
    assert data_js(lambda n: [(DROP[n], unit)], tool)["changes"][0]["worse"] is worse


def test_old_commits_that_were_measured_late_are_put_in_their_place(data_js):
    found = data_js(lambda n: [(DROP[n], "tok/s")], commits=[*range(4, 16), *range(4)])
    assert shifts(found) == [("x", 8, 0.8)]
    assert found["changes"][0]["after"]["commit"] == "c8"


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("same-name.data.js", ("latency", 1.5, True)),
        ("unit-change.data.js", ("first token", 2, True)),
        ("direction.data.js", ("llama-8b decode", 0.7, True)),
        ("wide-history.csv --value tok_s,ttft_ms", ("tok_s", 0.8, True)),
    ],
)
def test_the_histories_from_the_field(cli, data, file, expected):
    name, *options = file.split()
    (change,) = cli("history", data / "field" / name, "--json", *options).json()["changes"]
    assert (change["series"], round(change["ratio"], 1), change["worse"]) == expected


def remeasure(run, **fields):
    (folder,) = run.cases()
    for launch in folder.launches():
        launch.measurements["load"] = Measurement(**fields)
        folder.add(launch)


def test_runs_that_cannot_count_are_left_out_and_named(cli, tmp_path):
    runs = nights(tmp_path / "runs", [(200, 100)] * 5 + [(150, 100)] * 6)
    next(runs[1].path.glob("*/*.launch.json")).write_text('{"format": 1, "ar')
    (runs[6].path / "run.json").unlink()
    runs[7].update(spec=RunSpec(purpose=Smoke()))
    found = cli("history", "runs", "--json").json()
    assert shifts(found) == [("cpu/fake/load/output_throughput/tuned", 4, pytest.approx(0.75, abs=0.051))]
    assert len(found["unseen"]["damaged"]) == 2
    assert runs[1].path.name in found["unseen"]["damaged"][0]
    assert found["unseen"]["not_a_night"] == [runs[7].path.name]
    assert "is damaged" in cli("history", runs[1].path).err
    assert "will not overwrite" in cli("history", runs[0].path, "-o", runs[0].path / "run.json").err


def test_runs_that_are_invalid_night_after_night_are_a_regression(cli, tmp_path):
    for run in nights(tmp_path / "runs", [(200, 100)] * 6)[3:]:
        remeasure(run, metrics={"output_throughput": 900}, problems=["9 of 10 requests failed"])
    assert ("cpu/fake/load/output_throughput/tuned", 3, 0) in shifts(cli("history", "runs", "--json").json())


def test_a_paced_workload_is_followed_by_its_latency(cli, tmp_path):
    for night, run in enumerate(nights(tmp_path / "runs", [(200, 100)] * 8)):
        (folder,) = run.cases()
        case = folder.record()
        case.identity.workloads["load"] = Workload(input_len=8, output_len=8, num_prompts=8, request_rate=2)
        write_record(folder.record_path, case)
        remeasure(run, metrics={"output_throughput": 16, "mean_e2el_ms": 100 if night < 4 else 300})
    assert ("cpu/fake/load/mean_e2el_ms/tuned", 4, 3) in shifts(cli("history", "runs", "--json").json())


@pytest.mark.parametrize("column", ["rps", "qps", "rate"])
def test_a_measured_rate_does_not_split_the_figure_that_it_follows(history, column):
    rows = [(night, "tok/s", value, f"{value / 10:.0f}") for night, value in enumerate(DROP)]
    (shift,) = history(f"time,series,value,{column}", rows)["changes"]
    assert shift["ratio"] == pytest.approx(0.8, abs=0.03)
