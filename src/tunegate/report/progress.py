"""Live progress during long work."""

import time
from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING, TextIO

from tunegate.report.terminal import printable
from tunegate.system.redaction import redact_text

if TYPE_CHECKING:
    from rich.live import Live

_QUIET_SECONDS = 30
_REDRAW_SECONDS = 0.1


class Progress:
    """On a terminal, a status line that is redrawn. Elsewhere, a line now and then. A run goes on without either."""

    def __init__(self, stream: TextIO, *, in_place: bool | None = None) -> None:
        self._stream = stream
        self._in_place = stream.isatty() if in_place is None else in_place
        self._live: Live | None = None
        self._subject = ""
        self._written = 0.0
        self._is_line_open = False
        self._lock = Lock()  # slots report from their own threads

    def __call__(self, subject: str, detail: str) -> None:
        now, is_status = time.monotonic(), self._in_place and bool(detail)
        if subject == self._subject and now - self._written < (_REDRAW_SECONDS if is_status else _QUIET_SECONDS):
            return
        self._subject, self._written = subject, now
        text = printable(redact_text(f"{subject}, {detail}" if detail else subject))
        with self._lock, suppress(OSError):
            if is_status:
                self._redraw(text)
            else:
                self._write_line(text)

    def _redraw(self, text: str) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if self._live is None:
            self._stream.write("\n")  # pytest's dots keep their line
            self._is_line_open = False
            console = Console(file=self._stream, force_terminal=True)
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
            console.show_cursor()  # which a killed run could not do
        self._live.update(Text(text, style="dim", no_wrap=True, overflow="ellipsis"), refresh=True)

    def _write_line(self, text: str) -> None:
        self.clear()
        self._stream.write(f"\n{text} ")
        self._stream.flush()
        self._is_line_open = True

    def clear(self) -> None:
        if live := self._live:
            self._live = None
            with suppress(OSError):
                live.stop()

    def close(self) -> None:
        self.clear()
        if self._is_line_open:
            self._is_line_open = False
            with suppress(OSError):
                print(file=self._stream, flush=True)
