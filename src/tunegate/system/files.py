"""Writes files atomically, and names them in messages."""

import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tunegate.errors import StorageError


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


def shown(path: Path) -> str:
    """A path as messages give it: from the working folder, where it lies under it."""
    if not path.is_relative_to(Path.cwd()):
        return str(path)
    relative = str(path.relative_to(Path.cwd()))
    # An advised command would take it for an option.
    return f"./{relative}" if relative.startswith("-") else relative
