"""A QP with all its constraints as the rows of one matrix, which is how the package works on it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Matrix
from qpsvm.compiled.jit import kernel
from qpsvm.compiled.simd import abs_sum, assign
from qpsvm.qp.problem import QP, trusted_qp


class Layout(NamedTuple):
    """The number of variables, and the row where each block begins. The rows of A come first."""

    n: int
    ub: int
    lb: int
    G: int

    def split(self, multipliers: Floats) -> tuple[Floats, Floats, Floats]:
        """One multiplier for each row, as y, z and z_box."""
        z_box = np.zeros(self.n)
        z_box[: self.lb - self.ub] += multipliers[self.ub : self.lb]
        z_box[: self.G - self.lb] -= multipliers[self.lb : self.G]
        return multipliers[: self.ub], multipliers[self.G :], z_box


@dataclass(eq=False)
class Stack:
    """Minimise ½xᵀPx + qᵀx subject to matrix·x ≤ rhs, with equality in the first `layout.ub` rows.

    The rows are A, then I if there is a ub, −I if there is an lb, and G. Matrices are all dense or
    all CSR. `norms` holds each row's sum of magnitudes.
    """

    P: Matrix
    q: Floats
    matrix: Matrix
    rhs: Floats
    layout: Layout
    norms: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.norms = abs(self.matrix) @ np.ones(self.layout.n)
        self._buffers: tuple[Array, ...] = self.matrix, self.rhs, self.norms

    @classmethod
    def of(cls, qp: QP, dense: bool) -> "Stack":
        """Stack a copy of `qp`."""
        n, convert = len(qp.q), _as_dense if dense else sparse.csr_array
        nothing: tuple[Matrix, Floats] = np.zeros((0, n)), np.zeros(0)
        identity = np.eye if dense else sparse.eye_array
        blocks = [
            nothing if qp.b is None else (qp.A, qp.b),
            nothing if qp.ub is None else (identity(n), qp.ub),
            nothing if qp.lb is None else (-identity(n), -qp.lb),
            nothing if qp.h is None else (qp.G, qp.h),
        ]
        matrices, sides = zip(*blocks, strict=True)
        matrix = (np.concatenate if dense else sparse.vstack)(list(map(convert, matrices)))
        p, uppers, lowers, _ = map(len, sides)
        layout = Layout(n, p, p + uppers, p + uppers + lowers)
        return cls(convert(qp.P).copy(), qp.q.copy(), matrix, np.concatenate(sides), layout)

    @property
    def shape(self) -> tuple[Layout, int]:
        """The layout and the number of rows."""
        return self.layout, len(self.rhs)

    @property
    def capacity(self) -> int:
        """How many rows fit before `append` must allocate."""
        return len(self._buffers[1])

    def problem(self) -> QP:
        """The same problem as a QP, which shares no array with the stack."""
        _, ub, lb, G = self.layout
        convert = _as_csc if sparse.issparse(self.matrix) else np.array
        has_rows = len(self.rhs) > G
        return trusted_qp(
            P=convert(self.P),
            q=self.q.copy(),
            G=convert(self.matrix[G:]) if has_rows else None,
            h=self.rhs[G:].copy() if has_rows else None,
            A=convert(self.matrix[:ub]) if ub else None,
            b=self.rhs[:ub].copy() if ub else None,
            lb=-self.rhs[lb:G] if lb < G else None,
            ub=self.rhs[ub:lb].copy() if ub < lb else None,
        )

    def vectors(self) -> dict[str, Floats]:
        """Views of q, h, b and those bounds that are present, by name. "lb" holds −lb."""
        _, ub, lb, G = self.layout
        views = {"q": self.q, "h": self.rhs[G:], "b": self.rhs[:ub]}
        if ub < lb:
            views["ub"] = self.rhs[ub:lb]
        if lb < G:
            views["lb"] = self.rhs[lb:G]
        return views

    def join(self, y: Any, z: Any, z_box: Any) -> Floats:
        """One multiplier for each row. Missing parts and forbidden signs become zero."""
        _, ub, lb, G = self.layout
        multipliers = np.zeros(len(self.rhs))
        if y is not None:
            multipliers[:ub] = y
        if z is not None:
            multipliers[G:] = z
        if z_box is not None:
            multipliers[ub:lb], multipliers[lb:G] = z_box[: lb - ub], -z_box[: G - lb]
        return self.admissible(multipliers)

    def admissible(self, multipliers: Floats) -> Floats:
        """`multipliers` with zero for each that is negative on an inequality or has no bound."""
        allowed = (multipliers > 0) & (self.rhs < np.inf)
        allowed[: self.layout.ub] = True
        return np.where(allowed, multipliers, 0.0)

    def binding(self, multipliers: Floats) -> Array:
        """A mask of the equalities and of the inequalities that have a multiplier."""
        mask: Array = multipliers != 0
        mask[: self.layout.ub] = True
        return mask

    def append(self, G: Matrix, h: Floats) -> None:
        """Add inequalities to a dense stack. Storage doubles when full, so a row costs O(n)."""
        first, count = len(self.rhs), len(self.rhs) + len(h)
        if count > self.capacity:
            self._buffers = tuple(resized(old, 2 * count) for old in self._buffers)
        matrix, rhs, norms = self._buffers
        _copy_rows(_as_dense(G), h, matrix, rhs, norms, first)
        self.matrix, self.rhs, self.norms = matrix[:count], rhs[:count], norms[:count]

    def select(self, kept: Array) -> "Stack":
        """A stack of the rows where the mask `kept` is true. Only rows of G may be left out."""
        return Stack(self.P, self.q, self.matrix[kept], self.rhs[kept], self.layout)


def stacked_rows(qp: QP) -> int:
    """How many rows the stack of `qp` has."""
    return sum(len(side) for side in (qp.b, qp.ub, qp.lb, qp.h) if side is not None)


def resized(array: Array, length: int) -> Array:
    """A copy of `array`, padded with zeros to `length` along its first axis."""
    copy = np.zeros((length, *array.shape[1:]), array.dtype)
    copy[: len(array)] = array
    return copy


@kernel
def _copy_rows(
    G: Floats, h: Floats, matrix: Floats, rhs: Floats, norms: Floats, first: int
) -> None:
    """NumPy's calls for one row would take a fifth of a cutting-plane step."""
    for i in range(len(h)):
        assign(matrix[first + i], 1.0, G[i])
        rhs[first + i], norms[first + i] = h[i], abs_sum(G[i])


def _as_dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray(order="C")


def _as_csc(matrix: Matrix) -> Matrix:
    return sparse.csc_array(matrix, copy=True)
