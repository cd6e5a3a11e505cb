"""Runs a job, in this process or spread over several."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from queue import Empty, SimpleQueue
from typing import IO

import msgspec

from tunegate.errors import InputError
from tunegate.load.capacity import find_capacity
from tunegate.load.job import Job, Result
from tunegate.load.sender import WarmupError, send
from tunegate.load.summary import summarise
from tunegate.load.worker import Message
from tunegate.model.records import Measurement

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
) -> Measurement:
    """`isolated` keeps this process's threads out of the timed path, and lets `progress` raise to abort."""
    start_once = cache(on_start)

    def load(job: Job) -> list[Result]:
        shards = max(1, min(processes or _usual_processes(job), job.streams))
        if shards == 1 and not isolated:
            return [send(job, start_once, progress)]
        return _spread(job, shards, start_once, progress)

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


def _relay(shard: int, lines: IO[bytes], inbox: "SimpleQueue[tuple[int, Message]]") -> None:
    for line in lines:
        if not line.endswith(b"\n"):
            break
        try:
            message = msgspec.json.decode(line, type=Message)
        except (msgspec.DecodeError, UnicodeError) as error:
            message = Message(error=f"A load process wrote {line[:80]!r}, which is no message: {error}.")
        inbox.put((shard, message))
        if message.result or message.error:
            return
    inbox.put((shard, Message(error="A load process died.")))


def _spread(job: Job, shards: int, on_start: Callable[[], None], progress: Callable[[int], None]) -> list[Result]:
    inbox: SimpleQueue[tuple[int, Message]] = SimpleQueue()
    with ExitStack() as stack:
        pipes = []
        for shard in range(shards):
            command = [sys.executable, "-P", "-m", "tunegate.load.worker"]
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
            stack.enter_context(worker)
            relay = threading.Thread(target=_relay, args=(shard, worker.stdout, inbox), daemon=True)
            relay.start()
            stack.callback(relay.join)
            stack.callback(worker.kill)
            assert worker.stdin
            pipes.append(worker.stdin)
            share = msgspec.structs.replace(job, shard=shard, shards=shards)
            worker.stdin.write(msgspec.json.encode(share) + b"\n")
            worker.stdin.flush()
        results: list[Result] = []
        ready, completed = 0, [0] * shards
        while len(results) < shards:
            progress(sum(completed))
            try:
                shard, message = inbox.get(timeout=0.5)
            except Empty:
                continue
            if message.warmup_error:
                raise WarmupError(message.warmup_error)
            if message.error:
                raise InputError(message.error)
            if message.result:
                results.append(message.result)
            elif message.ready and (ready := ready + 1) == shards:
                on_start()
                for pipe in pipes:
                    pipe.write(b"\n")
                    pipe.flush()
            elif ready == shards:
                completed[shard] = message.completed
        return results
