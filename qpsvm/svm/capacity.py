"""The smallest ball around the data, and the ratio R²/γ² that learning bounds are stated in."""

import math
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Indices, Matrix
from qpsvm.dispatch.solve import solve_qp
from qpsvm.errors import ConvergenceError, InputError
from qpsvm.memory import require_memory
from qpsvm.qp.status import Status
from qpsvm.svm.data.inputs import FeatureNames, check_finite, read_rows
from qpsvm.svm.data.large import refuse_out_of_memory
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense, weighted_sum
from qpsvm.svm.fitted.kernels import Kernel, Precomputed, anchors_of, evaluate, kernel_product
from qpsvm.svm.fitted.model import Model, check_features
from qpsvm.threads import blocks
from qpsvm.tolerances import LARGEST_SPREAD, OUTSIDE_BALL, SMALLEST_SPREAD

# The fewest rows that a round may add.
_BATCH = 32
# Rows are shifted this many numbers at a time, to stay in cache.
_BLOCK = 1 << 16


def enclosing_ball(X: Any) -> tuple[Floats, float]:
    """The centre and radius of the smallest ball that holds every row of X.

    The radius is measured from the centre as returned, so the ball holds the rows even where
    float64 has to round that centre.

    Parameters
    ----------
    X : (n, d) array, list, frame or sparse matrix
    """
    refuse_out_of_memory(X, enclosing_ball=True)
    space = _Euclidean(_read(X)[0])
    rows, weights, _ = _smallest_ball(space)
    centre = space.origin + space.mean(rows, weights)
    shift = centre - space.origin
    squares = space.squares - 2 * space.products_with(shift) + shift @ shift
    return centre, math.sqrt(max(squares.max(), 0.0))


def capacity(X: Any, model: Model) -> float:
    """R²/γ², for the radius R of the smallest ball around X and the model's margin γ.

    For a kernel model both are in feature space, and a precomputed X is the training matrix.
    The perceptron's mistake bound is a different ratio, taken about the origin: see docs/theory.md.
    """
    if not isinstance(model, Model):
        raise InputError(f"model must be a Model, not {type(model).__name__}")
    refuse_out_of_memory(X, capacity=True)
    rows, names = _read(X)
    check_features(model, rows.shape[1], names)
    space = _Euclidean(rows) if model.kernel is None else _FeatureSpace(rows, model.kernel)
    return _smallest_ball(space)[2] * model.separator.norm**2


def _read(X: Any) -> tuple[Matrix, FeatureNames]:
    rows, names = read_rows(X)
    if not rows.shape[0]:
        raise InputError("X is empty")
    check_finite(rows)
    return rows, names


class _Space(Protocol):
    """Points that are known by their inner products."""

    # Each point's with itself.
    squares: Floats

    def gram(self, rows: Indices) -> Floats:
        """Those among `rows`."""

    def products(self, rows: Indices, weights: Floats) -> Floats:
        """Each point's with the weighted mean of `rows`."""


def _smallest_ball(space: _Space) -> tuple[Indices, Floats, float]:
    """The rows and convex weights whose mean is the centre, and the squared radius.

    Each round solves for a few rows and adds the farthest of the others. The set only grows, so
    the loop ends.
    """
    working = support = np.zeros(1, np.int64)
    weights = np.ones(1)
    while True:
        products = space.products(support, weights)
        distances = space.squares - 2 * products + weights @ products[support]
        reach = max(distances[working].max(), 0.0)
        outside = np.flatnonzero(distances > reach + OUTSIDE_BALL * space.squares.max())
        if not len(outside):
            return support, weights, max(float(distances.max()), 0.0)
        count = min(max(_BATCH, len(support)), len(outside))
        farthest = outside[np.argpartition(distances[outside], -count)[-count:]]
        working = np.union1d(working, farthest)
        require_memory(64 * len(working) ** 2, "the ball's QP", "use a sample of the rows")
        weights = _centre_weights(space.gram(working))
        support, weights = working[weights > 0], weights[weights > 0]


