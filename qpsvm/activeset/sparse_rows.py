"""Q = rows·rowsᵀ for sparse rows, in memory proportional to their non-zeros."""

import numpy as np

from qpsvm.activeset.conjugate import IterativeFace
from qpsvm.activeset.geometry import Face, GramDual
from qpsvm.activeset.gram import FactoredFace
from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.compiled.jit import kernel
from qpsvm.qp.settings import Settings
from qpsvm.tolerances import EPS

# What conjugate gradients aim for, and may take. These faces change often, so that is little.
_GAIN, _MAX_ITERATIONS = 0.03, 500
# Up to this many rows, a face is factored.
_QUICKER_FACTORED = 128
# All rows are visited once in a few sweeps. The others visit only those off their bounds.
_MAX_SWEEPS, _FULL_SWEEP_EVERY = 49, 4


class SparseRows:
    """A geometry on a float64 CSR matrix. `settings` stops a long solve at its deadline."""

    first_weight, patience = 1e-3, 400

    def __init__(self, rows: Matrix, settings: Settings) -> None:
        self.rows = rows
        self.settings, self.random = settings, np.random.default_rng(0)
        self.diagonal: Floats = rows.power(2).sum(axis=1)

    def image(self, weights: Floats) -> Floats:
        """rowsᵀ·weights."""
        return np.asarray(self.rows.T @ weights)

    def times(self, weights: Floats) -> Floats:
        return np.asarray(self.rows @ self.image(weights))

    def descend(
        self, dual: GramDual, start: Floats, shortfalls: Floats, goal: float, brief: bool
    ) -> Floats:
        """Coordinate descent, with the equality's multiplier updated after each sweep."""
        rows, count, multipliers = self.rows, len(start), start.copy()
        point, bounded = self.image(start), np.isfinite(dual.upper).all()
        box = np.stack([shortfalls + rows @ point, dual.upper, self.diagonal])
        if not start.any():
            box[0] = 1 - (_hinge_shift(dual, np.ones(count)) if bounded else 0.0) * dual.border
        inside = np.arange(count)
        for sweep in range(_FULL_SWEEP_EVERY if brief else _MAX_SWEEPS):
            full = sweep % _FULL_SWEEP_EVERY == 0
            order = self.random.permutation(count if full else inside)
            violation = _sweep(rows.data, rows.indices, rows.indptr, order, box, multipliers, point)
            inside = np.flatnonzero((multipliers > 0) & (multipliers < dual.upper))
            shift = float(dual.border @ multipliers)
            if bounded and full and abs(shift) > np.abs(dual.border[inside]) @ dual.upper[inside]:
                # Multipliers this small would take too many sweeps to carry the intercept.
                shift += _hinge_shift(dual, box[0] - shift * dual.border - rows @ point)
            box[0] -= shift * dual.border
            violation = max(violation, abs(shift * dual.border[0]))
            if (full and violation <= goal) or not self.settings.seconds_left:
                break
        return multipliers

    def face(self, rows: Indices, weight: float, border: Floats) -> Face:
        chosen = self.rows[rows]
        if len(rows) <= _QUICKER_FACTORED:
            block = (chosen @ chosen.T).toarray()
            block.flat[:: len(rows) + 1] += weight
            return FactoredFace(block, border, self.settings.deadline)
        columns, limits = chosen.T, (_GAIN, _MAX_ITERATIONS, self.settings)
        return IterativeFace(
            lambda weights: chosen @ (columns @ weights),
            self.diagonal[rows],
            weight,
            border,
            *limits,
        )


def _hinge_shift(dual: GramDual, shortfalls: Floats) -> float:
    """The equality's multiplier that leaves the least of Σ upperᵢ·max(shortfallᵢ, 0)."""
    if not dual.border.any():
        return 0.0
    kinks = shortfalls / dual.border
    order = np.argsort(kinks)
    passed, level = np.cumsum(dual.upper[order]), dual.upper[dual.border > 0].sum()
    flat = passed.searchsorted(level * (1 + len(order) * EPS * np.array([-1, 1])))
    return float(kinks[order.take(flat, mode="clip")].mean())


@kernel
def _sweep(
    values: Floats,
    columns: Array,
    starts: Array,
    order: Indices,
    box: Floats,
    weights: Floats,
    point: Floats,
) -> float:
    """Minimise over each weight in turn, and return the largest violation that this mended."""
    largest = 0.0
    for row in order:
        # Unsigned indices spare numba its check for negative ones.
        entries = range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
        score = 0.0
        for entry in entries:
            score += values[entry] * point[np.uint64(columns[entry])]
        before, target, upper, squared = weights[row], box[0, row], box[1, row], box[2, row]
        if squared > 0:
            weights[row] = min(max(before + (target - score) / squared, 0.0), upper)
        change = weights[row] - before
        if change != 0:
            largest = max(largest, abs(change) * squared)
            for entry in entries:
                point[np.uint64(columns[entry])] += change * values[entry]
    return largest
