import csv
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunegate.engines import read_any_log
from tunegate.readers import reprs
from tunegate.readers.logs import failure_cause

SGLANG = """\
[00:00:00] server_args=ServerArgs(model_path='a, (b', api_key='hunter2', chunked_prefill_size=8192, tp_size=2)
[2026-01-01 00:00:09 DP0 TP0] max_total_num_tokens=106600, chunked_prefill_size=4096, max_running_requests=80
[2026-01-01 00:00:10] The server is fired up and ready to roll!
[2026-01-01 00:00:11 TP0] Decode batch. #running-req: 23, #token: 9, gen throughput (token/s): 1.0
"""
RESULT = {"completed": 10, "total_input_tokens": 1000, "total_output_tokens": 500, "median_ttft_ms": 50, "duration": 5}
BLOCK = """\
============ Serving Benchmark Result ============
Successful requests:                     10
Total generated tokens:                  500
Output token throughput (tok/s):         100.00
Median TPOT (ms):                        0.00
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_log_in_any_encoding(cli, tmp_path, encoding, newline):
    (tmp_path / "log").write_text(SGLANG, encoding, newline=newline)
    found = cli("inspect", "log", "--json").json()
    assert [found[k] for k in ("engine", "ready", "kv_cache_tokens", "peak_running_requests")] == [
        "sglang",
        True,
        106600,
        23,
    ]
    assert found["settings"] == {
        "model_path": "a, (b",
        "api_key": "<redacted>",
        "chunked_prefill_size": 4096,
        "tp_size": 2,
        "max_total_num_tokens": 106600,
        "max_running_requests": 80,
    }


def test_a_large_log_is_read_in_constant_memory(tmp_path):
    (path := tmp_path / "log").write_text(SGLANG + "x" * 30_000_000 + "\n" + SGLANG.splitlines(True)[-1] * 20_000)
    tracemalloc.start()
    found, peak = read_any_log(path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.peak_running_requests, peak < 8_000_000) == (23, True)


names = st.from_regex(r"[a-z]\w{0,8}", fullmatch=True).filter(str.isascii)
plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()


@given(st.dictionaries(names, plain | st.lists(plain)))
def test_reprs_are_read_back(settings):
    assert reprs.fields(repr(settings)[1:]) == (settings, True)
    assert reprs.fields(", ".join(f"{k}={v!r}" for k, v in settings.items()) + ")") == (settings, True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "neither a log"),
        ("hello", "neither a log"),
        (BLOCK, "cut short"),
        ('{"completed": 1', "cut short"),
        ('{"a": 1}', "not a serving result"),
    ],
)
def test_unknown_and_truncated_files(cli, tmp_path, content, message):
    (tmp_path / "file").write_text(content)
    result = cli("inspect", "file")
    assert (result.status, message in result.err) == (2, True)


def test_a_time_that_was_not_measured_is_absent(cli, tmp_path):
    (tmp_path / "file").write_text(BLOCK + "=" * 50)
    (found,) = cli("inspect", "file", "--json").json()["results"]
    assert (found["output_throughput"], found["median_tpot_ms"], found["mean_output_len"]) == (100, None, 50)


@pytest.mark.parametrize(
    ("tuned", "change", "verdict", "status"),
    [
        ([100, 100.2, 100.1], {}, "pass", 0),
        ([80, 80.2, 80.1], {}, "fail", 1),
        ([100, 100.2, 100.1], {"median_ttft_ms": 90}, "fail", 1),
        ([100, 100.2], {"median_ttft_ms": 0}, "invalid", 3),
        ([200], {}, "inconclusive", 3),
        ([100, 100.2], {"total_output_tokens": 100}, "invalid", 3),
        ([100, 100.2], {"num_prompts": 11}, "invalid", 3),
    ],
)
def test_compare(cli, tmp_path, tuned, change, verdict, status):
    for name, values, more in (("a", [100.3, 99.9, 99.8], {}), ("b", tuned, change)):
        records = [RESULT | more | {"output_throughput": x, "duration": 500 / x} for x in values]
        (tmp_path / name).write_text("\n".join(map(json.dumps, records)))
    result = cli("compare", "--control", "a", "--tuned", "b", "--json")
    assert (result.json()["verdict"], result.status) == (verdict, status)
    assert "not another launch" in cli("compare", "--control", "a", "--control", "a", "--tuned", "b").err


def test_public_files_give_their_known_values(cli, data):
    with (data / "public/SOURCES.tsv").open() as listing:
        rows = list(csv.DictReader(listing, delimiter="\t"))
    assert rows
    for row in rows:
        found = cli("inspect", data / "public" / row["file"], "--json").json()
        if results := found.get("results"):
            found = results[0] | {
                "records": len(results),
                "blocks": len(results),
                "successful": results[0]["completed"],
            }
        else:
            found |= found["settings"] | dict.fromkeys(
                ("peak_running", "peak_decode_running_req"), found["peak_running_requests"]
            )
            found["resolved_max_running_requests"] = found.get("max_running_requests") if found["ready"] else None
        for name, expected in (pair.split("=") for pair in row["expected_values"].split("; ")):
            if name != "peak_avg_generation_throughput":
                assert (found.get(name) or None) == (None if expected == "absent" else reprs.value(expected) or None), (
                    row["file"],
                    name,
                )


def test_recorded_logs_name_their_engine(data):
    paths = [
        path
        for path in data.glob("captures/*-[0-9]*/server*.log")
        if "traceback" not in path.name and "keepalive" not in path.name
    ]
    assert len(paths) > 8
    for path in paths:
        found = read_any_log(path)
        assert (found.engine, found.ready, bool(found.kv_cache_tokens)) == (
            path.parent.name.split("-")[0],
            True,
            True,
        ), path
    failed_starts = list(data.glob("captures/failed-starts/*.log"))
    assert len(failed_starts) > 3
    for path in failed_starts:
        assert "rror" in failure_cause(path), path
        assert (read_any_log(path).engine, read_any_log(path).ready) == (path.name.split("_")[0], False)


def test_one_launch_is_not_counted_twice(cli, tmp_path):
    for number, speed in enumerate([100.004, 101, 102, 103]):
        record = {"completed": 10, "total_output_tokens": 500, "output_throughput": speed, "duration": 500 / speed}
        (tmp_path / f"{number}.json").write_text(json.dumps(record))
    (tmp_path / "0.txt").write_text(f"{BLOCK}Benchmark duration (s):   5.00\n{'=' * 50}")
    (tmp_path / "copy.json").write_text((tmp_path / "1.json").read_text())

    def compare(control, tuned):
        return cli("compare", *(f"--control={name}" for name in control), *(f"--tuned={name}" for name in tuned))

    assert "not another launch" in compare(["0.json", "0.txt"], ["2.json", "3.json"]).err
    assert "in both arms" in compare(["0.json", "1.json"], ["copy.json", "3.json"]).out
    assert "invalid" not in compare(["0.txt", "1.json"], ["2.json", "3.json"]).out
