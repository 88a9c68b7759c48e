"""Spreading work that releases the GIL over the cores."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Memory bandwidth runs out before this many threads do.
_MAX_THREADS = 8
_LIMIT_NAMES = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")]
# Reading this many numbers takes several times as long as handing them to another thread.
WORTH_A_THREAD = 1 << 20
_LONG_SHARE = 1 << 23


class _Helpers:
    """Threads that wait between calls, since starting one costs as much as a pass over 2 MB.

    An executor will not do: Ctrl-C in its `submit` can leave a lock held for good.
    """

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.threads: list[Thread] = []

    def offer(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Queue as many of the jobs as there can be threads for."""
        with suppress(RuntimeError):  # At exit or at a limit, no thread can start.
            while len(self.threads) < len(jobs):
                thread = Thread(target=_serve, args=[self.jobs], name="qpsvm", daemon=True)
                thread.start()
                self.threads.append(thread)
        for job in jobs[: len(self.threads)]:
            self.jobs.put(job)


def _serve(jobs: SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
        del job  # It holds the caller's arrays.
    jobs.put(None)


_helpers = cache(_Helpers)


def _dismiss_helpers() -> None:
    helpers = _helpers()
    _helpers.cache_clear()
    helpers.jobs.put(None)
    for thread in helpers.threads:
        thread.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_dismiss_helpers, after_in_child=_helpers.cache_clear)


def thread_count() -> int:
    """How many may work at once: no more than BLAS has now, or than the environment allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    stated = (os.environ.get(name, "").partition(",")[0].strip() for name in _LIMIT_NAMES)
    # Some libraries bring a BLAS that only ever has one thread.
    limits = [cores, _MAX_THREADS, max((pool.num_threads for pool in _blas_pools()), default=0)]
    return min(filter(None, [*limits, *(int(text) for text in stated if text.isdecimal())]))


@cache
def _blas_pools() -> list[Any]:
    """`threadpoolctl.threadpool_limits` acts on these."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item, and return the results in order.

    It is safe to fork at any time and to call this concurrently, which none of numba's own
    threading layers always is.
    """
    if len(items) <= 1:
        return [function(item) for item in items]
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

    def help_unless_late(claim: "Lock") -> None:
        if claim.acquire(blocking=False):
            try:
                drain()
            finally:
                claim.release()

    claims = [Lock() for _ in range(min(len(items), thread_count()) - 1)]
    try:
        _helpers().offer([partial(help_unless_late, claim) for claim in claims])
        drain()
    finally:
        deque(pending, maxlen=0)
        for claim in claims:
            claim.acquire()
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
