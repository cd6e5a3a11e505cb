"""A load process. Its standard input is a connection to tunegate, from which it gets a job and then a start signal."""

import os
from multiprocessing.connection import Connection

import msgspec

from tunegate.errors import TunegateError
from tunegate.load.job import Job
from tunegate.load.sender import send


def main(parent: Connection) -> None:
    def say(message: int | bytes | TunegateError | None) -> None:
        """None once it is ready, the requests completed so far, and at last its Result as JSON, or an error."""
        try:
            parent.send(message)
        except OSError:
            os._exit(1)  # the parent is gone

    def hear() -> bytes:
        try:
            return parent.recv_bytes()
        except (EOFError, OSError):
            os._exit(1)

    def wait_for_start() -> None:
        say(None)
        hear()

    try:
        say(msgspec.json.encode(send(msgspec.json.decode(hear(), type=Job), wait_for_start, say)))
    except TunegateError as error:
        say(error)


if __name__ == "__main__":
    main(Connection(0))
