"""Building one pass over a Dask array, and running it under whichever scheduler is active."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.base import get_scheduler
from dask.callbacks import Callback

from qpsvm.arrays import Array
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import check_shape
from qpsvm.svm.data.meter import Meter
from qpsvm.threads import blocks

DaskArray = Any

_FAN_IN = 8
# Progress is counted at this many nodes of the tree, at most.
_MAX_COUNTERS = 512
_POLL_SECONDS = 0.1
# Joining column chunks must not make a chunk larger than this.
_MAX_JOINED_BYTES = 1 << 27


class _Scanned(NamedTuple):
    rows: int


def whole_rows(X: DaskArray) -> DaskArray:
    """X, checked as far as is possible without computing it, in chunks that hold whole rows."""
    check_shape(X.shape)
    if X.dtype.kind not in "fiub":
        raise InputError(f"X's dtype is {X.dtype}; it must hold real numbers, so use X.astype")
    if not hasattr(X, "to_delayed"):
        raise InputError(
            "Dask's query planning for arrays is not supported; unset array.query-planning"
        )
    if not (isinstance(X._meta, np.ndarray) or hasattr(X._meta, "tocsr")):
        raise InputError(
            f"X's chunks are {type(X._meta).__name__}, but must be NumPy or sparse arrays"
        )
    if np.isnan(X.shape[1]):
        raise InputError("X's number of columns is unknown; call X.compute_chunk_sizes() first")
    if X.numblocks[1] == 1:
        return X
    most = max(_MAX_JOINED_BYTES // (X.shape[1] * X.itemsize), 1)
    rows = X.chunks[0]
    if not np.isnan(X.shape[0]):
        rows = tuple(part.stop - part.start for size in rows for part in blocks(size, most)) or (0,)
    return X.rechunk((rows, -1), method="tasks")


def map_rows(function: Callable[[Array], Array], X: DaskArray, like: Array) -> DaskArray:
    """`function` of each chunk of X, which holds whole rows. A row's result is `like` this."""
    work = partial(_on_rows, function, list(accumulate(X.chunks[0], initial=0)))
    form = {"chunks": (X.chunks[0], like.shape)} if like.ndim else {"drop_axis": 1}
    return X.map_blocks(work, meta=np.empty((0, *like.shape), like.dtype), **form)


def _on_rows(function: Any, starts: list[float], X: Array, block_id: Any = None) -> Any:
    try:
        return function(X.tocsr() if hasattr(X, "tocsr") else X)
    except InputError as error:
        chunk = block_id[0]
        start = "" if np.isnan(starts[chunk]) else f", which starts at row {starts[chunk]}"
        raise InputError(f"{error} of chunk {chunk}{start}") from None


def map_chunks(work: Callable[..., Any], X: DaskArray, *columns: DaskArray) -> list[Any]:
    """The delayed `work(chunk number, rows, *columns)` of each chunk.

    One graph holds all the arrays, so a chunk of X is made once even if y is computed from it.
    """
    chunks, meta = ((1,) * X.numblocks[0], (1,)), np.empty((0, 0), object)
    results = X.map_blocks(partial(_on_chunk, work), *columns, chunks=chunks, meta=meta)
    return list(results.to_delayed().ravel())


def _on_chunk(work: Any, *arrays: Any, block_id: Any = None) -> Any:
    return work(block_id[0], *arrays)


def reduce_in_tree(nodes: list[Any], combine: Callable[..., Any], meter: Meter) -> Any:
    """Compute and combine findings, which each say how many rows they `scanned`."""
    counters: list[Any] = []
    while True:
        if not counters and len(nodes) <= _MAX_COUNTERS:
            counters = [dask.delayed(_count)(node) for node in nodes]
        if len(nodes) == 1:
            break
        nodes = [dask.delayed(combine)(*nodes[group]) for group in blocks(len(nodes), _FAN_IN)]
    meter.begin_pass()
    client = getattr(get_scheduler(collections=nodes), "__self__", None)
    if hasattr(client, "scheduler_info"):
        return _run_on_cluster(client, nodes[0], counters, meter)
    return _run_locally(nodes[0], counters, meter)


def _count(finding: Any) -> _Scanned:
    return _Scanned(finding.scanned)


def _run_locally(root: Any, counters: list[Any], meter: Meter) -> Any:
    def after_task(key: Any, result: Any, *state: Any) -> None:
        if isinstance(result, _Scanned):
            meter.advance(result.rows)
        meter.check_time()

    # As a context manager, the callback would also hear other threads' computations.
    callbacks = [*Callback.active, (None, None, None, after_task, None)]
    return dask.compute(root, *counters, callbacks=callbacks)[0]


def _run_on_cluster(client: Any, root: Any, counters: list[Any], meter: Meter) -> Any:
    from distributed import wait

    answer, *waiting = client.compute([root, *counters])
    try:
        while waiting or not answer.done():
            meter.check_time()
            with suppress(TimeoutError):
                wait([answer, *waiting], _POLL_SECONDS)
            # Counted futures are dropped, so that losing their worker does not repeat their chunks.
            waiting = _count_finished(client, waiting, meter)
        return answer.result()
    finally:
        client.cancel([answer, *waiting])


def _count_finished(client: Any, futures: list[Any], meter: Meter) -> list[Any]:
    finished: list[Any] = []
    waiting: list[Any] = []
    for future in futures:
        (finished if future.done() else waiting).append(future)
    if finished:
        meter.advance(sum(count.rows for count in client.gather(finished)))
    return waiting
