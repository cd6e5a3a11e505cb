import csv
import json
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.history.test_shifts import noisy
from tests.support.stored import nights
from tunegate.model.series import Point, Reading, direction_of
from tunegate.readers.series import Columns, as_csv, read_series

DAYS = [date(2026, 3, 1) + timedelta(night) for night in range(24)]
DROP, FLAT = noisy([1500] * 12 + [1350] * 12), noisy([1500] * 24, seed=1)


@pytest.fixture
def history(cli, tmp_path):
    def run(text, *options, encoding="utf-8"):
        (tmp_path / "h.csv").write_text(text, encoding=encoding)
        return cli("history", "h.csv", *options)

    return run


def table(header="time,series,value,commit", row="{day},{name},{value:.1f},c{night}", **series):
    rows = [
        row.format(day=day, name=name, value=value, night=night)
        for name, values in (series or {"tok/s": DROP}).items()
        for night, (day, value) in enumerate(zip(DAYS, values, strict=True))
    ]
    return "\n".join([header, *rows])


def test_a_shift_has_its_size_and_the_commits_on_either_side(history):
    (change,) = history(table(), "--json").json()["changes"]
    assert (change["series"], change["index"], change["worse"]) == ("tok/s", 12, True)
    assert change["low"] < change["ratio"] == pytest.approx(0.9, abs=0.01)
    assert (change["before"]["commit"], change["after"]["commit"], change["after"]["time"]) == (
        "c11",
        "c12",
        "2026-03-13",
    )


