"""Finishing a hard margin from a start near a vertex, with its heaviest rows held tight.

There each pivot reads a factor as large as the features squared, yet only light rows leave. The
pivot loop is several times quicker in the space that the heavy rows leave free. Inner products
find that space, and lose digits, so each pass measures on the rows what the next has to mend.
"""

from contextlib import suppress

import numpy as np

from qpsvm.activeset.balance import balanced
from qpsvm.activeset.driver import run
from qpsvm.activeset.factor import add_picked_rows
from qpsvm.activeset.state import ACTIVE, PIVOTS, SIZE, Dual, allocate, view_state
from qpsvm.arrays import Floats, Indices
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.blocked.panels import inner_products, product
from qpsvm.compiled.jit import kernel
from qpsvm.compiled.simd import add, assign, dot
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.qp.storage import empty_rows
from qpsvm.tolerances import CLEARLY_OFF_MARGIN, NEARLY_DEPENDENT, ROUNDING

# It pays from this many rows in the start, if they are this share of a vertex's.
_FEWEST_ROWS, _VERTEX_SHARE = 140, 0.7
# The share of them that is held, at each attempt.
_HELD_SHARES = 0.55, 0.45, 0.3
# The other rows that the loop sees at first, and that a pass may add, as shares of the width.
_NEAR, _MORE = 0.6, 0.2
_MAX_PASSES = 8


def finish_held(
    dual: Dual, settings: Settings, start: Floats, most_wrong: float
) -> tuple[Floats, Floats | None, int]:
    """The optimal multipliers and point, or else a feasible start and None; and the pivots.

    The bounds must be [0, ∞) and the start feasible. It is left alone unless it violates some rows,
    and at most `most_wrong`. May raise OutOfTime.
    """
    pivots, heft = 0, start
    for attempt, share in enumerate(_HELD_SHARES):
        if not _is_near_vertex(dual, start):
            break
        face = _HeldFace(dual, settings.after(pivots), start, heft, share)
        wrong = np.count_nonzero(face.shortfalls > CLEARLY_OFF_MARGIN)
        if not ((attempt or 0 < wrong <= most_wrong) and face.reduce()):
            break
        solved = face.solve()
        pivots += face.pivots
        if not solved:
            break
        if face.multipliers.min() >= 0:
            return face.multipliers, face.point, pivots
        # Some held rows pull. The next attempt holds only rows that have been heavy throughout.
        start = balanced(np.maximum(face.multipliers, 0.0), face.border, dual.upper)
        heft = np.minimum(heft, start)
    return start, None, pivots


def _is_near_vertex(dual: Dual, start: Floats) -> bool:
    count, width = dual.rows.shape
    fewest = max(_FEWEST_ROWS, _VERTEX_SHARE * width)
    return bool(fewest <= width < count and fewest <= np.count_nonzero(start) <= width)


