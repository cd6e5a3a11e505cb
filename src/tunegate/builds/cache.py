"""The cache of installed builds. Past its limit, it drops those that were used longest ago."""

import hashlib
import os
import random
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tunegate.builds import git, limits
from tunegate.builds.entries import Entry, label_of, make_room
from tunegate.builds.files import files_of_build
from tunegate.builds.installers import CHECKOUT, install
from tunegate.errors import InputError, StorageError, TunegateError
from tunegate.model.builds import Recipe
from tunegate.system import locks, site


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


def _entry(recipe: Recipe) -> Entry:
    recipe = anchored(recipe)
    identity = hashlib.sha256(os.fsencode(str(recipe)))
    # An edit to a file that its words name makes another build.
    for file in files_of_build(recipe):
        identity.update(file.digest.encode())
    return Entry(site.cache() / "builds" / f"{label_of(recipe)}-{identity.hexdigest()[:12]}")


def folder_of(recipe: Recipe) -> Path:
    return _entry(recipe).install


def checkout_of(recipe: Recipe) -> Path:
    return folder_of(recipe).with_name(CHECKOUT)


def is_installed(recipe: Recipe, program: str) -> bool:
    """Whether it is there, and has lost no file. `program` is the name of the one that will be run."""
    return _entry(recipe).is_whole(program)


def commit_of(recipe: Recipe) -> str:
    receipt = _entry(recipe).receipt()
    return receipt.commit if receipt else ""


@contextmanager
def in_use(recipe: Recipe, program: str, say: Callable[[str], None]) -> Iterator[bool]:
    """Installs it if need be, and tells whether it did. No process drops it meanwhile."""
    entry, was_installed_now = _entry(recipe), False
    while True:
        with ExitStack() as stack:
            if _take(entry, stack, shared=True) and entry.is_whole(program):
                entry.note_use()
                if was_installed_now:
                    make_room(entry.path.parent)
                yield was_installed_now
                return
        # Not by waiting for the lock: another job may install the build, and then use it for hours.
        with ExitStack() as stack:
            if _take(entry, stack, shared=False):
                if not entry.is_whole(program):
                    _install(anchored(recipe), entry, say)
                    was_installed_now = True
                continue
        say("waiting for another job, which is installing the same build")
        limits.enforce()
        time.sleep(random.uniform(0.05, 0.2))


def _take(entry: Entry, stack: ExitStack, *, shared: bool) -> bool:
    try:
        lock = locks.try_lock(entry.lock, shared=shared)
    except OSError as error:
        if shared:
            return True  # a cache that is read-only here can still be used
        raise StorageError(f"Cannot install into {entry.path}: {error.strerror}. Set TUNEGATE_CACHE.") from error
    if lock is not None:
        stack.callback(os.close, lock)
    return lock is not None


def _install(recipe: Recipe, entry: Entry, say: Callable[[str], None]) -> None:
    def waiting() -> None:
        say("waiting to install, while something is timed or installed")
        limits.enforce()

    name = f"{recipe.kind}:{recipe.words[0]}"
    limits.enforce()
    with locks.installing(waiting), limits.of_one_install():
        say(f"installing {name}")
        try:
            entry.begin()  # the digest in its name shows that whatever is there is an earlier install of this build
            entry.finish(str(recipe), install(recipe, entry.install, entry.log))
        except OSError as error:
            raise StorageError(f"Cannot install into {entry.path}: {error.strerror}.") from error
        except StorageError:
            raise
        except InputError as error:
            raise InputError(f"{name} did not install. {error}") from error
        finally:
            if not entry.receipt():
                entry.remove()


def make_once(path: Path, make: Callable[[Path], None]) -> None:
    """`make` writes a file or a folder under another name. So the one at `path` is either whole or absent."""
    if path.exists():
        return
    drafts = path.with_name(f".{path.name}.tunegate-draft")
    with locks.held(locks.beside(path), limits.enforce):
        if path.exists():
            return
        shutil.rmtree(drafts, ignore_errors=True)  # left by a killed set-up
        try:
            drafts.mkdir()
            make(drafts / path.name)
            (drafts / path.name).rename(path)
        except TunegateError:
            raise
        except Exception as error:
            raise TunegateError(f"Could not set up {path}: {error}. Run again to retry.") from error
        finally:
            shutil.rmtree(drafts, ignore_errors=True)
