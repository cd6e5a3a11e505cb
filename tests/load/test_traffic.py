import hashlib
import json
import statistics
import tracemalloc
from itertools import pairwise

import pytest
from msgspec.structs import replace

from tests.support.recorder import tokens_of, work_problems
from tunegate import TunegateError, Workload
from tunegate.load.job import Job, Tokenised
from tunegate.load.messages import Framing
from tunegate.load.traffic import Schedule
from tunegate.load.traffic.base import Request
from tunegate.readers.workloads import content_of

LENGTHS = ["--input-len=20", "--output-len=1"]


def sessions(natural=None, shard=0, shards=1, **fields):
    workload = Workload(**fields)
    job = Job(url="", model="m", workload=workload, content=content_of(workload), salt="load", natural=natural)
    return Schedule(replace(job, shard=shard, shards=shards)).timed


def prompts(**fields):
    return [json.loads(session.requests[0].prompt()) for session in sessions(**fields)]


def write_lines(path, *rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def mooncake(path, *rows):
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    return write_lines(path, *(dict(zip(keys, row, strict=True)) for row in rows))


@pytest.mark.parametrize(
    ("fields", "digest"),
    [
        ({}, "098c1b532bc72a60"),
        ({"request_rate": 5}, "9b36a24a244bdb13"),
        ({"prompt_kind": "natural", "natural": Tokenised(tokens=list(range(10, 500)), bos=2)}, "1414cc0483837b64"),
    ],
)
def test_a_seed_gives_the_requests_that_stored_baselines_were_measured_on(fields, digest):
    timed = sessions(input_len=20, output_len=4, num_prompts=9, **fields)
    sent = [(float(round(session.at, 6)), json.loads(session.requests[0].prompt())) for session in timed]
    assert hashlib.sha256(repr(sent).encode()).hexdigest()[:16] == digest


def test_ranged_prompts_follow_the_seed():
    load = {"input_len": 100, "output_len": 10, "num_prompts": 50, "range_ratio": 0.5}
    drawn = prompts(**load)
    assert drawn == prompts(**load) != prompts(**load, seed=2)
    assert 50 <= min(map(len, drawn)) < max(map(len, drawn)) <= 150


def test_processes_share_out_the_same_requests():
    load = {"input_len": 9, "output_len": 1, "num_prompts": 11, "prefix_len": 8, "prefix_groups": 3}
    assert [prompts(**load, shard=n, shards=2) for n in (0, 1)] == [prompts(**load)[n::2] for n in (0, 1)]


@pytest.mark.parametrize("burstiness", [0.25, 1, 16])
def test_burstiness_changes_the_spread_of_the_gaps_and_not_the_rate(burstiness):
    timed = sessions(input_len=1, output_len=1, num_prompts=8000, request_rate=50, burstiness=burstiness)
    gaps = [later.at - earlier.at for earlier, later in pairwise(timed)]
    assert statistics.fmean(gaps) == pytest.approx(0.02, rel=0.07)
    assert statistics.stdev(gaps) == pytest.approx(0.02 / burstiness**0.5, rel=0.1)


def test_the_rate_of_conversations_is_that_of_their_turns():
    timed = sessions(input_len=1, output_len=1, num_prompts=8000, request_rate=50, turns=4)
    assert timed[-1].at == pytest.approx(160, rel=0.07)


def test_a_duration_ends_the_arrivals():
    timed = sessions(input_len=1, output_len=1, duration=20, request_rate=50)
    assert (len(timed), timed[-1].at < 20) == (pytest.approx(1000, rel=0.1), True)


def test_a_duration_ends_a_closed_loop(cli, recorder):
    result = cli(*recorder.args, *LENGTHS, "--duration=0.3", "--max-concurrency=2")
    assert (work_problems(result), result.json()["completed"]) == ([], len(recorder.requests))
    assert len({tuple(request["prompt"]) for request in recorder.requests}) == len(recorder.requests) >= 2


def test_shared_prefixes_hit_the_cache_as_far_as_the_traffic_allows(cli, recorder):
    recorder.cache = []
    result = cli(*recorder.args, *LENGTHS, "--num-prompts=12", "--prefix-len=80", "--prefix-groups=3", "--warmup=2")
    sent, found = [request["prompt"] for request in recorder.requests[2:]], result.json()
    assert ({len(prompt) for prompt in sent}, len({tuple(prompt[:80]) for prompt in sent})) == ({100}, 3)
    assert work_problems(result) == []
    assert found["prefix_hit_rate"] == found["allowed_prefix_hit_rate"] == pytest.approx(9 * 80 / 1200)


@pytest.mark.parametrize("traffic", [["--prefix-len=80"], ["--turns=3"], ["--trace=trace"], ["--prompts=prompts"]])
def test_a_cache_that_an_earlier_run_warmed_is_invalid(cli, recorder, tmp_path, traffic):
    mooncake(tmp_path / "trace", (0, 600, 1, [1, 2]), (1, 700, 1, [1, 3]))
    write_lines(tmp_path / "prompts", *({"prompt": f"The same long start, and then question {n}"} for n in range(6)))
    recorder.cache = []
    args = [*recorder.args, *traffic, "--seed=1", *([] if "trace" in traffic[0] else [*LENGTHS, "--num-prompts=6"])]
    assert work_problems(cli(*args)) == []
    assert "hit the prefix cache" in work_problems(cli(*args))[0]


def test_a_prefix_that_was_cached_before_shows_in_the_sum(cli, recorder):
    recorder.usage = lambda usage: usage | {"prompt_tokens_details": {"cached_tokens": 80}}
    result = cli(*recorder.args, *LENGTHS, "--num-prompts=4", "--prefix-len=80")
    assert "320 tokens hit the prefix cache, and the traffic explains only 240" in work_problems(result)[0]


def test_a_server_that_counts_no_hits_has_no_hit_rate(cli, recorder):
    found = cli(*recorder.args, *LENGTHS, "--num-prompts=4", "--prefix-len=80").json()
    assert (found["prefix_hit_rate"], "hit rate is unknown" in found["warnings"][0]) == (None, True)


def test_each_turn_carries_the_replies_before_it_after_the_think_time(cli, recorder):
    recorder.cache = []
    result = cli(*recorder.args, *LENGTHS, "--num-prompts=5", "--turns=3", "--think-time=0.05", "--max-concurrency=1")
    said = [request["messages"] for request in recorder.requests]
    assert ([len(messages) for messages in said], work_problems(result)) == ([1, 3, 5, 1, 3], [])
    assert said[2][:4] == [*said[1], {"role": "assistant", "content": "reply2"}]
    assert recorder.times[2] - recorder.times[0] >= 0.1
    found = result.json()
    assert found["prefix_hit_rate"] == found["allowed_prefix_hit_rate"] == pytest.approx((21 + 42 + 21) / 184)


def test_a_user_who_is_thinking_at_the_deadline_starts_no_new_conversation(cli, recorder):
    cli(*recorder.args, *LENGTHS, "--duration=30", "--turns=3", "--think-time=60", "--max-concurrency=2")
    assert len(recorder.requests) == 2


def test_the_turns_after_a_failed_one_count_as_failed(cli, recorder):
    recorder.before = lambda handler: len(recorder.requests) == 2 and (handler.send_error(500) or "done")
    found = cli(*recorder.args, *LENGTHS, "--num-prompts=4", "--turns=4").json()
    assert (found["valid"], found["completed"], found["failed"], len(recorder.requests)) == (False, 1, 3, 2)


@pytest.mark.parametrize("setting", [{"dry_run": True}, {"options": {"a": 1}}, {"num_ctx": 9}, {"think_budget": 9}])
def test_an_unknown_setting_in_a_file_is_refused(cli, recorder, tmp_path, setting):
    path = write_lines(tmp_path / "requests", {"prompt": "Why?", "n_predict": 3} | setting)
    assert "may change the work" in cli(*recorder.args, "--prompts", path).err


def test_tools_take_the_place_of_an_adapters_grammar():
    workload = Workload(input_len=1, output_len=1, num_prompts=1)
    framing = Framing(Job(url="http://host", model="m", workload=workload, engine_fields={"grammar": "root"}))
    assert b"grammar" in framing.message(Request(bytes, 1, 1), b"[1]")[0]
    assert b"grammar" not in framing.message(Request(bytes, 1, 1, fields={"tools": []}), b"[1]")[0]


def test_the_keys_of_a_file_and_the_extra_body_are_sent(cli, recorder, tmp_path):
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Why?"}]
    own = {"messages": messages, "max_completion_tokens": 7, "temperature": 0.7, "top_p": 0.5, "topic": "sky"}
    path = write_lines(tmp_path / "requests", {"url": "/v1/chat/completions", "body": own})
    found = cli(*recorder.args, "--prompts", path, '--extra-body={"top_p": 0.9}').json()
    expected = {"path": "/v1/chat/completions", "messages": messages, "max_tokens": 7, "temperature": 0.7, "top_p": 0.9}
    assert {key: recorder.requests[0][key] for key in expected} == expected
    assert "not sent: topic" in found["warnings"][0]


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [("prompts-output-tokens.jsonl", "total_output_tokens", 48), ("prompts-sharegpt.json", "completed", 6)],
)
def test_files_from_the_field(cli, recorder, data, name, key, value):
    load = ["--input-len=64", "--output-len=32", "--num-prompts=6", "--prompts", data / "field" / name]
    result = cli(*recorder.args, *load)
    assert (work_problems(result), result.json()[key]) == ([], value)


