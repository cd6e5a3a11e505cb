"""One HTTP exchange on a connection of its own: llama.cpp drops connections that are used twice."""

import asyncio
from array import array
from collections import deque
from collections.abc import Callable
from typing import cast

import httptools

from tunegate.load.stream import StreamReader, server_words
from tunegate.load.token_shape import TokenShape, shape_of

# No read is stamped while a slice is parsed, so a long one would show as a gap between tokens.
_SLICE_READS = 8
_QUOTE = ord('"')


class Backlog:
    """Connections with stamped reads, parsed in small slices between rounds of socket reads, and never within one."""

    def __init__(self) -> None:
        self._waiting: deque[Connection] = deque()
        self._call_soon = asyncio.get_running_loop().call_soon

    def add(self, connection: "Connection") -> None:
        if not self._waiting:
            self._call_soon(self._parse)
        self._waiting.append(connection)

    def _parse(self) -> None:
        waiting = self._waiting
        # The slice grows with the queue, which keeps the queue bounded.
        room = _SLICE_READS + len(waiting) // 32
        while waiting and room > 0:
            room -= max(1, waiting.popleft().parse())
        if waiting:
            self._call_soon(self._parse)


class Connection(asyncio.Protocol):
    __slots__ = (
        *("_expected", "_counted", "_now", "_shape", "_parsed_in_a_row", "_backlog", "_reads"),
        *("_is_queued", "_has_length", "_is_chunked", "_lost_at", "_stamp", "_http", "_ended", "_refusal"),
        *("_location", "_encoding", "_status", "_unframed", "_transport", "reader", "closed"),
    )

    reader: StreamReader
    _transport: asyncio.Transport

    def __init__(self, backlog: Backlog, now: Callable[[], float]) -> None:
        self._backlog, self._now = backlog, now
        self._reads: list[tuple[bytes, float]] = []
        self._is_queued = self._has_length = self._is_chunked = False
        self._shape: TokenShape | None = None
        self._expected: TokenShape | None = None  # the shape, while the next read may be counted without parsing
        self._counted = array("d")  # the times of such reads
        self._parsed_in_a_row = 0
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
        # This runs for every token, with cold caches. So it only counts or stamps.
        if shape := self._expected:
            before, head, text, after, tail = shape
            if data[after] == tail and data[before] == head and _QUOTE not in data[text]:
                self._counted.append(self._now())
                return
            self._expected = None
        self._reads.append((data, self._now()))
        self._queue()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed, self._lost_at = True, self._now()
        self._queue()

    def _queue(self) -> None:
        if not self._is_queued:
            self._is_queued = True
            self._backlog.add(self)

    def parse(self) -> int:
        """Gives the number of reads that it took."""
        reads, self._reads, self._is_queued = self._reads, [], False
        if self._ended is None:
            self.close()  # the server spoke, or hung up, before it was asked
        elif not self.reader.done:
            self.take_counted()
            for data, stamp in reads:
                self._parse_http(data, stamp)
            if reads:
                self._expect_after(*reads[-1])
        if self._lost_at is not None and self._http:
            self._stamp = self._lost_at
            self.on_message_complete()
            # The parser points back here, and the cycle collector is off while the clock runs.
            self._http = None
        return len(reads)

    def take_counted(self) -> None:
        """Tells the reader of the tokens that were only counted. They came before any read that waits."""
        if stamps := self._counted:
            self._counted, self._parsed_in_a_row = array("d"), 0
            self.reader.feed_tokens(stamps)
            self._close_if_done(stamps[-1])

    def _expect_after(self, data: bytes, stamp: float) -> None:
        # Counted reads pass the HTTP parser by, so it must stand between chunks, and have no length to count down.
        ending = b"\n\n\r\n" if self._is_chunked else b"\n\n"
        if self._has_length or not (data.endswith(ending) and self.reader.needs_only_counts(stamp)):
            return
        # Ever more seldom, since some servers' events all differ.
        self._parsed_in_a_row += 1
        if self._parsed_in_a_row.bit_count() == 1:
            self._shape = shape_of(data, is_chunked=self._is_chunked) or self._shape
        self._expected = self._shape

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
                reader.timing.status = self._status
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
        self._close_if_done(stamp)

    def _close_if_done(self, stamp: float) -> None:
        if self.reader.done and not self.reader.timing.ended:
            self.reader.timing.ended = stamp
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
            self._is_chunked = True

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
