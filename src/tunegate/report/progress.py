"""Live progress during long launches."""

import time
from contextlib import suppress
from typing import TextIO

from tunegate.redaction import redact_text
from tunegate.report.terminal import printable

_QUIET_SECONDS = 30


class Progress:
    """On a terminal, a status to the right of the cursor. Elsewhere, a line now and then."""

    def __init__(self, stream: TextIO, *, in_place: bool | None = None) -> None:
        self._stream = stream
        self._in_place = stream.isatty() if in_place is None else in_place
        self._subject = ""
        self._since = self._written = 0.0

    def __call__(self, subject: str, detail: str) -> None:
        now, new = time.monotonic(), subject != self._subject
        if new:
            self._subject, self._since = subject, now
        text = printable(redact_text(f"{subject}, {detail} ({now - self._since:.0f} s)" if detail else subject))
        if self._in_place and detail:
            if new or now - self._written > 0.1:
                # Saves the cursor, and keeps a long status from wrapping.
                self._write(f"\x1b7\x1b[?7l\x1b[K \x1b[2m{text}\x1b[0m\x1b[?7h\x1b8", now)
        elif new or now - self._written > _QUIET_SECONDS:
            self.clear()
            self._write(f"\n{text} ", now)

    def _write(self, text: str, now: float) -> None:
        self._written = now
        with suppress(OSError):  # a run goes on without its terminal
            self._stream.write(text)
            self._stream.flush()

    def clear(self) -> None:
        if self._in_place and self._subject:
            self._write("\x1b[K", self._written)

    def end(self) -> None:
        self.clear()
        self._write("\n", self._written)