class _HeldFace:
    """The dual with the `held` rows as equalities, and no others but the `doubtful` ones.

    The held rows' mean fixes the intercept, which a step in w moves by −`centre`·step. With that
    taken out the first of them depends on the rest, whose span is `lead`. `basis` spans the steps
    that keep them all tight, and `reduced` has the doubtful rows in its coordinates. `reduce` makes
    those three and the loop's `buffers`, and must come before `solve`.
    """

    def __init__(
        self, dual: Dual, settings: Settings, start: Floats, heft: Floats, share: float
    ) -> None:
        self.dual, self.settings, self.multipliers = dual, settings, start.copy()
        support, self.unseen = np.flatnonzero(start), start == 0
        support = support[np.lexsort((-start[support], -heft[support]))]
        self.held, self.doubtful = np.split(support, [int(share * len(support))])
        self.border = dual.rows[:, -1] * dual.intercept
        self.along = self.border[self.held] / (np.sum(self.border[self.held] ** 2) or 1.0)
        self.centre = self._sum(self.held, self.along)[: dual.rows.shape[1] - dual.intercept]
        self.point = self._sum(support, start[support])
        self._measure()

    @property
    def pivots(self) -> int:
        return int(self.buffers[1][PIVOTS])

    def reduce(self) -> bool:
        """Set the loop's problem up. False if the rows near the margin are nearly dependent."""
        light, span, width = len(self.doubtful), len(self.centre), len(self.point)
        self.doubtful = np.concatenate([self.doubtful, self._take_nearest(_NEAR)])
        chosen, rows = np.concatenate([self.held, self.doubtful]), np.empty((span, span))
        _eliminate_intercept(self.dual.rows, chosen[width - span : width], self.centre, rows)
        if not self._orthonormalise(rows):
            return False
        split = len(self.held) - self.dual.intercept
        self.lead, self.basis = rows[:split], np.empty((span - split, width))
        self.basis[:, :span] = rows[split:]
        self.basis[:, span:] = -rows[split:] @ self.centre[:, None]
        self.reduced = np.tril(self.factor.lower[split:, split:])
        self._extend()
        self.buffers = allocate(len(self.dual.rows), len(self.basis))
        self._seat(light)
        return True

    def solve(self) -> bool:
        """Pivot until every row is met, or until a held one pulls. False if neither comes."""
        for _ in range(_MAX_PASSES):
            if not self._step():
                return False
            self._measure()
            tight = np.abs(self.shortfalls[self.multipliers > 0]).max(initial=0.0)
            noise = ROUNDING * self.radius * np.linalg.norm(self.point)
            met = tight <= noise and max(tight, self.shortfalls.max()) <= self.dual.slack
            if met or self.multipliers.min() < 0:
                return True
            if (self.shortfalls[self.unseen] > self.dual.slack).any():
                self.doubtful = np.concatenate([self.doubtful, self._take_nearest(_MORE)])
                self._extend()
        return False

    def _orthonormalise(self, rows: Floats) -> bool:
        """Do that in place, unless they are nearly dependent. `factor` gives the rows back."""
        deadline = self.settings.deadline
        gram = inner_products(rows, deadline)
        lengths = np.sqrt(gram.diagonal())
        with suppress(np.linalg.LinAlgError):
            self.factor, self.radius = Cholesky(gram, deadline), lengths.max()
            if (self.factor.lower.diagonal() > NEARLY_DEPENDENT * lengths).all():
                self.factor.forward_rows(rows.T, deadline)
                return True
        return False

    def _extend(self) -> None:
        """Bring `reduced` up to date with `doubtful`."""
        known, reduced = len(self.reduced), empty_rows(len(self.doubtful), len(self.basis))
        reduced[:known], rows = self.reduced, self.dual.rows[self.doubtful[known:]]
        product(rows, self.basis.T, reduced[known:], self.settings.deadline)
        self.reduced = reduced

    def _seat(self, size: int) -> None:
        """The basis came of the start's light rows, in order, so they are their own triangle."""
        state = view_state(*self.buffers)
        state.factor.triangle[:size, :size] = self.reduced[:size, :size].T
        np.fill_diagonal(state.factor.basis, 1.0)
        state.factor.magnitude[:] = self.radius
        state.active[:size], state.places[:size] = np.arange(size), ACTIVE
        state.counters[SIZE] = size

    def _take_nearest(self, share: float) -> Indices:
        unseen = np.flatnonzero(self.unseen)
        nearest = unseen[np.argsort(-self.shortfalls[unseen])[: int(share * len(self.point))]]
        self.unseen[nearest] = False
        return nearest

    def _measure(self) -> None:
        """Set the intercept, and find every row's shortfall."""
        shortfalls = self.dual.targets - self.dual.rows @ self.point
        shift = self.along @ shortfalls[self.held]
        self.point[-1] += shift
        self.shortfalls = shortfalls - shift * self.border

    def _step(self) -> bool:
        """Make the held rows tight, and let the loop move from there. False if it found no way."""
        dual, state, doubtful = self.dual, view_state(*self.buffers), self.doubtful
        led, along_lead = self.held[int(dual.intercept) :], np.zeros(len(self.centre))
        along_lead[: len(led)] = self.shortfalls[led]
        move = self.factor.forward(along_lead)[: len(led)]
        step, targets = move @ self.lead, self.shortfalls[doubtful]
        whole = np.append(step, -step @ self.centre) if dual.intercept else step
        _lower_by_scores(targets, dual.rows, doubtful, whole)
        state.multipliers[:] = state.point[:] = state.entries[:] = 0
        bounds = -self.multipliers[doubtful], dual.upper[doubtful]
        small = Dual(self.reduced, targets, *bounds, False, dual.slack)
        if run(small, *self.buffers, self.settings.after(self.pivots)) != Status.optimal:
            return False
        changes = state.multipliers[: len(doubtful)]
        push = self._sum(doubtful[changes != 0], changes[changes != 0])
        step = push[: len(step)] - push[-1] * self.centre
        along_lead[: len(led)] = move = move - self.lead @ step
        self.point[: len(step)] += step + move @ self.lead
        self.multipliers[doubtful] += changes
        self.multipliers[led] += self.factor.backward(along_lead)[: len(led)]
        self.multipliers[self.held] -= self.along * (self.border @ self.multipliers)
        return True

    def _sum(self, picks: Indices, weights: Floats) -> Floats:
        total = np.zeros(self.dual.rows.shape[1])
        add_picked_rows(total, weights, self.dual.rows, picks)
        return total


@kernel
def _eliminate_intercept(rows: Floats, picks: Indices, centre: Floats, out: Floats) -> None:
    for k in range(len(picks)):
        assign(out[k], 1.0, rows[picks[k]])
        add(out[k], -rows[picks[k], -1], centre)


@kernel
def _lower_by_scores(targets: Floats, rows: Floats, picks: Indices, point: Floats) -> None:
    for k in range(len(picks)):
        targets[k] -= dot(rows[picks[k]], point)
