"""NVML for the GPUs named in FAKE_GPUS. A name that ends in * is in use, and one may be followed by :STATE.

The states: mig; refuses, any query but a name's; holds, memory of a hidden process; computes, for a hidden process.
"""

import os
import time
from pathlib import Path
from types import SimpleNamespace

NVML_CLOCK_SM, NVML_CLOCK_MEM = 1, 2
NVML_ERROR_NOT_SUPPORTED, NVML_ERROR_NO_PERMISSION = 3, 4


class NVMLError(Exception):
    def __init__(self, value):
        super().__init__({3: "Not Supported", 4: "Insufficient Permissions"}[value])
        self.value = value


def _names():
    return os.environ["FAKE_GPUS"].split(",")


def _is(gpu, state):
    return _names()[gpu].endswith(f":{state}")


def _mig_mode(gpu):
    if "H100" not in _names()[gpu]:
        raise NVMLError(NVML_ERROR_NOT_SUPPORTED)
    return [int(_is(gpu, "mig"))] * 2


def _processes(gpu):
    """An engine that shares its GPU leaves its number in a file. The tenant goes when the engine does."""
    tenant = Path(os.environ.get("FAKE_TRACES", ""), "tenant")
    if tenant.exists() and Path("/proc", tenant.read_text()).exists():
        return [SimpleNamespace(pid=int(tenant.read_text())), SimpleNamespace(pid=4242)]
    return [SimpleNamespace(pid=4242)] * ("*" in _names()[gpu])


def _millijoules(gpu):
    """Every GPU draws 300 W. NVML has this counter from Volta on."""
    if "P100" in _names()[gpu]:
        raise NVMLError(NVML_ERROR_NOT_SUPPORTED)
    return int(time.monotonic() * 300_000)


def _privileged(query):
    def ask(gpu, *args):
        if _is(gpu, "mig") or _is(gpu, "refuses"):
            raise NVMLError(NVML_ERROR_NO_PERMISSION)
        return query(gpu, *args)

    return ask


def __getattr__(name):
    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlSystemGetCudaDriverVersion": lambda: int(os.environ.get("FAKE_CUDA", 13000)),
        "nvmlDeviceGetCount": lambda: len(_names()),
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetHandleByUUID": lambda uuid: int(uuid.removeprefix("GPU-")),
        "nvmlDeviceGetUUID": lambda gpu: f"GPU-{gpu}",
        "nvmlDeviceGetName": lambda gpu: _names()[gpu].partition(":")[0].rstrip("*"),
        "nvmlDeviceGetMigMode": _mig_mode,
    }
    privileged = {
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=2**35 if _is(gpu, "holds") else 2**29),
        "nvmlDeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=90 * _is(gpu, "computes")),
        "nvmlDeviceGetComputeRunningProcesses": _processes,
        "nvmlDeviceGetCurrentClocksEventReasons": lambda gpu: 0x4,
        "nvmlDeviceGetTotalEnergyConsumption": _millijoules,
        "nvmlDeviceGetClockInfo": lambda gpu, clock: 1000 * clock,
    }
    if name in privileged:
        return _privileged(privileged[name])
    if name not in calls:
        raise AttributeError(name)
    return calls[name]
