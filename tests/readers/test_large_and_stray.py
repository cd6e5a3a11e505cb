"""Files that are far larger than what is wanted of them, and traces whose times are not what they seem."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunegate import TunegateError, Workload
from tunegate.readers.workloads import content_of
from tunegate.system.lines import text_lines

EPOCH = 1_767_225_600
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.5,48,10\n2023-11-17 00:00:01.0,31,8\n"


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_gzip_that_unpacks_past_the_limit_is_refused_before_it_is_parsed(tmp_path):
    (tmp_path / "file").write_bytes(gzip.compress(b"1,a,1\n" * 2**20))
    handed_on = []
    with pytest.raises(TunegateError, match="over the limit of 4 MiB"):
        handed_on.extend(text_lines(tmp_path / "file", max_bytes=2**22))
    assert len(handed_on) < 20_000


@pytest.mark.parametrize(
    ("command", "opening", "filling"),
    [("history", b"time,series,value\n", b"1,a,1000\n"), ("choose", b'{"a": "', b"x")],
)
def test_history_and_choose_refuse_such_a_gzip(cli, command, opening, filling):
    member = gzip.compress(filling * (2**22 // len(filling)))
    Path("file.gz").write_bytes(gzip.compress(opening) + member * 130)
    assert "over the limit" in cli(command, "file.gz").err


@pytest.mark.parametrize("indent", [None, 1])
def test_a_few_prompts_of_a_large_array_take_little_memory(tmp_path, indent):
    item = {"conversations": [{"from": "human", "value": "why " * 500}, {"from": "gpt", "value": "so"}]}
    (tmp_path / "file").write_text(json.dumps([item] * 5000, indent=indent))
    workload = Workload(prompts_file=tmp_path / "file", num_prompts=10)
    assert content_of(workload).requests == 10
    assert peak_bytes(lambda: content_of(workload)) < 2_000_000


@given(st.lists(st.text('a"\\[]{},\n\u00e9', min_size=1), min_size=1), st.sampled_from([None, 1]), st.data())
def test_an_array_is_the_same_wherever_its_bytes_are_cut(tmp_path_factory, prompts, indent, data):
    path = tmp_path_factory.getbasetemp() / "array"
    array = json.dumps([{"prompt": text, "max_tokens": 123} for text in prompts], indent=indent)
    # Files are read in pieces of 64 KiB.
    path.write_text("\n".rjust(2**16 - data.draw(st.integers(0, len(array)))) + array)
    scripts = content_of(Workload(prompts_file=path)).scripts
    assert [(script.turns[0].prompt, script.turns[0].output_len) for script in scripts] == [(p, 123) for p in prompts]


@pytest.mark.parametrize("ending", ["", ",", ",]", ' {"prompt": "b"}]', ', {"prompt": "b', "] x"])
def test_a_damaged_array_names_the_place(tmp_path, ending):
    (tmp_path / "file").write_text('[{"prompt": "a"}' + ending)
    with pytest.raises(TunegateError, match="is none after 1 items"):
        content_of(Workload(prompts_file=tmp_path / "file", output_len=1))


@pytest.fixture
def replay(tmp_path):
    def read(trace, more=(), key="timestamp", **fields):
        if not isinstance(trace, str):
            rows = [{key: time, "input_length": 32, "output_length": 4, **dict(more)} for time in trace]
            trace = "\n".join(map(json.dumps, rows))
        (tmp_path / "trace").write_text(trace)
        return content_of(Workload(trace=tmp_path / "trace", **fields))

    return read


@pytest.mark.parametrize("units", [1, 10**3, 10**6, 10**9])
def test_times_since_1970_show_their_unit(replay, units):
    rows = replay([(EPOCH + number * 0.25) * units for number in range(20)]).rows
    assert [row.at for row in rows] == pytest.approx([number * 0.25 for number in range(20)], abs=1e-5)


@pytest.mark.parametrize(
    "times",
    [
        [n * 0.253 for n in range(20)],
        [n // 10 for n in range(200)],
        [0, 0.5, 1.25],
        range(600),
        range(0, 300, 3),
        [n * 7.203 for n in range(500)],
    ],
)
def test_seconds_from_the_start_are_refused_until_their_key_names_the_unit(replay, times):
    with pytest.raises(TunegateError, match=r"may be seconds\. Rename the key to timestamp_s"):
        replay(times)
    assert [row.at for row in replay(times, key="timestamp_s").rows] == pytest.approx(list(times))
    assert [1000 * row.at for row in replay(times, key="timestamp_ms").rows] == pytest.approx(list(times))


@pytest.mark.parametrize("times", [[0, 1, 2], range(0, 3000, 100), [n * 100.5 for n in range(20)]])
def test_short_traces_in_milliseconds_have_the_same_rows_under_either_key(replay, times):
    assert [1000 * row.at for row in replay(times).rows] == pytest.approx(list(times))
    assert replay(times).rows == replay(times, key="timestamp_ms").rows


def test_a_trace_keeps_to_one_unit(replay):
    rows = [{key: 5, "input_length": 8, "output_length": 2} for key in ("timestamp_s", "timestamp")]
    with pytest.raises(TunegateError, match="line 2: its time must be under timestamp_s"):
        replay("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("fields", [{}, {"window_end": 60}, {"request_rate": 5}])
@pytest.mark.parametrize("place", [0, 3])
@pytest.mark.parametrize(("stray", "units"), [(0, 1000), (0, 1), (EPOCH, 1000), (EPOCH * 1000, 1)])
def test_a_stray_time_is_refused_by_its_line(replay, stray, units, place, fields):
    times = [(EPOCH + number) * units for number in range(6)]
    times[place] = stray
    with pytest.raises(TunegateError, match=f"line {place + 1}: its time is about"):
        replay(times, **fields)


def test_a_stray_date_is_refused_by_its_line(replay):
    with pytest.raises(TunegateError, match="line 4: its time is about"):
        replay(AZURE + "1970-01-01 00:00:00,5,5\n")


def test_a_pause_of_hours_is_not_waited_out(replay):
    times = [0, 1000, 7_201_000]
    with pytest.raises(TunegateError, match="no request from second 1 to second 7201"):
        replay(times)
    assert len(replay(times, window_end=60).rows) == 2
    assert len(replay(times, speed=100).rows) == 3


def test_a_traces_other_columns_are_named_and_left_out(replay):
    azure = replay("".join(f"{cell},{line}\n" for cell, line in zip(("Model", *"ab"), AZURE.splitlines(), strict=True)))
    assert [(row.at, row.input_len, row.output_len) for row in azure.rows] == [(0, 48, 10), (1.5, 31, 8)]
    assert azure.notes[0].endswith(": model")
    assert replay([0, 500], {"request_id": "a"}).notes[0].endswith(": request_id")
