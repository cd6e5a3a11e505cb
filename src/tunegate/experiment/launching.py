"""One launch: start an arm, read its settings back, run its workloads and tasks, and stop it."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx
import msgspec

from tunegate.accuracy.asker import Asker
from tunegate.cases import Case
from tunegate.engines.base import flatten, same_value
from tunegate.errors import InvalidError, LaunchError
from tunegate.experiment.deployment import Deployment
from tunegate.experiment.monitor import Monitor, summarise_gpus
from tunegate.launch.leases import Lease
from tunegate.load import runner
from tunegate.load.job import Job
from tunegate.readers.logs import log_lines
from tunegate.records import Evaluation, Launch, Measurement, Settings
from tunegate.redaction import is_secret, redact
from tunegate.runs import CaseFolder, now

Tasks = Mapping[str, Callable[[Asker], Evaluation]]

# Long enough for the kernels that an engine compiles on its first large batch.
_STALL_SECONDS = 600


def launch_arm(
    case: Case,
    name: str,
    workloads: Sequence[str],
    tasks: Tasks,
    lease: Lease,
    folder: CaseFolder,
    progress: Callable[[str], None],
) -> Launch:
    """An engine that fails gives a launch with problems, not an exception."""
    arm, index = case.arms[name], folder.next_index(name)
    started, clock = now(), time.monotonic()
    deployment = Deployment(arm, lease, folder.path / f"{name}-{index}", progress)
    work = _Work(case, deployment, lease)
    try:
        if arm.resolve_only:
            deployment.run_to_end(case.ready_timeout)
            work.read_resolved()
        else:
            with deployment.serving(case.ready_timeout):
                work.on_server(workloads, tasks, folder.path / name)
    except InvalidError as error:
        work.problems.append(str(error))
    launch = Launch(
        arm=name,
        index=index,
        started=started,
        seconds=round(time.monotonic() - clock, 2),
        engine=arm.engine,
        version=work.version,
        install=arm.url or " ".join([*arm.prefix, str(Path(deployment.engine.executable(arm)))]),
        attached=bool(arm.url),
        commands=[member.record() for member in deployment.members],
        logs=[member.spec.log.name for member in deployment.members],
        settings=redact(work.settings),
        gpus=summarise_gpus(work.gpu_samples),
        measurements=work.measurements,
        evaluations=work.evaluations,
        problems=work.problems,
    )
    secrets = [secret for member in deployment.members for secret in member.spec.secrets()]
    secrets += [deployment.api_key] if deployment.api_key else []
    if not secrets:
        return launch
    clean = {field: redact(getattr(launch, field), secrets) for field in ("install", "settings", "problems")}
    return msgspec.structs.replace(launch, **clean)


class _Work:
    def __init__(self, case: Case, deployment: Deployment, lease: Lease) -> None:
        self._case, self._deployment, self._lease = case, deployment, lease
        self._engine = deployment.engine
        self.version = ""
        self.settings: Settings = {}
        self.measurements: dict[str, Measurement] = {}
        self.evaluations: dict[str, Evaluation] = {}
        self.gpu_samples: list[dict[str, Any]] = []
        self.problems: list[str] = []

    def on_server(self, workloads: Sequence[str], tasks: Tasks, journal_stem: Path) -> None:
        try:
            self._read_settings()
            if self.problems:
                return
            for workload in workloads:
                self.measurements[workload] = self._measure(workload)
            for task, evaluate in tasks.items():
                self.evaluations[task] = self._evaluate(task, evaluate, journal_stem)
        except (httpx.HTTPError, json.JSONDecodeError) as error:
            self._check_alive_after_failure()
            raise LaunchError(f"The engine's settings or cache could not be reached: {error}") from error
        if any(part.problems for part in self.measurements.values()):
            self._check_alive_after_failure()
        self._deployment.check_alive()

    def _check_alive_after_failure(self) -> None:
        """A dying engine drops its connections a moment before it exits, and its log has the cause."""
        for _ in range(15):
            self._deployment.check_alive()
            time.sleep(0.1)

    def read_resolved(self) -> None:
        member = self._deployment.members[0]
        log = member.spec.log
        printed = [line.removeprefix("RESOLVED ") for line in log_lines(log) if line.startswith("RESOLVED ")]
        if not printed:
            raise LaunchError(f"The engine printed no resolved arguments in {log}.")
        found = json.loads(printed[-1])
        self.version, self.settings = found["version"], flatten(found["settings"])
        self.problems += self._engine.log_problems(member.arm, log)

    def _read_settings(self) -> None:
        servers = self._deployment.servers()
        for number, (url, member) in enumerate(servers):
            arm, log = (member.arm, member.spec.log) if member else (self._deployment.arm, None)
            with self._deployment.client(url) as client:
                self.version, resolved = self._engine.describe(arm, client, log)
            for name, asked in self._engine.asked(arm.args, arm.env, resolved).items():
                if name.rpartition(".")[2] in arm.adjustable or same_value(asked, resolved.get(name)):
                    continue
                self.problems.append(
                    f"{name} was given as {asked}, but the engine resolved it to {resolved[name]}. "
                    "If that is expected, list it in the arm's `adjustable`"
                    if name in resolved
                    else f"{name} was given, but the engine has no such setting"
                )
            self.problems += self._engine.log_problems(arm, log) if log else []
            given = self._deployment.arm.env
            resolved |= {
                f"env.{name}": value for name, value in given.items() if not (name in resolved or is_secret(name))
            }
            prefix = f"{member.process.role}." if member and number else ""
            self.settings |= {prefix + name: value for name, value in resolved.items()}

    def _measure(self, name: str) -> Measurement:
        deployment, workload = self._deployment, self._case.workloads[name]
        if not deployment.arm.url:
            for url, _ in deployment.servers():
                with deployment.client(url) as client:
                    deployment.watched(lambda: self._engine.flush(client))

        def progress(completed: int) -> None:
            deployment.check_alive()
            deployment.progress(f"{name} {completed}/{workload.num_prompts}")

        job = Job(
            url=deployment.url,
            model=deployment.model,
            workload=workload,
            api_key=deployment.api_key,
            extra_body=self._engine.request_fields | self._engine.load_fields,
            # Someone else's cache is not ours to flush, so such a server gets prompts it has never seen.
            salt=now() if deployment.arm.url else name,
            stall_seconds=_STALL_SECONDS,
        )
        monitor = Monitor(deployment, [gpu.uuid for gpu in self._lease.gpus])
        with monitor.until_done():
            found = runner.run(job, on_start=monitor.start, progress=progress, isolated=True)
        self.gpu_samples += monitor.gpu_samples
        return monitor.added_to(found, self.settings)

    def _evaluate(self, name: str, evaluate: Callable[[Asker], Evaluation], stem: Path) -> Evaluation:
        deployment = self._deployment

        def progress(done: int, total: int) -> None:
            deployment.check_alive()
            deployment.progress(f"{name} {done}/{total}")

        concurrency = next(task.concurrency for task in self._case.tasks if task.name == name)
        fields = {"model": deployment.model, **self._engine.request_fields}
        with deployment.client() as client:
            try:
                return evaluate(Asker(client, fields, Path(f"{stem}.{name}.replies.jsonl"), concurrency, progress))
            except LaunchError:
                raise
            except InvalidError as error:
                self._check_alive_after_failure()
                return Evaluation(protocol="", problems=[str(error)])
