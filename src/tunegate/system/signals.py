"""Lets Ctrl-C, SIGTERM and SIGHUP end a run through its own cleaning up, and sees that it does end."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from tunegate.system import children

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

REPEAT_SECONDS = 30

_loops: "list[AbstractEventLoop]" = []


@contextmanager
def as_interruptions(*numbers: signal.Signals) -> Iterator[None]:
    """Each of these signals raises KeyboardInterrupt, and it is raised again until the block has ended.

    Once may not do: Python drops one that lands in a finaliser, and one that lands just after a library
    has taken a lock leaves the cleaning up waiting for that lock.
    """
    has_arrived = False

    def interrupt(*_: object) -> None:
        __tracebackhide__ = True  # so that pytest names the line that was interrupted
        nonlocal has_arrived
        if not has_arrived:
            has_arrived = True
            stack.enter_context(_handling(signal.SIGALRM, _repeat))
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, REPEAT_SECONDS, REPEAT_SECONDS)
            if _loops:
                _loops[-1].call_soon_threadsafe(signal.default_int_handler, signal.SIGINT, None)
                return
        raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in numbers:
            # One that is ignored, as under nohup, stays so.
            is_untouched = signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
            if is_untouched and threading.current_thread() is threading.main_thread():
                stack.enter_context(_handling(number, interrupt))
        yield
    if has_arrived:
        raise KeyboardInterrupt


@contextmanager
def between_callbacks(loop: "AbstractEventLoop") -> Iterator[None]:
    """Inside a callback, uvloop and httptools take an interruption for one connection's fault, and go on."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            _loops.append(loop)
            stack.callback(_loops.pop)
        yield


def _repeat(*_: object) -> None:
    if not children.are_ending():
        raise KeyboardInterrupt


@contextmanager
def _handling(number: signal.Signals, handler: Callable[..., None]) -> Iterator[None]:
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        # pytest-timeout may have put its own away meanwhile.
        if signal.getsignal(number) is handler:
            signal.signal(number, before)
