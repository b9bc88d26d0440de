"""Whether a workspace fits in the host's memory. Linux would grant it anyway, and kill later."""

import os
import re
from contextlib import suppress
from pathlib import Path

from .._kernels import quotas

# Requests up to this size are not worth a look at the system.
ALWAYS_FITS = 2**27
# For `ulimit -v` and `ulimit -d`: the row of /proc/self/limits, and that of what counts against it.
PROCESS_LIMITS = {"Max address space": "VmSize", "Max data size": "VmData"}


def available_bytes() -> float:
    """The least of the bounds that this system publishes, or infinity if it has none."""
    bounds = [quotas.memory_bytes(), *(1024 * kB for kB in _figures("meminfo", "MemAvailable"))]
    with suppress(AttributeError, ValueError, OSError):
        bounds.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for resource, usage in PROCESS_LIMITS.items():
        used = 1024 * sum(_figures("self/status", usage))
        bounds += [max(limit - used, 0) for limit in _figures("self/limits", resource)]
    return min(bounds)


def _figures(table: str, row: str) -> list[int]:
    """The first number in a row of a table in /proc, unless that is missing or "unlimited"."""
    with suppress(OSError):
        text = Path("/proc", table).read_bytes().decode(errors="replace")
        return [int(figure) for figure in re.findall(rf"^{row}:?\s+(\d+)", text, re.MULTILINE)]
    return []


def fits(nbytes: float) -> bool:
    return nbytes <= ALWAYS_FITS or nbytes <= available_bytes()


def require(nbytes: float, work: str, advice: str) -> None:
    """Refuse `work` at once, with its size, if it cannot fit."""
    if not fits(nbytes):
        raise MemoryError(
            f"{work} needs {nbytes / 1e9:.3g} GB, "
            f"but {available_bytes() / 1e9:.3g} GB is available; {advice}"
        )
