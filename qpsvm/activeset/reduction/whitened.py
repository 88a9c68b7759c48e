"""A dense stack in whitened form, with the iterate and the factor that persist between solves."""

from time import perf_counter
from typing import Any

import numpy as np

from qpsvm.activeset.driver import slice_budget
from qpsvm.activeset.reduction.accuracy import measure_reaches, solve_whitened
from qpsvm.activeset.reduction.metric import Metric, is_diagonal
from qpsvm.activeset.reduction.round import BEGIN, MEASURE_AND_BEGIN, retire
from qpsvm.activeset.reduction.tables import (
    DIAGONAL,
    REACHES,
    ROW_LINES,
    SCALE,
    VARIABLE_LINES,
    Tables,
)
from qpsvm.activeset.reduction.whitening import enrol_from_python
from qpsvm.activeset.state import (
    RESTING,
    SIZE,
    WAITING,
    State,
    allocate,
    buffer_sizes,
    view_state,
)
from qpsvm.arrays import Array, Floats, Indices
from qpsvm.blocked.panels import UNINTERRUPTED, times_triangle
from qpsvm.memory import require_memory
from qpsvm.qp.certificate import HEADER
from qpsvm.qp.exact.face import Inverse
from qpsvm.qp.exact.held import HeldRows
from qpsvm.qp.rows import empty_rows, resized
from qpsvm.qp.stack import Stack
from qpsvm.tuning import WHITENED_IN_A_ROUND


def bytes_needed(n: int, count: int) -> int:
    """The most memory that solving takes, for n variables and `count` stacked rows."""
    return 8 * (buffer_sizes(count, n)[0] + 5 * n * n + (4 * n + 4 * ROW_LINES) * count)


def require_room(n: int, count: int) -> None:
    """Refuse a problem whose dense factors cannot fit."""
    what = f"the active-set solver's dense form of {n:,} variables and {count:,} constraints"
    require_memory(
        bytes_needed(n, count), what, 'pass sparse matrices with backend="piqp" or "clarabel"'
    )


