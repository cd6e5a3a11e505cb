"""Most tokens are counted by their shape. That must give what parsing each of them does."""

import asyncio
import json
from itertools import pairwise
from unittest.mock import Mock, patch

from hypothesis import given
from hypothesis import strategies as st

from tunegate.load.connection import Backlog, Connection
from tunegate.load.job import Timing
from tunegate.load.stream import Reply, StreamReader


def data(event):
    return b"data: %b\n\n" % json.dumps(event).encode()


TOKEN = data({"choices": [{"delta": {"content": " a"}}]})
ODD = [
    data({"choices": [{"delta": {"content": "data: }"}}]}),
    data({"choices": [{"delta": {"content": ""}}]}),
    data({"choices": [{"delta": {"reasoning": "b"}}]}),
    data({"choices": [{"text": "a"}], "usage": {"prompt_tokens": 1, "completion_tokens": 2}}),
    data({"choices": [{"text": "a", "finish_reason": "abort"}]}),
    data({"choices": [{"delta": {"content": "a"}, "finish_reason": "abort", "more": {"key": "b"}}]}),
    data({"choices": [{"delta": {"content": 'a "'}}]}),
    data({"error": "full"}),
    b"event: error\n" + TOKEN,
    b": ping\n\n",
    TOKEN * 2,
    TOKEN[:-2] + b"," + TOKEN[6:],
    b"data: [DONE]\n\n",
]
CLOSING = [
    data({"choices": [{"delta": {}, "finish_reason": "length"}]}),
    data({"usage": {"prompt_tokens": 5, "completion_tokens": 200}}),
    b"data: [DONE]\n\n",
]


def reads_of(events, chunked):
    head = b"HTTP/1.1 200 OK\r\n%b\r\n" % (b"Transfer-Encoding: chunked\r\n" * chunked)
    return [head, *(b"%x\r\n%b\r\n" % (len(event), event) if chunked else event for event in events)]


async def receive(reads, reply=None):
    """A stream whose reply is kept has every event parsed."""
    clock, reader = [0], StreamReader(Timing(5, 200), reply)
    connection = Connection(Backlog(), lambda: clock[0])
    connection.connection_made(Mock())
    connection.send(b"", reader)
    for clock[0], read in enumerate(reads, 1):
        connection.data_received(read)
        await asyncio.sleep(0)
    connection.connection_lost(None)
    await asyncio.sleep(0)
    return reader.timing


@given(
    odd=st.dictionaries(st.integers(0, 99), st.sampled_from(ODD), max_size=2),
    cuts=st.sets(st.integers(1, 5000), max_size=2),
    joins=st.sets(st.integers(1, 103), max_size=2),
    closing=st.integers(0, 3),
    chunked=st.booleans(),
)
def test_counting_changes_no_figure(odd, cuts, joins, closing, chunked):
    sent = reads_of([*(odd.get(n, TOKEN) for n in range(100)), *CLOSING[:closing]], chunked)
    whole = b"".join(sent)
    edges = {sum(map(len, sent[:n])) for n in range(len(sent)) if n not in joins} | cuts
    reads = [whole[start:end] for start, end in pairwise([*sorted(edges), None]) if whole[start:end]]
    assert asyncio.run(receive(reads)) == asyncio.run(receive(reads, reply=Reply()))


def test_most_tokens_are_not_parsed():
    with patch.object(StreamReader, "feed", autospec=True, side_effect=StreamReader.feed) as feed:
        timing = asyncio.run(receive(reads_of([TOKEN] * 200 + CLOSING, chunked=True)))
    assert (timing.events, timing.first_token, timing.last_token) == (200, 2, 201)
    assert feed.call_count < 10


def test_a_stream_of_counted_tokens_has_an_end():
    assert "does not end" in asyncio.run(receive(reads_of([TOKEN] * 2000 + CLOSING, chunked=True))).error
