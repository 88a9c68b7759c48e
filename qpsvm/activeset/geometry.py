"""The dual's matrix Q as block pivoting sees it, and the case where Q is stored."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.linalg import blas, lapack

from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import kernel, subkernel
from qpsvm.compiled.simd import add

# Given r and e, returns x and t with (Q[face, face] + weight·I)x + t·border = r and border·x = e.
# Without a border, t is 0.
FaceSolver = Callable[[Floats, float], tuple[Floats, float]]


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
        """Prepare to solve on the rows `face`. May raise `numpy.linalg.LinAlgError`."""


class Gram:
    """Q as a dense matrix of inner products."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix
        self.diagonal = matrix.diagonal()

    def times(self, weights: Floats) -> Floats:
        return self.matrix @ weights

    image = times

    def sweep(self, order: Indices, box: Floats, weights: Floats, image: Floats) -> None:
        _sweep(self.matrix, order, box, weights, image)

    def face_solver(self, face: Indices, weight: float, border: Floats | None) -> FaceSolver:
        block = self.matrix.take(face, axis=0)
        if len(face) < len(self.matrix):
            block = block.take(face, axis=1)
        block.flat[:: len(block) + 1] += weight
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
def _sweep(matrix: Floats, order: Indices, box: Floats, weights: Floats, scores: Floats) -> None:
    for row in order:
        change = coordinate_step(box, row, scores[row], weights)
        if change != 0:
            add(scores, change, matrix[row])


def cholesky_solver(matrix: Floats) -> Callable[[Floats], Floats]:
    """Factor a positive definite matrix, and return the function that solves with it."""
    # NumPy and SciPy each own a thread pool, and alternating between them stalls both. So NumPy
    # does the threaded work, and SciPy only the triangular solves, which take one thread.
    upper = np.linalg.cholesky(matrix.T).T
    return lambda r: blas.dtrsv(upper, blas.dtrsv(upper, r, trans=1))


def rows_of_gram(gram: Floats) -> Floats:
    """Rows with these inner products, as narrow as the matrix's numerical rank."""
    factor, order, rank, _ = lapack.dpstrf(gram.T, lower=True)
    rows = np.zeros((len(order), max(rank, 1)))
    rows[order - 1, :rank] = np.tril(factor[:, :rank])
    return rows
