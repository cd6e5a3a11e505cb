"""Atomic writes, text as people save it, and JSON files that carry a format version."""

import io
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from tunegate.errors import InputError

FORMAT = 1
MAX_RECORD_BYTES = 64 * 2**20

T = TypeVar("T")


class Versioned(msgspec.Struct, kw_only=True, frozen=True):
    format: int = FORMAT


class _Header(msgspec.Struct):
    format: int


def write_atomically(path: Path, content: bytes | str) -> None:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _encoding(start: bytes) -> str:
    if start[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return "utf-16"
    if len(start) >= 4 and start[0] and start[2] and not (start[1] or start[3]):
        return "utf-16-le"
    if len(start) >= 4 and start[1] and start[3] and not (start[0] or start[2]):
        return "utf-16-be"
    return "utf-8-sig"


def text_lines(path: Path, *, max_bytes: int | None = None, errors: str = "strict", cut_at: int = -1) -> Iterator[str]:
    """A file's lines in UTF-8 or UTF-16, with any line ending. One longer than `cut_at` comes in pieces."""
    try:
        if max_bytes and path.stat().st_size > max_bytes:
            raise InputError(f"{path} is over the limit of {max_bytes >> 20} MiB.")
        with path.open("rb") as raw, io.TextIOWrapper(raw, _encoding(raw.peek(4)), errors) as file:
            while line := file.readline(cut_at):
                yield line
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error


def write_record(path: Path, record: Versioned) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n")


def read_record(path: Path, kind: type[T], remedy: str = "") -> T:
    text = "".join(text_lines(path, max_bytes=MAX_RECORD_BYTES))
    try:
        version = msgspec.json.decode(text, type=_Header).format
        if version > FORMAT:
            raise InputError(f"{path} has format {version}, and this tunegate reads up to {FORMAT}. Upgrade tunegate.")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}. {remedy}".strip()) from error


def shown(path: Path) -> str:
    """A path as messages give it: from the working folder, where it lies under it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
