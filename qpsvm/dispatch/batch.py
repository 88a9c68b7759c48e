"""Solving many QPs of one shape."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from qpsvm.activeset.reduction.direct import DECLINED, SOLVE_MANY, Frame
from qpsvm.arrays import Array, Floats, Matrix
from qpsvm.dispatch.direct import local
from qpsvm.dispatch.gradients import Gradients, batch_gradients
from qpsvm.dispatch.plan import OWN, within_limits
from qpsvm.dispatch.problems import Problems
from qpsvm.dispatch.solve import solve_qp
from qpsvm.dispatch.workspace import Workspace
from qpsvm.errors import InputError
from qpsvm.memory import require_memory
from qpsvm.qp.certificate import HEADER, quietly
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings, checked_settings
from qpsvm.qp.solution import Answer, Solution, as_point, objective_at
from qpsvm.qp.status import Status
from qpsvm.qp.validation import as_floats
from qpsvm.threads import map_in_threads
from qpsvm.tolerances import CHANGED

_STATUSES = np.array(list(Status))


class BatchSolution:
    """The outcomes of B problems. `batch[i]` is one `Solution`.

    The arrays stack what those hold, with NaN where a problem has none.
    """

    def __init__(self, problems: Problems) -> None:
        self._problems, self._layout = problems, problems.layout
        width = HEADER + problems.layout.n + problems.count
        require_memory(8 * len(problems) * width, "the batch's result", "solve fewer at a time")
        self._points = np.zeros((len(problems), width))
        self._pivots = np.full(len(problems), DECLINED)
        self._seconds = 0.0
        # Those that the direct route left.
        self._others: dict[int, Solution] = {}

    @cached_property
    def status(self) -> Array:
        """(B,) strings, which compare equal to the members of `Status`."""
        status = np.full(len(self), Status.optimal.value, _STATUSES.dtype)
        status[list(self._others)] = [other.status.value for other in self._others.values()]
        return status

    @property
    def x(self) -> Floats:
        """(B, n)."""
        return self._points[:, HEADER : HEADER + self._layout.n]

    @property
    def y(self) -> Floats:
        """(B, p)."""
        return self._points[:, HEADER + self._layout.n :][:, : self._layout.ub]

    @property
    def z(self) -> Floats:
        """(B, m)."""
        return self._points[:, HEADER + self._layout.n + self._layout.G :]

    @cached_property
    def z_box(self) -> Floats:
        """(B, n)."""
        z_box = self._layout.split(self._points[:, HEADER + self._layout.n :])[2]
        z_box[[k for k, other in self._others.items() if other.z_box is None]] = np.nan
        return z_box

    @property
    def objective(self) -> Floats:
        """(B,)."""
        return objective_at(self._points)

    def vjp(self, dx: Any) -> Gradients:
        """`qpsvm.vjp` for each row of `dx`, shaped like the arguments, unless those have changed.

        A shared argument gets the sum. A problem that is not optimal gives NaN, or 0 if its row of
        `dx` is 0.
        """
        for k in np.flatnonzero(self._unsolved() & (self.status == Status.optimal.value))[:1]:
            raise InputError(f"problem {k}'s arrays have changed since it was solved; pass copies")
        return batch_gradients(self._problems, self._points, self._others, dx)

    @quietly
    def _unsolved(self) -> Array:
        """Which problems' arrays, as they are now, clearly do not have this answer."""
        given, x, is_off = self._problems.given, self.x, np.zeros(len(self), bool)
        forces = [self.z_box, np.broadcast_to(given["q"], x.shape)]
        size, extent = abs(forces[0]).max(axis=1) + abs(forces[1]).max(axis=1), abs(x).sum(axis=1)
        pairs = ("P", None, x), ("G", "h", self.z), ("A", "b", self.y)
        for name, side, weights in (pair for pair in pairs if given.get(pair[0]) is not None):
            matrix = given[name] if given[name].ndim > 1 else given[name].reshape(-1, x.shape[1])
            if not (weights.size and matrix.size):
                continue
            entries = matrix.tocsr() if hasattr(matrix, "tocsr") else matrix
            largest = max(entries.max(), -entries.min())
            forces.append(_times(weights, matrix))
            size += largest * abs(weights).sum(axis=1)
            if side is not None:
                rooms = given[side] - _times(x, matrix.mT if matrix.ndim > 2 else matrix.T)
                rooms = np.where((weights != 0) | (side == "b"), -abs(rooms), rooms)
                is_off |= rooms.min(axis=1) < -CHANGED * (largest * extent + 1)
        is_off |= abs(np.sum(forces, axis=0)).max(axis=1) > CHANGED * (size + 1)
        for name, sign in ("lb", -1), ("ub", 1):
            if (bound := given.get(name)) is not None:
                rooms = sign * (bound - x)
                rooms = np.where(sign * self.z_box > 0, -abs(rooms), rooms)
                is_off |= rooms.min(axis=1) < -CHANGED * (extent + 1)
        return is_off

    def __len__(self) -> int:
        return len(self._points)

    def __getitem__(self, index: int) -> Solution:
        k = range(len(self))[operator.index(index)]
        if k in self._others:
            return self._others[k]
        info = OWN, Status.optimal, int(self._pivots[k]), 0, self._seconds, 0.0, "direct"
        return Solution(Answer(Status.optimal, self._points[k].copy()), self._layout, info)

    def __iter__(self) -> Iterator[Solution]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        counts = zip(*np.unique(self.status, return_counts=True), strict=True)
        return f"BatchSolution({', '.join(f'{count} {status}' for status, count in counts)})"


