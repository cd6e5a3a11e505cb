"""Inputs that once crashed a reader or made it crawl, and a short seeded pass over every target."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.targets import SEEDS, answers, logs, results, stream

DIGITS = "9" * 5000
MANY = 200_000


@pytest.mark.parametrize(
    ("target", "text"),
    [
        (logs, f"Running: {DIGITS} reqs\n"),
        (logs, f"max_total_num_tokens={DIGITS}, a=1\n"),
        (logs, f"system_info: n_threads = {DIGITS}\n"),
        (logs, f"server_args=ServerArgs(a=0x{DIGITS})\n"),
        (logs, "server_args=ServerArgs(a='\\ud800')\n"),
        (logs, "server_args=ServerArgs(a='" + "\\'" * MANY),
        (logs, "█" * MANY),
        (logs, "n_parallel is set to auto, using " + "a" * MANY + "\n"),
        (results, f"num_prompts={DIGITS}\n"),
        (results, '{"completed": 1, "output_throughput": 1, "model_id": "\\ud800"}'),
        (stream, "data: {\n" + "data: \n" * MANY),
        (stream, SEEDS[stream][0].replace('"cache_n": 1', f'"cache_n": {DIGITS[:400]}')),
        (answers, "<think>" * MANY + "Answer:" + " " * MANY),
        (answers, '{"choices": [{"text": "A", "logprobs": {"top_logprobs": [{"A": 1000}]}}]}'),
    ],
    ids=lambda value: getattr(value, "__name__", None) or ascii(value[:30]),
)
def test_what_was_found(target, text):
    assert target(text.encode()) is None


@pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)
@given(data=st.data())
def test_a_damaged_seed(target, data):
    seed = data.draw(st.sampled_from(SEEDS[target])).encode()
    start = data.draw(st.integers(0, len(seed)))
    assert (
        target(seed[:start] + data.draw(st.binary(max_size=8)) + seed[start + data.draw(st.integers(0, 8)) :]) is None
    )