def _centre_weights(gram: Floats) -> Floats:
    """Maximise Σ zᵢ‖xᵢ‖² − ‖Σ zᵢxᵢ‖² over convex weights z. The maximum is the squared radius."""
    count = len(gram)
    # The ball is the same about any origin and at any scale, so take the rows' mean and size.
    gram = gram - gram.mean(axis=0) - gram.mean(axis=1)[:, None] + gram.mean()
    gram = (gram + gram.T) / (2 * gram.diagonal().max())
    # On Σz = 1 a constant adds nothing, and it makes independent rows' matrix definite.
    solution = solve_qp(
        gram + 1, -gram.diagonal() / 2, A=np.ones((1, count)), b=[1.0], lb=np.zeros(count)
    )
    if solution.status is not Status.optimal or solution.x is None:
        raise ConvergenceError(f"the enclosing ball's QP ended with the status {solution.status}")
    weights = np.maximum(solution.x, 0.0)
    return np.asarray(weights / weights.sum())


class _Euclidean:
    """X's rows as seen from the first, so that an offset costs no digits."""

    def __init__(self, X: Matrix) -> None:
        self.X, self.origin = X, dense(X[:1])[0]
        count, width = X.shape
        if sparse.issparse(X):
            # A column with a zero in it is no farther from the origin than its own spread.
            self.origin *= np.bincount(X.indices, minlength=width) == count
            width = X.nnz // count + 1
        with np.errstate(over="ignore"):
            parts = (self._shifted(block) for block in blocks(count, _BLOCK // width))
            self.squares = np.concatenate([(part * part).sum(axis=1) for part in parts])
        if not SMALLEST_SPREAD**2 < self.squares.max() < LARGEST_SPREAD**2:
            reach = weighted_sum(X, np.arange(count), np.ones(count), self.origin)[1].max()
            if reach:
                raise InputError(
                    f"X spreads over about {reach / count:.0e}, too extreme to square; rescale it"
                )

    def gram(self, rows: Indices) -> Floats:
        part = self._shifted(rows)
        return dense(part @ part.T)

    def mean(self, rows: Indices, weights: Floats) -> Floats:
        return weighted_sum(self.X, rows, weights, self.origin)[0]

    def products(self, rows: Indices, weights: Floats) -> Floats:
        return self.products_with(self.mean(rows, weights))

    def products_with(self, vector: Floats) -> Floats:
        return Hyperplane(self.origin, vector, 0.0).scores(self.X)

    def _shifted(self, rows: slice | Indices) -> Matrix:
        part = self.X[rows]
        if not sparse.issparse(part):
            return dense(part) - self.origin
        data = part.data - self.origin[part.indices]
        return sparse.csr_array((data, part.indices, part.indptr), shape=part.shape)


class _FeatureSpace:
    """X's rows as a kernel sees them."""

    def __init__(self, X: Matrix, kernel: Kernel) -> None:
        if isinstance(kernel, Precomputed) and X.shape[0] != X.shape[1]:
            raise InputError(f"a precomputed kernel matrix must be square, not {X.shape}")
        self.X, self.kernel = X, kernel
        rows = np.arange(X.shape[0])
        diagonals = [self.gram(rows[block]).diagonal().copy() for block in blocks(len(rows), 128)]
        self.squares = np.concatenate(diagonals)
        if not np.isfinite(self.squares).all():
            raise InputError("the kernel's values are not finite in float64")

    def gram(self, rows: Indices) -> Floats:
        return evaluate(self.kernel, self.X[rows], anchors_of(self.kernel, self.X, rows))

    def products(self, rows: Indices, weights: Floats) -> Floats:
        return kernel_product(self.kernel, self.X, anchors_of(self.kernel, self.X, rows), weights)
