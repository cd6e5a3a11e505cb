"""One process's share of a job: warm-up, connections, the timed requests, and a watch on its own lag."""

import asyncio
import gc
import resource
import ssl
from collections.abc import Callable, Iterator
from time import monotonic, process_time
from urllib.parse import quote, urlsplit

import uvloop

from tunegate.clocks import ArmClock
from tunegate.errors import InputError, InvalidError
from tunegate.load.connection import Backlog, Connection
from tunegate.load.job import Job, Result, Timing
from tunegate.load.prompts import Request, Requests
from tunegate.load.stream import StreamReader

_TICK = 0.01
_CONNECT_SECONDS = 30
_SPARE_FILES = 64


def send(job: Job, wait_for_start: Callable[[], None], progress: Callable[[int], None]) -> Result:
    requests = Requests(job)
    _allow_open_files(job)
    collecting = gc.isenabled()
    gc.disable()
    try:
        return uvloop.run(_run(job, requests, wait_for_start, progress))
    finally:
        if collecting:
            gc.enable()


def _allow_open_files(job: Job) -> None:
    needed = -(-job.streams // job.shards) + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    open_loop = job.workload.request_rate and not job.workload.max_concurrency
    if needed > hard and not open_loop:
        raise InputError(
            f"{job.streams} streams need {needed} open files, and the hard limit is {hard}. "
            "Raise it (ulimit -n), lower the concurrency, or use more processes."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(needed, hard)), hard))


async def _run(
    job: Job, requests: Requests, wait_for_start: Callable[[], None], progress: Callable[[int], None]
) -> Result:
    sender = _Sender(job, requests)
    watch = asyncio.create_task(sender.watch(progress))
    if job.shard == 0 and requests.warmup:
        await sender.send_all(requests.warmup, job.streams)
        if error := next((timing.error for timing in sender.timings if timing.error), None):
            # The timed requests would only fail in the same way.
            raise WarmupError(error)
    streams = len(range(job.shard, job.streams, job.shards))
    await sender.connect_ahead(1 if job.workload.request_rate else streams)
    wait_for_start()
    await asyncio.sleep(0.001)  # to notice connections that the server has closed meanwhile
    sender.reset()
    started, real_start, cpu = sender.now(), monotonic(), process_time()
    await sender.send_all(requests.timed, streams, started if job.workload.request_rate else None)
    elapsed = monotonic() - real_start
    sender.note_lag()
    watch.cancel()
    return Result(
        timings=sender.timings,
        started=started,
        cpu_share=(process_time() - cpu) / elapsed,
        mean_lag=sender.squared_lag / 2 / elapsed,
        worst_lag=sender.worst_lag,
    )


class WarmupError(InvalidError):
    """A warm-up request failed."""


