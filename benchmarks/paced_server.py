"""A server with known timings: the first token after --ttft-ms, then one every --tpot-ms.

Each stream is paced from the kernel's receive time of its request, so the server's own queueing does not
count against a client. GET /stats tells how late it ran.
"""

import argparse
import gc
import heapq
import json
import select
import socket
import struct
import time
from dataclasses import dataclass

SO_TIMESTAMPNS = 35
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def event(data: object) -> bytes:
    line = b"data: %b\n\n" % (data if isinstance(data, bytes) else json.dumps(data).encode())
    return b"%x\r\n%b\r\n" % (len(line), line)


def token(chat: bool, finish: str | None) -> bytes:
    content = {"delta": {"content": " the"}} if chat else {"text": " the"}
    return event(
        {
            "id": "cmpl-0123456789abcdef",
            "object": "chat.completion.chunk" if chat else "text_completion",
            "created": 1800000000,
            "model": "paced",
            "choices": [{"index": 0, **content, "logprobs": None, "finish_reason": finish}],
        }
    )


TOKENS = {(chat, last): token(chat, "length" if last else None) for chat in (0, 1) for last in (0, 1)}


@dataclass(slots=True)
class Stream:
    peer: socket.socket
    left: int
    token: bytes
    ending: bytes


class Server:
    def __init__(self, port: int, ttft: float, tpot: float) -> None:
        self.ttft, self.tpot = ttft, tpot
        self.listener = socket.create_server(("127.0.0.1", port), backlog=16384)
        self.listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.poll = select.epoll()
        self.poll.register(self.listener, select.EPOLLIN)
        self.peers: dict[int, tuple[socket.socket, bytearray]] = {}
        self.due: list[tuple[float, int, Stream]] = []
        self.first_request = 0.0
        self.late = self.sent = 0.0

    def serve(self) -> None:
        gc.disable()
        while True:
            wait = min(max(self.due[0][0] - time.time(), 0), 1) if self.due else 1
            # epoll's own timeout counts whole milliseconds.
            if wait == 0 or select.select([self.poll], [], [], wait)[0]:
                for descriptor, _ in self.poll.poll(0, 64):
                    self.accept() if descriptor == self.listener.fileno() else self.read(descriptor)
            self.write_due()

    def accept(self) -> None:
        peer, _ = self.listener.accept()
        peer.setblocking(False)
        self.peers[peer.fileno()] = (peer, bytearray())
        self.poll.register(peer, select.EPOLLIN)

    def read(self, descriptor: int) -> None:
        peer, received = self.peers[descriptor]
        try:
            data, notes, _, _ = peer.recvmsg(2**16, 64)
        except OSError:
            data = b""
        if not data:
            del self.peers[descriptor]
            peer.close()
            return
        received += data
        head, blank, body = bytes(received).partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].partition(b"\r\n")[0]
        if blank and len(body) >= int(length or 0):
            received.clear()
            seconds, nanoseconds = struct.unpack("ll", notes[0][2]) if notes else (time.time(), 0)
            self.answer(peer, head.split()[1], body, seconds + nanoseconds / 1e9)

    def answer(self, peer: socket.socket, path: bytes, body: bytes, arrived: float) -> None:
        if not path.endswith(b"completions"):
            reply: object = {"data": [{"id": "paced", "object": "model"}]}
            if path == b"/stats":
                reply = {"mean_late_ms": self.late / (self.sent or 1) * 1000, "first": self.first_request}
                self.first_request = self.late = self.sent = 0
            text = json.dumps(reply).encode()
            known = path in (b"/stats", b"/health", b"/v1/models")
            peer.send(
                b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
                % (b"200 OK" if known else b"404 Not Found", len(text), text)
            )
            return
        self.first_request = self.first_request or arrived
        request, chat = json.loads(body), b"chat" in path
        count = request.get("max_tokens") or request.get("max_completion_tokens") or 16
        prompt = str(request["messages"][-1]["content"]) if chat else request["prompt"]
        read = len(prompt.split() if isinstance(prompt, str) else prompt)
        usage = {"prompt_tokens": read, "completion_tokens": count, "total_tokens": read + count}
        closing = event(b"[DONE]")
        if (request.get("stream_options") or {}).get("include_usage"):
            closing = event({"object": "text_completion", "choices": [], "usage": usage}) + closing
        stream = Stream(peer, count, TOKENS[chat, False], TOKENS[chat, True] + closing + b"0\r\n\r\n")
        peer.send(STREAM_HEAD)
        heapq.heappush(self.due, (arrived + self.ttft, id(stream), stream))

    def write_due(self) -> None:
        now = time.time()
        for _ in range(256):
            if not self.due or self.due[0][0] > now:
                return
            moment, key, stream = heapq.heappop(self.due)
            self.late += now - moment
            self.sent += 1
            stream.left -= 1
            try:
                stream.peer.send(stream.token if stream.left else stream.ending)
            except OSError:
                continue
            if stream.left:
                heapq.heappush(self.due, (moment + self.tpot, key, stream))


if __name__ == "__main__":
    import resource

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--ttft-ms", type=float, default=100)
    parser.add_argument("--tpot-ms", type=float, default=25)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server = Server(options.port, options.ttft_ms / 1000, options.tpot_ms / 1000)
    print(server.listener.getsockname()[1], flush=True)
    server.serve()
