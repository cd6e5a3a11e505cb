"""One launch, in the steps that a rig puts in order: start an arm, measure its workloads, ask its tasks, stop it."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Barrier, Event
from typing import Self

import httpx
from msgspec.structs import asdict, replace

from tunegate.accuracy.asker import Asker, digest
from tunegate.builds.contents import with_version
from tunegate.builds.isolation import CleanStart
from tunegate.engines import given
from tunegate.errors import CrashError, InputError, InvalidError, LaunchError
from tunegate.experiment import jobs
from tunegate.experiment.deployment import Deployment
from tunegate.experiment.encoding import PromptEncoder
from tunegate.experiment.footprint import footprint
from tunegate.experiment.monitor import Monitor
from tunegate.experiment.readback import Resolved, read_printed, read_served
from tunegate.experiment.rigs.describing import describe_arm
from tunegate.hosts import gpus
from tunegate.hosts.leases import Lease
from tunegate.hosts.pauses import PauseWatch
from tunegate.hosts.slicing import Lane
from tunegate.load import runner
from tunegate.load.context import refuse_too_long
from tunegate.load.job import Job
from tunegate.model.arms import ArmRecord
from tunegate.model.blocks import MAX_GAP_SECONDS, Block
from tunegate.model.builds import Build
from tunegate.model.cases import Case
from tunegate.model.records import Evaluation, Launch, Measurement, RigName, Setback
from tunegate.readers.workloads import Content
from tunegate.store.records import as_stored
from tunegate.store.runs import now
from tunegate.system import redaction

# A pause up to this share of a load's time is lost in the noise.
_HARMLESS_PAUSE = 0.01


@dataclass(frozen=True)
class Stage:
    """What the launches of one block share."""

    case: Case
    block: Block
    lease: Lease
    folder: Path
    tasks: Mapping[str, Callable[[Asker], Evaluation]]
    pauses: PauseWatch
    progress: Callable[[str], None]
    cancelled: Event
    contents: Mapping[str, Content]  # by workload
    started: str = field(default_factory=now)


class Launcher:
    """After a step has failed, the later ones do nothing, and the record has the problem."""

    def __init__(self, stage: Stage, position: int, build: Build | None, clean: CleanStart | None) -> None:
        self._stage, self._position, self._start = stage, position, stage.block.starts[position]
        self.arm = self._start.arm
        self._record = describe_arm(stage.case, self.arm, build)
        self.deployment = Deployment(
            stage.case.arms[self.arm],
            stage.lease,
            stage.folder / f"{self.arm}-{self._start.index}",
            lambda text: stage.progress(f"{self.arm} {text}"),
            stage.cancelled,
            # A server that demands a header demands it of untimed requests too.
            {name: value for load in stage.case.workloads.values() for name, value in load.headers.items()},
            clean,
        )
        self._running = ExitStack()
        self._started, self._since, self._paused_before = "", 0.0, 0.0
        self._resolved = Resolved()
        self._evaluations: dict[str, Evaluation] = {}
        self._gpu_samples: list[gpus.Sample] = []
        self.measurements: dict[str, Measurement] = {}
        self.problems: list[str] = []
        self.setback: Setback | None = None
        self.is_up = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def start(self) -> None:
        # Again, since the launches before it in the block may have taken long.
        self._record = replace(self._record, files=given.named_files(self.deployment.arm))
        with self.step():
            self._stage.lease.check_idle()
        self._started, self._since, self._paused_before = now(), time.monotonic(), self._stage.pauses.total()
        if self.problems:
            return
        deployment, timeout = self.deployment, self._stage.case.ready_timeout
        with self.step():
            if deployment.arm.resolve_only:
                deployment.run_to_end(timeout)
                self._resolved = read_printed(deployment)
            else:
                self._running.enter_context(deployment.serving(timeout))
                self.is_up = True
                self._resolved = read_served(deployment)
            self.problems += self._resolved.problems

    @property
    def can_work(self) -> bool:
        return self.is_up and not self.problems

    @contextmanager
    def step(self) -> Iterator[None]:
        """Turns a failure into a problem of the launch. If the engine has died, that is the problem."""
        try:
            try:
                yield
            except CrashError:
                raise
            except (InvalidError, httpx.HTTPError, json.JSONDecodeError) as error:
                if self.is_up:
                    self.deployment.check_alive_soon()
                if isinstance(error, InvalidError):
                    raise
                raise LaunchError(f"The engine's settings or cache could not be reached: {error}") from error
        except InvalidError as error:
            self.spoil(Setback.CRASH if isinstance(error, CrashError) else None, str(error))

    def spoil(self, setback: Setback | None, problem: str) -> None:
        self.problems.append(problem)
        self.setback = self.setback or setback

    def send(self, job: Job, label: str, lane: Lane | None, on_start: Callable[[], None]) -> Measurement:
        deployment = self.deployment

        def progress(completed: int) -> None:
            deployment.check_alive()
            if lane:
                lane.check_alive()
            deployment.progress(f"{label} {completed}/{job.requests or '?'}")

        job = replace(job, clock=lane.clock.path if lane else None)
        measurement = runner.run(job, on_start=on_start, progress=progress, isolated=True)
        if measurement.problems:
            deployment.check_alive_soon()
        return measurement

    def job(self, name: str) -> Job:
        stage, deployment = self._stage, self.deployment
        salt = jobs.salt_for(stage.case, self.arm, name, stage.started)
        job = jobs.job_for(deployment, stage.case.workloads[name], stage.contents[name], salt)
        return replace(job, marks_prompts=jobs.needs_marks(stage.case))

    def _too_long(self, job: Job) -> Measurement | None:
        try:
            with self.deployment.client() as client:
                self.deployment.watched(lambda: refuse_too_long(job, client))
        except InputError as error:
            return runner.failure(job.requests, str(error))
        return None

    def measure(self, name: str, lane: Lane | None = None, others: Barrier | None = None) -> None:
        """With a lane, on the arm's own clock. The timed requests start when the `others` are ready for theirs."""
        if not self.can_work:
            return
        monitor = Monitor(self.deployment, self._local_gpus(), lane)
        pauses, paused_before = self._stage.pauses, self._stage.pauses.total()

        def on_start() -> None:
            nonlocal paused_before
            if lane and others:
                lane.line_up(others)
            paused_before = pauses.total()
            monitor.start()

        with self.step():
            self.deployment.flush()
            job = self.job(name)
            with monitor.until_done():
                measurement = self._too_long(job) or self.send(job, name, lane, on_start)
            self._gpu_samples += monitor.gpu_samples
            measurement = monitor.added_to(measurement, self._resolved.settings)
            costs = footprint(self.deployment, self._stage.lease, self._gpu_samples)
            self.measurements[name] = replace(measurement, metrics=measurement.metrics | costs)
            if monitor.tenants:
                raise InvalidError(f"A GPU was taken in mid-run: process {min(monitor.tenants)} used it during {name}")
            paused = max(pauses.total() - paused_before, lane.clock.overrun if lane else 0)
            if paused > _HARMLESS_PAUSE * measurement.metrics.get("duration", 0):
                self._spoil_by_pause(paused, f"during {name}")

    def _local_gpus(self) -> list[str]:
        """NVML cannot see those of other nodes."""
        return [gpu.uuid for node in self._stage.lease.nodes if node.here for gpu in node.gpus]

    def evaluate(self) -> None:
        """The last step."""
        for name in self._start.tasks:
            if self.can_work:
                with self.step():
                    self._evaluations[name] = self._ask(name)
        if self.can_work:
            with self.step():
                self.deployment.check_alive()

    def _ask(self, name: str) -> Evaluation:
        deployment = self.deployment

        def progress(done: int, total: int) -> None:
            deployment.check_alive()
            deployment.progress(f"{name} {done}/{total}")

        concurrency = next(task.concurrency for task in self._stage.case.tasks if task.name == name)
        fields = {"model": deployment.model, **deployment.engine.request_fields}
        journal = self._stage.folder / f"{self.arm}.{name}.replies.jsonl"
        respondent = digest(as_stored(self._record))  # without its secrets, which this digest would not guard
        with deployment.client() as client:
            try:
                asker = Asker(client, fields, journal, concurrency, progress, PromptEncoder(deployment), respondent)
                return self._stage.tasks[name](asker)
            except LaunchError:
                raise
            except InvalidError as error:
                deployment.check_alive_soon()
                return Evaluation(protocol="", problems=[str(error)])

    def _spoil_by_pause(self, seconds: float, when: str) -> None:
        self.spoil(Setback.PAUSE, f"tunegate or the machine stood still for {seconds:.1f} s {when}")

    def _check_no_tenant_came(self) -> None:
        try:
            self._stage.lease.check_idle()
        except InvalidError as error:
            self.spoil(None, str(error))

    def _what_ran(self) -> ArmRecord:
        # A file that has changed meanwhile is one that the engine writes.
        afterwards = given.named_files(self.deployment.arm)
        return replace(
            self._record,
            files=[file for file in self._record.files if file in afterwards],
            commands=[member.record() for member in self.deployment.members],
            build=with_version(self._record.build or Build(source=""), self._resolved.version),
            settings=self._resolved.settings,
        )

    def finish(self, rig: RigName, note: str, seconds: float | None = None) -> Launch:
        """Stops the engine. `seconds` is the launch's share of time that it spent together with others."""
        self._running.close()
        if self.can_work:
            self._check_no_tenant_came()
        paused = self._stage.pauses.total() - self._paused_before
        # A pause can run out a timeout, and a long one parts a launch from the rest of its block.
        if not self.setback and ((paused and self.problems) or (paused > MAX_GAP_SECONDS and rig == "turns")):
            self._spoil_by_pause(paused, "during the launch")
        deployment, block = self.deployment, self._stage.block
        return Launch(
            **asdict(self._what_ran()),
            arm=self.arm,
            index=self._start.index,
            block=block.number,
            position=self._position,
            slot=block.slot,
            rig=rig,
            rig_note=note,
            started=self._started,
            seconds=round(time.monotonic() - self._since if seconds is None else seconds, 2),
            attached=bool(deployment.arm.url),
            logs=[member.spec.log.name for member in deployment.members],
            log_gap=deployment.log_gap(),
            hidden_words=redaction.most_everyday_words(),
            gpus=gpus.summarise(self._gpu_samples),
            measurements=self.measurements,
            evaluations=self._evaluations,
            problems=self.problems,
            setback=self.setback,
        )