@pytest.mark.parametrize(
    "text",
    [
        "Nightly results\n\n"
        + table("Time;SERIES;Value (tok/s)", "{day:%d.%m.%Y};{name};{value:.1f}")
        .replace(".", ",")
        .replace(",03,", ".03."),
        table("value\tseries\ttime", '"{value:,.1f}"\t{name}\t{day:%m/%d/%Y} 02:00'),
        table(row="{day:%d %b %Y},{name},{value:.1f},\n,,,"),
        table(row="{night},{name},{value:.1f}"),
        "\n".join([table().splitlines()[0], *reversed(table().splitlines()[1:])]),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_shift(history, text):
    (change,) = history(text, "--json", encoding="utf-16").json()["changes"]
    assert (change["index"], change["ratio"]) == (12, history(table(), "--json").json()["changes"][0]["ratio"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,series,value\n01/02/2026,a,1\n01/03/2026,a,1", "line 2: in 01/02/2026, the day and the month"),
        ("time,series,value\nsoon,a,1", "line 2: the time 'soon' is no date"),
        ("time,series,value\n1,a,fast", "line 2: the value 'fast' is not"),
        ("time,series,value\n1,a,1,234.5", "ambiguous"),
        ("time,series,value\n1,,1", "the series is empty"),
        ("time,series,value\n1,a,0", "no figure above 0"),
        (
            "day,model,speed\n1,a,1",
            "no header line with the columns time, value. Its columns are: day, model, speed",
        ),
        ("window.BENCHMARK_DATA = {", "no data.js"),
    ],
)
def test_bad_input_names_its_cause(history, text, cause):
    result = history(text)
    assert (result.status, cause in result.err) == (2, True), result.err


def test_options_name_the_columns(history):
    text = table("day,model,gpu,tok_s,ttft_ms,sha", "{day},{name},h100,{value},{value},c{night}", qwen=DROP)
    options = "--time day --series model,gpu --value tok_s --value ttft_ms --commit sha --json"
    found = history(text, *options.split()).json()
    assert [(each["series"], each["worse"]) for each in found["changes"]] == [
        ("qwen h100 tok_s", True),
        ("qwen h100 ttft_ms", False),
    ]


def test_series_that_shift_together_are_one_event(history):
    late, early = noisy([100] * 13 + [90] * 11), noisy([100] * 5 + [120] * 19)
    found = history(table(a=DROP, b=DROP, one_night_off=late, other=early, flat=FLAT), "--json").json()
    assert [sorted(event["series"]) for event in found["events"]] == [["a", "b", "one_night_off"], ["other"]]
    assert found["events"][0]["after"]["commit"] == "c12"


def test_short_series_are_not_called_steady(history):
    assert "Nothing could be examined" in history("time,series,value\n1,a,9\n2,a,1").out


def test_the_data_of_github_action_benchmark(history):
    entries = [
        {"commit": {"id": f"c{night}"}, "date": 1.77e12 + night * 864e5, "benches": [{"name": "TTFT", "value": value}]}
        for night, value in enumerate(DROP)
    ]
    text = f"window.BENCHMARK_DATA = {json.dumps({'entries': {'Benchmark': entries}})};\n"
    (change,) = history(text, "--json").json()["changes"]
    assert (change["series"], change["index"], change["after"]["commit"], change["worse"]) == ("TTFT", 12, "c12", False)


def test_the_page_keeps_text_as_text_and_fetches_nothing(history, tmp_path):
    assert history(table(**{"<script>x</script>": DROP}), "-o", "page.html").status == 0
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(word in page for word in ("<script", "http:", "https:", "src="))


@pytest.mark.parametrize(("control", "cause"), [(100, "tuning"), (90, "machine")])
def test_run_folders_tell_the_tuning_from_the_machine(cli, tmp_path, control, cause):
    runs = nights(tmp_path / "runs", [(200, 100)] * 5 + [(180, control)] * 5)
    found = cli("history", "runs", runs[0].path, "--json").json()
    tuned = next(each for each in found["changes"] if each["series"] == "cpu/fake/load/output_throughput/tuned")
    assert (tuned["index"], tuned["cause"], len(found["events"])) == (5, cause, 1)
    assert (tuned["before"]["build"], tuned["after"]["build"]) == ("v4", "v5")


def test_figures_of_another_setup_start_a_new_series(history):
    text = table("time,series,value,setup", "{day},{name},{value},{value:.0f}", a=[100] * 12 + [50] * 12)
    found = history(text, "--json").json()
    assert (found["series"], found["changes"]) == (2, [])


@given(st.text("=+-@',\"a;#", min_size=1), st.floats(1e-3, 1e5))
def test_our_own_table_reads_back_and_holds_no_formula(tmp_path_factory, name, value):
    path = tmp_path_factory.getbasetemp() / "own.csv"
    path.write_text(as_csv([Reading(name, Point(0, "2026-03-01", value, name, name))]))
    (reading,) = read_series(path, Columns(), {})
    assert (reading.series, reading.point.build, reading.point.value) == (name, name, pytest.approx(value, rel=1e-5))
    assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(path.read_text().splitlines()) for cell in row)


def test_atoms_real_results(cli, data):
    folder = data / "outside/nightly"
    assert "Nothing could be examined" in cli("history", folder / "github_action_benchmark_data.js.txt").out
    options = "--series backend,model,isl,osl,concurrency --value output_tok_s --build docker --json"
    found = cli("history", folder / "atom_nightly_perf.csv", *options.split()).json()
    assert len(found["changes"]) > 2 * len(found["events"]) > 20
    assert len(found["changes"]) == 330


def test_times_may_start_at_zero_and_versions_are_no_times(history):
    assert history(table(row="{night}.0,{name},{value:.1f},c"), "--json").json()["changes"][0]["index"] == 12
    assert "as versions" in history(table(row="1.{night},{name},{value:.1f},c")).err


def test_only_keeps_the_cause(history):
    both = table(**{"tuned tokens per second": DROP, "control tokens per second": FLAT})
    (change,) = history(both, "--only=tuned", "--json").json()["changes"]
    assert (change["cause"], change["worse"]) == ("tuning", True)


VERSIONS = [f"1.{minor}" for minor in range(24)]


def timed(times):
    rows = [f"{time},tok/s,{value:.1f}" for time, value in zip(times, DROP, strict=False)]
    return "\n".join(["time,series,value", *rows])


@pytest.mark.parametrize(
    "files",
    [[VERSIONS[:10], VERSIONS[10:]], [[*VERSIONS[:20], "2"]], [sorted(VERSIONS)], [[f"{v}.0" for v in VERSIONS]]],
)
def test_versions_are_no_times_however_they_come(cli, tmp_path, files):
    for number, times in enumerate(files):
        (tmp_path / str(number)).write_text(timed(times))
    result = cli("history", *map(str, range(len(files))))
    assert (result.status, "--build" in result.err) == (2, True)


def test_series_with_their_own_fractional_times_are_no_versions(history):
    rows = [
        f"{45000 + night}.{part},{name},{value:.1f}"
        for part, name in ((25, "a tok/s"), (125, "b tok/s"))
        for night, value in enumerate(DROP)
    ]
    changes = history("\n".join(["time,series,value", *rows]), "--json").json()["changes"]
    assert [change["index"] for change in changes] == [12, 12]


@pytest.mark.parametrize("spelling", ["{:g}", "{:.2f}", "{}"])
def test_fractions_are_times(history, spelling):
    times = [spelling.format(night / 4) for night in range(24)]
    assert history(timed(times), "--json").json()["changes"][0]["index"] == 12


@pytest.mark.parametrize(
    ("name", "higher_is_better"),
    [
        ("TTFT ms at 10 qps", False),
        ("p99 latency (8 rps)", False),
        ("latency qps=4", False),
        ("p99 at 10 qps", None),
        ("tok/s at 2.5 req/s", True),
        ("h100 qps", True),
        ("queue wait 10 qps", None),
        ("concurrency_64_rps", True),
    ],
)
def test_a_rate_that_names_the_load_gives_no_direction(name, higher_is_better):
    assert direction_of(name) is higher_is_better
