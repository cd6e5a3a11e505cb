"""Exclusive use of hardware, through file locks that the kernel frees when their holder dies."""

import contextlib
import os
import platform
import random
import re
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tunegate.errors import SiteError, UnavailableError
from tunegate.hosts import gpus
from tunegate.hosts.base import Node
from tunegate.hosts.gpus import Gpu
from tunegate.hosts.kinds import cluster
from tunegate.model.cases import Hardware
from tunegate.system.locks import try_lock

# An engine that has just been stopped takes a moment to give its memory back.
_SETTLE_SECONDS = 20


@dataclass
class Lease:
    """One slot: the devices that hold one arm."""

    nodes: list[Node]
    files: list[int] = field(default_factory=list)

    @property
    def gpus(self) -> list[Gpu]:
        return [gpu for node in self.nodes for gpu in node.gpus]

    def device(self) -> tuple[str, int]:
        """The full device name, and how many."""
        if self.gpus:
            return " + ".join(sorted({gpu.name for gpu in self.gpus})), len(self.gpus)
        model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        return model[1] if model else platform.machine(), len(os.sched_getaffinity(0))

    def check_idle(self) -> None:
        """Another program may have taken a GPU since it was leased."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while self.gpus and (obstacle := self._why_not_idle()):
            if time.monotonic() > deadline:
                raise SiteError(f"A GPU was taken or lost in mid-run: {obstacle}")
            time.sleep(1)

    def _why_not_idle(self) -> str:
        try:
            states = {gpu.uuid: gpu for node in self.nodes for gpu in cluster().gpus_of(node.name)}
        except UnavailableError as error:
            return str(error)
        for gpu in self.gpus:
            if gpu.uuid not in states:
                return f"NVML no longer shows {gpu.uuid}. Check the GPU with nvidia-smi."
            if defect := states[gpu.uuid].defect:
                return f"{defect}."
        return in_use([states[gpu.uuid] for gpu in self.gpus])

    def release(self) -> None:
        while self.files:
            os.close(self.files.pop())


class BusyError(UnavailableError):
    def __init__(self, busy: Sequence[Gpu]) -> None:
        super().__init__(in_use(busy))
        self.gpus = busy


def in_use(states: Sequence[Gpu]) -> str:
    """Empty if none is."""
    busy = "; ".join(f"{gpu.uuid} is in use by {gpu.used_by}" for gpu in states if gpu.used_by)
    return busy and f"{busy}. Free it, or use others."


def survey(hardware: Hardware) -> list[Node]:
    """The nodes, each with all its usable GPUs of the right family. Takes no lock."""
    try:
        addresses = cluster().addresses()
        if len(addresses) < hardware.nodes:
            raise UnavailableError(f"there is {len(addresses)} node here: run inside a Slurm allocation")
        nodes = []
        for name, address in list(addresses.items())[: hardware.nodes]:
            present = cluster().gpus_of(name) if hardware.gpus else []
            fitting = [gpu for gpu in present if gpu.is_a(hardware.name) and not gpu.defect]
            if len(fitting) < hardware.gpus:
                raise UnavailableError(_why_too_few(name, present, hardware))
            here = name in (os.environ.get("SLURMD_NODENAME"), socket.gethostname())
            nodes.append(Node(name, address, here, fitting))
    except UnavailableError as error:
        what = f"{hardware.gpus} x {hardware.name.upper()}" if hardware.gpus else "a CPU"
        where = f" on each of {hardware.nodes} nodes" if hardware.nodes > 1 else ""
        raise UnavailableError(f"Needs {what}{where}, but {error}.") from error
    return nodes


def _why_too_few(node: str, present: Sequence[Gpu], hardware: Hardware) -> str:
    family = [gpu for gpu in present if gpu.is_a(hardware.name)]
    reasons = [gpu.defect for gpu in family if gpu.defect]
    if len(family) < hardware.gpus:
        shown = f"{node} shows {', '.join(gpu.name for gpu in present) or 'no GPU'}"
        if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            shown += f" within CUDA_VISIBLE_DEVICES={listed}"
        reasons.insert(0, f"{shown}. Use a machine that has them, or make them visible")
    return ". ".join(reasons)


def gpus_in_reach(hardware: Hardware) -> list[Gpu]:
    """Those of the right family, in whatever state, on the nodes that a case would take."""
    try:
        nodes = list(cluster().addresses())[: hardware.nodes]
        return [gpu for node in nodes for gpu in cluster().gpus_of(node) if gpu.is_a(hardware.name)]
    except UnavailableError:
        return []


def sketch(hardware: Hardware, device: str) -> Lease:
    """What a lease would hold, with GPUs named `device` where there are such. It takes no lock."""
    nodes = survey(hardware)
    return Lease([replace(n, gpus=sorted(n.gpus, key=lambda gpu: gpu.name != device)[: hardware.gpus]) for n in nodes])


def lease(hardware: Hardware, used: Sequence[str], waiting: Callable[[], None], slots: int = 1) -> list[Lease]:
    """Wait for one slot, and take up to `slots` if more are free. `used` are the GPUs that the case had before."""
    while True:
        nodes = survey(hardware)
        if cluster().allocation() or not hardware.gpus:
            # The allocation, or the machine's CPU, goes to one case at a time.
            if (file := try_lock(cluster().allocation() or "cpu")) is not None:
                return _divide(nodes, hardware.gpus, slots, file)
        elif first := _lock_gpus(nodes[0], hardware.gpus, used):
            return _add_slots(first, nodes[0], used, slots)
        waiting()
        time.sleep(random.uniform(0.1, 0.3))


def _divide(nodes: list[Node], gpus: int, slots: int, lock: int) -> list[Lease]:
    """Slots within what one lock covers. Each has its own handle on that lock."""
    leases = [Lease([replace(node, gpus=node.gpus[:gpus]) for node in nodes], [lock])]
    room = min(len(node.gpus) for node in nodes) // gpus if gpus else 1
    for number in range(1, room):
        further = Lease([replace(node, gpus=node.gpus[number * gpus : (number + 1) * gpus]) for node in nodes])
        if len(leases) < slots and further.device() == leases[0].device() and not any(g.used_by for g in further.gpus):
            further.files.append(os.dup(lock))
            leases.append(further)
    return leases


def _add_slots(first: Lease, node: Node, used: Sequence[str], slots: int) -> list[Lease]:
    """Only GPUs of the first slot's model, since a baseline is for one model. Locks skip the ones that are taken."""
    alike = replace(node, gpus=[gpu for gpu in node.gpus if gpu.name == first.device()[0]])
    leases = [first]
    with contextlib.suppress(UnavailableError):
        while len(leases) < slots and (further := _lock_gpus(alike, len(first.gpus), used)):
            leases.append(further)
    return leases


