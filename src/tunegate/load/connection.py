"""One HTTP exchange on a connection of its own: llama.cpp drops connections that are used twice."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import cast

import httptools

from tunegate.load.stream import StreamReader, server_words

_SLICE = 256


class Backlog:
    """Stamped bytes, parsed in small slices after each round of socket reads and never between them."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Connection, bytes | None, float]] = deque()
        self._call_soon = asyncio.get_running_loop().call_soon

    def add(self, connection: "Connection", chunk: bytes | None, stamp: float) -> None:
        if not self._waiting:
            self._call_soon(self._parse)
        self._waiting.append((connection, chunk, stamp))

    def _parse(self) -> None:
        waiting = self._waiting
        # The slice grows with the queue, which keeps the queue bounded.
        for _ in range(min(len(waiting), _SLICE + len(waiting) // 2)):
            connection, chunk, stamp = waiting.popleft()
            connection.parse(chunk, stamp)
        if waiting:
            self._call_soon(self._parse)


class Connection(asyncio.Protocol):
    reader: StreamReader
    _transport: asyncio.Transport

    def __init__(self, backlog: Backlog, now: Callable[[], float]) -> None:
        self._backlog, self._now = backlog, now
        self._http = httptools.HttpResponseParser(self)
        self._ended: asyncio.Future[None] | None = None
        self._refusal: bytes | None = None  # the body of a response that is not 200
        self._location = self._encoding = ""
        self._stamp = 0.0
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

    def parse(self, chunk: bytes | None, stamp: float) -> None:
        """`None` is the end of the response."""
        reader = self.reader
        if self._refusal is not None:
            self._refusal += chunk or b""
            if chunk is None or len(self._refusal) > 2**16:
                words = f"it redirects to {self._location}" if self._location else server_words(self._refusal)
                reader.fail(f"HTTP {self._status}: {words or 'no message'}")
        elif self._encoding:
            reader.fail(
                f"the stream is compressed with {self._encoding}, which was not asked for and holds tokens back. "
                "Turn compression off in the server or its proxy"
            )
        elif chunk is None:
            reader.end(stamp)
        else:
            reader.feed(chunk, stamp)
        if reader.done and not reader.timing.ended:
            reader.timing.ended = stamp
            self.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._stamp = self._now()
        if self._ended is None:
            return self.close()
        self._unframed += len(data)
        try:
            self._http.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.fail(f"the response is not valid HTTP: {error}")
        if self._unframed > 2**20:
            self.fail("the response's headers are over the limit of 1 MiB")
        return None

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        if self._ended is not None:
            self._backlog.add(self, None, self._now())
        # The parser points back here, and the cycle collector is off while the clock runs.
        del self._http

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"location":
            self._location = value[:300].decode(errors="replace")
        elif name == b"content-encoding" and value.lower() != b"identity":
            self._encoding = value[:40].decode(errors="replace")

    def on_headers_complete(self) -> None:
        self._status = self._http.get_status_code()
        self._refusal = None if self._status == 200 else b""

    def on_body(self, body: bytes) -> None:
        self._unframed = 0
        self._backlog.add(self, body, self._stamp)

    def on_message_complete(self) -> None:
        self._backlog.add(self, None, self._stamp)
