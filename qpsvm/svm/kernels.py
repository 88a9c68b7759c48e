"""Kernels, and the separator that they give."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Indices, Matrix
from qpsvm.compiled.threads import blocks
from qpsvm.errors import InputError
from qpsvm.svm.hyperplane import dense
from qpsvm.svm.inputs import check_finite, real_array

Kernel = Callable[[Matrix, Matrix], Floats]

# Scoring computes this many kernel values at a time: 4 MB.
_BLOCK = 1 << 19
# Sparse rows up to this wide are multiplied as dense blocks, where BLAS more than makes up for it.
_DENSE_WIDTH = 1024
# Beyond this γ‖x‖², expanding the square would cost the exponent more than 1e-13.
_LARGE_EXPONENT = 500.0
# exp(−40) is below rounding beside the diagonal's 1.
_VANISHING_EXPONENT = -40.0


@dataclass(frozen=True)
class RBF:
    """The Gaussian kernel exp(−gamma·‖x − z‖²)."""

    gamma: float

    def __post_init__(self) -> None:
        _check_gamma(self.gamma)

    def __call__(self, A: Matrix, B: Matrix) -> Floats:
        """The kernel between each row of A and each row of B."""
        A, B = _operands(A, B)
        a, b = A, B
        if not sparse.issparse(A) and len(B):
            a, b = A - B[0], B - B[0]
        a_squares, b_squares = (self.gamma * _squared_lengths(rows) for rows in (a, b))
        exponents = dense((2 * self.gamma * a) @ b.T)
        exponents -= a_squares[:, None]
        exponents -= b_squares
        largest = b_squares.max(initial=0.0)
        if largest > _LARGE_EXPONENT:
            i, j = np.nonzero(exponents > _VANISHING_EXPONENT - 1e-14 * largest)
            for pairs in blocks(len(i), _BLOCK // min(A.shape[1], _DENSE_WIDTH)):
                differences = A[i[pairs]] - B[j[pairs]]
                exponents[i[pairs], j[pairs]] = -self.gamma * _squared_lengths(differences)
        return np.exp(exponents, out=exponents)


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
        A, B = _operands(A, B)
        base = dense((self.gamma * A) @ B.T)
        base += self.coef0
        # Squaring and multiplying is many times faster than NumPy's general power.
        values = base.copy()
        for bit in f"{self.degree:b}"[1:]:
            values *= values
            if bit == "1":
                values *= base
        return values


@dataclass(frozen=True)
class Precomputed:
    """Each row of X already holds its kernel values against the training rows."""

    def __call__(self, A: Matrix, columns: Indices) -> Floats:
        """The values against the training rows `columns`."""
        return dense(A[:, columns])


def read_kernel(kernel: Any) -> Kernel:
    """The callable for a value of the `kernel` argument."""
    if isinstance(kernel, str) and kernel == "precomputed":
        return Precomputed()
    if not callable(kernel) or isinstance(kernel, type):
        raise InputError(
            "kernel must be None, RBF(gamma), Polynomial(degree, gamma, coef0), a callable or "
            f'"precomputed", not {kernel!r}'
        )
    return kernel  # type: ignore[no-any-return]


def is_known_semidefinite(kernel: Kernel) -> bool:
    """Whether theory vouches for every matrix of this kernel."""
    return isinstance(kernel, RBF) or (isinstance(kernel, Polynomial) and kernel.coef0 >= 0)


def anchors_of(kernel: Kernel, X: Matrix, rows: Indices) -> Matrix:
    """What `kernel` takes as its second argument to mean these training rows."""
    if isinstance(kernel, Precomputed):
        return rows
    return X[rows] if sparse.issparse(X) else dense(X[rows])


def evaluate(kernel: Kernel, A: Matrix, anchors: Matrix) -> Floats:
    """A block of kernel values that the caller may overwrite."""
    if isinstance(kernel, RBF | Polynomial | Precomputed):
        return kernel(A, anchors)
    values = kernel(A if sparse.issparse(A) else dense(A), anchors)
    values = real_array("the kernel's result", dense(values) if sparse.issparse(values) else values)
    expected = (A.shape[0], anchors.shape[0])
    if values.shape != expected:
        raise InputError(f"the kernel returned shape {values.shape} where {expected} was expected")
    return np.array(values, np.float64, order="C")


def kernel_product(kernel: Kernel, X: Matrix, anchors: Matrix, weights: Floats) -> Floats:
    """K(X, anchors)·weights, a block at a time."""
    if is_known_semidefinite(kernel) and anchors.shape[1] <= _DENSE_WIDTH:
        anchors = dense(anchors)
    product = np.zeros(X.shape[0])
    if len(weights):
        # Each block prepares the anchors again, so it needs enough rows to make that worthwhile.
        for block in blocks(X.shape[0], max(_BLOCK // len(weights), 256)):
            product[block] = evaluate(kernel, X[block], anchors) @ weights
    return product


class Expansion(NamedTuple):
    """The function Σ coefficientsᵢ K(x, anchorᵢ) + offset.

    `norm` is its length in feature space, and `largest` bounds the kernel among the anchors.
    """

    kernel: Kernel
    anchors: Matrix
    coefficients: Floats
    offset: float
    norm: float
    largest: float

    def scaled(self, factor: float) -> "Expansion":
        """This function times `factor`."""
        return self._replace(
            coefficients=factor * self.coefficients,
            offset=factor * self.offset,
            norm=factor * self.norm,
        )

    def scores(self, X: Matrix) -> Floats:
        """Its value at each row, or NaN throughout if X is not finite."""
        try:
            check_finite(X)  # A kernel may hide an infinity, or never read it.
        except InputError:
            return np.full(X.shape[0], np.nan)
        return kernel_product(self.kernel, X, self.anchors, self.coefficients) + self.offset


def _check_gamma(gamma: Any) -> None:
    if not isinstance(gamma, Real) or not 0 < float(gamma) < math.inf:
        raise InputError(f"gamma must be a positive, finite number, not {gamma!r}")


def _operands(A: Matrix, B: Matrix) -> tuple[Matrix, Matrix]:
    if (sparse.issparse(A) or sparse.issparse(B)) and np.shape(A)[1] > _DENSE_WIDTH:
        return sparse.csr_array(A, dtype=np.float64), sparse.csr_array(B, dtype=np.float64)
    return dense(A), dense(B)


def _squared_lengths(rows: Matrix) -> Floats:
    squares = rows.power(2).sum(axis=1) if sparse.issparse(rows) else np.vecdot(rows, rows)
    return np.asarray(squares)
