"""Q as a dense matrix of inner products."""

import numpy as np

from qpsvm.activeset.blockwise.geometry import Face, Geometry
from qpsvm.activeset.blockwise.pairs import Pairs, descend_on_pairs
from qpsvm.activeset.factor import add_picked_rows
from qpsvm.activeset.state import Dual
from qpsvm.arrays import Floats, Indices
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import fill
from qpsvm.memory import Recycled
from qpsvm.qp.settings import Settings
from qpsvm.threads import blocks

# The steps that a descent may take for each row, and the entries that it reads between pauses.
_PAIR_STEPS, _BRIEF_PAIR_STEPS, _WORK_PER_SLICE = 5, 0.3, 1 << 25


class Gram:
    """A geometry on a stored matrix. `settings` stops a long solve at its deadline."""

    first_weight, patience = 1e-5, 6

    def __init__(self, matrix: Floats, settings: Settings) -> None:
        self.matrix, self.settings = matrix, settings
        self.diagonal = matrix.diagonal().copy()
        self._memory = Recycled()

    def times(self, weights: Floats) -> Floats:
        """Unlike BLAS, this reads only the rows with weight, which are the fewer."""
        product, rows = np.zeros(len(weights)), weights.nonzero()[0]
        add_picked_rows(product, weights[rows], self.matrix, rows)
        return product

    def descend(
        self, dual: Dual[Geometry], start: Floats, shortfalls: Floats, goal: float, brief: bool
    ) -> Floats:
        count, signs = len(start), np.where(dual.border < 0, -1.0, 1.0)
        blocked = np.empty((2, count))
        rows = Pairs(start.copy(), dual.upper, signs, self.diagonal, signs * shortfalls, *blocked)
        allowed = 1 + int(count * (_BRIEF_PAIR_STEPS if brief else _PAIR_STEPS))
        for budget in blocks(allowed, _WORK_PER_SLICE // count):
            steps = budget.stop - budget.start
            if descend_on_pairs(self.matrix, rows, bool(dual.border[0]), goal, steps):
                break
            if not self.settings.seconds_left:
                break
        return rows.multipliers

    def face(self, rows: Indices, weight: float, border: Floats) -> Face:
        block = self._memory.square(len(rows))
        _gather_lower(self.matrix, rows, weight, block)
        return FactoredFace(block, border, self.settings.deadline)


class FactoredFace:
    """A face whose matrix, which it overwrites, is at hand."""

    def __init__(self, block: Floats, border: Floats, deadline: float) -> None:
        self.factor = Cholesky(block, deadline)
        self.normal = self.factor.forward(border)
        self.along = self.normal / (self.normal @ self.normal or 1.0)

    def move(self, shortfalls: Floats, imbalance: float, leeway: float) -> tuple[Floats, float]:
        whitened = self.factor.forward(shortfalls)
        shift = float(self.along @ whitened + imbalance * (self.along @ self.along))
        return self.factor.backward(whitened - shift * self.normal), shift


@compiled
def _gather_lower(matrix: Floats, face: Indices, weight: float, block: Floats) -> None:
    for i in range(len(face)):
        row, out = matrix[face[i]], block[i]
        for j in range(i + 1):
            out[j] = row[np.uint64(face[j])]
        fill(out[i + 1 :], 0.0)
        out[i] += weight
