"""Spreading work that releases the GIL over the cores."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from threading import Thread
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
    if len(items) <= 1:
        return [function(item) for item in items]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(len(items), cores or 1, _MAX_THREADS)
    pending = enumerate(items)
    results: dict[int, Result] = {}
    failures: dict[int, Exception] = {}

    def drain() -> None:
        for position, item in pending:
            try:
                results[position] = function(item)
            except Exception as error:
                failures[position] = error
                deque(pending, maxlen=0)

    # The caller works too, because an executor's hand-overs cost as much as a pass over 10 MB.
    others = [Thread(target=drain) for _ in range(threads - 1)]
    try:
        for thread in others:
            thread.start()
        drain()
    finally:
        deque(pending, maxlen=0)
        for thread in filter(Thread.is_alive, others):
            thread.join()
    if failures:
        raise failures[min(failures)]
    return [results[position] for position in range(len(items))]


def blocks(count: int, size: int) -> list[slice]:
    """Cut range(count) into equal slices of at most `size`, which counts as at least 1."""
    pieces = -(-count // max(size, 1))
    return [slice(i * count // pieces, (i + 1) * count // pieces) for i in range(pieces)]
