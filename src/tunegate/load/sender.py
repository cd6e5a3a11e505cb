"""One process's share of a job: warm-up, connections, the timed requests, and a watch on its own lag."""

import asyncio
import gc
import math
import resource
import ssl
from collections.abc import Callable, Iterable, Iterator
from time import monotonic, process_time
from urllib.parse import urlsplit

import uvloop

from tunegate.errors import InputError, InvalidError
from tunegate.load.checks import remedy
from tunegate.load.connection import Backlog, Connection
from tunegate.load.gaps import GapCounter
from tunegate.load.job import Exchange, Job, Reply, Result, Timing
from tunegate.load.keeping import Keeper
from tunegate.load.messages import Conversation, Framing
from tunegate.load.stream import StreamReader
from tunegate.load.traffic import Schedule
from tunegate.load.traffic.base import Session
from tunegate.system import signals
from tunegate.system.clocks import ArmClock

_TICK = 0.01
_CONNECT_SECONDS = 30
_SPARE_FILES = 64
_CHECK_SECONDS = 0.5
# A request's connection and body are made this long before its time, so that a burst leaves together.
_LEAD_SECONDS = 0.1


def send(job: Job, wait_for_start: Callable[[], None], progress: Callable[[int], None]) -> Result:
    async def run(schedule: Schedule) -> Result:
        with signals.between_callbacks(asyncio.get_running_loop()):
            return await _run(job, schedule, wait_for_start, progress)

    _allow_open_files(job)
    collecting = gc.isenabled()
    gc.disable()
    try:
        return uvloop.run(run(Schedule(job)))
    finally:
        if collecting:
            gc.enable()


def _allow_open_files(job: Job) -> None:
    needed = -(-job.streams // job.shards) + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > hard and (job.workload.max_concurrency or not job.is_open_loop):
        raise InputError(
            f"{job.streams} streams need {needed} open files, and the hard limit is {hard}. "
            "Raise it (ulimit -n), lower the concurrency, or use more processes."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(needed, hard)), hard))


async def _run(
    job: Job, schedule: Schedule, wait_for_start: Callable[[], None], progress: Callable[[int], None]
) -> Result:
    sender = _Sender(job)
    watch = asyncio.create_task(sender.watch(progress))
    if job.shard == 0 and schedule.warmup:
        await sender.send_in_turn(schedule.warmup, min(job.streams, len(schedule.warmup)))
        for timing in sender.timings:
            if timing.error:  # the timed requests would only fail in the same way
                raise WarmupError(timing.error + remedy(job, timing.error, timing.status))
    streams = len(range(job.shard, job.streams, job.shards))
    await sender.connect_ahead(1 if job.is_open_loop else streams)
    wait_for_start()
    await asyncio.sleep(0.001)  # to notice connections that the server has closed meanwhile
    sender.reset(job.sample_seed)
    started, real_start, cpu = sender.now() + sender.lead, monotonic(), process_time()
    sender.deadline = started + (job.workload.duration or math.inf)
    if job.is_open_loop:
        await sender.send_on_time(schedule.timed, streams, started)
    else:
        await sender.send_in_turn(schedule.timed, streams)
    elapsed = monotonic() - real_start
    sender.note_lag()
    watch.cancel()
    return Result(
        timings=sender.timings,
        started=started,
        cpu_share=(process_time() - cpu) / elapsed,
        gaps=sender.gaps.counts(),
        kept=sender.keeper.kept(),
        mean_lag=sender.squared_lag / 2 / elapsed,
        worst_lag=sender.worst_lag,
    )


class WarmupError(InvalidError):
    """A warm-up request failed."""


