"""Solving a sparse stack from a start that is nearly right, with a few factors at most."""

from time import perf_counter

import numpy as np

from qpsvm.activeset.bordered.base import Base, Factoriser, Sparse, choose_weights
from qpsvm.activeset.bordered.border import COUNTS, MEMBER_LINES, SPENT, Border
from qpsvm.activeset.bordered.round import REBASE, SURE, descend
from qpsvm.activeset.bordered.vectors import ENTRY_LINES, RIDGES, STEP, UNITS, Work
from qpsvm.activeset.state import allocate
from qpsvm.arrays import Array, Floats, compressed
from qpsvm.qp.certificate import HEADER, RESIDUAL_TAILS, VIOLATIONS, quietly
from qpsvm.qp.iterate import Start
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.tolerances import EPS, SPARSE_RIDGES
from qpsvm.tuning import border_rows


class SparseSolver:
    """It sees changes to the stack's vectors by itself.

    One that `lasts` orders its factor for every row, so that it never has to again.
    """

    def __init__(self, stack: Stack, lasts: bool = False) -> None:
        n, count = stack.layout.n, stack.count
        self._lasts, self._factoriser, self._border = lasts, None, None
        self._work = Work(
            np.zeros(HEADER + n + count),
            np.empty((VIOLATIONS + 1, count)),
            np.empty((RESIDUAL_TAILS + 1, n)),
            np.zeros((ENTRY_LINES, n + count)),
            np.zeros(count, bool),
            np.zeros(count, bool),
            np.empty(count, np.int64),
            np.empty(count),
        )
        self._take(stack)

    _factoriser: Factoriser | None
    _border: Border | None
    _problem: Sparse
    _ridge: float

    @property
    def iterate(self) -> Floats:
        """x, and then the multipliers."""
        return self._work.point[HEADER:]

    def current(self) -> Start:
        """The iterate as a start."""
        x, multipliers = np.split(self.iterate.copy(), [self.stack.layout.n])
        return Start(x, multipliers, multipliers != 0)

    def follow(self, stack: Stack) -> bool:
        """Take on new matrices, if they have the same pattern."""
        pairs = (stack.P, self.stack.P), (stack.matrix, self.stack.matrix)
        same = stack.layout == self.stack.layout and all(
            np.array_equal(new.indptr, old.indptr) and np.array_equal(new.indices, old.indices)
            for new, old in pairs
        )
        if same:
            self._take(stack)
            self._hold(self.iterate[stack.layout.n :] != 0)
        return same

    @quietly
    def start_at(self, x: Floats, multipliers: Floats) -> None:
        """Begin here, and hold the rows whose multiplier outweighs their room."""
        stack, n = self.stack, len(x)
        self.iterate[:n], self.iterate[n:] = x, multipliers
        self._weigh()
        rooms = stack.rhs - stack.matrix @ x
        self._hold(multipliers > np.maximum(rooms, 0.0) * self._work.by_entry[UNITS, n:] ** 2)

    def solve(self, settings: Settings, factors: int) -> Answer:
        """The optimum, or else `inaccurate` once it would take more than so many new factors."""
        work, (n, *_), pivots = self._work, self.stack.layout, 0
        if (unbounded := self.stack.rhs == np.inf)[work.held | work.is_member].any():
            self._hold((self.iterate[n:] != 0) & ~unbounded)
        ridges = list(SPARSE_RIDGES[SPARSE_RIDGES.index(self._ridge) :])
        while ridges and perf_counter() < settings.deadline:
            if self._base is None:
                if (factors := factors - 1) < 0:
                    break
                self._factor(ridges[0])
            outcome = None
            if self._base is not None and (border := self._border) is not None:
                border.counts[SPENT] = 0
                outcome = descend(self._problem, self._base, border, work, *settings[:2])
                pivots += max(int(border.counts[SPENT]), 0)
            if outcome == SURE and (settings.max_iter is None or pivots <= settings.max_iter):
                return Answer(
                    Status.optimal,
                    work.point.copy() if self._lasts else self._last_digits(settings),
                    pivots,
                )
            if outcome != REBASE:
                del ridges[0]
            self._hold(work.held.copy() if outcome == REBASE else self.iterate[n:] != 0)
        self._ridge = SPARSE_RIDGES[0]
        return Answer(Status.inaccurate, iterations=pivots)

    def _last_digits(self, settings: Settings) -> Floats:
        """The point, after one more round if what the ridge held back shows in a small entry."""
        work, n, point = self._work, self.stack.layout.n, self._work.point.copy()
        x, step = self.iterate[:n], work.by_entry[STEP, :n]
        assert self._base is not None
        assert self._border is not None
        if not ((abs(step) * SPARSE_RIDGES[0] ** 0.5 > EPS * abs(x)) & (x != 0)).any():
            return point
        outcome = descend(self._problem, self._base, self._border, work, *settings[:2])
        return work.point.copy() if outcome == SURE else point

    def _take(self, stack: Stack) -> None:
        self.stack, self._ridge, (_, ub, _, G) = stack, SPARSE_RIDGES[0], stack.layout
        matrices = compressed(stack.P), stack.q, compressed(stack.matrix)
        self._problem = Sparse(*matrices, stack.rhs, stack.norms, ub, G, stack.stiffness)
        self._base: Base | None = None

    def _hold(self, held: Array) -> None:
        """Have the next factor hold these rows, and take the multipliers off the others."""
        stack, work = self.stack, self._work
        held[: stack.layout.ub] = True
        work.held[:] = held & (stack.norms > 0) & (stack.rhs < np.inf)
        self.iterate[stack.layout.n :] *= work.held
        self._base = None

    @quietly
    def _weigh(self) -> None:
        table, n = self._work.by_entry, self.stack.layout.n
        choose_weights(self._problem, np.append(self.iterate, np.empty(n)), table[UNITS])
        table[UNITS] **= -0.5

    @quietly
    def _factor(self, ridge: float) -> None:
        work, self._ridge = self._work, ridge
        if self._factoriser is None or not self._lasts:
            self._factoriser = Factoriser(self._problem, work.held | self._lasts)
        work.by_entry[RIDGES], work.is_member[:] = ridge / work.by_entry[UNITS] ** 2, False
        base = self._factoriser.factor(self._problem, work.held, work.by_entry[RIDGES])
        if base is not None:
            size = len(base.inverse_pivots)
            room = border_rows(size, len(base.lower.entries))
            self._border = Border(
                np.empty(room, np.int64),
                np.zeros(COUNTS, np.int64),
                np.empty((room, size)),
                np.empty((room, room)),
                np.empty((room, room)),
                np.empty(room * room),
                np.empty((MEMBER_LINES, room)),
                *allocate(room, room),
            )
        self._base = base
