"""How much memory processes hold, and how much more there is room for."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


def resident(pids: Sequence[int]) -> int:
    """In bytes, mapped files included."""
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            total += psutil.Process(pid).memory_info().rss
    return total


def peak_resident(pids: Sequence[int]) -> int:
    """The sum of each process's own peak, in bytes. The kernel keeps those, so no short one is missed."""
    total = 0
    for pid in pids:
        with suppress(OSError):
            if peak := re.search(rb"^VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_bytes(), re.MULTILINE):
                total += int(peak[1]) * 1024
    return total


def available() -> int:
    """In bytes, within any limit of a container or a job."""
    return min([psutil.virtual_memory().available, *_room_in_cgroups()])


def _room_in_cgroups() -> Iterator[int]:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            root, files = _CGROUPS, ("memory.max", "memory.current", "inactive_file")
        elif "memory" in controllers.split(","):
            root, files = _CGROUPS / "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError, KeyError):  # no such group is visible here, or its limit is "max"
                yield _room(root / folder, *files)


def _room(folder: Path, limit: str, usage: str, reclaimable: str) -> int:
    statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    return int((folder / limit).read_text()) - int((folder / usage).read_text()) + int(statistics[reclaimable])
