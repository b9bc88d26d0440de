"""The CPU and memory that Linux's control groups allow this process, as in a container."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MOUNT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cores() -> float:
    """The CPU time that may be used in each second, or infinity."""
    limits = [math.inf]
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
        limits += [quota / period for quota, period in _read("cpu", names) if quota > 0]
    return min(limits)


def memory_bytes() -> float:
    """The memory that may be used, or infinity."""
    names = ("memory.max", "memory.limit_in_bytes")  # versions 2 and 1
    return min((size for name in names for (size,) in _read("memory", [name])), default=math.inf)


def _read(controller: str, names: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for each group that limits the process."""
    for folder in _folders(controller):
        with suppress(OSError, ValueError):  # no limit reads as "max"
            yield [int(word) for name in names for word in (folder / name).read_text().split()]


def _folders(controller: str) -> Iterator[Path]:
    """The process's groups and their ancestors, any of which may hold the tightest limit."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2 lists none
                mount = MOUNT / controller if controllers else MOUNT
                group = PurePosixPath(name.lstrip("/"))
                yield from (mount / folder for folder in (group, *group.parents))
