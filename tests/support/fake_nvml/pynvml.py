"""NVML for the GPUs named in FAKE_GPUS. A name that ends in * is in use."""

import os
from types import SimpleNamespace

NVML_CLOCK_SM, NVML_CLOCK_MEM = 1, 2
NVMLError = type("NVMLError", (Exception,), {})


def _names():
    return os.environ["FAKE_GPUS"].split(",")


def __getattr__(name):
    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlDeviceGetCount": lambda: len(_names()),
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetHandleByUUID": lambda uuid: int(uuid.removeprefix("GPU-")),
        "nvmlDeviceGetUUID": lambda gpu: f"GPU-{gpu}",
        "nvmlDeviceGetName": lambda gpu: _names()[gpu].rstrip("*"),
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=2**29, total=80 * 2**30),
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=4242)] * ("*" in _names()[gpu]),
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: 0x4,
        "nvmlDeviceGetClockInfo": lambda gpu, clock: 1000 * clock,
    }
    if name not in calls:
        raise AttributeError(name)
    return calls[name]
