import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunegate.load.job import Timing
from tunegate.load.stream import MAX_EVENT_BYTES, StreamReader

USAGE = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 8}}


def event(data):
    return b"data: %b\n\n" % (data if isinstance(data, bytes) else json.dumps(data, ensure_ascii=False).encode())


def delta(**fields):
    return event({"choices": [{"delta": fields}]})


END = event(USAGE) + event(b"[DONE]")


def read(*chunks):
    """The nth chunk arrives at time n."""
    reader = StreamReader(Timing(5, 8))
    for stamp, chunk in enumerate(chunks, 1):
        reader.feed(chunk, stamp)
    reader.end(99)
    return reader.timing


@pytest.mark.parametrize("field", ["content", "reasoning", "reasoning_content"])
def test_time_runs_from_the_first_text_to_the_last(field):
    found = read(
        b": ping\n\n", delta(role="assistant", content=""), delta(**{field: "abcd"}), delta(**{field: "e"}), END
    )
    assert (found.first_token, found.last_token, found.output_tokens, found.error) == (3, 4, 8, "")


@given(st.data(), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.booleans(), st.text(min_size=1))
def test_framing_and_splits_change_nothing(data, newline, space, text):
    stream = b"event: message\nid: 1\n" + delta(content=text) + END
    stream = stream.replace(b"\n", newline).replace(b"data: {", b"data: {" if space else b"data:{")
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    found = read(*(stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)))
    assert (found.error, found.input_tokens, found.output_tokens, found.first_token is None) == ("", 5, 8, False)


@given(st.lists(st.binary() | st.sampled_from([b"data: ", b"\n", b'{"choices":', b"[", b"}"])))
def test_noise_is_a_failed_request(chunks):
    assert read(*chunks).error


def test_a_five_megabyte_event_is_read():
    stream = delta(content="x" * 5_000_000) + END
    assert read(*(stream[n : n + 65536] for n in range(0, len(stream), 65536))).output_tokens == 8


@pytest.mark.parametrize(
    ("chunks", "words"),
    [
        ([event({"error": {"message": "KV is full"}})], "KV is full"),
        ([b'error: {"message": "too long"}\n\n'], "too long"),
        ([b"event: error\ndata: overloaded\n\n"], "overloaded"),
        ([], "cut short"),
        ([delta(content="x")] * 2000, "does not end"),
        ([b": ping" + b"x" * 2**20 + b"\n"] * 70, "does not end"),
        ([b"data: " + b"x" * MAX_EVENT_BYTES], "limit of 16 MiB"),
    ],
)
def test_failures_carry_the_servers_words_or_the_limit(chunks, words):
    assert words in read(delta(content="a"), *chunks).error


def test_recorded_streams_of_real_engines(data):
    streams = list(data.glob("captures/*/c*.sse"))
    assert len(streams) > 10
    for path in streams:
        found = read(path.read_bytes())
        assert (found.error, bool(found.output_tokens), found.first_token) == ("", True, 1), path
