"""Text and tables that fit the terminal."""

import io
import re
import shutil
import textwrap
from collections.abc import Sequence

from tunegate.system.redaction import redact_text

_UNBOUNDED = 100_000
# Escape sequences and direction overrides would let a log line or a model's reply redraw the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROL.sub("\ufffd", text)


def width() -> int:
    """A file or a pipe has no edge, unless COLUMNS gives it one."""
    return shutil.get_terminal_size((_UNBOUNDED, 0)).columns


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Cells wrap where the terminal is too narrow."""
    return _drawn(header, rows, width())


def fits(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    return max(map(len, _drawn(header, rows, _UNBOUNDED).splitlines())) <= width()


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(redact_text(text), max(20, width()), initial_indent=indent, subsequent_indent=f"{indent}  ")


def _drawn(header: Sequence[str], rows: Sequence[Sequence[str]], columns: int) -> str:
    # Late, so that a command that prints JSON starts at once.
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    drawing = Table(*(Column(overflow="fold") for _ in header), box=None, pad_edge=False, show_header=False)
    for row in (header, *rows):
        # Before it wraps, or a secret would be cut into parts that no one recognises.
        drawing.add_row(*(Text(" ".join(printable(redact_text(cell)).split())) for cell in row))
    console = Console(file=(drawn := io.StringIO()), width=columns, height=1, color_system=None)
    console.print(drawing)
    return "\n".join(line.rstrip() for line in drawn.getvalue().splitlines())