class Whitened:
    """The arrays that `round.advance` works on. It sees changes to the stack's q and rhs by itself.

    Attributes
    ----------
    tables : Tables
    phase : int
        How the next round begins.
    budget : int
        The pivots that one call of it may take.
    invited : int
        How many rows are waiting to join the factor.
    count, whitened : int
        The rows that have room in the arrays, and those of them that are ready for a round.
    quick_rows : int
        How many new rows a round had best whiten by itself.
    storage : tuple
        The stack's, as `tables` has it.
    point : array
        The iterate, as `certificate.certify` lays it out.
    """

    def __init__(self, stack: Stack, metric: Metric) -> None:
        """Begin at x = 0 with no multipliers."""
        n, capacity = stack.layout.n, stack.capacity
        self.stack, self.metric, self.whitener = stack, metric, metric.whitener
        self._traits = np.array([stack.stiffness, is_diagonal(stack.P)])
        self.phase, self.invited, self.count, self.whitened = BEGIN, 0, 0, 0
        self.quick_rows = WHITENED_IN_A_ROUND // (n if self._traits[DIAGONAL] else n * n)
        self._rows = empty_rows(capacity, n)
        self._point = np.zeros(HEADER + n + capacity)
        self.by_row = np.zeros((ROW_LINES, capacity))
        self.by_variable = np.zeros((VARIABLE_LINES, n))
        measure_reaches(self.whitener, self.by_variable[REACHES])
        self._buffers = allocate(capacity, n)
        self.storage: object = None
        self.follow_stack()

    @property
    def x(self) -> Floats:
        return self.point[HEADER : HEADER + self.stack.layout.n]

    @property
    def multipliers(self) -> Floats:
        return self.point[HEADER + self.stack.layout.n :]

    @property
    def state(self) -> State:
        return view_state(*self._buffers)

    @property
    def scales(self) -> Floats:
        """What brought each whitened row to unit length."""
        return self.by_row[SCALE, : self.count]

    def follow_stack(self) -> None:
        """Make room for the rows that the stack has gained."""
        stack = self.stack
        if self.storage is not stack.storage:
            if stack.capacity > self.by_row.shape[1]:
                self._repack(np.arange(self.count), stack.capacity)
            problem = stack.P, stack.q, *stack.storage, stack.layout
            whitened = *self.metric, self._traits, self._rows
            iterate: Any = self.by_row, self.by_variable, self._point, *self._buffers
            self.tables = Tables(*problem, *whitened, *iterate)
            self.budget, self.storage = slice_budget(stack.capacity, len(stack.q)), stack.storage
        self.point, self.count = self._point[: HEADER + len(stack.q) + stack.count], stack.count

    def whiten(self, deadline: float) -> bool:
        """Get every row ready, as a round does for a few. False if the deadline comes first."""
        matrix, whitener, rows = self.stack.matrix, self.whitener, self._rows
        while (first := self.whitened) < self.count:
            if perf_counter() >= deadline:
                return False
            last = min(first + 1 + UNINTERRUPTED // 4 // whitener.size, self.count)
            with np.errstate(all="ignore"):
                if self._traits[DIAGONAL]:
                    np.multiply(matrix[first:last], whitener.diagonal(), rows[first:last])
                else:
                    times_triangle(matrix[first:last], whitener, rows[first:last])
            enrol_from_python(rows, matrix, self.x, self.by_row, first, last)
            self.whitened = last
        return True

    def keep_rows(self, stack: Stack, kept: Array) -> None:
        """Follow `stack = self.stack.select(kept)`, keeping the factor of the rows that stay."""
        self.follow_stack()
        rhs = np.where(kept, self.stack.rhs, np.inf)
        if retire(rhs, self.multipliers, *self._buffers):
            self.phase = MEASURE_AND_BEGIN
        self._repack(np.flatnonzero(kept), self.by_row.shape[1])
        self.stack, self.whitened = stack, int(np.count_nonzero(kept[: self.whitened]))
        self.follow_stack()

    def move_to(self, x: Floats, multipliers: Floats) -> None:
        """Change the iterate, and keep the factor."""
        self.follow_stack()
        self.x[:], self.multipliers[:] = x, multipliers
        self.phase = MEASURE_AND_BEGIN

    def invite(self, chosen: Array) -> None:
        """Have the rows in the mask `chosen` join a factor that is still empty."""
        self.state.places[: self.count][chosen] = WAITING
        self.invited = int(np.count_nonzero(chosen))

    def factored_rows(self) -> Array:
        """A mask of the rows that are in the factor or invited."""
        return np.not_equal(self.state.places[: self.count], RESTING)

    def inverse(self, held: HeldRows, deadline: float) -> Inverse:
        """The metric's solver for the face of `factored_rows`."""
        state, n = self.state, self.stack.layout.n
        active, triangle = state.active[: state.counters[SIZE]], state.factor.triangle
        # A bound's entry is a spare one at the end, which stays 0.
        places = np.full(self.count, -1)
        places[held.rows] = np.arange(n, n + len(held.rows))
        places = np.concatenate([np.arange(n), places[active]])
        moving = np.append(held.face.moving, False)
        factors = self.whitener, self._rows, active, triangle, self.scales

        def solve(target: Floats) -> Floats:
            padded, found = np.zeros(len(moving)), np.empty(len(places))
            np.copyto(padded[:-1], target, where=moving[:-1])
            solve_whitened(*factors, padded[places], found)
            padded[n:] = 0.0
            padded[places] = found
            return np.asarray(padded * moving)[:-1]

        return Inverse(solve, np.concatenate([self.by_variable[REACHES], self.scales[held.rows]]))

    def _repack(self, sources: Indices, capacity: int) -> None:
        """Move the rows numbered `sources`, with the factor, into buffers for `capacity` rows."""
        n, old = self.stack.layout.n, self.state
        buffers, size, count = allocate(capacity, n), old.counters[SIZE], len(sources)
        new = view_state(*buffers)
        new.counters[SIZE] = size
        new.active[:size] = np.searchsorted(sources, old.active[:size])
        new.places[:count] = old.places[sources]
        new.factor.basis[:size] = old.factor.basis[:size]
        new.factor.triangle[:size, :size] = old.factor.triangle[:size, :size]
        new.factor.magnitude[:] = old.factor.magnitude
        rows = empty_rows(capacity, n)
        self._rows.take(sources, 0, rows[:count], "clip")  # Any other mode makes a second copy.
        point = resized(
            np.append(self._point[: HEADER + n], self._point[HEADER + n + sources]),
            HEADER + n + capacity,
        )
        by_row = resized(self.by_row.T[sources], capacity).T.copy()
        # In one statement, so that Ctrl-C cannot leave buffers of two sizes.
        vars(self).update(_rows=rows, _point=point, by_row=by_row, _buffers=buffers)
