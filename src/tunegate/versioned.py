"""JSON files that carry a format version."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, TypeVar

import msgspec

from tunegate.errors import InputError, StorageError
from tunegate.system.files import write_all_or_none
from tunegate.system.lines import text_lines
from tunegate.system.redaction import redact

FORMAT = 1

T = TypeVar("T", bound="Versioned")


class Versioned(msgspec.Struct, kw_only=True, frozen=True):
    max_bytes: ClassVar[int] = 64 * 2**20  # for writing and for reading alike

    format: int = FORMAT


class _Header(msgspec.Struct):
    format: int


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
