"""One HTTP exchange on a connection of its own: llama.cpp drops connections that are used twice."""

import asyncio
import re
from collections import deque
from collections.abc import Callable
from itertools import cycle
from typing import cast

import httptools

from tunegate.load.stream import StreamReader, server_words

_SLICE_READS = 48
# What stands before an event's "data: " and how it ends, in a plain body and in HTTP chunks.
_PLAIN = re.compile(b""), b"}\n\n"
_CHUNKED = re.compile(rb"0*[1-9a-fA-F][0-9a-fA-F]*\r\n"), b"}\n\n\r\n"
_BATCH_READS = 32
# The finish reason, the usage, [DONE] and the end of the response may each be one.
_CLOSING_READS = 4

_Read = tuple[bytes, float]


class Backlog:
    """Connections with stamped reads, parsed in small slices between rounds of socket reads, and never within one."""

    def __init__(self) -> None:
        self._waiting: deque[Connection] = deque()
        self._call_soon = asyncio.get_running_loop().call_soon
        # Streams that start together must not all fill their batches together.
        self.first_batches = cycle(range(1, _BATCH_READS + 1))

    def add(self, connection: "Connection") -> None:
        if not self._waiting:
            self._call_soon(self._parse)
        self._waiting.append(connection)

    def _parse(self) -> None:
        waiting = self._waiting
        # The slice grows with the queue, which keeps the queue bounded.
        room = _SLICE_READS + len(waiting) // 2
        while waiting and room > 0:
            room -= max(1, waiting.popleft().parse())
        if waiting:
            self._call_soon(self._parse)


class Connection(asyncio.Protocol):
    reader: StreamReader
    _transport: asyncio.Transport

    def __init__(self, backlog: Backlog, now: Callable[[], float]) -> None:
        self._backlog, self._now = backlog, now
        self._reads: list[_Read] = []
        self._batch = 1
        self._event_start, self._event_end = _PLAIN
        self._is_queued = self._has_length = self._is_between_events = False
        self._lost_at: float | None = None
        self._stamp = 0.0  # of the read that is being parsed
        self._http: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._ended: asyncio.Future[None] | None = None
        self._refusal: bytes | None = None  # the body of a response that is not 200
        self._location = self._encoding = ""
        self._status = self._unframed = 0
        self.closed = False

    def send(self, message: bytes, reader: StreamReader) -> "asyncio.Future[None]":
        self.reader = reader
        self._ended = asyncio.get_running_loop().create_future()
        self._transport.write(message)
        return self._ended

    def fail(self, reason: str) -> None:
        self.reader.fail(reason)
        self.close()

    def close(self) -> None:
        self.closed = True
        self._transport.abort()
        if self._ended and not self._ended.done():
            self._ended.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        # This runs for every token, with cold caches. So it only stamps.
        reads = self._reads
        reads.append((data, self._now()))
        # A read that ends as a JSON event does cannot end the response, so it may wait for its followers.
        if len(reads) >= self._batch or not data.endswith(self._event_end):
            self._queue()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed, self._lost_at = True, self._now()
        self._queue()

    def _queue(self) -> None:
        if not self._is_queued:
            self._is_queued = True
            self._backlog.add(self)

    def has_reads_from_before(self, moment: float) -> bool:
        return bool(self._reads) and self._reads[-1][1] < moment

    def parse(self) -> int:
        """Gives the number of reads that it took."""
        reads, self._reads, self._is_queued = self._reads, [], False
        if self._ended is None:
            self.close()  # the server spoke, or hung up, before it was asked
        elif reads and not self.reader.done:
            for data, stamp in reads[self._take_tokens(reads) :]:
                self._parse_http(data, stamp)
            self._is_between_events = reads[-1][0].endswith(self._event_end)
            # A response with a length may end with any read.
            if self.reader.timing.first_token is not None and not self._has_length:
                self._batch = _BATCH_READS if self._batch > 1 else 1 + next(self._backlog.first_batches)
        if self._lost_at is not None and self._http:
            self._stamp = self._lost_at
            self.on_message_complete()
            # The parser points back here, and the cycle collector is off while the clock runs.
            self._http = None
        return len(reads)

    def _take_tokens(self, reads: list[_Read]) -> int:
        """How many of the reads were one token's event each, and have been taken together, past the HTTP parser."""
        if not reads[-1][0].endswith(self._event_end):
            reads = reads[:-_CLOSING_READS]
        if self._batch == 1 or len(reads) < 2 or not self._is_between_events:
            return 0
        heads, _, events = zip(*[data.partition(b"data: ") for data, _ in reads], strict=True)
        if not (all(map(self._event_start.fullmatch, set(heads))) and events[-1].endswith(self._event_end)):
            return 0
        return len(reads) if self.reader.feed_tokens(events, reads[0][1], reads[-1][1]) else 0

    def _parse_http(self, data: bytes, stamp: float) -> None:
        assert self._http
        self._stamp = stamp
        self._unframed += len(data)
        try:
            self._http.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.fail(f"the response is not valid HTTP: {error}")
        if self._unframed > 2**20:
            self.fail("the response's headers are over the limit of 1 MiB")

    def _take(self, piece: bytes) -> None:
        """An empty one is the end of the response."""
        reader, stamp = self.reader, self._stamp
        if self._refusal is not None:
            self._refusal += piece
            if not piece or len(self._refusal) > 2**16:
                words = f"it redirects to {self._location}" if self._location else server_words(self._refusal)
                reader.fail(f"HTTP {self._status}: {words or 'no message'}")
        elif self._encoding:
            reader.fail(
                f"the stream is compressed with {self._encoding}, which was not asked for and holds tokens back. "
                "Turn compression off in the server or its proxy"
            )
        elif piece:
            reader.feed(piece, stamp)
        else:
            reader.end(stamp)
        if reader.done and not reader.timing.ended:
            reader.timing.ended = stamp
            self.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"location":
            self._location = value[:300].decode(errors="replace")
        elif name == b"content-encoding" and value.lower() != b"identity":
            self._encoding = value[:40].decode(errors="replace")
        elif name == b"content-length":
            self._has_length = True
        elif name == b"transfer-encoding":
            self._event_start, self._event_end = _CHUNKED

    def on_headers_complete(self) -> None:
        assert self._http
        self._status = self._http.get_status_code()
        self._refusal = None if self._status == 200 else b""

    def on_body(self, body: bytes) -> None:
        self._unframed = 0
        if body:
            self._take(body)

    def on_message_complete(self) -> None:
        if self._ended:
            self._take(b"")
