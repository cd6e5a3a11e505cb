"""What the host must give an engine on GPUs. The floors are tunegate's own, and low: under them, engines fail."""

import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

from tunegate.hosts import memory
from tunegate.model.cases import Hardware

GIB = 2**30
_MEMORY_FOR_EACH_GPU = 8 * GIB
# NCCL and vLLM's workers talk through it, and a container has 64 MiB by default.
_SHARED_MEMORY, _SHARED_FOLDER = 1 * GIB, Path("/dev/shm")
_OPEN_FILES = 8192
_THREADS = 4096
_TASK_LIMIT = Path("/sys/fs/cgroup/pids.max")


def memory_cautions(hardware: Hardware) -> Iterator[str]:
    if (free := memory.available()) < (needed := hardware.gpus * _MEMORY_FOR_EACH_GPU):
        yield (
            f"The host has {free / GIB:.1f} GiB of memory free, and an engine on {hardware.gpus} GPUs needs "
            f"{needed // GIB}. Free some, or raise the limit of the container or the job."
        )
    if (free := _free_space(_SHARED_FOLDER)) < _SHARED_MEMORY:
        yield (
            f"{_SHARED_FOLDER} has {free >> 20} MiB free, and engines need {_SHARED_MEMORY >> 20}. "
            "Enlarge it, or start this container with --ipc=host or --shm-size=32g."
        )


def limit_cautions(hardware: Hardware) -> Iterator[str]:
    # Engines raise their soft limit of files by themselves.
    if _is_under(files := resource.getrlimit(resource.RLIMIT_NOFILE)[1], _OPEN_FILES):
        yield f"The hard limit of open files is {files}. Raise it to 65535, in limits.conf or with --ulimit nofile."
    if _is_under(threads := resource.getrlimit(resource.RLIMIT_NPROC)[0], _THREADS):
        yield f"The limit of processes and threads is {threads}. Raise it: ulimit -u 65535"
    tasks = _TASK_LIMIT.read_text().strip() if _TASK_LIMIT.exists() else "max"
    if tasks != "max" and int(tasks) < _THREADS:
        yield f"This container may have {tasks} processes and threads. Start it with --pids-limit=-1."
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        yield "The address space is limited, and CUDA reserves far more of it than it uses. Run: ulimit -v unlimited"
    if hardware.nodes > 1 and resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] != resource.RLIM_INFINITY:
        yield "Locked memory is limited, and RDMA between nodes needs it. Run: ulimit -l unlimited"


def disk_cautions(folder: Path, needed: int, purpose: str, variable: str) -> Iterator[str]:
    if (free := _free_space(folder)) < needed:
        yield (
            f"{folder} has {free / GIB:.1f} GiB free, and {purpose} need about {needed / GIB:.0f}. "
            f"Free some, or set {variable} to a larger disk."
        )


def _is_under(limit: int, floor: int) -> bool:
    return limit != resource.RLIM_INFINITY and limit < floor


def _free_space(folder: Path) -> int:
    """Of the disk that holds the folder, or would hold it."""
    folder = folder.absolute()
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
