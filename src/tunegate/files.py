"""Atomic writes, text as people save it, and JSON files that carry a format version."""

import io
import math
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, TypeVar

import msgspec
import webencodings
from xopen import xopen

from tunegate.errors import InputError, StorageError
from tunegate.redaction import redact

FORMAT = 1
_CHUNK_BYTES = 2**16

T = TypeVar("T", bound="Versioned")


class Versioned(msgspec.Struct, kw_only=True, frozen=True):
    max_bytes: ClassVar[int] = 64 * 2**20  # for writing and for reading alike

    format: int = FORMAT


class _Header(msgspec.Struct):
    format: int


def write_atomically(path: Path, content: bytes | str) -> None:
    write_all_or_none({path: content.encode() if isinstance(content, str) else content})


def write_all_or_none(contents: Mapping[Path, bytes]) -> None:
    """After a failure or an interruption, every file is as it was."""
    drafts = {path: _beside(path) for path in contents}
    # One file is replaced in one step, and needs no way back.
    backups = {path: _beside(path) for path in contents if len(contents) > 1 and path.is_file()}
    replaced = []
    try:
        for path, content in contents.items():
            _write(drafts[path], content)
        for path, backup in backups.items():
            _write(backup, path.read_bytes())
        for path, draft in drafts.items():
            replaced.append(path)
            draft.replace(path)
    except BaseException as error:
        if len(contents) > 1:
            for earlier in replaced:
                _restore(earlier, backups.get(earlier))
        if isinstance(error, OSError):
            raise StorageError(f"Cannot write {path}: {error.strerror}.") from error
        raise
    finally:
        for spare in (*drafts.values(), *backups.values()):
            with suppress(OSError):
                spare.unlink()


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _restore(path: Path, backup: Path | None) -> None:
    with suppress(OSError):  # the one that could not be replaced has not changed
        if backup:
            backup.replace(path)
        else:
            path.unlink()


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


def as_stored(record: T) -> T:
    """The record as a reader of its file would get it."""
    return msgspec.json.decode(_encoded(record), type=type(record))


def _encoded(record: Versioned) -> bytes:
    return msgspec.json.encode(redact(msgspec.to_builtins(record)))


def write_record(path: Path, record: T) -> T:
    """Gives the record as it was stored."""
    return write_records({path: record})[path]


def write_records(records: Mapping[Path, T]) -> dict[Path, T]:
    """All or none, and nothing that could not be read again."""
    contents, stored = {}, {}
    for path, record in records.items():
        contents[path] = msgspec.json.format(_encoded(record), indent=1) + b"\n"
        if len(contents[path]) > record.max_bytes:
            raise StorageError(f"{path} would be over the limit of {record.max_bytes >> 20} MiB. Ask for less work.")
        try:
            stored[path] = msgspec.json.decode(contents[path], type=type(record))
        except msgspec.ValidationError as error:
            raise StorageError(f"{path} was not written, since it could not be read again: {error}.") from error
    write_all_or_none(contents)
    return stored


def read_record(path: Path, kind: type[T], remedy: str = "") -> T:
    text = "".join(text_lines(path, max_bytes=kind.max_bytes))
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
