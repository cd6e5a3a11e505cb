"""Runs parts of a block, or several blocks, side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from threading import Event


class Cancelled(BaseException):
    """Another thread has failed or was interrupted, so this one must clean up and end."""


def side_by_side(actions: Sequence[Callable[[], None]], cancelled: Event) -> None:
    """Raises the first error, once every action has ended. The actions must watch `cancelled`."""
    if len(actions) == 1:
        actions[0]()
        return
    with ThreadPoolExecutor(len(actions)) as pool:
        try:
            futures = [pool.submit(action) for action in actions]
            # With a timeout, because a signal may go to another thread and would not wake this one.
            while not all(future.done() for future in futures):
                for future in wait(futures, 0.2, FIRST_EXCEPTION).done:
                    future.result()
            for future in futures:
                future.result()
        except BaseException:
            cancelled.set()
            raise
