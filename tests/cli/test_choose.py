import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fakes
from tunegate.stats.choice import choose
from tunegate.store.runs import Run


def test_the_published_tables(cli):
    path = fakes.ROOT / "baselines/deepseek_v4_quoted.csv"
    found = cli("choose", path, "--json").json()
    assert (found["value"], round(found["worst_loss"], 4)) == (1024, 0.0117)
    assert {"hardware": "GB300", "value": 4096} in found["unmeasured"]
    assert "Single runs cannot support" in cli("choose", path).out


@pytest.mark.parametrize(
    "text",
    [
        "hardware,value,throughput\nA,512,900.5\nA,1024,1801\n",
        'My sweep\n\nThroughput (tok/s),VALUE,Hardware\n900.5,512,A\n,,\n"1,801.0","1,024",a\n',
        "sep=;\r\nhardware;value;throughput\r\nA;512;900,5\r\nA;1.024;1.801,0\r\n",
        "hardware\tvalue\tthroughput\nA\t512\t900,5\nA \t1024,0\t1\u00a0801\nA\t2048\t\nA\t4096\tcrashed\n",
    ],
)
def test_csv_as_people_save_it(cli, tmp_path, text):
    (tmp_path / "t.csv").write_text(text, "utf-8-sig")
    found = cli("choose", "t.csv", "--json").json()
    assert (found["value"], found["losses"]["512"]) == (1024, {"A": 0.5})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A;1;980\nA;2;1.025", "line 3: 1.025 is ambiguous"),
        ("A;1;9,5\nA;2;9.5", "line 2 has a decimal comma"),
        ("A;1;fast", "line 2: the throughput 'fast'"),
        ("A;1;-5", "not a positive number"),
        ("A;1;0", "no throughput"),
        ("A;1;25;529", "4 cells under 3 headings"),
        (";1;5", "hardware is empty"),
        ("A;1;5\nB;2;5", "No value was measured on all"),
    ],
)
def test_what_is_wrong_is_named(cli, tmp_path, rows, message):
    (tmp_path / "t.csv").write_text(f"hardware;value;throughput\n{rows}\n")
    assert message in cli("choose", "t.csv").err


def test_ties_need_repeats():
    found = choose({"A": {"1": [100, 103], "2": [99, 102], "3": [50, 51], "4": []}})
    assert (found.value, found.tied, found.crashed, found.single_runs) == ("1", ["2"], [("A", "4")], [])


@given(st.lists(st.lists(st.floats(1, 1e5), min_size=4, max_size=4), min_size=1, max_size=4))
def test_no_value_has_a_smaller_worst_loss(rows):
    found = choose({str(n): {str(v): [x] for v, x in enumerate(row)} for n, row in enumerate(rows)})
    assert found.worst_loss == pytest.approx(
        min(max(1 - row[v] / max(row) for row in rows) for v in range(4)), abs=1e-9
    )


def test_a_sweep_records_crashes_resumes_and_feeds_choose(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEGATE_INSTALL_LLAMACPP", fakes.ENGINE)
    sweep = ["sweep", "--model", fakes.ENGINE, "--vary", "-np=2,many", "--output-len=2", "--json"]
    assert cli(*sweep, "--budget=0").status == 3
    (run,) = Run.all_in(tmp_path / "runs")
    found = cli(*sweep, "--resume", run.path).json()
    assert [(each["read_back"], each["launches"]) for each in found["values"]] == [({"n_parallel": 2}, 2), ({}, 0)]
    assert cli(*sweep, "--resume", run.path).json() == found
    assert len(run.case("sweep").launches()) == 4 + 1  # and the default, to score the replies
    assert cli("choose", run.path, "--json").json()["value"] == 2
    assert "invalid int value" in cli("report", run.path, "--format", "html").out


def test_a_copy_of_a_file_is_no_repeat(cli, tmp_path):
    for name in ("a.csv", "copy.csv"):
        (tmp_path / name).write_text("hardware,value,throughput\nH100,1,100\nH100,2,110\n")
    found = cli("choose", "a.csv", "copy.csv", "--json").json()
    assert (found["single_runs"], "copy.csv repeats" in found["notes"][-1]) == (["H100"], True)
    (tmp_path / "other.csv").write_text("hardware,value,throughput\nH100,1,100\nH100,2,111\n")
    assert cli("choose", "a.csv", "other.csv", "--json").json()["single_runs"] == []


def test_a_sweep_over_builds_runs_each_of_them(cli, tmp_path):
    for name in "ab":
        (tmp_path / name).symlink_to(fakes.ENGINE)
    load = ["--rig=turns", "--launches=2", "--output-len=2", "--num-prompts=1", "--json"]
    found = cli("sweep", "--vary", "TUNEGATE_INSTALL_LLAMACPP=a,b", "--model", fakes.ENGINE, *load).json()
    assert sorted(value["read_back"]["build"] for value in found["values"]) == [f"{tmp_path}/a", f"{tmp_path}/b"]
    assert "would have no effect" in cli("sweep", "--vary", "TUNEGATE_GGUF=a,b").err
