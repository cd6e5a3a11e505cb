"""usage: relay.py PORT URL. Stands where a router would: passes each connection on to the engine."""

import asyncio
import contextlib
import sys
from urllib.parse import urlsplit

engine = urlsplit(sys.argv[2])


async def copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(2**16):
            writer.write(data)


async def relay(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        answers, requests = await asyncio.open_connection(engine.hostname, engine.port)
        await asyncio.gather(copy(reader, requests), copy(answers, writer))


async def main():
    await (await asyncio.start_server(relay, "127.0.0.1", int(sys.argv[1]))).serve_forever()


asyncio.run(main())
