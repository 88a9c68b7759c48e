"""A dense stack in whitened form, with the iterate and the factor that persist between solves."""

from time import perf_counter

import numpy as np

from qpsvm.activeset.driver import slice_budget
from qpsvm.activeset.dual import factor_in_bulk
from qpsvm.activeset.panels import UNINTERRUPTED, times_triangle
from qpsvm.activeset.reduction.metric import is_diagonal
from qpsvm.activeset.reduction.narrow import narrow_capacity
from qpsvm.activeset.reduction.round import (
    BEGIN,
    LOWER,
    MEASURE_AND_BEGIN,
    ROW_LINES,
    SCALE,
    TARGETS,
    UPPER,
    VARIABLE_LINES,
    enrol,
    retire,
)
from qpsvm.activeset.state import (
    CURSOR,
    RESTING,
    SIZE,
    WAITING,
    Dual,
    State,
    allocate,
    buffer_sizes,
    view_state,
)
from qpsvm.arrays import Array, Floats
from qpsvm.memory import require_memory
from qpsvm.qp.certificate import X, quietly
from qpsvm.qp.stack import Stack, resized

# Up to this many multiply-adds, whitening in the kernel is quicker than calling NumPy.
_LITTLE_WORK = 100_000


def bytes_needed(n: int, count: int) -> int:
    """The most memory that solving takes, for n variables and `count` stacked rows."""
    return 8 * (buffer_sizes(count, n)[0] + 5 * n * n + (4 * n + 4 * ROW_LINES) * count)


def require_room(n: int, count: int) -> None:
    """Refuse a problem whose dense factors cannot fit."""
    what = f"the active-set solver's dense form of {n:,} variables and {count:,} constraints"
    require_memory(bytes_needed(n, count), what, 'pass sparse matrices with backend="clarabel"')


class Whitened:
    """The arrays that `round.advance` works on. It sees changes to the stack's q and rhs by itself.

    Attributes
    ----------
    arguments : tuple
        The leading arguments of `round.advance`.
    phase : int
        How the next round begins.
    budget : int
        The pivots that one call of it may take.
    invited : bool
        Whether rows are waiting to join the factor.
    count, whitened : int
        The rows that have room in the arrays, and those of them that are ready for a round.
    """

    def __init__(self, stack: Stack, whitener: Floats) -> None:
        """Begin at x = 0 with no multipliers."""
        n, count = stack.layout.n, len(stack.rhs)
        self.stack, self.whitener = stack, whitener
        self.count = self.whitened = 0
        self.phase, self.invited = BEGIN, False
        self._stiffness, self._diagonal = float(stack.P.diagonal().max()), is_diagonal(stack.P)
        self._chosen = np.zeros(narrow_capacity(count, n), np.int64)
        self._rows = np.empty((count + len(self._chosen), n))
        self._point = np.zeros(X + n + count)
        self.by_row = np.zeros((ROW_LINES, count))
        self.by_variable = np.zeros((VARIABLE_LINES, n))
        self._buffers = allocate(count, n)
        self.follow_stack()

    @property
    def x(self) -> Floats:
        return self.point[X : X + self.stack.layout.n]

    @property
    def multipliers(self) -> Floats:
        return self.point[X + self.stack.layout.n :]

    @property
    def state(self) -> State:
        return view_state(*self._buffers)

    @property
    def dual(self) -> Dual:
        """The dual of the latest round."""
        targets, lower, upper = self.by_row[[TARGETS, LOWER, UPPER], : self.count]
        return Dual(self._rows[: self.count], targets, lower, upper, False, 0.0)

    @property
    def scales(self) -> Floats:
        """What brought each whitened row to unit length."""
        return self.by_row[SCALE, : self.count]

    def follow_stack(self) -> None:
        """Make room for the rows that the stack has gained."""
        stack, n, count = self.stack, self.stack.layout.n, len(self.stack.rhs)
        if count > self.by_row.shape[1]:
            self._repack(np.ones(self.count, bool), 2 * count)
        self.point, chosen = self._point[: X + n + count], self._chosen[: count // 2]
        problem = stack.P, stack.q, stack.matrix, stack.rhs, stack.norms, *stack.layout[1:]
        tables = self._rows, chosen, self.by_row, self.by_variable, self.point
        metric = self._stiffness, self.whitener, self._diagonal
        self.arguments = *problem, *metric, *tables, *self._buffers
        self.budget, self.count = slice_budget(count, n), count

    def whiten(self, deadline: float) -> bool:
        """Get every row ready. False if the deadline comes first."""
        self.follow_stack()
        matrix, whitener, rows = self.stack.matrix, self.whitener, self._rows
        while (first := self.whitened) < self.count:
            if perf_counter() >= deadline:
                return False
            last = min(first + 1 + UNINTERRUPTED // 4 // whitener.size, self.count)
            little = self._diagonal or (last - first) * whitener.size <= _LITTLE_WORK
            if not little:
                with np.errstate(all="ignore"):
                    times_triangle(matrix[first:last], whitener, rows[first:last])
            tables = rows, self.by_row, self.point
            enrol(matrix, whitener, self._diagonal, *tables, first, last, little)
            self.whitened = last
        return True

    @quietly
    def seat_invited(self) -> int:
        """Factor invited rows at once where that pays. Returns how many are left to the loop."""
        self.invited, state = False, self.state
        state.multipliers[: self.count] = self.multipliers / self.scales
        state.counters[CURSOR] = 0
        factor_in_bulk(self.dual, state)
        return int(np.count_nonzero(state.places == WAITING))

    def keep_rows(self, stack: Stack, kept: Array) -> None:
        """Follow `stack = self.stack.select(kept)`, keeping the factor of the rows that stay."""
        self.follow_stack()
        rhs = np.where(kept, self.stack.rhs, np.inf)
        if retire(rhs, self.multipliers, *self._buffers):
            self.phase = MEASURE_AND_BEGIN
        self._repack(kept, self.by_row.shape[1])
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
        self.invited = True

    def factored_rows(self) -> Array:
        """A mask of the rows that are in the factor or invited."""
        return np.not_equal(self.state.places[: self.count], RESTING)

    def _repack(self, kept: Array, capacity: int) -> None:
        """Move the rows in the mask `kept`, with the factor, into buffers for `capacity` rows."""
        n, count, old = self.stack.layout.n, self.count, self.state
        buffers, size = allocate(capacity, n), old.counters[SIZE]
        new = view_state(*buffers)
        new.counters[SIZE] = size
        new.active[:size] = (np.cumsum(kept) - 1)[old.active[:size]]
        new.places[: np.count_nonzero(kept)] = old.places[:count][kept]
        new.factor.basis[:size] = old.factor.basis[:size]
        new.factor.triangle[:size, :size] = old.factor.triangle[:size, :size]
        new.factor.magnitude[:] = old.factor.magnitude
        chosen = np.zeros(narrow_capacity(capacity, n), np.int64)
        rows = resized(self._rows[:count][kept], capacity + len(chosen))
        point = resized(np.append(self.point[: X + n], self.multipliers[kept]), X + n + capacity)
        by_row = resized(self.by_row.T[:count][kept], capacity).T.copy()
        # In one statement, so that Ctrl-C cannot leave buffers of two sizes.
        vars(self).update(_rows=rows, _chosen=chosen, _point=point, by_row=by_row, _buffers=buffers)