def test_a_trace_is_replayed_with_its_times_lengths_and_blocks(cli, recorder, tmp_path):
    rows = [(0, 9, 1, [7]), (5000, 1100, 2, [1, 2, 3]), (6000, 1030, 3, [1, 2, 4]), (7000, 600, 4, [5, 2])]
    path, recorder.cache = mooncake(tmp_path / "trace", *rows, (9000, 9, 1, [8])), []
    result = cli(*recorder.args, "--trace", path, "--window=4:9", "--speed=10")
    sent = sorted((request["max_tokens"], len(tokens_of(request))) for request in recorder.requests)
    found = result.json()
    assert (sent, work_problems(result)) == ([(2, 1100), (3, 1030), (4, 600)], [])
    assert found["prefix_hit_rate"] == found["allowed_prefix_hit_rate"] == pytest.approx(1024 / 2730)
    assert [session.at for session in sessions(trace=path, window_start=4, window_end=9, speed=10)] == [0, 0.1, 0.2]
    assert found["duration"] >= 0.2


def test_a_request_that_is_too_long_is_refused_or_left_out_and_counted(cli, recorder, tmp_path):
    path, recorder.context = mooncake(tmp_path / "trace", (0, 90, 10, []), (1, 91, 10, [])), 100
    refused = cli(*recorder.args, "--trace", path)
    assert (refused.status, "--max-context 100" in refused.err, recorder.requests) == (2, True, [])
    found = cli(*recorder.args, "--trace", path, "--max-context=100").json()
    assert (found["completed"], found["left_out_requests"]) == (1, 1)


