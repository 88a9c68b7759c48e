"""Refusing work that cannot fit, before any of it is allocated; reusing and aligning memory."""

import math
import mmap
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from qpsvm.arrays import Array, Floats
from qpsvm.errors import InputError

# Asking the system costs more than allocating this much.
_ALWAYS_FITS = 1 << 24
# In bytes: two cache lines.
_ALIGNMENT = 128
# Versions 2 and 1 of Linux's control groups, by the controller's name.
_LIMIT_FILES = {
    "": ("sys/fs/cgroup", "memory.max"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
}


class Recycled:
    """Room for one square matrix after another. Fresh pages cost as much as filling them."""

    def __init__(self) -> None:
        self._memory = np.empty(0)

    def square(self, size: int) -> Floats:
        """A matrix of any values. Earlier ones lapse."""
        if len(self._memory) < size**2:
            self._memory = np.empty(0)
            self._memory = np.empty(size**2 * 5 // 4)
        return self._memory[: size**2].reshape(size, size)


def aligned(length: int, allocate: Any = np.empty) -> Array:
    """A vector that starts on a cache line, as the widest vector instructions like or need."""
    buffer: Array = allocate(length + _ALIGNMENT)
    start = -buffer.ctypes.data % _ALIGNMENT // buffer.itemsize
    return buffer[start : start + length]


def require_memory(n_bytes: float, what: str, instead: str) -> None:
    """Raise InputError, "`what` needs <size> but ...; `instead`", unless `n_bytes` fit."""
    if not fits_in_memory(n_bytes):
        raise InputError(
            f"{what} needs {n_bytes / 1e9:,.2f} GB, but this process can have only "
            f"{_available() / 1e9:,.2f} GB; {instead}"
        )


def fits_in_memory(n_bytes: float) -> bool:
    """Whether `n_bytes` fit the machine, the container and the address space that is left."""
    return n_bytes <= _ALWAYS_FITS or n_bytes <= _available()


def _available() -> float:
    if sys.platform == "win32":  # It has neither call, and refuses an allocation up front.
        return math.inf
    import resource

    physical = min(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, container_limit(Path("/")))
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY or sys.platform != "linux":
        return physical
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    return min(physical, max(limit - mapped, 0))


@cache
def container_limit(root: Path) -> float:
    """The lowest memory limit on this process's control groups and their parents, in bytes."""
    limits = [math.inf]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in _LIMIT_FILES:
                mount, name = _LIMIT_FILES[controllers]
                for level in (own := Path(group.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError):  # No limit reads "max".
                        limits.append(int((root / mount / level / name).read_text()))
    return min(limits)
