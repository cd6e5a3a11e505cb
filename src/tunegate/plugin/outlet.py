"""Where a session's text leaves for the terminal: without secrets, and without ending the run if it cannot."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pytest

from tunegate.system.redaction import redact_text


class Outlet:
    def __init__(self, writer: Any) -> None:
        self._error: OSError | None = None
        self._session: pytest.Session | None = None
        write, self._flush = writer.write, writer.flush
        writer.write = lambda text, **markup: self._attempt(lambda: write(redact_text(text), **markup))
        writer.flush = lambda: self._attempt(self._flush)

    def _attempt(self, action: Callable[[], None]) -> None:
        if self._error:
            return
        try:
            action()
        except OSError as error:
            self._error = error
            # What is still in the buffer would fail again as pytest exits, and make the status 1.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            self._flush()

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._session = session

    def pytest_unconfigure(self) -> None:
        self._attempt(self._flush)
        if self._error and self._session:
            self._session.exitstatus = pytest.ExitCode.USAGE_ERROR
            with suppress(OSError):
                print(f"tunegate: The output could not be written: {self._error.strerror}.", file=sys.stderr)
