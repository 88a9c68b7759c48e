"""The dual's matrix Q as block pivoting sees it, and the case where Q is stored."""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import numpy as np
from scipy.linalg import blas, lapack

from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import kernel, subkernel
from qpsvm.compiled.simd import add, fill
from qpsvm.tolerances import NEARLY_DEPENDENT

# Given r and e, returns x and t with (Q[face, face] + weight·I)x + t·border = r and border·x = e.
# Without a border, t is 0.
FaceSolver = Callable[[Floats, float], tuple[Floats, float]]


# Small enough that SciPy factors a panel's corner on one thread.
_PANEL = 60


class Geometry(Protocol):
    """A positive semidefinite matrix Q."""

    diagonal: Floats

    def times(self, weights: Floats) -> Floats:
        """Q·weights."""

    def image(self, weights: Floats) -> Floats:
        """The running sum that `sweep` keeps, for these weights."""

    def sweep(self, order: Indices, box: Floats, weights: Floats, image: Floats) -> None:
        """Take a `coordinate_step` on each row in `order`."""

    def face_solver(self, face: Indices, weight: float, border: Floats | None) -> FaceSolver:
        """Prepare to solve on the rows `face`. Earlier solvers lapse. May raise `LinAlgError`."""


class Gram:
    """Q as a dense matrix of inner products."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix
        self.diagonal = matrix.diagonal()
        self._memory = np.empty(0)

    def times(self, weights: Floats) -> Floats:
        product = np.zeros(len(weights))
        _add_product(self.matrix, weights, product)
        return product

    image = times

    def sweep(self, order: Indices, box: Floats, weights: Floats, image: Floats) -> None:
        _sweep(self.matrix, order, box, weights, image)

    def face_solver(self, face: Indices, weight: float, border: Floats | None) -> FaceSolver:
        if len(self._memory) < len(face) ** 2:  # Fresh pages cost as much as the factorisation.
            self._memory = np.empty(len(face) ** 2 * 5 // 4)
        block = self._memory[: len(face) ** 2].reshape(len(face), -1)
        _gather_lower(self.matrix, face, weight, block)
        solve = cholesky_solver(block)
        if border is None:
            return lambda r, _: (solve(r), 0.0)
        response = solve(border)
        curvature = border @ response

        def solve_bordered(r: Floats, e: float) -> tuple[Floats, float]:
            x = solve(r)
            shift = float((border @ x - e) / curvature)
            return x - shift * response, shift

        return solve_bordered


@subkernel
def coordinate_step(box: Floats, row: int, score: float, weights: Floats) -> float:
    """Minimise over one weight, and return its change.

    The lines of `box` hold the targets, the lower and upper bounds, and Q's diagonal.
    """
    before = weights[row]
    if box[3, row] > 0:
        free = before + (box[0, row] - score) / box[3, row]
        weights[row] = min(max(free, box[1, row]), box[2, row])
    return float(weights[row] - before)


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


@kernel
def _sweep(matrix: Floats, order: Indices, box: Floats, weights: Floats, scores: Floats) -> None:
    for row in order:
        change = coordinate_step(box, row, scores[row], weights)
        if change != 0:
            add(scores, change, matrix[row])


def cholesky_solver(matrix: Floats) -> Callable[[Floats], Floats]:
    """Factor a positive definite matrix in place, and return the function that solves with it.

    NumPy and SciPy each own a thread pool, and alternating between them is several times slower.
    NumPy's own Cholesky copies the matrix twice, so this goes panel by panel on NumPy's products.
    """
    for start in range(0, len(matrix), _PANEL):
        stop = start + _PANEL
        panel = matrix[start:, start:stop]
        if start:
            panel = panel - matrix[start:, :start] @ matrix[start:stop, :start].T
        corner, failed = lapack.dpotrf(panel[:_PANEL], lower=True)
        if failed:
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        matrix[start:stop, start:stop] = corner
        if stop < len(matrix):
            matrix[stop:, start:stop] = panel[_PANEL:] @ lapack.dtrtri(corner, lower=True)[0].T
    upper = matrix.T
    return lambda r: blas.dtrsv(upper, blas.dtrsv(upper, r, trans=1))


def rows_of_gram(gram: Floats) -> Floats:
    """Rows with these inner products, as narrow as the matrix's numerical rank."""
    with suppress(np.linalg.LinAlgError):  # NumPy's is the quicker, where it works.
        rows = np.linalg.cholesky(gram)
        if rows.diagonal().min() > NEARLY_DEPENDENT * rows.diagonal().max():
            return rows
    factor, order, rank, _ = lapack.dpstrf(gram.T, lower=True)
    rows = np.zeros((len(order), max(rank, 1)))
    rows[order - 1, :rank] = np.tril(factor[:, :rank])
    return rows
