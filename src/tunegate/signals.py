"""Lets SIGTERM and SIGHUP end a run as Ctrl-C does, through its own cleaning up."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def as_interruptions() -> Iterator[None]:
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            # One that is ignored, as under nohup, stays so.
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield
