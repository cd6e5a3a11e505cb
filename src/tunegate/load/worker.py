"""A load process. Reads a job and then a start signal as lines; writes its messages as lines."""

import os
import sys

import msgspec

from tunegate.errors import TunegateError
from tunegate.load.job import Job, Result
from tunegate.load.sender import WarmupError, send


class Message(msgspec.Struct, omit_defaults=True):
    ready: bool = False
    completed: int = 0
    result: Result | None = None
    warmup_error: str = ""
    error: str = ""


def _say(message: Message) -> None:
    try:
        sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(1)  # the parent is gone


def _wait_for_start() -> None:
    _say(Message(ready=True))
    if not sys.stdin.buffer.readline():
        os._exit(1)


def main() -> None:
    if not (line := sys.stdin.buffer.readline()).endswith(b"\n"):
        return  # the parent is gone
    job = msgspec.json.decode(line, type=Job)
    try:
        _say(Message(result=send(job, _wait_for_start, lambda count: _say(Message(completed=count)))))
    except WarmupError as error:
        _say(Message(warmup_error=str(error)))
    except TunegateError as error:
        _say(Message(error=str(error)))


if __name__ == "__main__":
    main()
