"""The folders in the cache of builds. Others may lie among them, so only one that is proved to be ours is deleted."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tunegate.builds import logins
from tunegate.errors import InputError
from tunegate.model.builds import Recipe, recipe_in
from tunegate.model.versioned import Versioned
from tunegate.store.records import read_record, write_record
from tunegate.system import locks, site
from tunegate.system.files import write_atomically
from tunegate.system.redaction import HIDDEN

# Written first. It holds the folder's name, so a copy that the user keeps under another name is not ours.
_MARK = "made-by-tunegate"
_LISTING = "installed-files"
# Written last, since an environment cannot be made elsewhere and moved. Its time is that of the last use.
_RECEIPT = "installed.json"
_CHANGE_BY_THEMSELVES = {".git", "__pycache__"}


class Receipt(Versioned, kw_only=True, frozen=True):
    source: str
    commit: str
    size: int


def label_of(recipe: Recipe) -> str:
    """The readable part of a folder's name."""
    return re.sub(r"[^\w.]+", "-", logins.taken_out_of(recipe.words[0]), flags=re.ASCII)[-40:].strip("-.")


@dataclass(frozen=True)
class Entry:
    path: Path

    @property
    def install(self) -> Path:
        return self.path / "install"

    @property
    def log(self) -> Path:
        return self.path.with_name(f"{self.path.name}.log")

    @property
    def lock(self) -> Path:
        """Shared by those who use the build. Whoever installs or drops it holds it alone."""
        return locks.beside(self.path)

    def receipt(self) -> Receipt | None:
        try:
            return read_record(self.path / _RECEIPT, Receipt)
        except InputError:
            return None

    def is_whole(self, program: str) -> bool:
        """Scratch disks are purged file by file. Where no listing was kept, only `program` can be looked for."""
        if not self.receipt():
            return False
        try:
            names = (self.path / _LISTING).read_bytes().split(b"\0")
        except OSError:
            return any((folder / program).is_file() for folder in (self.install / "bin", self.install))
        root = os.fsencode(self.path) + b"/"
        return all(os.access(root + name, os.F_OK) for name in names)

    def begin(self) -> None:
        self.remove()
        self.path.mkdir(parents=True)
        (self.path / _MARK).write_text(self.path.name)

    def finish(self, source: str, commit: str) -> None:
        names = [os.fsencode(path.relative_to(self.path)) for path in _lasting_files(self.path)]
        write_atomically(self.path / _LISTING, b"\0".join(names))
        write_record(self.path / _RECEIPT, Receipt(source=source, commit=commit, size=_size(self.path)))

    def note_use(self) -> None:
        with suppress(OSError):  # another user's
            os.utime(self.path / _RECEIPT)

    def last_use(self) -> float:
        try:
            return (self.path / _RECEIPT).stat().st_mtime
        except OSError:
            return 0

    def remove(self) -> None:
        with suppress(OSError):
            (self.path / _RECEIPT).unlink()
        shutil.rmtree(self.path, ignore_errors=True)

    def is_ours(self) -> bool:
        if self.path.is_symlink() or not re.search(r"-[0-9a-f]{12}$", self.path.name):
            return False
        with suppress(OSError):
            return (self.path / _MARK).read_bytes() == os.fsencode(self.path.name)
        with suppress(InputError):
            receipt = self.receipt()
            if recipe := recipe_in(receipt.source if receipt else None):
                return self.path.name.rpartition("-")[0] == label_of(recipe)
        return False


def _size(folder: Path) -> int:
    return sum(Path(parent, name).lstat().st_size for parent, _, names in os.walk(folder) for name in names)


def _lasting_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = set(folders) - _CHANGE_BY_THEMSELVES
        paths = (Path(parent, name) for name in names)
        yield from (path for path in paths if os.access(path, os.F_OK))


def make_room(cache: Path) -> None:
    """Drops what a killed install left, and then the builds that were used longest ago, down to the limit."""
    ours = [entry for entry in map(Entry, cache.iterdir()) if entry.is_ours()]
    receipts = {entry: entry.receipt() for entry in sorted(ours, key=Entry.last_use)}
    excess = sum(receipt.size for receipt in receipts.values() if receipt) - site.builds_limit()
    for entry, receipt in receipts.items():
        if receipt is None:
            _drop_if_unused(entry, receipt)
        elif (excess > 0 or _holds_a_password(receipt)) and _drop_if_unused(entry, receipt):
            excess -= receipt.size


def _holds_a_password(receipt: Receipt) -> bool:
    """A clone that was made from such an address has it in its .git/config."""
    return receipt.source.startswith("git:") and f"{HIDDEN}@" in receipt.source.split()[0]


def _drop_if_unused(entry: Entry, seen: Receipt | None) -> bool:
    try:
        lock = locks.try_lock(entry.lock)
    except OSError:
        return False
    if lock is None:
        return False
    try:
        if entry.receipt() != seen:  # another job has installed it since
            return False
        entry.remove()
        with suppress(OSError):
            entry.log.unlink()
    finally:
        os.close(lock)
    return True
