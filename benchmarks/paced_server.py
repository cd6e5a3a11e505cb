"""A server with known timings: the first token after --ttft-ms, then one every --tpot-ms.

Each stream is paced from the kernel's receive time of its request, so the server's own queueing does not
count against a client. GET /stats tells how late it ran, and when each request began to arrive.

With --slots, further requests wait in a queue, first come first served. With --cache-block, it counts hits in a
prefix cache that forgets nothing. A token is an id or a word.
"""

import argparse
import gc
import heapq
import json
import select
import socket
import struct
import time
from array import array
from dataclasses import dataclass

import msgspec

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
    last_sent: float = 0


@dataclass(slots=True)
class Upload:
    peer: socket.socket
    received: bytearray
    began: float = 0


class PrefixCache:
    def __init__(self, block: int) -> None:
        self.block, self.known = block, set[int]()

    def hits(self, tokens: list) -> int:
        key = hits = 0
        for start in range(0, len(tokens) - self.block + 1, self.block):
            key = hash((key, *tokens[start : start + self.block]))
            hits += self.block * (key in self.known)
            self.known.add(key)
        return hits


class Server:
    def __init__(self, port: int, ttft: float, tpot: float, slots: int, cache_block: int) -> None:
        self.ttft, self.tpot = ttft, tpot
        self.slots_free_at = [0.0] * slots
        self.cache = PrefixCache(cache_block) if cache_block else None
        self.listener = socket.create_server(("127.0.0.1", port), backlog=16384)
        self.listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.poll = select.epoll()
        self.poll.register(self.listener, select.EPOLLIN)
        self.peers: dict[int, Upload] = {}
        self.due: list[tuple[float, int, Stream]] = []
        self.reset_stats()

    def reset_stats(self) -> None:
        self.arrivals: list[float] = []
        self.gaps = array("d")
        self.late = self.sent = self.read_tokens = self.cached_tokens = 0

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
        self.peers[peer.fileno()] = Upload(peer, bytearray())
        self.poll.register(peer, select.EPOLLIN)

    def read(self, descriptor: int) -> None:
        upload = self.peers[descriptor]
        peer, received = upload.peer, upload.received
        try:
            data, notes, _, _ = peer.recvmsg(2**16, 64)
        except OSError:
            data = b""
        if not data:
            del self.peers[descriptor]
            peer.close()
            return
        seconds, nanoseconds = struct.unpack("ll", notes[0][2]) if notes else (time.time(), 0)
        arrived = seconds + nanoseconds / 1e9
        if not received:
            upload.began = arrived
        received += data
        head = bytes(received[: max(0, received.find(b"\r\n\r\n"))])
        length = head.lower().partition(b"content-length:")[2].partition(b"\r\n")[0]
        if not head or len(received) < len(head) + 4 + int(length or 0):
            return
        path, body = head.split()[1], received[len(head) + 4 :]
        received.clear()
        if path.endswith(b"completions"):
            self.arrivals.append(upload.began)
            self.complete(peer, msgspec.json.decode(body), b"chat" in path, arrived)
        else:
            self.tell(peer, path)

    def tell(self, peer: socket.socket, path: bytes) -> None:
        reply: object = {"data": [{"id": "paced", "object": "model"}]}
        if path == b"/stats":
            reply = {"mean_late_ms": self.late / (self.sent or 1) * 1000, "arrivals": sorted(self.arrivals)}
            reply |= {"read_tokens": self.read_tokens, "cached_tokens": self.cached_tokens}
            gaps = sorted(self.gaps) or [0]
            reply |= {"p99_itl_ms": 1000 * gaps[len(gaps) * 99 // 100], "max_itl_ms": 1000 * gaps[-1]}
            self.reset_stats()
        text = json.dumps(reply).encode()
        status = b"200 OK" if path in (b"/stats", b"/health", b"/v1/models") else b"404 Not Found"
        head = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % (status, len(text))
        peer.setblocking(True)
        peer.sendall(head + text)
        peer.setblocking(False)

    def complete(self, peer: socket.socket, request: dict, chat: bool, arrived: float) -> None:
        count = request.get("max_tokens") or request.get("max_completion_tokens") or 16
        prompt = " ".join(str(message["content"]) for message in request["messages"]) if chat else request["prompt"]
        usage = self.usage(prompt.split() if isinstance(prompt, str) else prompt, count)
        closing = event(b"[DONE]")
        if (request.get("stream_options") or {}).get("include_usage"):
            closing = event({"object": "text_completion", "choices": [], "usage": usage}) + closing
        stream = Stream(peer, count, TOKENS[chat, False], TOKENS[chat, True] + closing + b"0\r\n\r\n")
        peer.send(STREAM_HEAD)
        start = arrived
        if self.slots_free_at:
            start = max(arrived, self.slots_free_at[0])
            heapq.heapreplace(self.slots_free_at, start + self.ttft + (count - 1) * self.tpot)
        heapq.heappush(self.due, (start + self.ttft, id(stream), stream))

    def usage(self, tokens: list, count: int) -> dict:
        usage = {"prompt_tokens": len(tokens), "completion_tokens": count, "total_tokens": len(tokens) + count}
        self.read_tokens += len(tokens)
        if not self.cache:
            return usage
        hits = self.cache.hits(tokens)
        self.cached_tokens += hits
        return usage | {"prompt_tokens_details": {"cached_tokens": hits}}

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
            sent = time.time()
            if stream.last_sent:
                self.gaps.append(sent - stream.last_sent)
            stream.last_sent = sent
            if stream.left:
                heapq.heappush(self.due, (moment + self.tpot, key, stream))


if __name__ == "__main__":
    import resource

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--ttft-ms", type=float, default=100)
    parser.add_argument("--tpot-ms", type=float, default=25)
    parser.add_argument("--slots", type=int, default=0)
    parser.add_argument("--cache-block", type=int, default=0)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server = Server(options.port, options.ttft_ms / 1000, options.tpot_ms / 1000, options.slots, options.cache_block)
    print(server.listener.getsockname()[1], flush=True)
    server.serve()
