"""Spreading work that releases the GIL over the cores."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Memory bandwidth runs out before this many threads do.
_MAX_THREADS = 8
# Reading this many numbers takes several times as long as handing them to another thread.
WORTH_A_THREAD = 1 << 20
_LONG_SHARE = 1 << 23


@cache
def _helpers() -> ThreadPoolExecutor:
    """Threads that wait between calls, since starting one costs as much as a pass over 2 MB."""
    return ThreadPoolExecutor(_MAX_THREADS - 1, "qpsvm")


def _dismiss_helpers() -> None:
    _helpers().shutdown()
    _helpers.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_dismiss_helpers, after_in_child=_helpers.cache_clear)


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item, and return the results in order.

    It is safe to fork at any time and to call this concurrently, which none of numba's own
    threading layers always is.
    """
    if len(items) <= 1:
        return [function(item) for item in items]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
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

    helping: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # During a fork or at exit, the caller works alone.
            for _ in range(min(len(items), cores or 1, _MAX_THREADS) - 1):
                helping.append(_helpers().submit(drain))
        drain()
    finally:
        deque(pending, maxlen=0)
        for future in helping:
            if not future.cancel():
                future.result()
    if failures:
        raise failures[min(failures)]
    return [results[position] for position in range(len(items))]


def shares(count: int, each: int) -> list[slice]:
    """Cut `count` items, of `each` numbers' work, into slices that are each worth a thread.

    The cuts do not depend on the cores, so that sums round alike on every machine.
    """
    pieces = 2 * (1 + count * each // _LONG_SHARE) if count * each > WORTH_A_THREAD else 1
    return blocks(count, -(-count // min(pieces, _MAX_THREADS)))


def blocks(count: int, size: int) -> list[slice]:
    """Cut range(count) into equal slices of at most `size`, which counts as at least 1."""
    pieces = -(-count // max(size, 1))
    return [slice(i * count // pieces, (i + 1) * count // pieces) for i in range(pieces)]
