"""Spreading work that releases the GIL over the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Memory bandwidth runs out before this many threads do.
_MAX_THREADS = 8


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item, and return the results in order.

    The threads last only for the call, so it is safe to fork after it and to run it concurrently,
    which none of numba's own threading layers always is.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(len(items), cores or 1, _MAX_THREADS)
    if threads <= 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def blocks(count: int, size: int) -> list[slice]:
    """Cut range(count) into equal slices of at most `size`, which counts as at least 1."""
    pieces = -(-count // max(size, 1))
    return [slice(i * count // pieces, (i + 1) * count // pieces) for i in range(pieces)]
