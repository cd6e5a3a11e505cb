"""Lets Ctrl-C, SIGTERM and SIGHUP end a run through its own cleaning up, and sees that it does end."""

import asyncio
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# Longer than an engine is given to stop. If this cuts a wait short, the warden still ends what was waited for.
REPEAT_SECONDS = 30


@contextmanager
def as_interruptions() -> Iterator[None]:
    def interrupt(number: int, _: object) -> None:
        # Once may not do: Python drops an interruption that lands in a finaliser, and one that lands
        # just after a library has taken a lock leaves the cleaning up waiting for that lock.
        signal.signal(number, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, signal.default_int_handler))
        stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        signal.setitimer(signal.ITIMER_REAL, REPEAT_SECONDS, REPEAT_SECONDS)
        _raise_between_callbacks()

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # One that is ignored, as under nohup, stays so.
            is_untouched = signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
            if is_untouched and threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def _raise_between_callbacks() -> None:
    """Inside one, uvloop and httptools take it for the fault of a single connection, and the load goes on."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise KeyboardInterrupt from None
    loop.call_soon_threadsafe(signal.default_int_handler, signal.SIGINT, None)
