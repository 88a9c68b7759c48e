"""A guess at the multipliers of a large cold QP whose P is definite.

Near a vertex the pivot loop takes more than n pivots, each bound by memory. Some fifty steps of
operator splitting rank the rows well enough that only those near the cut are in doubt. The rest are
held tight or dropped, which leaves the loop a small problem.
"""

from contextlib import suppress

import numpy as np

from qpsvm.activeset.dual import pivot_from
from qpsvm.activeset.reduction.splitting import Splitting
from qpsvm.activeset.state import Dual
from qpsvm.arrays import Array, Floats, Indices
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.blocked.panels import OutOfTime, inner_products
from qpsvm.blocked.span import pivoted_rows
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.tolerances import NULL_VALUE

MAX_STEPS = 400
_STEPS_PER_LOOK = 15
# Try a face once a look changes this share of the binding rows, or fewer.
_SETTLED = 0.06
# The share of the binding rows that is in doubt, on each side of the cut.
_DOUBT = 0.15
_MAX_FACES = 4
# With fewer variables than this, or fewer rows that one step leaves violated, pivots are quicker.
WORTHWHILE, _STUBBORN_ROWS = 180, 130


class RankedGuess:
    """The search for `multipliers` at or near the optimum, which stay None if no guess pays."""

    def __init__(self, dual: Dual, settings: Settings) -> None:
        self.dual, self.settings = dual, settings
        self.multipliers: Floats | None = None
        self.steps = 0
        violations = np.where(dual.lower < 0, abs(dual.targets), dual.targets)
        self._binding, self._misplaced = violations > 0, np.zeros(len(violations), bool)
        if _stubborn_rows(dual) >= _STUBBORN_ROWS:
            with suppress(OutOfTime, np.linalg.LinAlgError):
                self._search(Splitting(dual, violations.max(), settings.deadline))

    def _search(self, splitting: Splitting) -> None:
        for _ in range(_MAX_FACES):
            room = self._settled_room(splitting)
            if room is None:
                return
            self.multipliers = splitting.multipliers
            held, doubtful = _partition(room, self._misplaced, self.dual.rows.shape[1])
            face = _Face(self.dual, held, doubtful, self.settings.deadline)
            if (found := face.solve()) is None:
                continue
            scores = self.dual.rows @ (found @ self.dual.rows)
            wrong = face.misplaced(found, scores)
            if not wrong.any():
                self.multipliers = found
                return
            self._misplaced |= wrong
            if np.count_nonzero(wrong) <= _SETTLED * len(held):
                splitting.restart(found, scores)

    def _settled_room(self, splitting: Splitting) -> Floats | None:
        """Take steps until few rows change sides. None if they never do."""
        while self.steps < MAX_STEPS and not self.settings.limit_reached(self.steps):
            splitting.advance(_STEPS_PER_LOOK)
            self.steps += _STEPS_PER_LOOK
            room = np.where(self.dual.lower < 0, -np.inf, splitting.room)
            before, self._binding = self._binding, room < 0
            if np.count_nonzero(self._binding != before) < _SETTLED * np.count_nonzero(room < 0):
                return room
        return None


def _stubborn_rows(dual: Dual) -> int:
    """How many rows are violated after one step of steepest descent."""
    equality = dual.lower < 0
    push = np.where(equality, dual.targets, np.maximum(dual.targets, 0.0))
    point = push @ dual.rows
    point *= (push @ push) / (point @ point)
    return int(np.count_nonzero(equality | (dual.rows @ point < dual.targets)))


def _partition(room: Floats, misplaced: Array, n: int) -> tuple[Indices, Indices]:
    """The rows that surely bind, and those that may. A binding row has negative room."""
    order, count = np.argsort(room), int(np.count_nonzero(room < 0))
    width = 1 + int(_DOUBT * count)
    held = order[: max(min(count, n) - width, 1)]
    held = held[~misplaced[held]]
    doubtful = misplaced.copy()
    doubtful[order[: count + width]] = True
    doubtful[held] = False
    return held, np.flatnonzero(doubtful & (room < np.inf))


class _Face:
    """The dual with the `held` rows as equalities, and no others but the `doubtful` ones."""

    def __init__(self, dual: Dual, held: Indices, doubtful: Indices, deadline: float) -> None:
        self.dual, self.held, self.doubtful, self.deadline = dual, held, doubtful, deadline
        self.rows = rows = dual.rows[np.concatenate([held, doubtful])]
        gram, split = inner_products(rows, deadline), len(held)
        self.factor = Cholesky(gram[:split, :split].copy(), deadline)
        self.overlaps = gram[split:, :split]
        self.factor.forward_rows(self.overlaps, deadline)
        left = gram[split:, split:] - self.overlaps @ self.overlaps.T
        self.remainders = pivoted_rows(left, NULL_VALUE, deadline)

    def solve(self) -> Floats | None:
        """One multiplier for each row of the dual, or None if the held rows allow no solution."""
        dual, held, doubtful = self.dual, self.held, self.doubtful
        both, found = np.concatenate([held, doubtful]), np.zeros(len(dual.rows))
        for _ in range(2):  # The second pass wins back what inner products lose.
            shortfalls = dual.targets[both] - self.rows @ (found[both] @ self.rows)
            base = self.factor.forward(shortfalls[: len(held)])
            targets = shortfalls[len(held) :] - self.overlaps @ base
            lower = dual.lower[doubtful] - found[doubtful]
            small = Dual(self.remainders, targets, lower, dual.upper[doubtful], False, 0.0)
            status, change, _, _ = pivot_from(small, Settings(deadline=self.deadline), None)
            if status is not Status.optimal:
                return None
            found[doubtful] += change
            found[held] += self.factor.backward(base - change @ self.overlaps)
        return found

    def misplaced(self, multipliers: Floats, scores: Floats) -> Array:
        """A mask of the held rows that pull, and of the dropped rows that are violated."""
        wrong: Array = scores < self.dual.targets
        wrong[self.doubtful] = False
        wrong[self.held] = (multipliers < self.dual.lower)[self.held]
        return wrong
