"""Q as a dense matrix of inner products."""

from contextlib import suppress

import numpy as np
from scipy.linalg import lapack

from qpsvm.activeset.cholesky import Cholesky
from qpsvm.activeset.dual import pivot_from
from qpsvm.activeset.geometry import Face, GramDual
from qpsvm.activeset.pairs import descend_on_pairs
from qpsvm.activeset.state import Dual
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import kernel
from qpsvm.compiled.simd import add, fill
from qpsvm.compiled.threads import blocks
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.tolerances import NEARLY_DEPENDENT, ROUNDING

# With more bounds overshot than this, dropping them all and factoring again is usually quicker.
_FEW_BOUNDS = 256
# The steps that the guess may take for each row, and the entries that it reads between pauses.
_PAIR_STEPS, _WORK_PER_SLICE = 20, 1 << 25


class Gram:
    """A geometry on a stored matrix. `settings` stops a long solve at its deadline."""

    def __init__(self, matrix: Floats, settings: Settings) -> None:
        self.matrix, self.settings = matrix, settings
        self.diagonal = matrix.diagonal().copy()
        self._memory = np.empty(0)

    def times(self, weights: Floats) -> Floats:
        product = np.zeros(len(weights))
        _add_product(self.matrix, weights, product)
        return product

    def guess(self, dual: GramDual, start: Floats, goal: float) -> Floats:
        multipliers, shortfalls = start.copy(), 1 - self.times(start)
        problem = (self.matrix, self.diagonal, dual.upper, np.sign(dual.border))
        count = len(start)
        for budget in blocks(_PAIR_STEPS * count, _WORK_PER_SLICE // count):
            steps = budget.stop - budget.start
            if descend_on_pairs(*problem, multipliers, shortfalls, goal, steps):
                break
            if not self.settings.seconds_left:
                break
        return multipliers

    def face(self, rows: Indices, weight: float, border: Floats, setbacks: int) -> Face:
        if len(self._memory) < len(rows) ** 2:  # Fresh pages cost as much as the factorisation.
            self._memory = np.empty(len(rows) ** 2 * 5 // 4)
        block = self._memory[: len(rows) ** 2].reshape(len(rows), -1)
        _gather_lower(self.matrix, rows, weight, block)
        return FactoredFace(block, border, setbacks > 0, self.settings)


class FactoredFace:
    """In the variables Lᵀx the step is a projection, which the pivot loop can keep in bounds."""

    def __init__(self, block: Floats, border: Floats, insist: bool, settings: Settings) -> None:
        self.factor, self.insist = Cholesky(block, settings.deadline), insist
        self.settings = settings._replace(max_iter=None)
        self.normal = self.factor.forward(border)
        self.along = self.normal / (self.normal @ self.normal or 1.0)

    def move(self, shortfalls: Floats, imbalance: float, room: Floats) -> tuple[Floats, float]:
        whitened = self.factor.forward(shortfalls)
        shift = float(self.along @ whitened + imbalance * (self.along @ self.along))
        free_move = self.factor.backward(whitened - shift * self.normal)
        # Bounds are numbered as in `room.ravel()`, and join the projection once they are overshot.
        senses = np.repeat([1.0, -1.0], len(shortfalls))
        targets = senses * (room - free_move).ravel()
        bounds, rows, forces = np.zeros(0, np.int64), np.zeros((0, len(shortfalls))), np.zeros(0)
        move, noise = free_move, ROUNDING * -room[0].sum()
        while len(
            new := np.setdiff1d(
                np.flatnonzero(senses * (room - move).ravel() > noise), bounds, True
            )
        ):
            if len(new) > _FEW_BOUNDS and not self.insist and not len(bounds):
                break
            bounds, rows = (
                np.append(bounds, new),
                np.vstack([rows, self._rows_of(new, senses[new])]),
            )
            flat = rows - np.outer(rows @ self.along, self.normal)
            limits = np.zeros(len(bounds)), np.full(len(bounds), np.inf)
            start = np.append(forces, np.zeros(len(new))) if len(forces) else None
            result = pivot_from(
                Dual(flat, targets[bounds], *limits, False, noise), self.settings, start
            )
            if result.status != Status.optimal:
                return free_move, shift
            forces, move = result.multipliers, free_move + self.factor.backward(result.point)
        held = bounds[forces > 0]
        move[held % len(move)] = room.ravel()[held]
        return move, shift + float(forces @ rows @ self.along)

    def _rows_of(self, bounds: Indices, senses: Floats) -> Floats:
        rows = np.zeros((len(bounds), len(self.normal)))
        rows[np.arange(len(bounds)), bounds % len(self.normal)] = senses
        self.factor.forward_rows(rows)
        return rows


def rows_of_gram(gram: Floats) -> Floats:
    """Rows with these inner products, as narrow as the matrix's numerical rank."""
    with suppress(np.linalg.LinAlgError):  # NumPy's is the quicker, where it works.
        rows: Floats = np.asarray(np.linalg.cholesky(gram), np.float64)
        if rows.diagonal().min() > NEARLY_DEPENDENT * rows.diagonal().max():
            return rows
    factor, order, rank, _ = lapack.dpstrf(gram.T, lower=True)
    rows = np.zeros((len(order), max(rank, 1)))
    rows[order - 1, :rank] = np.tril(factor[:, :rank])
    return rows


@kernel
def _gather_lower(matrix: Floats, face: Indices, weight: float, block: Floats) -> None:
    for i in range(len(face)):
        row, out = matrix[face[i]], block[i]
        for j in range(i + 1):
            out[j] = row[np.uint64(face[j])]
        fill(out[i + 1 :], 0.0)
        out[i] += weight


@kernel
def _add_product(matrix: Floats, weights: Floats, product: Floats) -> None:
    """Unlike BLAS, this skips the rows with no weight, which are most."""
    for row in range(len(weights)):
        if weights[row] != 0:
            add(product, weights[row], matrix[row])
