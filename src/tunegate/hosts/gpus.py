"""NVIDIA GPUs, through NVML. As a program it lists them, which is how other Slurm nodes are asked."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import pynvml

from tunegate.errors import UnavailableError
from tunegate.system import site

# In a container NVML hides other containers' processes, and only memory and utilisation show them.
# NVML counts the driver's own reserve as used memory, so the limit lies above that.
_IDLE_MEMORY_MIB = 2048
_IDLE_PERCENT = 5
# Utilisation is an average over up to a second, so it outlasts the process that caused it.
_UTILISATION_LOOKS, _UTILISATION_PAUSE = 4, 0.4
# Their memory is a NUMA node of the host, which keeps its page cache there after a process has ended.
_NUMA_FAMILIES = ("gh200", "gb200", "gb300")
_THROTTLE_REASONS = {0x4: "power cap", 0x8: "slowdown", 0x20: "thermal", 0x40: "hardware thermal", 0x80: "power brake"}


class Gpu(msgspec.Struct, frozen=True):
    uuid: str
    name: str
    driver: str
    used_by: str  # empty if no user shows, which is not yet "idle": see `defect`
    mig: bool = False
    refused: list[str] = []  # the queries that NVML did not answer, each with its reason
    memory_used_mib: int = 0
    cuda: int = 0  # the newest major version that the driver runs, or 0 if it did not say

    def is_a(self, family: str) -> bool:
        return family == "gpu" or _has_word(self.name, family)

    @property
    def defect(self) -> str:
        """Why no wait would make this GPU usable, with the remedy. Empty if there is no such reason."""
        if self.mig:
            return f"{self.uuid} is in MIG mode. Turn that off, as root: nvidia-smi -i {self.uuid} -mig 0"
        if self.refused and not site.assume_idle():
            return (
                f"{self.uuid} cannot be shown to be idle: NVML refused to report {', '.join(self.refused)}. "
                "Run with more privileges, or set TUNEGATE_ASSUME_IDLE=1 if the GPU is yours alone"
            )
        return ""

    @property
    def holds_page_cache(self) -> bool:
        return self.memory_used_mib > _IDLE_MEMORY_MIB and not self.used_by


def _has_word(name: str, word: str) -> bool:
    return word.lower() in re.split(r"[^a-z0-9]+", name.lower())


@contextlib.contextmanager
def _nvml() -> Iterator[None]:
    try:
        pynvml.nvmlInit()
        try:
            yield
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise UnavailableError(
            f"no NVIDIA GPU was found (NVML: {error}). Use a machine on which nvidia-smi lists them"
        ) from error


class _Queries:
    """Asks NVML about one GPU. A query that is refused gives None, and is kept in `refused`."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.refused: list[str] = []

    def ask(self, what: str, query: Callable[[Any], Any]) -> Any:
        try:
            return query(self._handle)
        except pynvml.NVMLError as error:
            self.refused.append(f"{what} ({error})")
            return None


def visible() -> list[Gpu]:
    with _nvml():
        present = [_identify(index) for index in range(pynvml.nvmlDeviceGetCount())]
        return [_with_state(gpu) for gpu in _within_cuda_visible_devices(present)]


def _identify(index: int) -> Gpu:
    driver = pynvml.nvmlSystemGetDriverVersion()
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        return Gpu(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), driver, "")
    except pynvml.NVMLError as error:
        # One GPU that has fallen off the bus must not hide the others.
        return Gpu(f"GPU {index}", f"a GPU that cannot be read ({error})", driver, "", refused=[f"its name ({error})"])


def _within_cuda_visible_devices(present: list[Gpu]) -> list[Gpu]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return present
    chosen: list[Gpu] = []
    for word in map(str.strip, listed.split(",")):
        if word.startswith("MIG-"):
            raise UnavailableError(f"CUDA_VISIBLE_DEVICES names the MIG instance {word}, and a case needs whole GPUs")
        matches = [gpu for i, gpu in enumerate(present) if word == str(i) or (word and gpu.uuid.startswith(word))]
        if len(matches) != 1 or matches[0] in chosen:
            break  # as CUDA does, at the first entry that names no device
        chosen += matches
    return chosen


def _with_state(gpu: Gpu) -> Gpu:
    if gpu.refused:
        return gpu
    queries = _Queries(pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid))
    gpu = msgspec.structs.replace(gpu, cuda=_driver_cuda())
    if queries.ask("its MIG mode", _is_in_mig_mode):
        return msgspec.structs.replace(gpu, mig=True)
    processes = queries.ask("its processes", pynvml.nvmlDeviceGetComputeRunningProcesses)
    memory_mib = queries.ask("its memory", _memory_used_mib) or 0
    keeps_page_cache = any(_has_word(gpu.name, family) for family in _NUMA_FAMILIES)
    used_by = ""
    if processes:
        used_by = f"process {', '.join(str(process.pid) for process in processes)}"
    elif memory_mib > _IDLE_MEMORY_MIB and not keeps_page_cache:
        used_by = f"a process that holds {memory_mib} MiB, and is not listed here"
    elif percent := queries.ask("its utilisation", _lasting_utilisation):
        used_by = f"a process that keeps it {percent}% busy, and is not listed here"
    return msgspec.structs.replace(gpu, used_by=used_by, refused=queries.refused, memory_used_mib=memory_mib)


