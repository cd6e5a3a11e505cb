"""The least that a client can cost: it reads each token as it comes, and neither stamps nor parses it."""

import asyncio
import json
import sys

import uvloop


class Drain(asyncio.Protocol):
    def __init__(self) -> None:
        self.ended = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        if data.endswith(b"0\r\n\r\n"):
            self.ended.set_result(None)


async def main(port: int, streams: int, tokens: int) -> None:
    body = json.dumps({"prompt": [1], "max_tokens": tokens}).encode()
    loop = asyncio.get_running_loop()
    connections = [await loop.create_connection(Drain, "127.0.0.1", port) for _ in range(streams)]
    for transport, _ in connections:
        transport.write(b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    await asyncio.gather(*(drain.ended for _, drain in connections))
    print("{}")


if __name__ == "__main__":
    uvloop.run(main(*map(int, sys.argv[1:])))