class _Sender:
    def __init__(self, job: Job) -> None:
        url = urlsplit(job.url)
        self._job, self._framing = job, Framing(job)
        self._clock = ArmClock(job.clock) if job.clock else None
        # Requests run on this clock. The watch on this process's own lag runs on the machine's.
        self.now = self._clock.now if self._clock else monotonic
        self._address = (url.hostname or "", url.port or (443 if url.scheme == "https" else 80))
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        # Under a limit on concurrency, a request made early would take another's place.
        self.lead = _LEAD_SECONDS if job.is_open_loop and not job.workload.max_concurrency else 0
        self.deadline = math.inf
        self._backlog = Backlog()
        self._spare: list[Connection] = []
        self._open: set[Connection] = set()
        self._given_up = ""
        self.reset(None)

    def reset(self, sample_seed: int | None) -> None:
        self.timings: list[Timing] = []
        self.gaps, self.keeper = GapCounter(), Keeper(sample_seed)
        self.squared_lag = self.worst_lag = 0.0
        self._last_progress = self.now()
        self._due = monotonic() + _TICK

    async def connect_ahead(self, count: int) -> None:
        async def some(count: int) -> None:
            for _ in range(count):
                self._spare.append(await self._connect())

        # A few at a time, or a short listen queue drops them. One that fails is tried again when it is due.
        await asyncio.gather(*(some(len(range(i, count, 16))) for i in range(16)), return_exceptions=True)

    async def send_in_turn(self, sessions: Iterable[Session], streams: int) -> None:
        async def one_after_another(queue: Iterator[Session]) -> None:
            for session in queue:
                ran_out_of_time = await self._converse(session, None)
                if ran_out_of_time or self.now() >= self.deadline:
                    return
                # With no count, a server that has failed would be asked again and again.
                if self._job.requests is None and self.timings[-1].error:
                    return

        queue = iter(sessions)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(streams):
                tasks.create_task(one_after_another(queue))

    async def send_on_time(self, sessions: Iterable[Session], streams: int, start: float) -> None:
        """Each session waits for its moment, and is timed from it."""
        free = asyncio.Semaphore(streams)
        async with asyncio.TaskGroup() as tasks:
            for session in sessions:
                await self._sleep_until(start + session.at - self.lead)
                await free.acquire()
                task = tasks.create_task(self._converse(session, start + session.at))
                task.add_done_callback(lambda _: free.release())

    async def _sleep_until(self, moment: float) -> None:
        # uvloop's timers count whole milliseconds and may fire early.
        while (wait := moment - self.now()) > 0 and not self._given_up:
            await asyncio.sleep(min(max(wait, 0.001), _CHECK_SECONDS))

    async def watch(self, progress: Callable[[int], None]) -> None:
        checked = monotonic()
        while True:
            await asyncio.sleep(_TICK)
            self.note_lag()
            if monotonic() - checked > _CHECK_SECONDS:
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
        for connection in self._open:
            connection.take_counted()
            self._last_progress = max(self._last_progress, connection.reader.timing.last_token or 0)
        for connection in self._open:
            timing = connection.reader.timing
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
        if self._clock:
            self._clock.note_in_flight(len(self._open), self._job.shard)

    async def _converse(self, session: Session, due: float | None) -> bool:
        """Whether the deadline came before a later turn."""
        conversation = Conversation(self._framing)
        for turn in range(len(session.requests)):
            later = session.requests[turn + 1 :]
            reader = await self._exchange(conversation, session, turn, due)
            timing, reply = reader.timing, reader.reply
            self.timings.append(timing)
            if timing.error:
                error = self._given_up or "not sent, because an earlier turn had failed"
                self.timings += [Timing(unsent.input_len, unsent.output_len, error=error) for unsent in later]
                break
            if not later or reply is None:
                break
            think_time = self._job.workload.think_time
            if self.now() + think_time >= self.deadline:
                return True
            conversation.hear(timing, reply)
            due = timing.ended + think_time if think_time else None
            await self._sleep_until((due or 0) - _LEAD_SECONDS)
        return False

    def _prepare(self, conversation: Conversation, session: Session, turn: int) -> tuple[bytes, StreamReader]:
        request, goes_on = session.requests[turn], turn + 1 < len(session.requests)
        message, prompt, timing = conversation.ask(request, goes_on=goes_on)
        reply = Reply()
        if is_kept := self.keeper.wants(session.number, turn, timing):
            is_chat = self._job.endpoint == "chat"
            exchange = Exchange(
                session=session.number,
                turn=turn,
                fields={**(request.fields or {}), **self._job.workload.extra_body},
                prompt=b"[%b]" % prompt if is_chat else prompt,
                is_chat=is_chat,
                timing=timing,
                reply=reply,
            )
            self.keeper.keep(exchange)
        return message, StreamReader(timing, reply if goes_on or is_kept else None)

    async def _exchange(
        self, conversation: Conversation, session: Session, turn: int, due: float | None
    ) -> StreamReader:
        message, reader = self._prepare(conversation, session, turn)
        timing = reader.timing
        try:
            connection = self._spare.pop() if self._spare else None
            if due is not None and not self._given_up:
                connection = connection or await self._connect()
                await self._sleep_until(due)
            if (connection is None or connection.closed) and not self._given_up:
                connection = await self._connect()
        except OSError as error:
            timing.error = f"cannot connect to {self._job.url}: {error.strerror or 'timed out'}"
            if isinstance(error, TimeoutError):
                self._given_up = timing.error
            return reader
        if self._given_up or connection is None:
            timing.error = self._given_up
            if connection:
                connection.close()
            return reader
        timing.sent = self.now() if due is None else due
        ended = connection.send(message, reader)
        if due is not None and self.lead:
            timing.send_delay = self.now() - due
        self._open.add(connection)
        self._note_in_flight()
        del message  # a long prompt is not held while its reply streams
        await ended
        self._open.remove(connection)
        self._note_in_flight()
        self._last_progress = max(self._last_progress, timing.last_token or 0)
        if not timing.error:
            self.gaps.add(reader.stamps)
        return reader
