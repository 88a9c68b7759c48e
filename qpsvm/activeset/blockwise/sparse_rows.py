"""Q = rows·rowsᵀ for sparse rows, in memory proportional to their non-zeros."""

from functools import partial

import numpy as np

from qpsvm.activeset.blockwise.conjugate import IterativeFace
from qpsvm.activeset.blockwise.geometry import Face, Geometry
from qpsvm.activeset.blockwise.gram import FactoredFace
from qpsvm.activeset.state import Dual
from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.qp.settings import Settings
from qpsvm.tolerances import EPS
from qpsvm.tuning import FACTORED_SPARSE_ROWS

# What conjugate gradients aim for, and may take. These faces change often, so that is little.
_GAIN, _MAX_ITERATIONS = 0.03, 500
# A slow step takes as long for each non-zero as this many dense multiply-adds.
_WORK_PER_ENTRY, _MOST_PATIENCE = 800, 400
# All rows are visited once in a few sweeps. The others visit only those off their bounds.
_MAX_SWEEPS, _FULL_SWEEP_EVERY = 49, 4

# The values, their columns, and where each row's begin.
Compressed = tuple[Floats, Array, Array]


class SparseRows:
    """A geometry on a float64 CSR matrix. `settings` stops a long solve at its deadline."""

    first_weight = 1e-3

    def __init__(self, rows: Matrix, settings: Settings) -> None:
        self.rows, self.arrays = rows, (rows.data, rows.indices, rows.indptr)
        self.settings, self.random = settings, np.random.default_rng(0)
        self.diagonal: Floats = rows.power(2).sum(axis=1)
        dense_work = rows.shape[0] * min(rows.shape) ** 2
        self.patience = min(10 + dense_work // (_WORK_PER_ENTRY * rows.nnz + 1), _MOST_PATIENCE)
        self._all = np.arange(rows.shape[0])

    def image(self, weights: Floats, rows: Indices | None = None) -> Floats:
        """The weighted sum of all rows, or of these."""
        point = np.zeros(self.rows.shape[1])
        _add_rows(self.arrays, self._all if rows is None else rows, weights, point)
        return point

    def times(self, weights: Floats, rows: Indices | None = None) -> Floats:
        return self._scores(self.image(weights, rows), rows)

    def _scores(self, point: Floats, rows: Indices | None = None) -> Floats:
        rows = self._all if rows is None else rows
        scores = np.empty(len(rows))
        _score_rows(self.arrays, rows, point, scores)
        return scores

    def descend(
        self, dual: Dual[Geometry], start: Floats, shortfalls: Floats, goal: float, brief: bool
    ) -> Floats:
        """Coordinate descent, with the equality's multiplier updated after each sweep."""
        count, multipliers = len(start), start.copy()
        point, bounded = self.image(start), np.isfinite(dual.upper).all()
        box = np.stack([shortfalls + self._scores(point), dual.upper, self.diagonal])
        if not start.any():
            shift = _hinge_shift(dual, dual.targets) if bounded else 0.0
            box[0] = dual.targets - shift * dual.border
        inside = np.arange(count)
        for sweep in range(_FULL_SWEEP_EVERY if brief else _MAX_SWEEPS):
            full = sweep % _FULL_SWEEP_EVERY == 0
            order = self.random.permutation(count if full else inside)
            violation = _sweep(self.arrays, order, box, multipliers, point)
            inside = np.flatnonzero((multipliers > 0) & (multipliers < dual.upper))
            shift = float(dual.border @ multipliers)
            if bounded and full and abs(shift) > np.abs(dual.border[inside]) @ dual.upper[inside]:
                # Multipliers this small would take too many sweeps to carry the intercept.
                shift += _hinge_shift(dual, box[0] - shift * dual.border - self._scores(point))
            box[0] -= shift * dual.border
            violation = max(violation, abs(shift * dual.border[0]))
            if (full and violation <= goal) or not self.settings.seconds_left:
                break
        return multipliers

    def face(self, rows: Indices, weight: float, border: Floats) -> Face:
        if len(rows) <= FACTORED_SPARSE_ROWS:
            chosen = self.rows[rows]
            block = (chosen @ chosen.T).toarray()
            block.flat[:: len(rows) + 1] += weight
            return FactoredFace(block, border, self.settings.deadline)
        product, limits = partial(self.times, rows=rows), (_GAIN, _MAX_ITERATIONS, self.settings)
        return IterativeFace(product, self.diagonal[rows], weight, border, *limits)


def _hinge_shift(dual: Dual[Geometry], shortfalls: Floats) -> float:
    """The equality's multiplier that leaves the least of Σ upperᵢ·max(shortfallᵢ, 0)."""
    if not dual.border.any():
        return 0.0
    kinks = shortfalls / dual.border
    order = np.argsort(kinks)
    passed, level = np.cumsum(dual.upper[order]), dual.upper[dual.border > 0].sum()
    flat = passed.searchsorted(level * (1 + len(order) * EPS * np.array([-1, 1])))
    return float(kinks[order.take(flat, mode="clip")].mean())


@compiled
def _sweep(
    matrix: Compressed, order: Indices, box: Floats, weights: Floats, point: Floats
) -> float:
    """Minimise over each weight in turn, and return the largest violation that this mended."""
    largest = 0.0
    for row in order:
        before, target, upper, squared = weights[row], box[0, row], box[1, row], box[2, row]
        if squared > 0:
            shortfall = target - _score(matrix, row, point)
            weights[row] = min(max(before + shortfall / squared, 0.0), upper)
        largest = max(largest, abs(weights[row] - before) * squared)
        _add(matrix, row, weights[row] - before, point)
    return largest


@compiled
def _add_rows(matrix: Compressed, rows: Indices, weights: Floats, point: Floats) -> None:
    for i in range(len(rows)):
        _add(matrix, rows[i], weights[i], point)


@compiled
def _score_rows(matrix: Compressed, rows: Indices, point: Floats, scores: Floats) -> None:
    for i in range(len(rows)):
        scores[i] = _score(matrix, rows[i], point)


@inlined
def _score(matrix: Compressed, row: int, point: Floats) -> float:
    values, columns, starts = matrix
    # Unsigned indices spare numba its check for negative ones.
    start, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
    score = other = 0.0  # Two sums do not wait on each other.
    for entry in range(start, stop):
        score, other = other, score + values[entry] * point[np.uint64(columns[entry])]
    return score + other


@inlined
def _add(matrix: Compressed, row: int, weight: float, point: Floats) -> None:
    values, columns, starts = matrix
    if weight != 0:
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            point[np.uint64(columns[entry])] += weight * values[entry]