def _driver_cuda() -> int:
    try:
        return int(pynvml.nvmlSystemGetCudaDriverVersion()) // 1000
    except pynvml.NVMLError:
        return 0


def _is_in_mig_mode(handle: Any) -> bool:
    try:
        current, _pending = pynvml.nvmlDeviceGetMigMode(handle)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NOT_SUPPORTED:
            return False  # this model has no MIG
        raise
    return bool(current)


def _memory_used_mib(handle: Any) -> int:
    return int(pynvml.nvmlDeviceGetMemoryInfo(handle).used) >> 20


def _lasting_utilisation(handle: Any) -> int:
    """In percent, or 0 if the GPU was idle at any look."""
    for look in range(_UTILISATION_LOOKS):
        if look:
            time.sleep(_UTILISATION_PAUSE)
        if (percent := int(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)) <= _IDLE_PERCENT:
            return 0
    return percent


def _throttling(handle: Any) -> list[str]:
    try:
        reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    except pynvml.NVMLError:
        # Older drivers have only this name, which CUDA 14 drops.
        if not hasattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons"):
            raise
        reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
    return [name for bit, name in _THROTTLE_REASONS.items() if reasons & bit]


class Sample(msgspec.Struct, kw_only=True, frozen=True):
    """One GPU at one moment. A figure is None where its query was refused."""

    uuid: str
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    memory_used_mib: int | None = None
    throttling: list[str] = []
    processes: list[int] = []
    refused: list[str] = []


def sample(uuids: Sequence[str]) -> list[Sample]:
    try:
        with _nvml():
            return [_sample(uuid) for uuid in uuids]
    except UnavailableError as error:
        return [Sample(uuid=uuid, refused=[f"anything ({error.__cause__})"]) for uuid in uuids]


def _sample(uuid: str) -> Sample:
    try:
        queries = _Queries(pynvml.nvmlDeviceGetHandleByUUID(uuid))
    except pynvml.NVMLError as error:
        return Sample(uuid=uuid, refused=[f"anything ({error})"])
    return Sample(
        uuid=uuid,
        sm_clock_mhz=queries.ask("its SM clock", lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)),
        memory_clock_mhz=queries.ask(
            "its memory clock", lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM)
        ),
        memory_used_mib=queries.ask("its memory", _memory_used_mib),
        throttling=queries.ask("throttling", _throttling) or [],
        processes=[
            process.pid for process in queries.ask("its processes", pynvml.nvmlDeviceGetComputeRunningProcesses) or ()
        ],
        refused=queries.refused,
    )


def at_work(samples: Sequence[Sample]) -> list[str]:
    """The GPUs that an engine holds, of those sampled. All of them, if none shows it."""
    held = [each for each in samples if each.processes or (each.memory_used_mib or 0) > _IDLE_MEMORY_MIB]
    return list(dict.fromkeys(each.uuid for each in held or samples))


def millijoules(uuids: Sequence[str]) -> dict[str, int]:
    """What each GPU has used since its driver was loaded. One that does not say is left out."""
    counters = {}
    with contextlib.suppress(UnavailableError), _nvml():
        for uuid in uuids:
            with contextlib.suppress(pynvml.NVMLError):
                counters[uuid] = int(pynvml.nvmlDeviceGetTotalEnergyConsumption(pynvml.nvmlDeviceGetHandleByUUID(uuid)))
    return counters


def summarise(samples: Sequence[Sample]) -> list[dict[str, Any]]:
    """For each GPU, what a launch keeps of its samples."""
    summaries = []
    for uuid in dict.fromkeys(sample.uuid for sample in samples):
        of_gpu = [sample for sample in samples if sample.uuid == uuid]
        sm_clocks = [sample.sm_clock_mhz for sample in of_gpu if sample.sm_clock_mhz is not None]
        memory_clocks = [sample.memory_clock_mhz for sample in of_gpu if sample.memory_clock_mhz is not None]
        memory = [sample.memory_used_mib for sample in of_gpu if sample.memory_used_mib is not None]
        summaries.append(
            {
                "uuid": uuid,
                "min_sm_clock_mhz": min(sm_clocks, default=None),
                "max_sm_clock_mhz": max(sm_clocks, default=None),
                "min_memory_clock_mhz": min(memory_clocks, default=None),
                "peak_memory_mib": max(memory, default=None),
                "throttling": sorted({reason for sample in of_gpu for reason in sample.throttling}),
                "refused": sorted({query for sample in of_gpu for query in sample.refused}),
            }
        )
    return summaries


if __name__ == "__main__":
    try:
        print(msgspec.json.encode(visible()).decode())
    except UnavailableError:
        print("[]")
