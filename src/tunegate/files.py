"""Atomic writes, and JSON files that carry a format version."""

import os
import secrets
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


def write_record(path: Path, record: Versioned) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n")


def read_record(path: Path, kind: type[T], remedy: str = "") -> T:
    try:
        if path.stat().st_size > MAX_RECORD_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_RECORD_BYTES >> 20} MiB.")
        raw = path.read_bytes()
        # An editor on Windows may have added a byte-order mark, or saved UTF-16.
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        version = msgspec.json.decode(text, type=_Header).format
        if version > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this tunegate reads up to {FORMAT}. Upgrade tunegate."
            )
        return msgspec.json.decode(text, type=kind)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}. {remedy}".strip()) from error
