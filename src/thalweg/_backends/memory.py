"""Whether a workspace fits in the host's memory. Linux would grant it anyway, and kill later."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

# Requests up to this size are not worth a look at the system.
ALWAYS_FITS = 2**27
# A container's limit, under versions 2 and 1 of control groups.
LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> float:
    """The least of the bounds that this system publishes, or infinity if it has none."""
    bounds = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        bounds.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        found = re.findall(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
        bounds += [1024 * int(kilobytes) for kilobytes in found]
    for name in LIMIT_FILES:
        with suppress(ValueError, OSError):  # no limit reads as "max"
            bounds.append(int(Path(name).read_text()))
    return min(bounds)


def fits(nbytes: float) -> bool:
    return nbytes <= ALWAYS_FITS or nbytes <= available_bytes()


def require(nbytes: float, work: str, advice: str) -> None:
    """Refuse `work` at once, with its size, if it cannot fit."""
    if not fits(nbytes):
        raise MemoryError(
            f"{work} needs {nbytes / 1e9:.3g} GB, "
            f"but {available_bytes() / 1e9:.3g} GB is available; {advice}"
        )
