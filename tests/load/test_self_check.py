"""Streams whose truth is known: 32 tokens, the first at 200 ms and then one every 20 ms."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunegate import Workload
from tunegate.load.job import Job, Result, Timing
from tunegate.load.stream import StreamReader
from tunegate.load.summary import summarise

LOAD = Workload(input_len=64, output_len=32, num_prompts=1)
TOKENS = range(32)


def at(token):
    return 0.2 + 0.02 * token


def text(words=1):
    return {"choices": [{"text": " word" * words}]}


def usage(read=64, written=32, **more):
    return {"prompt_tokens": read, "completion_tokens": written, **more}


def measure(events, reason="length", counts=None, endpoint="completions", goodput=None):
    """`events` has the time at which each arrives."""
    closing = [(at(31), {"choices": [{"text": "", "finish_reason": reason}]})] if reason else []
    reader = StreamReader(Timing(64, 32))
    for stamp, event in [*events, *closing, (at(31) + 0.3, {"usage": counts or usage()})]:
        reader.feed(b"data: %b\n\n" % json.dumps(event).encode(), stamp)
    reader.feed(b"data: [DONE]\n\n", 2)
    reader.timing.ended = 2
    result = Result(timings=[reader.timing], started=0, cpu_share=0, mean_lag=0, worst_lag=0)
    workload = replace(LOAD, endpoint=endpoint, goodput=goodput or {})
    return summarise(Job(url="", model="m", workload=workload), [result])


def times(found):
    return [found.metrics.get(f"median_{name}_ms") for name in ("ttft", "tpot", "e2el")]


HEALTHY = [(at(n), text()) for n in TOKENS]
SPECULATED = [(at(0), text()), *((at(n), text(3)) for n in range(3, 31, 3)), (at(31), text())]
SIGN_OF_LIFE = [(0.001, text(0))]
IN_A_CHAT = [(0.001, {"choices": [{"delta": {"role": "assistant", "content": ""}}]})]
IN_A_CHAT += [(at(n), {"choices": [{"delta": {"content": " word" * (n >= 8)}}]}) for n in TOKENS]
RIGHT = {
    "healthy": HEALTHY,
    "speculation": SPECULATED,
    "silent tail": HEALTHY[:8],
    "blank head": [(at(n), text(n >= 8)) for n in TOKENS],
    "blank head in a chat": IN_A_CHAT,
    "all blank": [(at(n), text(0)) for n in TOKENS],
    "sign of life": SIGN_OF_LIFE + HEALTHY,
    "sign of life before speculation": SIGN_OF_LIFE + SPECULATED,
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_figures_are_right_and_nothing_is_flagged(name):
    found = measure(RIGHT[name])
    assert (times(found), found.problems, found.warnings) == (pytest.approx([200, 20, 820]), [], [])


@given(st.lists(st.sampled_from(["text", "blank", "held"]), min_size=31, max_size=31), st.booleans())
def test_tokens_without_text_never_make_a_reply_look_faster(kinds, starts_blank):
    events = [(at(0), text(not starts_blank))]
    events += [(at(n), text(kind == "text")) for n, kind in enumerate(kinds, 1) if kind != "held"]
    ttft, _, latency = times(measure(events))
    assert (ttft > 199.9, latency) == (True, pytest.approx(820))


@pytest.mark.parametrize(
    ("events", "tpot"),
    [
        ([(at(18 if n <= 18 else 31), text()) for n in TOKENS], 20),
        ([(at(n), text(8)) for n in TOKENS[7::8]], 20),
        ([(at(n), {"choices": [{"text": "x"}], "usage": usage(written=n + 1)}) for n in TOKENS[7::8]], 20),
        ([(at(31), text()) for _ in TOKENS], None),
    ],
    ids=["buffered", "bundled", "bundled with running usage", "held to the end"],
)
def test_a_stream_that_is_held_back_is_flagged(events, tpot):
    found = measure(events)
    assert (times(found)[1], found.problems) == (pytest.approx(tpot), [])
    assert "buffering" in found.warnings[0]


@pytest.mark.parametrize(
    ("events", "reason", "counts", "words"),
    [
        ([], None, None, "no token was streamed"),
        ([], "length", None, "no token was streamed"),
        (HEALTHY[:4], "abort", usage(written=4), "1 of 1 requests failed: aborted by the server"),
        (HEALTHY, "length", usage(0, 0), "usage of 0"),
        (HEALTHY, "length", usage(written=31), "is 1 short"),
        (HEALTHY, "length", usage(written=40), "does not keep to max_tokens"),
        (HEALTHY[:9], "content_filter", usage(written=9), "finish_reason content_filter"),
        (HEALTHY, "length", usage(read=66), "adds to the prompt"),
    ],
)
def test_advice_names_the_real_cause(events, reason, counts, words):
    (problem,) = measure(events, reason, counts).problems
    assert (words in problem, "context length" in problem) == (True, False)


@pytest.mark.parametrize(("reason", "words"), [("length", "Check that the context length"), ("stop", "ignore_eos")])
def test_a_reply_that_ends_early_is_invalid(reason, words):
    assert words in measure(HEALTHY[:11], reason, usage(written=11)).problems[0]


@pytest.mark.parametrize("written", [8, 32])
def test_reasoning_is_counted_once_wherever_the_server_puts_it(written):
    found = measure(HEALTHY, counts=usage(written=written, completion_tokens_details={"reasoning_tokens": 24}))
    assert (found.problems, found.metrics["total_output_tokens"]) == ([], 32)


def test_a_long_chat_template_is_counted_and_named():
    found = measure(HEALTHY, counts=usage(read=604), endpoint="chat")
    assert (found.problems, found.metrics["total_input_tokens"]) == ([], 604)
    assert "chat template" in found.warnings[0]


@pytest.mark.parametrize(
    ("events", "limits", "met"),
    [
        (HEALTHY, {"ttft": 201, "tpot": 21, "e2el": 821}, True),
        (HEALTHY, {"ttft": 199, "tpot": 21}, False),
        (HEALTHY, {"ttft": 201, "tpot": 19}, False),
        (HEALTHY, {"e2el": 819}, False),
        ([(at(31), text(32))], {"tpot": 1000}, False),
    ],
)
def test_goodput_counts_only_requests_within_every_limit(events, limits, met):
    metrics = measure(events, goodput=limits).metrics
    assert metrics["request_goodput"] == metrics["request_throughput"] * met