def test_a_traces_tokens_are_not_held_in_memory(tmp_path):
    path = mooncake(tmp_path / "trace", *((100 * n, 50_000, 1, []) for n in range(1000)))
    tracemalloc.start()
    timed = sessions(trace=path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < 20e6, len(json.loads(timed[-1].requests[0].prompt()))) == (True, 50_000)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"num_prompts": None}, "num_prompts or duration"),
        ({"duration": 5}, "all requests would start at once"),
        ({"burstiness": 0.5}, "needs request_rate"),
        ({"prefix_groups": 2}, "needs prefix_len"),
        ({"think_time": 1}, "needs turns"),
        ({"turns": 2, "endpoint": "completions"}, "need chat"),
        ({"speed": 2}, "goes with trace"),
        ({"trace": "file"}, "input_len does not go with trace"),
        ({"capacity": True}, "needs goodput"),
        ({"goodput": {"ttf": 1}}, "ttft"),
        ({"headers": {"A": "b\r\nHost: c"}}, "one line"),
        ({"extra_body": {"max_tokens": 1}}, "cannot set max_tokens"),
        ({"extra_body": {"a": {1}}}, "what JSON can"),
    ],
)
def test_a_field_that_would_have_no_effect_is_refused(fields, cause):
    with pytest.raises(TunegateError, match=cause):
        Workload(**{"input_len": 1, "output_len": 1, "num_prompts": 30} | fields)


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ("--speed=2", "--speed goes with --trace."),
        ("--window=9:5", "--window's end must come after --window's start."),
        ("--duration=5", "--duration needs --max-concurrency or --request-rate"),
        ("--prefix-len=99999999", "--prefix-len must be from 0 to 16,777,216"),
        ("--warmup=5000000", "--warmup must be from 0 to 4,999,999"),
        ("--request-rate=0", "--request-rate must be above 0"),
        ("--header=Content-Length: 3", "--header cannot set Content-Length"),
        ("--header=A b: c", "--header takes names and values in ASCII"),
        ("--header=A", "--header takes 'Name: value'"),
        ("--goodput=speed:1", "Unknown latency in goodput 'speed'"),
    ],
)
def test_the_command_line_names_options_and_leaves_the_users_words_alone(cli, recorder, option, error):
    result = cli(*recorder.args, *LENGTHS, "--num-prompts=1", option)
    assert result.status == 2
    assert error in result.err
