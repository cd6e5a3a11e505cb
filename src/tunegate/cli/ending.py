"""How any command's text leaves it, and how it ends. Status 1 is a verdict, so no mishap may give it."""

import io
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cache
from signal import SIGHUP, SIGINT, SIGTERM
from typing import Any, TextIO, cast

from tunegate.errors import TunegateError
from tunegate.report.terminal import printable
from tunegate.system import redaction, signals

_INTERRUPTED = 130


class _Redacting:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def write(self, text: str) -> int:
        return self._stream.write(redaction.redact_text(text) if isinstance(text, str) else text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def run_to_status(command: Callable[[], object], args: list[str]) -> str | int | None:
    redaction.learn_inherited()
    redaction.learn_from(args)
    out, err = (cast(TextIO, _Redacting(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err), warnings.catch_warnings():
        warn_once = cache(_say)
        warnings.showwarning = lambda message, *_, **__: warn_once(f"warning: {message}")
        status = _status_of(command, out)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Python flushes once more as it exits, and would complain again and change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status


def _status_of(command: Callable[[], object], out: TextIO) -> str | int | None:
    try:
        with signals.as_interruptions(SIGINT, SIGTERM, SIGHUP):
            status = _exit_of(command)
            out.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except TunegateError as error:
        _say(str(error))
        return error.exit_status
    except OSError as error:
        _say(str(error) if error.filename else f"The output could not be written: {error.strerror or error}.")
        return 2
    except Exception:
        _say(f"an error in tunegate itself. Please report it:\n{traceback.format_exc()}")
        return 2
    return status


def _exit_of(command: Callable[[], object]) -> str | int | None:
    try:
        command()
    except SystemExit as stop:
        # Typer turns a closed pipe into status 1.
        if isinstance(stop.__context__, BrokenPipeError):
            raise stop.__context__ from None
        return stop.code
    return 0


def _say(text: str) -> None:
    with suppress(OSError):
        print(printable(f"tunegate: {text}"), file=sys.stderr)
