"""The direct route, which costs a few microseconds and so keeps its Python to a minimum."""

import math
import threading
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.activeset.reduction.direct import DECLINED, SOLVE_ONE, Frame
from qpsvm.arrays import Floats
from qpsvm.dispatch.plan import OWN, direct_frame, suits_blocks, within_limits
from qpsvm.memory import aligned
from qpsvm.qp.certificate import HEADER
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer, Solution, as_point
from qpsvm.qp.stack import Layout
from qpsvm.qp.status import Status
from qpsvm.qp.validation import as_vector
from qpsvm.tuning import DIRECT_ROOM, GUESSED_VARIABLES, SPARSE_OVERHEAD, dense_seconds

# They stand for an array that is absent, or is to stay as it is.
NO_MATRIX, NO_VECTOR = np.zeros((0, 0)), np.zeros(0)

# Looked up once.
_ARRAY, _FLOAT, _OPTIMAL, _INFINITY = np.ndarray, np.dtype(np.float64), Status.optimal, math.inf


class _PerThread(threading.local):
    """Each thread's tables. Pages that no problem reaches are never mapped."""

    def __init__(self) -> None:
        self.room = aligned(DIRECT_ROOM), np.empty(DIRECT_ROOM // 2, np.int64)


local = _PerThread()


def are_plain(arrays: tuple[Any, ...]) -> bool:
    """Whether compiled code can read a QP's eight arrays as they are."""
    P, q, G, h, A, b, lb, ub = arrays
    for M in P, G, A:
        if M is not NO_MATRIX and not (
            type(M) is _ARRAY and M.dtype == _FLOAT and M.ndim == 2 and M.size
        ):
            return False
    for v in q, h, b, lb, ub:
        if v is not NO_VECTOR and not (
            type(v) is _ARRAY and v.dtype == _FLOAT and v.ndim == 1 and v.size
        ):
            return False
    return True


def plain_arrays(
    P: Any, q: Any, G: Any, h: Any, A: Any, b: Any, lb: Any, ub: Any
) -> tuple[Floats, ...] | None:
    """The arrays with stand-ins for those that are absent, if they `are_plain`."""
    if G is None and h is None:
        G, h = NO_MATRIX, NO_VECTOR
    if A is None and b is None:
        A, b = NO_MATRIX, NO_VECTOR
    arrays = P, q, G, h, A, b, NO_VECTOR if lb is None else lb, NO_VECTOR if ub is None else ub
    return arrays if are_plain(arrays) else None


def densified(*arrays: Any) -> tuple[Floats, ...] | None:
    """`plain_arrays` from sparse matrices so small that validating them would take longer."""
    n, *rows = (M.shape[0] if sparse.issparse(M) else 0 for M in arrays[:6:2])
    widths = {M.shape[-1] for M in arrays[:6:2] if sparse.issparse(M)}
    if widths != {n} or dense_seconds(n, sum(rows) + 2 * n, True) > SPARSE_OVERHEAD:
        return None
    return plain_arrays(*[part.toarray() if sparse.issparse(part) else part for part in arrays])


def made_plain(qp: QP) -> tuple[Floats, ...] | None:
    """A valid QP's `plain_arrays`, if it is small enough for the direct route."""
    if direct_frame(*qp.shape, qp.lb is not None, qp.ub is not None) is None:
        return None
    dense = (part.toarray() if sparse.issparse(part) else part for part in vars(qp).values())
    return plain_arrays(*(part if part is not None and len(part) else None for part in dense))


def frame_of(arrays: tuple[Floats, ...]) -> Frame | None:
    """`direct_frame`, from the lengths of the vectors."""
    _, q, _, h, _, b, lb, ub = arrays
    return direct_frame(len(q), len(h), len(b), lb is not NO_VECTOR, ub is not NO_VECTOR)


def solve_directly(
    arrays: tuple[Floats, ...], settings: Settings, warm_start: Any, began: float
) -> Solution | None:
    """The optimum of some plain arrays, or None if it is for the general path to find."""
    frame, (tol, atol, max_iter, deadline, _) = frame_of(arrays), settings
    if frame and (max_iter is not None or deadline < _INFINITY):
        frame = within_limits(frame, settings)
    if frame is None:
        return None
    layout, count, _ = frame
    if warm_start is None:
        if layout[0] > GUESSED_VARIABLES and suits_blocks(layout, count, settings):
            return None
        point = np.zeros(HEADER + layout[0] + count)
    else:
        point = _start(warm_start, layout, count)
    pivots = SOLVE_ONE.call(arrays, frame, (tol, atol), point, local.room)
    if pivots == DECLINED:
        return None
    info = OWN, _OPTIMAL, pivots, 0, perf_counter() - began, 0.0, "direct"
    return Solution(Answer(_OPTIMAL, point), layout, info)


def _start(warm_start: Any, layout: Layout, count: int) -> Floats:
    point, is_solution = np.zeros(HEADER + layout.n + count), isinstance(warm_start, Solution)
    if (x := warm_start.x if is_solution else warm_start) is not None:
        point[HEADER : HEADER + layout.n] = as_vector("warm_start", x, layout.n)
        if is_solution and warm_start.status is _OPTIMAL:
            return as_point(warm_start, layout, count)
    return point
