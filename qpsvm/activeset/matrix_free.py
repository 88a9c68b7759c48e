"""Q = rows·rowsᵀ for sparse rows, in memory proportional to their non-zeros."""

import numpy as np

from qpsvm.activeset.geometry import FaceSolver, coordinate_step
from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.compiled.jit import kernel
from qpsvm.qp.settings import Settings

# Block pivoting repeats a solve until the face is tight, so each need only gain this factor.
_GAIN = 1e-2
_MAX_ITERATIONS = 500


class SparseRows:
    """A geometry on a float64 CSR matrix. `settings` stops a long solve at its deadline."""

    def __init__(self, rows: Matrix, settings: Settings) -> None:
        self.rows = rows
        self.settings = settings
        self.diagonal: Floats = rows.power(2).sum(axis=1)

    def image(self, weights: Floats) -> Floats:
        return np.asarray(self.rows.T @ weights)

    def times(self, weights: Floats) -> Floats:
        return np.asarray(self.rows @ self.image(weights))

    def sweep(self, order: Indices, box: Floats, weights: Floats, image: Floats) -> None:
        rows = self.rows
        _sweep(rows.data, rows.indices, rows.indptr, order, box, weights, image)

    def face_solver(self, face: Indices, weight: float, border: Floats | None) -> FaceSolver:
        """Conjugate gradients, scaled by the diagonal and projected onto the equality."""
        rows = self.rows[face]
        columns = rows.T
        inverse = 1 / (self.diagonal[face] + weight)
        normal = np.zeros(len(face)) if border is None else border
        along = inverse * normal / (_dot(normal, inverse * normal) or 1.0)

        def solve(r: Floats, e: float) -> tuple[Floats, float]:
            x = e * along
            r = r - rows @ (columns @ x) - weight * x
            direction, shift, size, goal = np.zeros(len(face)), 0.0, 1.0, None
            for _ in range(_MAX_ITERATIONS):
                absorbed = _dot(along, r)
                shift += absorbed
                r -= absorbed * normal
                scaled = inverse * r
                before, size = size, _dot(r, scaled)
                goal = _GAIN**2 * size if goal is None else goal
                if not size > goal or not self.settings.seconds_left:
                    break
                direction = scaled + (size / before) * direction
                image = rows @ (columns @ direction) + weight * direction
                length = size / _dot(direction, image)
                x += length * direction
                r -= length * image
            return x, shift

        return solve


def _dot(a: Floats, b: Floats) -> float:
    return float(a @ b)


@kernel
def _sweep(
    values: Floats,
    columns: Array,
    starts: Array,
    order: Indices,
    box: Floats,
    weights: Floats,
    point: Floats,
) -> None:
    for row in order:
        # Unsigned indices spare numba its check for negative ones.
        entries = range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
        score = 0.0
        for entry in entries:
            score += values[entry] * point[np.uint64(columns[entry])]
        change = coordinate_step(box, row, score, weights)
        if change != 0:
            for entry in entries:
                point[np.uint64(columns[entry])] += change * values[entry]
