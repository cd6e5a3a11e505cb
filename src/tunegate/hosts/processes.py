"""A group of processes that are watched together and stopped together."""

import contextlib
import os
import secrets
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import psutil

from tunegate.hosts import slurm
from tunegate.hosts.containers import Container
from tunegate.hosts.leases import Node
from tunegate.system.children import Child

GRACE_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Spec:
    role: str
    node: Node
    argv: Sequence[str]
    env: dict[str, str]  # added to the inherited environment
    log: Path
    prefix: Sequence[str] = ()
    folders: Sequence[Path] = ()  # what the engine reads, for a container to mount
    search_path: str | None = None
    working_folder: Path | None = None
    token: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def container(self) -> Container | None:
        return Container.started_by(self.prefix)

    def commands(self) -> tuple[list[str], list[str]]:
        """The whole command, and one that cleans up after it, if killing it is not enough."""
        prefix, cleanup = list(self.prefix), []
        if container := self.container:
            name = f"tunegate-{self.token}"
            prefix, cleanup = (
                container.run_command(name, self.env, self.folders),
                container.end_command(name, GRACE_SECONDS),
            )
        if not self.node.slurm:
            return [*prefix, *self.argv], cleanup
        step = slurm.step(self.node.name)
        # Slurm sets this variable itself.
        gpus = [f"{name}={self.env[name]}" for name in ["CUDA_VISIBLE_DEVICES"] if name in self.env]
        return [*step, *(["env", *gpus] if gpus else []), *prefix, *self.argv], cleanup and [*step, *cleanup]


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def listeners_on(port: int) -> set[int | None]:
    """Their process ids. None stands for a process that we may not look into."""
    sockets = psutil.net_connections("tcp")
    return {
        entry.pid
        for entry in sockets
        if entry.status == psutil.CONN_LISTEN and entry.laddr and entry.laddr.port == port
    }


class Group:
    def __init__(self, specs: Sequence[Spec], lease_files: Sequence[int] = ()) -> None:
        self._specs = specs
        self._lease_files = lease_files
        self._children: list[Child] = []

    def __enter__(self) -> Self:
        try:
            for spec in self._specs:
                self._start(spec)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _start(self, spec: Spec) -> None:
        argv, cleanup = spec.commands()
        container = spec.container
        if container:
            for folder in container.cache_folders():
                folder.mkdir(parents=True, exist_ok=True)
        child = Child(
            argv,
            {**os.environ, **({"PATH": spec.search_path} if spec.search_path else {}), **spec.env},
            grace=GRACE_SECONDS,
            cwd=spec.working_folder,
            log=spec.log,
            standard_input=container.standard_input(spec.env) if container else "",
            cleanup=cleanup,
            locks=self._lease_files,
        )
        self._children.append(child)

    def pids(self) -> list[int]:
        return [pid for child in self._children for pid in child.pids()]

    def ended(self) -> tuple[Spec, int] | None:
        """A process that is no longer running, with its exit status."""
        statuses = [(spec, child.poll()) for spec, child in zip(self._specs, self._children, strict=True)]
        return next(((spec, status) for spec, status in statuses if status is not None), None)

    def log_gap(self) -> str:
        """Once the group has ended: why a log is not whole. Empty if all are."""
        return next((child.log_gap for child in self._children if child.log_gap), "")

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.ask_to_stop()
        for child in self._children:
            child.wait()