def _request_head(job: Job) -> bytes:
    """Up to the length of the body."""
    url = urlsplit(job.endpoint_url)
    headers = {
        "Host": url.netloc,
        "Content-Type": "application/json",
        "Accept": "text/event-stream",
        "Accept-Encoding": "identity",
    }
    if job.api_key:
        headers["Authorization"] = f"Bearer {job.api_key}"
    headers |= {name.title(): value for name, value in job.headers.items()}
    lines = [f"POST {quote(url.path, safe='/%')} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "Content-Length: "]).encode()


class _Sender:
    def __init__(self, job: Job, requests: Requests) -> None:
        url = urlsplit(job.url)
        self._job, self._requests = job, requests
        self._clock = ArmClock(job.clock) if job.clock else None
        # Requests run on this clock. The watch on this process's own lag runs on the machine's.
        self.now = self._clock.now if self._clock else monotonic
        self._address = (url.hostname or "", url.port or (443 if url.scheme == "https" else 80))
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self._headers = _request_head(job)
        self._backlog = Backlog()
        self._spare: list[Connection] = []
        self._open: set[Connection] = set()
        self._given_up = ""
        self.reset()

    def reset(self) -> None:
        self.timings: list[Timing] = []
        self.squared_lag = self.worst_lag = 0.0
        self._last_progress = self.now()
        self._due = monotonic() + _TICK

    async def connect_ahead(self, count: int) -> None:
        async def some(count: int) -> None:
            for _ in range(count):
                self._spare.append(await self._connect())

        # A few at a time, or a short listen queue drops them. One that fails is tried again when it is due.
        await asyncio.gather(*(some(len(range(i, count, 16))) for i in range(16)), return_exceptions=True)

    async def send_all(self, requests: list[Request], streams: int, start: float | None = None) -> None:
        """With `start`, each request waits for its moment and is timed from it."""

        async def one_after_another(queue: Iterator[Request]) -> None:
            for request in queue:
                await self._exchange(request, None)

        async with asyncio.TaskGroup() as tasks:
            if start is None:
                queue = iter(requests)
                for _ in range(min(streams, len(requests))):
                    tasks.create_task(one_after_another(queue))
                return
            free = asyncio.Semaphore(streams)
            for request in requests:
                # uvloop's timers count whole milliseconds and may fire early.
                while (wait := start + request.at - self.now()) > 0 and not self._given_up:
                    await asyncio.sleep(max(wait, 0.001))
                await free.acquire()
                task = tasks.create_task(self._exchange(request, start + request.at))
                task.add_done_callback(lambda _: free.release())

    async def watch(self, progress: Callable[[int], None]) -> None:
        checked = monotonic()
        while True:
            await asyncio.sleep(_TICK)
            self.note_lag()
            if monotonic() - checked > 0.5:
                checked = monotonic()
                self._end_stalled(self.now())
                progress(len(self.timings))

    def note_lag(self) -> None:
        now = monotonic()
        lag = max(0, now - self._due)
        self._due = now + _TICK
        # A byte that arrives during a lag waits half of it, and its chance of doing so grows with the lag.
        self.squared_lag += lag * lag
        self.worst_lag = max(self.worst_lag, lag)

    def _end_stalled(self, now: float) -> None:
        limit = self._job.stall_seconds
        timings = {connection: connection.reader.timing for connection in self._open}
        self._last_progress = max([self._last_progress, *(t.last_token or 0 for t in timings.values())])
        for connection, timing in timings.items():
            # A request that is still queued in the engine has not stalled while others advance.
            if now - (timing.last_token or max(timing.sent, self._last_progress)) > limit:
                connection.fail(f"stalled: no token for {limit:g} s")
                if now - self._last_progress > limit:
                    self._given_up = "not sent, because the server had stalled"

    async def _connect(self) -> Connection:
        loop, deadline = asyncio.get_running_loop(), self.now() + _CONNECT_SECONDS

        timer: asyncio.TimerHandle

        def check_deadline() -> None:
            nonlocal timer
            if (left := deadline - self.now()) > 0:
                timer = loop.call_later(max(left, _TICK), check_deadline)
            else:
                timeout.reschedule(loop.time())

        async with asyncio.timeout(None) as timeout:
            timer = loop.call_later(_CONNECT_SECONDS, check_deadline)
            try:
                _, connection = await loop.create_connection(
                    lambda: Connection(self._backlog, self.now), *self._address, ssl=self._tls
                )
            finally:
                timer.cancel()
        return connection

    def _note_in_flight(self) -> None:
        if self._clock and self._job.shard == 0:
            self._clock.note_in_flight(len(self._open))

    async def _exchange(self, request: Request, due: float | None) -> None:
        timing = Timing(request.input_len, request.output_len, error=self._given_up)
        try:
            if not self._given_up:
                connection = self._spare.pop() if self._spare else None
                if connection is None or connection.closed:
                    connection = await self._connect()
                await self._on(connection, request, timing, due)
        except OSError as error:
            timing.error = f"cannot connect to {self._job.url}: {error.strerror or 'timed out'}"
            if isinstance(error, TimeoutError):
                self._given_up = timing.error
        self.timings.append(timing)

    async def _on(self, connection: Connection, request: Request, timing: Timing, due: float | None) -> None:
        body = self._requests.body(request)
        message = b"%b%d\r\n\r\n%b" % (self._headers, len(body), body)
        timing.sent = self.now() if due is None else due
        ended = connection.send(message, StreamReader(timing))
        del body, message
        self._open.add(connection)
        self._note_in_flight()
        await ended
        self._open.remove(connection)
        self._note_in_flight()
        self._last_progress = max(self._last_progress, timing.last_token or 0)
