"""The processes that start an arm."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tunegate.builds.isolation import CleanStart
from tunegate.engines import engine_named
from tunegate.errors import unknown
from tunegate.hosts.base import LOOPBACK, Node, Spec
from tunegate.hosts.kinds import host_of
from tunegate.model.arms import Command
from tunegate.model.cases import Arm, Process

_PLACEHOLDER = re.compile(r"\{([a-z]\w*\.\w+)\}")


@dataclass(frozen=True)
class Member:
    """One process of an arm, made concrete."""

    process: Process
    arm: Arm  # with this process's arguments and environment merged in
    spec: Spec
    url: str

    @property
    def is_engine_server(self) -> bool:
        return self.process.serves and not self.process.command

    def record(self) -> Command:
        spec = self.spec
        return Command(role=spec.role, node=spec.node.name, argv=list(spec.argv), env=dict(spec.env))


def _bind_address(arm: Arm, process: Process, node: Node) -> str:
    """Loopback, unless pytest or another process must reach it from another node."""
    elsewhere = [other for other in arm.processes if other.node != process.node]
    words = [word for other in elsewhere for word in (*other.args, *other.command, *other.env.values())]
    called = any(f"{{{process.role}.{detail}}}" in word for word in words for detail in ("url", "port"))
    return LOOPBACK if node.here and not called else node.address


def members(
    arm: Arm,
    nodes: list[Node],
    ports: Iterator[str],
    served_name: str,
    stem: Path,
    clean: CleanStart | None = None,
    profile_folder: Path | None = None,
) -> list[Member]:
    clean = clean or CleanStart()
    engine = engine_named(arm.engine)
    values: dict[str, str] = {}
    binds = {}
    for process in arm.processes:
        node, role = nodes[process.node], process.role
        host, port = binds[role] = _bind_address(arm, process, node), next(ports)
        values |= {f"{role}.host": node.address, f"{role}.port": port, f"{role}.spare_port": next(ports)}
        values |= {f"{role}.url": f"http://{host}:{port}", f"{role}.name": served_name}

    def fill(text: str) -> str:
        for name in _PLACEHOLDER.findall(text):
            if name not in values:
                raise unknown("placeholder", name, values)
        return _PLACEHOLDER.sub(lambda match: values[match[1]], clean.anchored(text))

    laid_out = []
    for process in arm.processes:
        node = nodes[process.node]
        process_arm = replace(
            arm,
            args=[fill(arg) for arg in (*arm.args, *process.args)],
            env={name: fill(value) for name, value in {**clean.env, **arm.env, **process.env}.items()},
            command=[fill(word) for word in arm.command],
            prefix=[clean.anchored(word) for word in arm.prefix],
        )
        injected = engine.environment(process_arm)
        if process.command:
            argv, injected = [fill(word) for word in process.command], {}
        elif arm.resolve_only:
            argv = engine.resolve_command(process_arm)
        else:
            argv = engine.command(process_arm, binds[process.role] if process.serves else None, served_name)
        spec = Spec(
            role=process.role,
            node=node,
            argv=argv,
            env=_site_environment(arm, node, nodes) | dict(process_arm.env) | injected,
            log=Path(f"{stem}.log" if len(arm.processes) == 1 else f"{stem}.{process.role}.log"),
            folders=[*engine.folders(process_arm), *filter(None, [profile_folder])],
            search_path=engine.install(process_arm).search_path(),
            working_folder=clean.folder,
        )
        laid_out.append(Member(process, process_arm, host_of(process_arm).wrap(spec), values[f"{process.role}.url"]))
    return laid_out


def _site_environment(arm: Arm, node: Node, nodes: list[Node]) -> dict[str, str]:
    alone = len({process.node for process in arm.processes}) == 1
    inherited = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    direct = ",".join(dict.fromkeys(filter(None, [inherited, "localhost", LOOPBACK, *(n.address for n in nodes)])))
    env = {"NO_PROXY": direct, "no_proxy": direct}
    if variable := engine_named(arm.engine).host_variable:
        env |= {variable: LOOPBACK if alone else node.address, "DO_NOT_TRACK": "1", "PYTHONUNBUFFERED": "1"}
        if alone:
            env["GLOO_SOCKET_IFNAME"] = "lo"
    if node.gpus:
        env["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in node.gpus)
    return env
