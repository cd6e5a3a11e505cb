"""Runs a job, in this process or spread over several."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from multiprocessing.connection import Connection, Pipe, wait

import msgspec

from tunegate.errors import InputError, TunegateError
from tunegate.load.capacity import find_capacity
from tunegate.load.job import Exchange, Job, Result, Timing
from tunegate.load.sender import WarmupError, send
from tunegate.load.summary import summarise
from tunegate.model.records import Measurement

_WORKER = [sys.executable, "-P", "-m", "tunegate.load.worker"]
_STREAMS_PER_PROCESS = 1024
# There, the number of requests says little about how many are in flight at once.
_OPEN_LOOP_PROCESSES = 3


def run(
    job: Job,
    *,
    processes: int | None = None,
    on_start: Callable[[], None] = lambda: None,
    progress: Callable[[int], None] = lambda completed: None,
    isolated: bool = False,
    kept: list[Exchange] | None = None,
    timings: list[Timing] | None = None,
) -> Measurement:
    """`isolated` keeps this process's threads out of the timed path, and lets `progress` raise to abort.

    `kept` is filled with the sample of replies, and `timings` with all times. In a search, they are of its last load.
    """
    start_once = cache(on_start)

    def load(job: Job) -> list[Result]:
        shards = max(1, min(processes or _usual_processes(job), job.streams))
        if shards == 1 and not isolated:
            results = [send(job, start_once, progress)]
        else:
            results = _spread(job, shards, start_once, progress)
        if kept is not None:
            kept[:] = [exchange for result in results for exchange in result.kept if not exchange.timing.error]
        if timings is not None:
            timings[:] = [timing for result in results for timing in result.timings]
        return results

    try:
        return find_capacity(job, load) if job.workload.capacity else summarise(job, load(job))
    except WarmupError as error:
        return failure(job.requests, f"a warm-up request failed: {error}")


def failure(requests: int | None, problem: str) -> Measurement:
    """Of a load that could not start."""
    return Measurement(metrics={"completed": 0, "failed": requests or 0}, problems=[problem])


def _usual_processes(job: Job) -> int:
    wanted = -(-job.streams // _STREAMS_PER_PROCESS)
    if job.is_open_loop and not job.workload.max_concurrency:
        wanted = min(wanted, _OPEN_LOOP_PROCESSES)
    # Half the cores at most: the engine may be on this machine.
    return min(len(os.sched_getaffinity(0)) // 2, wanted)


def _spread(job: Job, shards: int, on_start: Callable[[], None], progress: Callable[[int], None]) -> list[Result]:
    with ExitStack() as stack:
        workers = []
        for shard in range(shards):
            ours, theirs = Pipe()
            workers.append(stack.enter_context(ours))
            with theirs:
                process = subprocess.Popen(
                    _WORKER, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            _tell(ours, msgspec.json.encode(msgspec.structs.replace(job, shard=shard, shards=shards)))
        return _results_of(workers, on_start, progress)


def _tell(worker: Connection, message: bytes) -> None:
    with suppress(ConnectionError):  # it has died, which the next read reports
        worker.send_bytes(message)


def _results_of(
    workers: list[Connection], on_start: Callable[[], None], progress: Callable[[int], None]
) -> list[Result]:
    results = []
    unready = set(workers)
    completed: dict[object, int] = {}
    while workers:
        progress(sum(completed.values()))
        for worker in wait(workers, timeout=0.5):
            assert isinstance(worker, Connection)
            try:
                message = worker.recv()
            except (EOFError, OSError) as error:
                raise InputError("A load process died.") from error
            if isinstance(message, TunegateError):
                raise message
            if isinstance(message, bytes):
                results.append(msgspec.json.decode(message, type=Result))
                workers.remove(worker)
            elif message is None:
                unready.remove(worker)
                if not unready:
                    on_start()
                    for each in workers:
                        _tell(each, b"start")
            elif not unready:  # warm-up requests do not count
                completed[worker] = message
    return results
