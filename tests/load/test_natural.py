import hashlib
import json
from dataclasses import replace

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunegate import Workload
from tunegate.errors import InputError, InvalidError
from tunegate.load import natural
from tunegate.load.job import Job, Tokenised
from tunegate.load.prompts import UNIQUE_WITHIN
from tunegate.load.traffic import Schedule
from tunegate.readers.texts import MAX_TEXT_BYTES, read_text
from tunegate.readers.workloads import identities

LOAD = Workload(input_len=50, output_len=4, num_prompts=10, prompt_kind="natural")
BOS = 2
TEXT = "Caf\u00e9 notes\n\n" + "\n".join(f"{a}{b} said so." for a in "abcdefgh" for b in "aeiouwxy")


def prompts(workload, tokens, bos=BOS):
    schedule = Schedule(Job(url="", model="m", workload=workload, natural=Tokenised(tokens=tokens, bos=bos)))
    return [json.loads(session.requests[0].prompt()) for session in (*schedule.warmup, *schedule.timed)]


@given(
    tokens=st.lists(st.integers(3, 200_000), min_size=8, max_size=60, unique=True),
    length=st.integers(1, 200),
    count=st.integers(1, 100),
    bos=st.sampled_from([None, BOS]),
    seed=st.integers(0, 9),
)
def test_prompts_are_exact_passages_that_share_no_prefix(tokens, length, count, bos, seed):
    drawn = prompts(replace(LOAD, input_len=length, num_prompts=count, seed=seed), tokens, bos)
    assert {len(prompt) for prompt in drawn} == {length}
    assert all((prompt[0] == BOS, prompt.count(BOS)) == (bool(bos), int(bool(bos))) for prompt in drawn)
    head = UNIQUE_WITHIN + 1
    if length >= head:
        assert len({tuple(prompt[:head]) for prompt in drawn}) == len(drawn)
    following = dict(zip(tokens, [*tokens[1:], tokens[0]], strict=True))
    assert all(following[prompt[place - 1]] == prompt[place] for prompt in drawn for place in range(head, length))


def test_the_seed_alone_decides_the_prompts():
    tokens = list(range(10, 500))
    assert prompts(LOAD, tokens) == prompts(LOAD, tokens) != prompts(replace(LOAD, seed=7), tokens)


def test_the_built_in_text_is_the_one_that_stored_baselines_were_measured_on():
    assert hashlib.sha256(natural.text_of(LOAD).encode()).hexdigest()[:16] == "54e97eb087c8c610"


def tokenise_with(reply):
    transport = httpx.MockTransport(lambda request: reply(json.loads(request.content)))
    with httpx.Client(base_url="http://127.0.0.1", transport=transport) as client:
        return natural.tokenise(client, "m", "Some text")


@pytest.mark.parametrize(
    ("special", "template", "bos"),
    [
        ([BOS], None, BOS),  # Llama
        ([], [BOS, 5, 30, 5, 30, 5, 30], BOS),  # Gemma-4
        ([], [5, 30, 5, 30, 5, 30], None),  # ChatML
        ([], None, None),  # no template
    ],
)
def test_bos_is_found_wherever_the_model_keeps_it(special, template, bos):
    def reply(body):
        if "messages" in body:
            return httpx.Response(200, json={"tokens": template}) if template else httpx.Response(400)
        return httpx.Response(200, json={"tokens": [*special * body["add_special_tokens"], 30, 31]})

    assert tokenise_with(reply) == Tokenised(tokens=[30, 31], bos=bos)


@pytest.mark.parametrize("reply", [httpx.Response(404), httpx.Response(200, json={"tokens": []})])
def test_a_server_that_gives_no_tokens_is_named_as_the_cause(reply):
    with pytest.raises(InvalidError, match="need the server's /tokenize"):
        tokenise_with(lambda body: reply)


@pytest.mark.parametrize("status", [429, 500])
def test_bos_is_not_dropped_because_the_server_stumbled(status):
    with pytest.raises(InvalidError, match=f"HTTP {status}"):
        tokenise_with(lambda body: httpx.Response(status if "messages" in body else 200, json={"tokens": [30]}))


def identity(path, content):
    path.write_bytes(content)
    return identities({"load": replace(LOAD, text_file=str(path))})["load"]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", " \r\n").encode(),
        f"\n\n{TEXT}\n\n".replace("notes\n", "notes\n\n\n").encode(),
        TEXT.replace("\u00e9", "e\u0301").encode(),
    ],
)
def test_a_text_is_the_same_workload_wherever_and_however_it_is_saved(tmp_path, saved):
    assert identity(tmp_path / "a.txt", TEXT.encode()) == identity(tmp_path / "b.txt", saved)


def test_another_text_or_kind_of_prompt_is_another_workload(tmp_path):
    own, other = (identity(tmp_path / "a.txt", text.encode()) for text in (TEXT, TEXT + " More."))
    assert len({own, other, LOAD, replace(LOAD, prompt_kind="random")}) == 4


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "too short"),
        (b"again and " * 1000, "50 different words"),
        (TEXT.encode() + b"\0", "NUL bytes"),
        (b"word\n" * MAX_TEXT_BYTES, "limit"),
    ],
    ids=["empty", "repeated", "binary", "large"],
)
def test_a_text_that_cannot_serve_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path / "a.txt")
