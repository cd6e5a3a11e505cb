"""Flaws, the sample, the gaps between tokens, and what scoring costs."""

import json
import math
import random

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.faulty_engine import logprobs_after
from tunegate.load import gaps
from tunegate.load.job import Call, Exchange, Reply, Timing
from tunegate.load.keeping import Keeper
from tunegate.model.replies import Flaw
from tunegate.replies.flaws import ends_in_a_loop, flaws_of
from tunegate.replies.notebook import Notebook
from tunegate.replies.scorer import Scorer
from tunegate.replies.steps import Step, read_steps
from tunegate.replies.vocabulary import Vocabulary
from tunegate.stats.damage import Noise, distance_excess, gap_excess

SCHEMA = {"type": "object", "required": ["town"], "properties": {"town": {"type": "string"}}}
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}
TOOLS = {"tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]}


def exchange(pieces=(), fields=None, *, finish="stop", prompt=(5,), tokens=8, session=0, new_share=1, **reply):
    timing = Timing(len(prompt), tokens, input_tokens=len(prompt), output_tokens=tokens, new_share=new_share)
    timing.finish_reason = finish
    return Exchange(
        session=session,
        turn=0,
        fields=fields or {},
        prompt=json.dumps(prompt).encode(),
        is_chat=False,
        timing=timing,
        reply=Reply(list(pieces), **reply),
    )


def called(name, *arguments, **fields):
    kept = exchange([], TOOLS | fields, calls={0: Call(name, list(arguments))})
    kept.timing.asked_output = 100
    return kept


@pytest.mark.parametrize(
    ("kept", "flaw"),
    [
        (exchange(["The train leaves at noon."]), None),
        (exchange(["!!!!!!!!"]), Flaw.LOOP),
        (exchange(["Well,", " I am sorry." * 5]), Flaw.LOOP),
        (exchange([], reasoning=["Hm. " * 9]), Flaw.LOOP),
        (exchange([" \n "]), Flaw.BLANK),
        (exchange(["a\ufffd\ufffd"]), Flaw.BLANK),
        (exchange(['{"town": "Oslo"}'], FORMAT), None),
        (exchange(['{"town": 3}'], FORMAT), Flaw.BROKEN_JSON),
        (exchange(['{"town": "Os'], FORMAT), Flaw.BROKEN_JSON),
        (exchange(['{"town": "Os'], FORMAT, finish="length"), None),
        (exchange(["Sure: {}"], {"response_format": {"type": "json_object"}}), Flaw.BROKEN_JSON),
        (exchange(['{"a": 1}'], {"json_schema": {"$ref": "other.json"}}), None),
        (exchange(["<tool>f</tool>"], TOOLS), Flaw.NO_CALL),
        (exchange(["No need."], TOOLS | {"tool_choice": "none"}), None),
        (called("f", '{"town":', '"Oslo"}'), None),
        (called("f", "{}"), Flaw.WRONG_CALL),
        (called("g", '{"town":"Oslo"}'), Flaw.WRONG_CALL),
        (called("f", "{}", tool_choice="required"), Flaw.BROKEN_JSON),
        (exchange([], TOOLS, finish="tool_calls", calls={0: Call("f", ['{"town":'])}), None),
    ],
)
def test_flaws(kept, flaw):
    assert list(flaws_of(kept)) == ([flaw] if flaw else [])


def test_a_missing_call_hides_no_loop():
    assert list(flaws_of(exchange(["!!!!!!!!"], TOOLS))) == [Flaw.NO_CALL, Flaw.LOOP]


@given(st.text(max_size=20), st.text(min_size=1, max_size=30))
def test_any_phrase_that_fills_the_rest_is_a_loop(start, phrase):
    assert ends_in_a_loop(start + phrase * (4 + len(start)))


@given(st.binary(max_size=200) | st.recursive(st.none() | st.floats() | st.text(max_size=3), st.lists).map(json.dumps))
def test_what_is_no_completion_has_no_steps(body):
    text = body if isinstance(body, bytes) else b'{"choices": [{"logprobs": {"content": %b}}]}' % body.encode()
    assert read_steps(text)[0] == []


@pytest.mark.parametrize("seed", range(20))
def test_the_scored_replies_are_early_and_late_and_hits_and_misses(seed):
    keeper, notebook = Keeper(seed), Notebook()
    for session in range(1000):
        kept = exchange(session=session, new_share=1 if session % 100 == 0 else 0.1)
        if keeper.wants(session, 0, kept.timing):
            keeper.keep(kept)
    notebook.note("arm", "load", keeper.kept())
    sessions = [kept.session for kept in notebook.replies["arm", "load"]]
    assert len(keeper.kept()) == 16
    assert sorted(session % 100 == 0 for session in sessions) == [False, False, True, True]
    assert min(sessions) < 300
    assert max(sessions) >= 700


def test_a_gap_is_not_divided_among_the_tokens_that_end_it():
    counter = gaps.GapCounter()
    # Four events at each step, as a server that speculates may send them, and one freeze.
    counter.add([step / 40 + (step > 50) for step in range(201) for _ in range(4)])
    assert gaps.metrics([counter.counts()]) == {"p99_itl_ms": 25, "max_itl_ms": 1025}


@given(st.lists(st.lists(st.integers(1, 10**5), min_size=1, max_size=300), min_size=1, max_size=3))
def test_the_p99_of_the_gaps_is_that_of_all_processes(of_each):
    ordered = sorted(gap for each in of_each for gap in each)
    found = gaps.metrics([{gap: each.count(gap) for gap in each} for each in of_each])
    assert found["p99_itl_ms"] == ordered[math.ceil(0.99 * len(ordered) - 1e-9) - 1] / 100
    assert found["max_itl_ms"] == ordered[-1] / 100


def test_a_word_with_and_without_its_space_is_two_tokens():
    ours, theirs = (
        Step("the", {"the": -0.01, " a": -9, " the": -12}, ""),
        Step("the", {"the": -0.01, " a": -9, "x": -12}, ""),
    )
    assert ours.distance(theirs) == 0
    assert theirs.gap(theirs.as_listed(" the")) > 11
    assert Step("the", {"the": -0.01, "a": -9}, "").as_listed(" the") == "the"


def is_red(draw, share, size):
    """All checks of the gaps on one workload of the H100 case, after each of three blocks."""

    def replies():
        return [[draw.expovariate(1 / size) * (draw.random() < share) for _ in range(48)] for _ in range(12)]

    tuned, control, *others = (replies() for _ in range(4))
    by_the_control = replies()
    for count in (4, 8, 12):
        for other in (control, *others):
            for ours, theirs in ((tuned, other), (other, tuned)):
                if gap_excess(ours[:count], Noise.of(theirs[:count]), 0.1).is_shown:
                    return True
        excess = gap_excess(by_the_control[:count], Noise.of(control[:count]), 0.01)
        if excess.is_shown:
            return True
    return excess.is_likely


@pytest.mark.parametrize(("share", "size"), [(0.035, 0.08), (0.1, 0.4), (0.2, 0.9)])
def test_healthy_arms_seldom_differ_whatever_the_models_noise(share, size):
    draw = random.Random(0)
    assert sum(is_red(draw, share, size) for _ in range(200)) <= 1


def test_one_wild_token_decides_nothing_and_many_mild_ones_do():
    quiet = Noise.of([[0.0] * 48])
    assert not gap_excess([[0] * 7 + [30]], quiet, 0.01).is_shown
    assert distance_excess([[0.001] * 7 + [30]], quiet, 0.006).mean == pytest.approx(0.001)
    assert gap_excess([[0, 0, 0.5] * 16], quiet, 0.01).is_shown
    assert distance_excess([[0.02, 0.01] * 8], quiet, 0.006).is_shown


class CountingServer:
    """The toy model with a prefix cache, which counts the tokens that it reads and the steps that it takes."""

    def __init__(self):
        self.read, self.steps, self.cached = 0, 0, []

    def __call__(self, request):
        body = json.loads(request.content)
        if request.url.path == "/tokenize":
            return httpx.Response(200, json={"tokens": [int(word.lstrip("w")) for word in body["prompt"].split()]})
        if request.url.path == "/detokenize":
            return httpx.Response(200, json={"prompt": "".join(f" w{token}" for token in body["tokens"])})
        tokens, content = list(body["prompt"]), []
        shared = next((n for n, pair in enumerate(zip(tokens, self.cached, strict=False)) if pair[0] != pair[1]), None)
        self.read += len(tokens) - (min(len(tokens), len(self.cached)) if shared is None else shared)
        for _ in range(body["max_tokens"]):
            top = [{"token": f" w{token}", "logprob": logprob} for token, logprob in logprobs_after(tokens)[:20]]
            content.append(top[0] | {"top_logprobs": top})
            tokens.append(int(top[0]["token"][2:]))
        self.steps, self.cached = self.steps + body["max_tokens"], tokens
        return httpx.Response(200, json={"choices": [{"logprobs": {"content": content}}]})


def test_scoring_adds_under_15_percent_to_a_launch_of_the_h100_case():
    server, draw = CountingServer(), random.Random(0)
    client = httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(server))
    scorer = Scorer(client, Vocabulary(client, "toy"), {}, {}, server.cached.clear, {})
    # The control's launch is the dearest: it scores four replies of its own and four of the tuned arm's.
    for length in [8000] * 8 + [1000] * 8:
        prompt, reply = draw.choices(range(2, 1000), k=length), []
        while len(reply) < 1000:
            reply.append(logprobs_after((prompt[-3:] + reply)[-3:], 0.05, "under load")[0][0])
        # Three tokens in an event, as under speculation.
        pieces = ["".join(f" w{token}" for token in reply[start : start + 3]) for start in range(0, 1000, 3)]
        server.cached = []
        scored = scorer.score(exchange(pieces, finish="length", prompt=prompt, tokens=1000), {}, is_private=False)
        assert len(scored.gaps) == 48
        assert max(scored.gaps) < 0.3
    # The pool holds 11 requests of summ at once, and at best all 80 of chat.
    tokens, steps = 80 * (9000 + 2000), 1000 * (math.ceil(80 / 11) + 1)
    print(f"tokens {(server.read + server.steps) / tokens:.1%}, steps {server.steps / steps:.1%}")
    assert server.read + server.steps < 0.15 * tokens
    assert server.steps < 0.15 * steps
