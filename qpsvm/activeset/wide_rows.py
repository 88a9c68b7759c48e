"""Q = rows·rowsᵀ for dense rows that are nearly orthogonal, as many independent features make them.

Such a Q is well conditioned, so a few dozen products with a float32 copy of the rows do what would
take a thousand to form it. One or two exact products correct their rounding. They use our own
threads, since BLAS's would spin on, and take the cores from those that copy and check the rows.
"""

import math
from functools import partial

import numpy as np

from qpsvm.activeset.conjugate import IterativeFace
from qpsvm.activeset.factor import add_picked_rows
from qpsvm.activeset.geometry import Face, GramDual, fitted_shift, violations
from qpsvm.activeset.strips import Strips
from qpsvm.arrays import Floats, Indices
from qpsvm.blocked.panels import inner_products
from qpsvm.compiled.jit import kernel
from qpsvm.compiled.products import times
from qpsvm.compiled.threads import map_in_threads, shares, sum_in_threads
from qpsvm.qp.settings import Settings
from qpsvm.tolerances import SINGLE_DRIFT, SINGLE_ERROR, SINGLE_STEP

# Forming Q costs as much as one product for this many of its rows.
_ROWS_PER_PRODUCT = 12
# The products that any solve takes, and those that each unit of log conditioning adds.
_FIXED_PRODUCTS, _PRODUCTS_PER_LOG = 18, 25
_GAIN = 1e-5
_SAMPLED_ROWS = 32
_BRIEF_STEPS, _BISECTIONS = 3, 40


def suits_products(rows: Floats, centred: bool) -> bool:
    """Whether products are likely to be quicker than forming Q, judged from a few rows' angles."""
    spare = len(rows) / _ROWS_PER_PRODUCT - _FIXED_PRODUCTS
    # By Marchenko and Pastur's law, a product cuts the error by √(rows × mean squared cosine).
    allowed = math.exp(-2 * _PRODUCTS_PER_LOG / spare) / len(rows) if spare > 0 else 0.0
    if allowed * rows.shape[1] < 1:  # Even independent features would be too few.
        return False
    sample = rows[:: len(rows) // _SAMPLED_ROWS]
    gram = inner_products(sample - centred * sample.mean(axis=0), math.inf)
    lengths = np.sqrt(gram.diagonal())
    cosines = (gram / lengths / lengths[:, None])[np.tril_indices(len(gram), -1)]
    return bool(np.mean((cosines + centred / (len(gram) - 1)) ** 2) < allowed)


class WideRows:
    """A geometry on signs·(rows − centre). It gives up once forming Q would have been quicker.

    `spread` is roughly those rows' length. Q leaves out the border, as no face is factored.
    """

    first_weight, patience = 1e-7, 0

    def __init__(
        self, rows: Floats, signs: Floats, centre: Floats, spread: float, settings: Settings
    ) -> None:
        self.rows, self.signs, self.centre, self.settings = rows, signs, centre, settings
        self.spread, self.allowed = spread, 3 * len(rows) // (2 * _ROWS_PER_PRODUCT)
        self.single = Strips(rows, signs / spread, centre)
        self.diagonal, self._all = self.single.squares, np.arange(len(rows))
        self._last = self._anchor = self._at_anchor = np.zeros(len(rows))

    def image(self, weights: Floats) -> Floats:
        """The weighted sum of the signed, centred rows."""
        signed, used = self.signs * weights, np.flatnonzero(weights)

        def add(total: Floats, part: slice) -> None:
            add_picked_rows(total, signed[used[part]], self.rows, used[part])

        total = sum_in_threads(add, shares(len(used), len(self.centre)), len(self.centre))
        return np.asarray(total - signed.sum() * self.centre)

    def times(self, weights: Floats) -> Floats:
        """An exact product with earlier weights, and a float32 one with the change since then."""
        step, drift, size = (np.abs(weights - w).max() for w in (self._last, self._anchor, 0.0))
        self._last = weights
        if drift > max(step / SINGLE_STEP, SINGLE_DRIFT * size):
            image, scores = self.image(weights), np.empty(len(weights))
            map_in_threads(
                lambda part: _score(scores[part], self.rows[part], image),
                shares(*self.rows.shape),
            )
            self._anchor, self._at_anchor = weights, self.signs * (scores - self.centre @ image)
        return self._at_anchor + self._product(self._all, weights - self._anchor)

    def descend(
        self, dual: GramDual, start: Floats, shortfalls: Floats, goal: float, brief: bool
    ) -> Floats:
        """Projected gradient steps, with Barzilai and Borwein's lengths."""
        multipliers, length = start, 1.0
        diagonal = self.diagonal + self.first_weight * self.diagonal.mean()
        for _ in range(min(_BRIEF_STEPS, self.allowed) if brief else self.allowed):
            aim = multipliers + length * shortfalls / diagonal
            _project(aim, dual.border / diagonal, dual.border, dual.upper)
            move, multipliers = aim - multipliers, aim
            change = self._product(self._all, move)
            if not move @ change > 0 or not self.settings.seconds_left:
                break
            length, shortfalls = move @ (diagonal * move) / (move @ change), shortfalls - change
            shortfalls -= fitted_shift(dual, multipliers, shortfalls) * dual.border
            if violations(dual, multipliers, shortfalls).max() <= goal:
                break
        return multipliers

    def face(self, rows: Indices, weight: float, border: Floats) -> Face:
        if self.allowed <= 0:
            raise np.linalg.LinAlgError("products converge too slowly on these rows")
        limits = (_GAIN, self.allowed, self.settings, self._noise)
        return IterativeFace(
            partial(self._product, rows), self.diagonal[rows], weight, border, *limits
        )

    def _noise(self) -> float:
        """The error in the last result of `times`."""
        return SINGLE_ERROR * float((np.abs(self._last - self._anchor) * self.diagonal).max())

    def _product(self, rows: Indices, weights: Floats) -> Floats:
        """Q[rows, rows]·weights, to float32's accuracy."""
        if not (unit := float(np.abs(weights).max())):
            return np.zeros(len(rows))
        self.allowed -= 1
        return self.single.gram_times(rows, weights / unit) * (unit * self.spread**2)


@kernel
def _score(out: Floats, rows: Floats, point: Floats) -> None:
    times(out, rows, point)


@kernel
def _project(point: Floats, along: Floats, border: Floats, upper: Floats) -> None:
    """Move `point` along `along` until, clipped to [0, upper], it nearly has border·point = 0."""
    reach = 0.0
    for i in range(len(point)):
        reach = max(reach, abs(point[i] / along[i]) if along[i] else 0.0)
    distance = 0.0
    for _ in range(_BISECTIONS):
        excess, reach = 0.0, reach / 2
        for i in range(len(point)):
            excess += border[i] * min(max(point[i] - distance * along[i], 0.0), upper[i])
        distance += math.copysign(reach, excess)
    for i in range(len(point)):
        point[i] = min(max(point[i] - distance * along[i], 0.0), upper[i])
