"""Decides when a case's arms are launched. Each launch is made once, and serves every claim."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from filelock import FileLock

from tunegate import accuracy, baselines
from tunegate.accuracy.asker import Asker, digest
from tunegate.cases import Case
from tunegate.engines import engine_named
from tunegate.errors import InputError, InvalidError, OutOfLaunchesError, TunegateError, UnavailableError
from tunegate.experiment.launching import launch_arm
from tunegate.files import shown, write_record
from tunegate.launch import leases
from tunegate.launch.leases import Lease
from tunegate.records import ArmIdentity, Baseline, CaseRecord, Claim, Evaluation, Identity, Launch
from tunegate.runs import Run


@dataclass(frozen=True)
class Context:
    """What the cases of one run share."""

    run: Run
    baselines: Path | None = None
    deadline: float | None = None  # as time.time() counts
    progress: Callable[[str, str], None] = lambda subject, detail: None
    on_claim: Callable[[Claim], None] = lambda claim: None
    # Entered while the set-up shows its own progress bars.
    uncaptured: Callable[[], AbstractContextManager[object]] = field(default=nullcontext)


class Schedule:
    def __init__(self, case: Case, context: Context, needs: Collection[str] | None = None) -> None:
        """`needs` are the workloads and tasks that every launch serves. The default is all."""
        self.case, self.context = case, context
        self.folder = context.run.case(case.name)
        self._needs = {*case.workloads, *(task.name for task in case.tasks)} if needs is None else set(needs)
        self._launches: list[Launch] = []
        self._checked = False
        self._obstacles: dict[tuple[str, str], TunegateError] = {}
        self._tasks: dict[str, Callable[[Asker], Evaluation]] = {}
        self._held = ExitStack()
        self._lease: Lease | None = None

    def check(self) -> None:
        """All that can be known in seconds, before the first launch."""
        if not self._checked:
            self._checked = True
            if self._attempt("hardware", "", self._survey):
                with self.context.uncaptured():
                    self._check_arms_and_tasks()
        for (kind, _), error in self._obstacles.items():
            if kind == "hardware" or (kind == "arm" and not isinstance(error, UnavailableError)):
                raise error

    def require_arms(self) -> None:
        """Raise unless every arm can be launched."""
        self.check()
        for error in self._obstacles.values():
            raise error

    def _attached_only(self) -> bool:
        return all(arm.url for arm in self.case.arms.values())

    def _survey(self) -> None:
        if not self._attached_only():
            leases.survey(self.case.hardware)

    def _check_arms_and_tasks(self) -> None:
        for name, arm in self.case.arms.items():
            self._attempt("arm", name, lambda: None if arm.url else engine_named(arm.engine).prepare(arm))  # noqa: B023
        for task in self.case.tasks:
            if task.name in self._needs:
                self._prepare_task(task.name)

    def _prepare_task(self, name: str) -> None:
        if name not in self._tasks and ("task", name) not in self._obstacles:
            task = next(task for task in self.case.tasks if task.name == name)
            self.context.progress(f"{self.case.name}: loading {name}", "")
            self._attempt("task", name, lambda: self._tasks.update({name: accuracy.prepare(task)}))

    def _attempt(self, kind: str, name: str, action: Callable[[], None]) -> bool:
        try:
            action()
        except TunegateError as error:
            self._obstacles[kind, name] = error
            if kind != "hardware" and isinstance(error, UnavailableError):
                self.context.progress(f"{self.case.name}: {name} cannot run: {error}", "")
        return (kind, name) not in self._obstacles

    def hold(self) -> Lease:
        """Take the case's folder and its hardware, until `release`."""
        self.check()
        if self._lease is None:
            with ExitStack() as stack:
                self.folder.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.folder.path / ".lock"))
                known = self.folder.record() if self.folder.record_path.exists() else None
                lease = Lease([]) if self._attached_only() else self._take_hardware(known)
                stack.callback(lease.release)
                self._describe(lease, known)
                self._launches = self.folder.launches()
                self._lease, self._held = lease, stack.pop_all()
        return self._lease

    def release(self) -> None:
        self._held.close()
        self._lease = None

    def _take_hardware(self, known: CaseRecord | None) -> Lease:
        return leases.lease(
            self.case.hardware,
            known.gpu_uuids if known else (),
            lambda: self.context.progress(f"{self.case.name}: waiting for hardware that is leased", ""),
        )

    def _describe(self, lease: Lease, known: CaseRecord | None) -> None:
        case = self.case
        device, count = lease.device() if lease.nodes else ("attached server", 0)
        engines = {name: engine_named(arm.engine) for name, arm in case.arms.items()}
        arms = {n: ArmIdentity(e.name, e.model_identity(case.arms[n])) for n, e in engines.items()}
        installs = [engine.build_stamp(case.arms[name]) for name, engine in engines.items()]
        self.record = CaseRecord(
            name=case.name,
            hardware=case.hardware,
            identity=Identity(device=device, device_count=count, arms=arms, workloads=dict(case.workloads)),
            fingerprint=digest([case.arms, case.tasks, installs]),
            hosts=[node.name for node in lease.nodes],
            gpu_uuids=[gpu.uuid for gpu in lease.gpus],
            driver=lease.gpus[0].driver if lease.gpus else "",
            knob=case.knob,
        )
        if known is None or not self.folder.launches():
            write_record(self.folder.record_path, self.record)
        elif msgspec.structs.replace(self.record, driver=known.driver) != known:
            raise InputError(
                f"{shown(self.folder.path)} was measured with other arms, builds, workloads or hardware than "
                f"{case.name} has now, so it cannot be resumed. Start a new run."
            )

    def baseline(self) -> Baseline:
        self.hold()
        folder, case = self.context.baselines, self.case
        path = baselines.path_of(folder or Path(), case.hardware.name, case.name)
        refresh = f"tunegate baseline refresh -m {case.hardware.name}"
        if (found := baselines.load(path) if folder else None) is None:
            raise UnavailableError(f"There is no baseline at {shown(path)}. To make one from this run: {refresh}")
        if differences := baselines.mismatches(found, self.record.identity):
            raise UnavailableError(
                f"{shown(path)} is not comparable: {'; '.join(differences)}. Keep this machine's baselines in "
                f"another folder with TUNEGATE_BASELINES, or start afresh with: {refresh} --replace"
            )
        return found

    def made(self, arm: str, part: str | None = None) -> list[Launch]:
        """An arm's launches that served a workload or task, or that failed before they could."""
        return [
            launch
            for launch in self._launches
            if launch.arm == arm
            if part is None or launch.problems or part in launch.measurements or part in launch.evaluations
        ]

    def usable_arms(self) -> list[str]:
        self.check()
        return [name for name in self.case.serving_arms if ("arm", name) not in self._obstacles]

    def valid(self, arms: Sequence[str], count: int, part: str | None = None) -> list[list[Launch]]:
        """The first `count` launches of each arm, made now if need be. Raises if one is invalid."""
        self.check()
        if part and part not in self.case.workloads:
            self._prepare_task(part)
        for key in (*(("arm", arm) for arm in arms), ("task", part or "")):
            if key in self._obstacles:
                raise self._obstacles[key]
        self.hold()
        self._needs |= {part} if part else set()
        for number in range(1, count + 1):
            # ABBA, so that a machine's drift falls on both arms alike.
            order = [name for name in self.case.arms if name in arms][:: 1 if number % 2 else -1]
            for arm in order:
                if len(self.made(arm, part)) < number:
                    self._start_the_others_once(arm)
                    self.launch(arm)
                _require_valid(self.made(arm, part)[number - 1], part)
                if len(versions := {each.version for each in self.made(arm, part)[:number]}) > 1:
                    raise InvalidError(f"The engine of {arm} changed between launches: {', '.join(sorted(versions))}.")
        return [self.made(arm, part)[:count] for arm in arms]

    def _start_the_others_once(self, arm: str) -> None:
        """An arm that cannot start should show before an hour is spent on the rest."""
        if self.made(arm):
            for other in self.usable_arms():
                if not self.made(other):
                    self.launch(other)

    def launch_each(self, count: int) -> None:
        """Launch every arm `count` times, whether or not a claim is open."""
        self.hold()
        with suppress(OutOfLaunchesError):
            for number in range(1, count + 1):
                for arm in self.usable_arms()[:: 1 if number % 2 else -1]:
                    made = self.made(arm)
                    if len(made) < number and not any(each.all_problems() or each.attached for each in made):
                        self.launch(arm)

    def launch(self, arm: str) -> Launch:
        lease, case, earlier = self.hold(), self.case, self.made(arm)
        if case.arms[arm].url and earlier:
            raise OutOfLaunchesError(f"{arm} is an attached server, and so counts as one launch only.")
        if (deadline := self.context.deadline) is not None:
            # A first launch may have answered questions, which later ones do not.
            expected = earlier[-1].seconds if earlier else 0
            if time.time() + expected >= deadline:
                raise OutOfLaunchesError("The time budget is spent.")
        lease.check_idle()
        answered = {task for launch in earlier for task in launch.evaluations}
        tasks = {name: task for name, task in self._tasks.items() if name not in answered}
        workloads = [name for name in case.workloads if name in self._needs]
        subject = f"{case.name}: {arm} #{self.folder.next_index(arm)}"
        launch = launch_arm(
            case, arm, workloads, tasks, lease, self.folder, lambda text: self.context.progress(subject, text)
        )
        self.folder.add(launch)
        self._launches.append(launch)
        return launch


def _require_valid(launch: Launch, part: str | None) -> None:
    found = launch.measurements.get(part or "") or launch.evaluations.get(part or "")
    if problems := [*launch.problems, *(found.problems if found else ())]:
        raise InvalidError(f"Launch {launch.index} of {launch.arm} is invalid: {'; '.join(problems)}")