def solve_qp_batch(
    P: Matrix | None,
    q: Any,
    G: Matrix | None = None,
    h: Any = None,
    A: Matrix | None = None,
    b: Any = None,
    lb: Any = None,
    ub: Any = None,
    *,
    tol: float = 1e-8,
    warm_start: Any = None,
    time_limit: float | None = None,
) -> BatchSolution:
    """`solve_qp` for B problems, on all cores.

    Parameters
    ----------
    P, q, G, h, A, b, lb, ub : arrays
        A 3-D matrix or a 2-D vector has one entry for each problem. Anything else is shared.
    tol : float
    warm_start : BatchSolution, or (B, n) or (n,) array, optional
        Rows of NaN start cold.
    time_limit : float, optional
        In seconds, for them all.
    """
    settings = checked_settings(tol, 0.0, None, time_limit, None)
    return solve_all(Problems((P, q, G, h, A, b, lb, ub)), settings, warm_start)


def solve_all(problems: Problems, settings: Settings, warm_start: Any = None) -> BatchSolution:
    """Solve by the direct route in threads, and then what it left one by one."""
    began, batch = perf_counter(), BatchSolution(problems)
    points, pivots, starts = batch._points, batch._pivots, _starts(batch, warm_start)

    def solve_block(block: slice) -> None:
        frame: Frame | None = problems.frame
        if frame and settings.deadline < np.inf:
            frame = within_limits(frame, settings)
        if frame:
            if starts is not None:
                start = np.nan_to_num(starts[block], posinf=0.0, neginf=0.0)
                points[block, HEADER : HEADER + start.shape[1]] = start
            arrays = problems.block(block)
            SOLVE_MANY.call(arrays, frame, settings[:2], points[block], pivots[block], local.room)

    map_in_threads(solve_block, problems.blocks())
    batch._seconds = (perf_counter() - began) / max(len(batch), 1)
    workspace = None
    for k in np.flatnonzero(pivots == DECLINED).tolist():
        x = None if starts is None else starts[k, : problems.layout.n]
        options: dict[str, Any] = {
            "tol": settings.tol,
            "time_limit": None if settings.deadline == np.inf else settings.seconds_left,
            "warm_start": x if x is not None and np.isfinite(x).all() else None,
        }
        with _blaming(k):
            arrays = problems.alone(k)
            if problems.frame or not problems.shares_matrices:
                solution = solve_qp(**arrays, **options)
            else:
                workspace = workspace or Workspace(QP(**arrays))
                workspace.update(**{name: arrays[name] for name in problems.stacked})
                solution = workspace.solve(**options)
        batch._others[k], points[k] = solution, as_point(solution, problems.layout, problems.count)
    return batch


def _times(vectors: Floats, matrix: Matrix) -> Floats:
    return np.asarray((vectors[:, None] @ matrix)[:, 0] if matrix.ndim > 2 else vectors @ matrix)


def _starts(batch: BatchSolution, warm_start: Any) -> Floats | None:
    """An x for each problem, followed by its multipliers if they are known."""
    if warm_start is None:
        return None
    if isinstance(warm_start, BatchSolution):
        if (warm_start._layout, warm_start._points.shape) == (batch._layout, batch._points.shape):
            return warm_start._points[:, HEADER:]
        warm_start = warm_start.x
    x = as_floats("warm_start", warm_start.x if isinstance(warm_start, Solution) else warm_start)
    if x.shape not in (batch.x.shape, batch.x.shape[1:]):
        raise InputError(f"warm_start must have shape {batch.x.shape}, not {x.shape}")
    return np.broadcast_to(x, batch.x.shape)


@contextmanager
def _blaming(index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"problem {index}: {error}") from None
