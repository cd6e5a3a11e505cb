"""NVIDIA GPUs, through NVML. As a program it lists them, which is how other Slurm nodes are asked."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import pynvml

from tunegate.errors import UnavailableError

# In a container NVML may not list other containers' processes, but their memory shows.
_BUSY_MEMORY_SHARE = 0.1
_THROTTLE_REASONS = {0x4: "power cap", 0x8: "slowdown", 0x20: "thermal", 0x40: "hardware thermal", 0x80: "power brake"}


class Gpu(msgspec.Struct, frozen=True):
    uuid: str
    name: str
    driver: str
    used_by: str  # empty if idle

    def is_a(self, family: str) -> bool:
        return family == "gpu" or family.lower() in re.split(r"[^a-z0-9]+", self.name.lower())


@contextlib.contextmanager
def _nvml() -> Iterator[None]:
    try:
        pynvml.nvmlInit()
        try:
            yield
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise UnavailableError(f"no NVIDIA GPU was found (NVML: {error})") from error


def visible() -> list[Gpu]:
    with _nvml():
        found = [_describe(pynvml.nvmlDeviceGetHandleByIndex(i)) for i in range(pynvml.nvmlDeviceGetCount())]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return found
    chosen: list[Gpu] = []
    for word in map(str.strip, listed.split(",")):
        matches = [gpu for i, gpu in enumerate(found) if word == str(i) or (word and gpu.uuid.startswith(word))]
        if len(matches) != 1 or matches[0] in chosen:
            break  # as CUDA does, at the first entry that names no device
        chosen += matches
    return chosen


def _describe(handle: Any) -> Gpu:
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    pids = [str(process.pid) for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)]
    used_by = f"process {', '.join(pids)}" if pids else ""
    if not pids and memory.used > _BUSY_MEMORY_SHARE * memory.total:
        used_by = f"a process that holds {memory.used >> 20} MiB"
    return Gpu(
        pynvml.nvmlDeviceGetUUID(handle),
        pynvml.nvmlDeviceGetName(handle),
        pynvml.nvmlSystemGetDriverVersion(),
        used_by,
    )


def sample(uuids: Sequence[str]) -> list[dict[str, Any]]:
    """The state of those GPUs that this machine can read."""
    found = []
    with contextlib.suppress(UnavailableError), _nvml():
        for uuid in uuids:
            with contextlib.suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
                reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
                found.append(
                    {
                        "uuid": uuid,
                        "sm_clock_mhz": pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM),
                        "memory_clock_mhz": pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM),
                        "memory_used_mib": pynvml.nvmlDeviceGetMemoryInfo(handle).used >> 20,
                        "throttling": [name for bit, name in _THROTTLE_REASONS.items() if reasons & bit],
                    }
                )
    return found


if __name__ == "__main__":
    try:
        print(msgspec.json.encode(visible()).decode())
    except UnavailableError:
        print("[]")
