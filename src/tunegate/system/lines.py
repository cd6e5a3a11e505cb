"""A file's text, as people save it."""

import io
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import webencodings
from xopen import xopen

from tunegate.errors import InputError

_CHUNK_BYTES = 2**16
_MAX_LINE = 2**20


def text_lines(
    path: Path, *, max_bytes: int | None = None, errors: str = "strict", cut_at: float = math.inf
) -> Iterator[str]:
    """A file's lines, with any line ending. One that outgrows `cut_at` comes in pieces."""
    return lines_in(text_pieces(path, max_bytes=max_bytes, errors=errors), cut_at)


def short_lines(path: Path, max_bytes: int) -> Iterator[str]:
    """For a table or a trace, in which a huge line is a mistake."""
    for number, text in enumerate(text_lines(path, max_bytes=max_bytes, cut_at=_MAX_LINE), 1):
        if len(text) >= _MAX_LINE:
            raise InputError(f"{path}, line {number} is over the limit of 1 MiB.")
        yield text


def json_in(path: Path, max_bytes: int) -> bytes | str:
    """For a file that tunegate wrote."""
    with suppress(OSError, UnicodeError):
        if path.is_file() and path.stat().st_size <= max_bytes:
            content = path.read_bytes()
            if content.startswith(b"{\n"):
                content.decode()  # msgspec would call text in another encoding damaged
                return content
    # An editor may have saved it in another way. This slower reader also says why a file cannot be read.
    text = "".join(text_pieces(path, max_bytes=max_bytes))
    if "\0" in text[:2] and text[:8].strip("\0"):  # a file of nothing but zeros is damaged
        raise InputError(f"{path} is not UTF-8, or UTF-16 with its byte-order mark. Save it as UTF-8.")
    return text


def lines_in(pieces: Iterable[str], cut_at: float = math.inf) -> Iterator[str]:
    line = ""
    for text in pieces:
        for piece in io.StringIO(text):
            line += piece
            if piece.endswith("\n") or len(line) >= cut_at:
                yield line
                line = ""
    if line:
        yield line


def text_pieces(path: Path, *, max_bytes: int | None = None, errors: str = "strict") -> Iterator[str]:
    """In UTF-8, or in UTF-16 with its mark."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        texts, _ = webencodings.iter_decode(_checked_chunks(path, max_bytes), "utf-8", errors)
        yield from map(newlines.decode, texts)
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error
    yield newlines.decode("", final=True)


def _checked_chunks(path: Path, max_bytes: int | None) -> Iterator[bytes]:
    """Unpacking is far quicker than parsing, so a file that grows is measured before more of it is handed on."""
    is_measured = max_bytes is None or not path.is_file()
    unpacked = 0
    for chunk in _chunks(path, max_bytes or math.inf):
        unpacked += len(chunk)
        if not is_measured and unpacked > max(_CHUNK_BYTES, path.stat().st_size):
            deque(_chunks(path, max_bytes or math.inf), maxlen=0)
            is_measured = True
        yield chunk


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
