"""The cache of installed builds. Past its limit, it drops those that were used longest ago."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tunegate import locks, site
from tunegate.engines.builds import git
from tunegate.engines.builds.installers import CHECKOUT, install
from tunegate.errors import InputError, StorageError
from tunegate.model.builds import Recipe
from tunegate.versioned import Versioned, read_record, write_record

# Written last, since an environment cannot be made elsewhere and moved. Its time is that of the last use.
_RECEIPT = "installed.json"


class _Receipt(Versioned, kw_only=True, frozen=True):
    source: str
    commit: str
    size: int


def anchored(recipe: Recipe) -> Recipe:
    """So that it means the same from any working folder, and on any day."""
    if recipe.kind != "git":
        return recipe
    repository, _, revision = recipe.words[0].rpartition("@")
    command = [str(Path(word).absolute()) if os.path.isfile(word) else word for word in recipe.words[1:]]  # noqa: PTH113
    repository = git.located(repository)
    return Recipe("git", (f"{repository}@{git.pinned(repository, revision)}", *command))


def build_scripts(recipe: Recipe) -> list[Path]:
    """The files that a commit's build command names."""
    words = recipe.words[1:] if recipe.kind == "git" else ()
    return [Path(word) for word in words if os.path.isfile(word)]  # noqa: PTH113


def _entry(recipe: Recipe) -> Path:
    recipe = anchored(recipe)
    identity = hashlib.sha256(os.fsencode(str(recipe)))
    for word in recipe.words[1:]:
        # An edited build script makes another build.
        with suppress(OSError):
            identity.update(Path(word).read_bytes() if word.startswith("/") else b"")
    name = re.sub(r"[^\w.]+", "-", recipe.words[0], flags=re.ASCII)[-40:].strip("-.")
    return site.cache() / "builds" / f"{name}-{identity.hexdigest()[:12]}"


def folder_of(recipe: Recipe) -> Path:
    return _entry(recipe) / "install"


def checkout_of(recipe: Recipe) -> Path:
    return folder_of(recipe).with_name(CHECKOUT)


def is_installed(recipe: Recipe) -> bool:
    return (_entry(recipe) / _RECEIPT).exists()


def commit_of(recipe: Recipe) -> str:
    return read_record(_entry(recipe) / _RECEIPT, _Receipt).commit


@contextmanager
def in_use(recipe: Recipe, say: Callable[[str], None]) -> Iterator[None]:
    """Installs it if need be. No process drops it meanwhile."""
    entry = _entry(recipe)
    with locks.held(_lock_name(entry), lambda: None, shared=True):
        if not (entry / _RECEIPT).exists():
            with locks.installing(lambda: say("waiting to install, while something is timed or installed")):
                if not (entry / _RECEIPT).exists():
                    say(f"installing {recipe.kind}:{recipe.words[0]}")
                    _install(anchored(recipe), entry)
        with suppress(PermissionError):  # another user's
            os.utime(entry / _RECEIPT)
        yield


def _lock_name(entry: Path) -> str:
    return f"build-{entry.name}"


def _install(recipe: Recipe, entry: Path) -> None:
    try:
        shutil.rmtree(entry, ignore_errors=True)  # left by a killed install
        entry.mkdir(parents=True)
        commit = install(recipe, entry / "install", entry.with_name(f"{entry.name}.log"))
        write_record(entry / _RECEIPT, _Receipt(source=str(recipe), commit=commit, size=_size(entry)))
    except OSError as error:
        raise StorageError(f"Cannot install into {entry}: {error.strerror}.") from error
    except StorageError:
        raise
    except InputError as error:
        raise InputError(f"{recipe.kind}:{recipe.words[0]} did not install. {error}") from error
    finally:
        if not (entry / _RECEIPT).exists():
            shutil.rmtree(entry, ignore_errors=True)
    _make_room(entry.parent)


def _size(folder: Path) -> int:
    return sum(Path(parent, name).lstat().st_size for parent, _, names in os.walk(folder) for name in names)


def _make_room(cache: Path) -> None:
    for entry in cache.iterdir():
        if entry.is_dir() and not (entry / _RECEIPT).exists():
            _drop_if_unused(entry)
    receipts = sorted(cache.glob(f"*/{_RECEIPT}"), key=lambda path: path.stat().st_mtime)
    sizes = {path.parent: read_record(path, _Receipt, "Delete its folder.").size for path in receipts}
    excess = sum(sizes.values()) - site.builds_limit()
    for entry, size in sizes.items():
        if excess > 0 and _drop_if_unused(entry):
            excess -= size


def _drop_if_unused(entry: Path) -> bool:
    if (lock := locks.try_lock(_lock_name(entry))) is None:
        return False
    try:
        (entry / _RECEIPT).unlink(missing_ok=True)
        entry.with_name(f"{entry.name}.log").unlink(missing_ok=True)
        shutil.rmtree(entry, ignore_errors=True)
    finally:
        os.close(lock)
    return True
