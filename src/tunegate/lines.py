"""A file's text, as people save it."""

import io
import math
from collections.abc import Iterator
from pathlib import Path

import webencodings
from xopen import xopen

from tunegate.errors import InputError

_CHUNK_BYTES = 2**16


def text_lines(
    path: Path, *, max_bytes: int | None = None, errors: str = "strict", cut_at: float = math.inf
) -> Iterator[str]:
    """A file's lines, with any line ending. One that outgrows `cut_at` comes in pieces."""
    line = ""
    for text in _texts(path, max_bytes or math.inf, errors):
        for piece in io.StringIO(text):
            line += piece
            if piece.endswith("\n") or len(line) >= cut_at:
                yield line
                line = ""
    if line:
        yield line


def _texts(path: Path, max_bytes: float, errors: str) -> Iterator[str]:
    """In UTF-8, or in UTF-16 with its mark."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        texts, _ = webencodings.iter_decode(_chunks(path, max_bytes), "utf-8", errors)
        yield from map(newlines.decode, texts)
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error
    yield newlines.decode("", final=True)


def _chunks(path: Path, max_bytes: float) -> Iterator[bytes]:
    """Unpacked, if the file is compressed. The limit holds for both sizes."""
    unpacked = 0
    try:
        size = path.stat().st_size
        with xopen(path, "rb", threads=0) as file:
            while max(size, unpacked) <= max_bytes:
                if not (chunk := file.read(_CHUNK_BYTES)):
                    return
                unpacked += len(chunk)
                yield chunk
    except Exception as error:  # each kind of compression has errors of its own
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    raise InputError(f"{path} is over the limit of {max_bytes / 2**20:.0f} MiB.")
