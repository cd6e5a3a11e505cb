"""Profiles any program with Linux's `perf`, and writes the samples as a trace that Perfetto and tunegate both read."""

import gzip
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import msgspec

from tunegate.errors import InvalidError
from tunegate.profiles.events import phase_with
from tunegate.system import children

_HERTZ = 1000
_PERIOD = 1e6 / _HERTZ  # microseconds
# cpu-clock works in virtual machines too. The clock is the one by which requests are timed.
_RECORD = ("perf", "record", "-q", "-e", "cpu-clock", "-F", str(_HERTZ), "-k", "CLOCK_MONOTONIC", "--no-buildid")
_SAMPLE = re.compile(r"\s*(?P<thread>\d+)\s+(?P<time>[\d.]+):\s+[0-9a-f]+ (?P<symbol>.*?) \((?P<file>[/\[].*)\)")
_CLONE = re.compile(r"(\.(part|isra|constprop|cold|lto_priv)(\.\d+)?)+$| \[clone .*|@.*")
_SPINS = re.compile(r"lib(g|i)?omp\d*\b|.* (ggml_barrier|ggml_graph_compute_secondary_thread|_*sched_yield)$")
_PATIENCE_SECONDS = 60

Request = tuple[float, float, float]  # when it was sent, got its first token and got its last, in seconds


def obstacle() -> str:
    """Why `perf` cannot record here, with the remedy. Empty if it can."""
    if not shutil.which("perf"):
        return "perf is not installed. Install linux-perf on Debian, or linux-tools-generic on Ubuntu."
    with tempfile.TemporaryDirectory(prefix="tunegate-perf-") as folder:
        try:
            done = children.output([*_RECORD, "-o", f"{folder}/perf.data", "true"], timeout=_PATIENCE_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"perf does not run: {error}."
    if not done.returncode:
        return ""
    return (
        f"perf cannot record ({' '.join(done.stderr.split())[:200]}). As root, run: "
        "sysctl kernel.perf_event_paranoid=1. A container also needs --cap-add PERFMON."
    )


@contextmanager
def recording(pids: Sequence[int], data: Path) -> Iterator[None]:
    log = data.with_suffix(".log")
    command = [*_RECORD, "-p", ",".join(map(str, pids)), "-o", str(data)]
    with children.Child(command, log=log, grace=_PATIENCE_SECONDS) as perf:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (data.exists() and data.stat().st_size) and perf.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        if perf.poll() is not None or not data.exists():
            raise InvalidError(f"perf did not start to record. See {log}")
        yield
        if perf.poll() is not None:
            raise InvalidError(f"perf ended before the load did. See {log}")


def write_trace(data: Path, requests: Sequence[Request], trace: Path) -> None:
    with tempfile.TemporaryFile() as samples, tempfile.TemporaryFile() as errors:
        command = ["perf", "script", "-i", str(data), "-F", "tid,time,ip,sym,dso"]
        with children.Child(command, streams=(samples, errors), grace=1) as perf:
            status = perf.result()
        samples.seek(0)
        errors.seek(0)
        if status:
            raise InvalidError(f"perf cannot read {data}: {errors.read(300).decode(errors='replace')}")
        events = chain(_phases(requests), spans(line.decode(errors="replace") for line in samples))
        draft = trace.with_name("draft")
        with gzip.open(draft, "wb", compresslevel=3) as file:
            for number, event in enumerate(events):
                file.write((b",\n" if number else b'{"traceEvents": [\n') + msgspec.json.encode(event))
            file.write(b"]}")
        draft.replace(trace)


def _event(category: str, name: str, thread: int, start: float, end: float) -> dict[str, Any]:
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread, "ts": start, "dur": end - start}


def _phases(requests: Sequence[Request]) -> Iterator[dict[str, Any]]:
    """The program marks no steps, so the client tells: a request is in prefill until its first token."""
    moments = []
    for sent, first, last in requests:
        moments += [(sent, 1, 0), (first, -1, 1), (last, 0, -1)]
    waiting = writing = 0
    for (start, more_waiting, more_writing), (end, _, _) in pairwise(sorted(moments)):
        waiting, writing = waiting + more_waiting, writing + more_writing
        if end > start and (waiting or writing):
            yield _event("phase", phase_with(prompts=waiting > 0, replies=writing > 0), 0, 1e6 * start, 1e6 * end)


def spans(lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    """A sample stands for the period before it."""
    ends: dict[int, float] = {}  # by thread
    for sample in filter(None, map(_SAMPLE.match, lines)):
        thread, end = int(sample["thread"]), round(1e6 * float(sample["time"]))
        previous, ends[thread] = ends.get(thread, 0), end
        start = previous if end - previous < 1.5 * _PERIOD else end - _PERIOD
        library, name = _names(sample["file"], sample["symbol"])
        category = "spin" if _SPINS.match(f"{library} {name}") else "cpu_op"
        yield _event(category, name, thread, start, end) | {"args": {"library": library}}


def _names(file: str, symbol: str) -> tuple[str, str]:
    """Without what changes from build to build."""
    if file.startswith("[kernel"):
        return "", "the Linux kernel"  # its own functions would not say who called them
    library = re.sub(r"\.so\b.*| \(deleted\)|-\d+\.map", "", file.rpartition("/")[2])
    return library, f"unnamed code in {library}" if symbol == "[unknown]" else _CLONE.sub("", symbol)
