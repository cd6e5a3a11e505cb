"""Reads and writes records as JSON files, and compares what was read with what is asked for today."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from tunegate.errors import InputError, StorageError
from tunegate.model.arms import ArmRecord, Written
from tunegate.model.versioned import FORMAT, Versioned
from tunegate.store import format1
from tunegate.system.files import write_all_or_none
from tunegate.system.lines import json_in
from tunegate.system.redaction import redact

T = TypeVar("T", bound=Versioned)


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
        format1.before_replacing(path)
    write_all_or_none(contents)
    return stored


def read_record(path: Path, kind: type[T], remedy: str = "") -> T:
    return read_records([path], kind, remedy)[0]


def read_records(paths: Iterable[Path], kind: type[T], remedy: str = "") -> list[T]:
    """In the order of their paths. Each may be of either format, as in a run that was resumed after an upgrade."""
    paths = sorted(paths)
    records, older = {}, {}
    for path in paths:
        content = json_in(path, kind.max_bytes)
        with _blaming(path, remedy):
            version = msgspec.json.decode(content, type=_Header).format
            if version > FORMAT:
                raise InputError(
                    f"{path} has format {version}, and this tunegate reads up to {FORMAT}. Upgrade tunegate."
                )
            if version == FORMAT:
                records[path] = msgspec.json.decode(content, type=kind)
            else:
                older[path] = msgspec.json.decode(content)
    for path in older:
        with _blaming(path, remedy):
            records[path] = msgspec.convert(format1.upgraded(kind, path, older), kind, str_keys=True)
    return [records[path] for path in paths]


@contextmanager
def _blaming(path: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}. {remedy}".strip()) from error


def edits(
    then: ArmRecord, now: ArmRecord, unredacted: Written | None = None, *, with_install: bool = True
) -> list[str]:
    """How what an arm was given has changed. `unredacted` is `now.written` with its secrets, where they are at hand."""
    found = format1.edits(then.written, unredacted or now.written, with_install=with_install)
    return then.edits_to(now, with_install=with_install) if found is None else found


def is_same_task(then: Written, now: Written) -> bool:
    return then == now or format1.edits(then, now) == []
