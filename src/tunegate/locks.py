"""Locks between all tunegate processes of a machine. The kernel frees one when its holder dies."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from tunegate import site


def try_lock(name: str, *, shared: bool = False) -> int | None:
    folder = site.locks()
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    path = folder / f"{name}.lock"
    # Created apart from opening, because O_CREAT is refused on another user's file in a shared folder.
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(file)
        return None
    return file


@contextmanager
def held(name: str, waiting: Callable[[], None], *, shared: bool = False) -> Iterator[None]:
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
