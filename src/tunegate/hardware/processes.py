"""A group of processes that are watched together and stopped together."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import psutil

from tunegate.hardware import slurm
from tunegate.hardware.containers import Container
from tunegate.hardware.leases import Node
from tunegate.redaction import secrets_in

GRACE_SECONDS = 10
_WARDEN = Path(__file__).with_name("warden.py")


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
    token: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def container(self) -> Container | None:
        return Container.started_by(self.prefix)

    def commands(self) -> tuple[list[str], list[str]]:
        """The whole command, and one that cleans up after it, if killing it is not enough."""
        prefix, cleanup = list(self.prefix), []
        if container := self.container:
            name = f"tunegate-{self.token}"
            prefix, cleanup = container.run_command(name, self.env, self.folders), container.remove_command(name)
        if not self.node.slurm:
            return [*prefix, *self.argv], cleanup
        step = slurm.step(self.node.name)
        # Slurm sets this variable itself.
        gpus = [f"{name}={self.env[name]}" for name in ["CUDA_VISIBLE_DEVICES"] if name in self.env]
        return [*step, *(["env", *gpus] if gpus else []), *prefix, *self.argv], cleanup and [*step, *cleanup]

    def secrets(self) -> list[str]:
        return secrets_in([*self.prefix, *self.argv], {**os.environ, **self.env})


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


class Group:
    def __init__(self, specs: Sequence[Spec], lease_files: Sequence[int] = ()) -> None:
        self._specs = specs
        self._lease_files = lease_files
        self._wardens: list[subprocess.Popen[bytes]] = []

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
        for folder in container.cache_folders() if container else ():
            folder.mkdir(parents=True, exist_ok=True)
        orders = {
            "argv": argv,
            "input": container.standard_input(spec.env) if container else "",
            "cleanup": cleanup,
            "env": {**os.environ, **({"PATH": spec.search_path} if spec.search_path else {}), **spec.env},
            "log": str(spec.log),
            "secrets": spec.secrets(),
            "grace": GRACE_SECONDS,
        }
        warden = subprocess.Popen(
            [sys.executable, "-I", "-S", _WARDEN],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            # It shares the locks, so hardware stays leased until the engine is really gone.
            pass_fds=self._lease_files,
        )
        self._wardens.append(warden)
        assert warden.stdin
        warden.stdin.write(json.dumps(orders).encode() + b"\n")
        warden.stdin.flush()

    def pids(self) -> list[int]:
        """All that the wardens have started, and not the wardens, which must stay able to end them."""
        pids = []
        for warden in self._wardens:
            if warden.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    pids += [child.pid for child in psutil.Process(warden.pid).children(recursive=True)]
        return pids

    def ended(self) -> tuple[Spec, int] | None:
        """A process that is no longer running, with its exit status."""
        statuses = [(spec, warden.poll()) for spec, warden in zip(self._specs, self._wardens, strict=True)]
        return next(((spec, status) for spec, status in statuses if status is not None), None)

    def __exit__(self, *_: object) -> None:
        for warden in self._wardens:
            assert warden.stdin
            with contextlib.suppress(BrokenPipeError):
                warden.stdin.close()
        for warden in self._wardens:
            warden.wait()
