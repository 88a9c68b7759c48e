"""Kernels, and their values a block at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Indices, Matrix
from qpsvm.compiled.exponential import exponentiate
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import squared_distance
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import check_finite, read_rows, real_array
from qpsvm.svm.fitted.hyperplane import dense, middle_of
from qpsvm.svm.fitted.tiles import Anchors, anchors_from, fill_tiles, tiled_product
from qpsvm.threads import blocks
from qpsvm.tolerances import LARGE_EXPONENT, ROUNDING, VANISHING_EXPONENT
from qpsvm.tuning import DENSE_KERNEL_WIDTH, TILED_ENTRIES

Kernel = Callable[[Matrix, Matrix], Floats]
# Writes the kernel between some rows and fixed anchors into its second argument, a C-ordered array.
# With RBF and Polynomial that may have columns for only the first anchors.
Filler = Callable[[Matrix, Floats], None]
_Extender = Callable[[Matrix, float, int], tuple[Matrix, Floats]]

# Kernel values are computed 2 MB at a time, to stay in cache, but for enough rows to suit BLAS.
_BLOCK, _FEWEST_ROWS = 1 << 18, 128
# Slicing sparse rows is slow, so this many numbers are made dense together.
_DENSE_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class RBF:
    """The Gaussian kernel exp(−gamma·‖x − z‖²)."""

    gamma: float

    def __post_init__(self) -> None:
        _check_gamma(self.gamma)

    def __call__(self, A: Matrix, B: Matrix) -> Floats:
        """The kernel between each row of A and each row of B."""
        return evaluate(self, read_rows(A)[0], read_rows(B)[0])

    def against(self, anchors: Matrix) -> Filler:
        """Prepare for many blocks of rows."""
        B = operand(anchors)
        extended: _Extender = _extend_sparse if sparse.issparse(B) else _dense_extender(B)
        right, b_squares = extended(B, 1.0, -2)
        right = right.T.tocsr() if sparse.issparse(right) else right.T
        largest = self.gamma * b_squares.max(initial=0.0)

        def fill(rows: Matrix, out: Floats) -> None:
            A = _like(B, rows)
            _multiply(extended(A, 2 * self.gamma, -1)[0], right, out)
            if largest > LARGE_EXPONENT:
                i, j = np.nonzero(out > VANISHING_EXPONENT - 4 * ROUNDING * largest)
                for pairs in blocks(len(i), _BLOCK // min(A.shape[1], DENSE_KERNEL_WIDTH)):
                    out[i[pairs], j[pairs]] = -self.gamma * squared_lengths(
                        A[i[pairs]] - B[j[pairs]]
                    )
            exponentiate(out.reshape(-1))

        return fill


@dataclass(frozen=True)
class Polynomial:
    """The kernel (gamma·x·z + coef0)^degree."""

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def __post_init__(self) -> None:
        _check_gamma(self.gamma)
        if not isinstance(self.degree, Integral) or self.degree < 1:
            raise InputError(f"degree must be a positive integer, not {self.degree!r}")
        if not isinstance(self.coef0, Real) or not math.isfinite(self.coef0):
            raise InputError(f"coef0 must be a finite number, not {self.coef0!r}")

    def __call__(self, A: Matrix, B: Matrix) -> Floats:
        """The kernel between each row of A and each row of B."""
        return evaluate(self, read_rows(A)[0], read_rows(B)[0])

    def against(self, anchors: Matrix) -> Filler:
        """Prepare for many blocks of rows."""
        B = operand(anchors)
        right = B.T.tocsr() if sparse.issparse(B) else B.T

        def fill(rows: Matrix, out: Floats) -> None:
            _multiply(self.gamma * _like(B, rows), right, out)
            out += self.coef0
            # Squaring and multiplying is many times faster than NumPy's general power.
            base = out.copy()
            for bit in f"{self.degree:b}"[1:]:
                out *= out
                if bit == "1":
                    out *= base

        return fill


@dataclass(frozen=True)
class Precomputed:
    """Each row of X already holds its kernel values against the training rows."""

    def __call__(self, A: Matrix, columns: Indices) -> Floats:
        """The values against the training rows `columns`."""
        return dense(A[:, columns])


def read_kernel(kernel: Any, X: Matrix, weights: Floats | None = None) -> Kernel | None:
    """The callable for a value of the `kernel` argument. Names have the defaults of `SVC`."""
    if isinstance(kernel, str) and kernel in ("linear", "precomputed"):
        return None if kernel == "linear" else Precomputed()
    if isinstance(kernel, str) and kernel in ("rbf", "poly"):
        return (
            RBF(scale_gamma(X, weights))
            if kernel == "rbf"
            else Polynomial(3, scale_gamma(X, weights))
        )
    if (kernel is not None and not callable(kernel)) or isinstance(kernel, type):
        why = ", whose matrices are indefinite" * (isinstance(kernel, str) and kernel == "sigmoid")
        raise InputError(
            'kernel must be None, "linear", "rbf", "poly", "precomputed", RBF(gamma), '
            f"Polynomial(degree, gamma, coef0) or a callable, not {kernel!r}{why}"
        )
    return kernel  # type: ignore[no-any-return]


def scale_gamma(X: Matrix, weights: Floats | None) -> float:
    """1 / (d × the variance of all X's entries), with each row counted by its weight."""
    check_finite(X)
    shares = np.ones(X.shape[0]) if weights is None else weights
    shares, width = shares / (shares.sum() or 1.0), X.shape[1]
    if sparse.issparse(X):
        mean, counts = shares @ X.sum(axis=1) / width, np.diff(X.indptr)
        total = np.repeat(shares, counts) @ (X.data - mean) ** 2 + mean**2 * shares @ (
            width - counts
        )
    else:
        mean, parts = shares @ X.mean(axis=1, dtype=float), blocks(len(X), _BLOCK // width)
        total = sum(shares[part] @ squared_lengths(dense(X[part]) - mean) for part in parts)
    return float(1 / total) if total else 1.0


def is_known_semidefinite(kernel: Kernel) -> bool:
    """Whether theory vouches for every matrix of this kernel."""
    return isinstance(kernel, RBF) or (isinstance(kernel, Polynomial) and kernel.coef0 >= 0)


def anchors_of(kernel: Kernel, X: Matrix, rows: Indices) -> Matrix:
    """What `kernel` takes as its second argument to mean these training rows."""
    if isinstance(kernel, Precomputed):
        return rows
    return X[rows] if sparse.issparse(X) else dense(X[rows])


def evaluate(kernel: Kernel, X: Matrix, anchors: Matrix) -> Floats:
    """The matrix K(X, anchors), computed a block at a time."""
    out = np.empty((X.shape[0], anchors.shape[0]))
    fill = filler(kernel, anchors)
    for block in _row_blocks(*out.shape):
        fill(X[block], out[block])
    return out


def kernel_product(kernel: Kernel, X: Matrix, anchors: Matrix, weights: Floats) -> Floats:
    """K(X, anchors)·weights, for a vector or a matrix of weights, in the memory of one block."""
    product = np.zeros((X.shape[0], *weights.shape[1:]))
    if weights.ndim == 1 and len(product) > 32 and (tiled := _tiled(kernel, anchors)):
        for block in blocks(len(product), _DENSE_AT_ONCE // X.shape[1]):
            product[block] = tiled_product(dense(X[block]), tiled, weights)
    elif len(weights) and len(product):
        fill, pieces = filler(kernel, anchors), _row_blocks(len(product), len(weights))
        if isinstance(kernel, RBF | Polynomial) and math.prod(X.shape) <= _DENSE_AT_ONCE:
            X = operand(X)
        values = np.empty((-(-len(product) // len(pieces)), len(weights)))
        for block in pieces:
            part = values[: block.stop - block.start]
            fill(X[block], part)
            product[block] = part @ weights
    return product


def fill_gram(kernel: Kernel, points: Matrix, out: Floats) -> bool:
    """Write the kernel among some rows into the corner of `out`, if compiled code can."""
    if tiled := _tiled(kernel, points):
        fill_tiles(dense(points), tiled, out)
    return tiled is not None


def _tiled(kernel: Kernel, anchors: Matrix) -> Anchors | None:
    """The anchors as compiled code takes them, if that is quicker than BLAS and as accurate."""
    if type(kernel) not in (RBF, Polynomial) or not anchors.shape[0]:
        return None
    if anchors.shape[1] > DENSE_KERNEL_WIDTH:
        return None
    rows, centre = dense(anchors), np.zeros(anchors.shape[1])
    if isinstance(kernel, RBF):
        centre = middle_of(rows)
    if np.count_nonzero(rows != centre) > TILED_ENTRIES * len(rows):
        return None
    if isinstance(kernel, Polynomial):
        return anchors_from(
            rows, centre, float(kernel.gamma), float(kernel.coef0), int(kernel.degree)
        )
    assert isinstance(kernel, RBF)
    tiled = anchors_from(rows, centre, float(kernel.gamma), 0.0, 0)
    return tiled if tiled.entries[tiled.starts[1:] - 2].min() >= -LARGE_EXPONENT else None


def _row_blocks(count: int, width: int) -> list[slice]:
    return blocks(count, max(_BLOCK // max(width, 1), _FEWEST_ROWS))


def filler(kernel: Kernel, anchors: Matrix) -> Filler:
    """Prepare any kernel for many blocks of rows."""
    if isinstance(kernel, RBF | Polynomial):
        return kernel.against(anchors)

    def fill(rows: Matrix, out: Floats) -> None:
        as_given = sparse.issparse(rows) or isinstance(kernel, Precomputed)
        values = kernel(rows if as_given else dense(rows), anchors)
        values = real_array(
            "the kernel's result", dense(values) if sparse.issparse(values) else values
        )
        if values.shape != out.shape:
            raise InputError(f"the kernel returned shape {values.shape}, not {out.shape}")
        out[:] = values

    return fill


def _check_gamma(gamma: Any) -> None:
    if not isinstance(gamma, Real) or not 0 < float(gamma) < math.inf:
        raise InputError(f"gamma must be a positive, finite number, not {gamma!r}")


def operand(rows: Matrix) -> Matrix:
    """Rows as RBF and Polynomial multiply them."""
    wide = sparse.issparse(rows) and rows.shape[1] > DENSE_KERNEL_WIDTH
    return sparse.csr_array(rows, dtype=np.float64) if wide else dense(rows)


def _like(other: Matrix, rows: Matrix) -> Matrix:
    return sparse.csr_array(rows, dtype=np.float64) if sparse.issparse(other) else dense(rows)


def squared_lengths(rows: Matrix) -> Floats:
    """‖x‖² for each row."""
    return np.asarray(rows.power(2).sum(axis=1) if sparse.issparse(rows) else np.vecdot(rows, rows))


def _extend_sparse(rows: Matrix, factor: float, place: int) -> tuple[Matrix, Floats]:
    """`factor` times the rows with two more columns, and the rows' squared lengths.

    The column at `place` holds −½‖x‖² and the other 1, so that the product of rows extended in
    opposite ways is −½‖x − z‖².
    """
    squares, extra = squared_lengths(rows), np.ones((rows.shape[0], 2))
    extra[:, place] = -squares / 2
    return factor * sparse.hstack([rows, sparse.csr_array(extra)], format="csr"), squares


def _dense_extender(anchors: Floats) -> _Extender:
    """The same about the first anchor, without the columns in which all anchors agree."""
    centre = anchors[0].copy() if len(anchors) else np.zeros(anchors.shape[1])
    varying = np.flatnonzero((anchors != centre).any(axis=0))

    def extend(rows: Floats, factor: float, place: int) -> tuple[Floats, Floats]:
        out, squares = np.empty((len(rows), len(varying) + 2)), np.empty(len(rows))
        _extend_dense(rows, centre, varying, factor, place, out, squares)
        return out, squares

    return extend


@compiled
def _extend_dense(
    rows: Floats,
    centre: Floats,
    columns: Indices,
    factor: float,
    place: int,
    out: Floats,
    squares: Floats,
) -> None:
    for i in range(len(rows)):
        row, line = rows[i], out[i]
        squares[i] = squared_distance(row, centre)
        for k in range(len(columns)):
            line[k] = factor * (row[np.uint64(columns[k])] - centre[np.uint64(columns[k])])
        line[-2] = line[-1] = factor
        line[place] *= -squares[i] / 2


def _multiply(left: Matrix, right: Matrix, out: Floats) -> None:
    if sparse.issparse(left):
        out[:] = (left @ right).toarray()[:, : out.shape[1]]
    else:
        np.matmul(left, right[:, : out.shape[1]], out=out)
