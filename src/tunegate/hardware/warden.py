"""Stands between tunegate and one engine process, and ends all that the engine started when either goes.

It reads its orders as one JSON line. The end of its input is the signal to stop, which the kernel gives
even when tunegate dies of SIGKILL. It runs as a script, on the standard library alone.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for entry in Path("/proc").iterdir():
        with contextlib.suppress(OSError, ValueError, IndexError):
            pid, parent = int(entry.name), int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(pid)
    found = list(children.get(os.getpid(), []))
    for pid in found:
        found += children.get(pid, [])
    return found


def _signal_all(number: int) -> None:
    for pid in _descendants():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _all_gone_within(seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(0.01)
        except ChildProcessError:
            return True
    return False


def _copy(output: IO[bytes], log: IO[bytes], secrets: list[bytes]) -> None:
    while line := output.readline(2**20):
        for secret in secrets:
            line = line.replace(secret, b"<redacted>")
        with contextlib.suppress(OSError):  # a full disk must not block the engine on its pipe
            log.write(line)


def _clean_up(command: list[str], env: dict[str, str]) -> None:
    if command:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)


def main() -> int:
    orders = json.loads(sys.stdin.buffer.readline())
    libc = ctypes.CDLL(None)
    # Orphans come to this process, so a child that left the engine's session is still found.
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    with Path(orders["log"]).open("wb", buffering=0) as log:
        try:
            engine = subprocess.Popen(
                orders["argv"],
                env=orders["env"],
                stdin=subprocess.PIPE if orders["input"] else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        except OSError as error:
            log.write(f"error: cannot run {orders['argv'][0]}: {error.strerror}\n".encode())
            return 127
        secrets = [os.fsencode(secret) for secret in orders["secrets"]]
        copier = threading.Thread(target=_copy, args=(engine.stdout, log, secrets), daemon=True)
        copier.start()
        if engine.stdin:
            with contextlib.suppress(BrokenPipeError), engine.stdin:
                engine.stdin.write(os.fsencode(orders["input"]))
        while engine.poll() is None and not stop.is_set():
            if select.select([sys.stdin], [], [], 0.05)[0]:
                break
        status = engine.returncode or 0
        # At once: a client that runs as root takes no signal from here, and ends only with its container.
        _clean_up(orders["cleanup"], orders["env"])
        # The engine first: it takes a child that is ended for one that has crashed.
        with contextlib.suppress(PermissionError):
            engine.terminate()
        # It may be between two time slices, and a stopped process cannot act on that signal.
        _signal_all(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            engine.wait(orders["grace"])
        # Again, for a container that was still being made.
        _clean_up(orders["cleanup"], orders["env"])
        _signal_all(signal.SIGTERM)
        if not _all_gone_within(1):
            for _ in range(60):
                _signal_all(signal.SIGKILL)
                if _all_gone_within(1):
                    break
        copier.join(5)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
