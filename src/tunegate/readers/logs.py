"""The lines of a server's log, and the cause of a failure among them."""

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from tunegate.system.lines import text_lines

MAX_LINE = 2**20
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CAUSE = re.compile(r"(?:Error|Exception)\b: |\berror(?: while [^:]*)?: |^\S+ E ")
# Engines log some errors as they start well, such as the hub's 404 for a file that they can do without.
_NOT_A_CAUSE = re.compile(r"root cause above|[Ii]gnore import error|exiting due to|retry\(\) failed|hf_quant_config")


def log_lines(path: Path) -> Iterator[str]:
    for line in text_lines(path, errors="replace", cut_at=MAX_LINE):
        # A log that was copied from a web page has such spaces.
        yield _COLOUR.sub("", line.replace("\N{NO-BREAK SPACE}", " "))


def failure_lines(path: Path) -> list[str]:
    """The first lines that look like errors, since later ones follow from them, and the last. Or else the tail."""
    causes: list[str] = []
    tail: deque[str] = deque(maxlen=10)
    lines = log_lines(path) if path.exists() else ()
    for line in lines:
        if line := line.strip()[:400]:
            tail.append(line)
            if _CAUSE.search(line) and not _NOT_A_CAUSE.search(line) and line not in causes:
                causes.append(line)
                del causes[2:-3]
    return causes or list(tail) or ["(the log is empty)"]


def failure_cause(path: Path) -> str:
    return "    " + "\n    ".join(failure_lines(path))