def _lock_gpus(node: Node, count: int, used: Sequence[str]) -> Lease | None:
    """All or none. None means that other cases hold them, and will let go."""
    models = {gpu.name for gpu in node.gpus if gpu.uuid in used}
    candidates = [gpu for gpu in node.gpus if not models or gpu.name in models]
    candidates.sort(key=lambda gpu: gpu.uuid not in used)
    taken: list[Gpu] = []
    lease, foreign = Lease([]), []
    for gpu in candidates:
        if len(taken) == count or (file := try_lock(gpu.uuid)) is None:
            continue
        # Read again under the lock: the survey may have seen the last holder's engine.
        state = next((fresh for fresh in gpus.visible() if fresh.uuid == gpu.uuid), gpu)
        # The case's own last engine may still be giving memory back. `check_idle` waits for that.
        if state.used_by and gpu.uuid not in used:
            foreign.append(state)
            os.close(file)
        else:
            taken.append(state)
            lease.files.append(file)
    if len(taken) == count:
        return Lease([replace(node, gpus=taken)], lease.files)
    lease.release()
    if len(candidates) < count:
        raise UnavailableError(f"This run began on {', '.join(used)}, and too few such GPUs are visible now.")
    if len(candidates) - len(foreign) < count:
        raise BusyError(foreign)
    return None
