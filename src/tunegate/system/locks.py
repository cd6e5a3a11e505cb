"""Locks between tunegate processes: by name for a machine, or by path for a folder that machines share.

The kernel frees one when its holder dies.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tunegate.system import site


def beside(folder: Path) -> Path:
    """The lock for a folder. It is never deleted, or two processes could each hold a file of that name."""
    return folder.with_name(f".{folder.name}.tunegate-lock")


def try_lock(name: str | Path, *, shared: bool = False) -> int | None:
    file = _open(name if isinstance(name, Path) else _of_this_machine(name))
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        os.close(file)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return file


def _of_this_machine(name: str) -> Path:
    folder = site.locks()
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder / f"{name}.lock"


def _open(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Created apart from opening, because O_CREAT is refused on another user's file in a shared folder.
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o664)
    try:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)  # NFS gives an exclusive lock only to a writer
    except OSError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)


@contextmanager
def held(name: str | Path, waiting: Callable[[], None], *, shared: bool = False) -> Iterator[None]:
    while (file := try_lock(name, shared=shared)) is None:
        waiting()
        time.sleep(0.1)
    try:
        yield
    finally:
        os.close(file)


@contextmanager
def installing(waiting: Callable[[], None]) -> Iterator[None]:
    """Waits for the blocks that are running. No other starts meanwhile, or the wait might never end."""
    with held("install", waiting), held("timing", waiting):
        yield


@contextmanager
def timing(waiting: Callable[[], None]) -> Iterator[None]:
    """Nothing is installed meanwhile."""
    with ExitStack() as stack:
        with held("install", waiting, shared=True):
            stack.enter_context(held("timing", waiting, shared=True))
        yield
