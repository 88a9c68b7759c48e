"""A QP with all its constraints as the rows of one matrix, which is how the package works on it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Matrix, compressed
from qpsvm.qp.curvature import is_convex
from qpsvm.qp.problem import QP, trusted_qp
from qpsvm.qp.rows import empty_rows, measure_rows, resized, write_row
from qpsvm.qp.sparsity.building import as_csc, measure_lines, stacked


class Layout(NamedTuple):
    """The number of variables, and the row where each block begins. The rows of A come first."""

    n: int
    ub: int
    lb: int
    G: int

    def split(self, multipliers: Floats) -> tuple[Floats, Floats, Floats]:
        """One multiplier for each row, along the last axis, as y, z and z_box."""
        z_box = np.zeros((*multipliers.shape[:-1], self.n))
        z_box[..., : self.lb - self.ub] += multipliers[..., self.ub : self.lb]
        z_box[..., : self.G - self.lb] -= multipliers[..., self.lb : self.G]
        return multipliers[..., : self.ub], multipliers[..., self.G :], z_box

    def join(self, count: int, y: Any, z: Any, z_box: Any) -> Floats:
        """The reverse of `split`, for `count` rows. Missing parts become zero."""
        multipliers = np.zeros(count)
        if y is not None:
            multipliers[: self.ub] = y
        if z is not None:
            multipliers[self.G :] = z
        if z_box is not None:
            multipliers[self.ub : self.lb] = np.maximum(z_box[: self.lb - self.ub], 0.0)
            multipliers[self.lb : self.G] = np.maximum(-z_box[: self.G - self.lb], 0.0)
        return multipliers


def layout_of(n: int, p: int, has_lb: bool, has_ub: bool) -> Layout:
    """The layout for n variables and p equalities."""
    return Layout(n, p, p + n * has_ub, p + n * (has_lb + has_ub))


class Stack:
    """Minimise ½xᵀPx + qᵀx subject to matrix·x ≤ rhs, with equality in the first `layout.ub` rows.

    The rows are A, then I if there is a ub, −I if there is an lb, and G. Matrices are all dense or
    all CSR.

    Attributes
    ----------
    count : int
        The number of rows.
    storage : tuple
        `matrix`, `rhs` and `norms`, each followed by room for more rows.
    convex : bool or None
        Whether P is semidefinite to float64's rounding, once that is known.
    blocks : tuple or None
        The P, G and A that a sparse stack was made from.
    """

    convex: bool | None = None
    blocks: tuple[Matrix, Matrix, Matrix] | None = None

    def __init__(self, P: Matrix, q: Floats, matrix: Matrix, rhs: Floats, layout: Layout) -> None:
        self.P, self.q, self.layout, self.count = P, q, layout, len(rhs)
        self.storage: tuple[Matrix, Floats, Floats] = matrix, rhs, _row_norms(matrix)

    @classmethod
    def of(cls, qp: QP, dense: bool, copy: bool = False) -> "Stack":
        """Stack `qp`. Without `copy`, the matrices may be its own."""
        (n, _, p), lb = qp.shape, None if qp.lb is None else -qp.lb
        rhs = np.concatenate([[], *(side for side in (qp.b, qp.ub, lb, qp.h) if side is not None)])
        layout = layout_of(n, p, qp.lb is not None, qp.ub is not None)
        if not dense:
            convert = _copy_as_csc if copy else as_csc
            P, G, A = convert(qp.P), *(None if M is None else convert(M) for M in (qp.G, qp.A))
            stack = cls(P.T, qp.q.copy(), stacked(A, G, layout), rhs, layout)
            stack.blocks = P, G, A
            return stack
        blocks = [np.zeros((0, n))] * (not len(rhs))
        blocks += [] if qp.A is None else [_as_dense(qp.A)]
        blocks += [k * np.eye(n) for k, side in ((1, qp.ub), (-1, qp.lb)) if side is not None]
        blocks += [] if qp.G is None else [_as_dense(qp.G)]
        P, matrix = _joined([_as_dense(qp.P)], copy), _joined(blocks, copy)
        return cls(P, qp.q.copy(), matrix, rhs, layout)

    @property
    def matrix(self) -> Matrix:
        stored = self.storage[0]  # Slicing a sparse one would copy it.
        return stored[: self.count] if self.count < self.capacity else stored

    @property
    def rhs(self) -> Floats:
        return self.storage[1][: self.count]

    @property
    def norms(self) -> Floats:
        """Each row's sum of magnitudes."""
        return self.storage[2][: self.count]

    @property
    def stiffness(self) -> float:
        """P's largest entry."""
        return float(self.P.diagonal().max())

    @property
    def shape(self) -> tuple[Layout, int]:
        """The layout and the number of rows."""
        return self.layout, self.count

    @property
    def capacity(self) -> int:
        """How many rows fit in `storage`."""
        return len(self.storage[1])

    def problem(self, shared: bool = False) -> QP:
        """The same problem as a QP. Unless its matrices may be `shared`, it has only copies."""
        (_, ub, lb, first), matrix = self.layout, self.matrix
        has_rows = self.count > first
        P, G, A = self.blocks or (self.P, matrix[first:], matrix[:ub])
        convert = as_csc if sparse.issparse(matrix) else np.asarray
        P, G, A = (
            (convert(M) if shared else convert(M).copy()) if present else None
            for M, present in ((P, True), (G, has_rows), (A, ub))
        )
        return trusted_qp(
            P=P,
            q=self.q.copy(),
            G=G,
            h=self.rhs[first:].copy() if has_rows else None,
            A=A,
            b=self.rhs[:ub].copy() if ub else None,
            lb=-self.rhs[lb:first] if lb < first else None,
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

    def is_convex(self, deadline: float) -> bool:
        """`convex`, found out if need be. May raise OutOfTime."""
        if self.convex is None:
            self.convex = is_convex(self.P, deadline)
        return self.convex

    def box(self) -> tuple[Floats, Floats]:
        """lb and ub, with infinities for those that are absent."""
        n, ub, lb, G = self.layout
        low = -self.rhs[lb:G] if lb < G else np.full(n, -np.inf)
        return low, self.rhs[ub:lb] if ub < lb else np.full(n, np.inf)

    def join(self, y: Any, z: Any, z_box: Any) -> Floats:
        """One multiplier for each row. Missing parts and forbidden signs become zero."""
        return self.admissible(self.layout.join(self.count, y, z, z_box))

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

    def reserve(self, capacity: int) -> None:
        """Give a dense stack room for `capacity` rows."""
        matrix = empty_rows(capacity, self.layout.n)
        matrix[: self.count] = self.matrix
        self.storage = matrix, resized(self.rhs, capacity), resized(self.norms, capacity)

    def append(self, G: Matrix, h: Floats) -> None:
        """Add inequalities to a dense stack that has room for them."""
        (matrix, rhs, norms), first, count = self.storage, self.count, self.count + len(h)
        matrix[first:count], rhs[first:count] = _as_dense(G), h
        measure_rows(matrix, norms, first, count)
        self.count = count

    def try_append(self, row: Floats, limit: float) -> bool:
        """`append` one `is_plain` row, if it is valid and there is room."""
        matrix, rhs, norms = self.storage
        appended = write_row(matrix, rhs, norms, self.count, row, limit)
        self.count += appended
        return appended

    def select(self, kept: Array) -> "Stack":
        """A stack of the rows where the mask `kept` is true. Only rows of G may be left out."""
        return Stack(self.P, self.q, self.matrix[kept], self.rhs[kept], self.layout)


def stacked_rows(qp: QP) -> int:
    """How many rows the stack of `qp` has."""
    n, m, p = qp.shape
    return m + p + n * ((qp.lb is not None) + (qp.ub is not None))


def _joined(blocks: Sequence[Matrix], copy: bool) -> Matrix:
    first = blocks[0]
    # Code would be compiled again for an array that is read-only.
    shared = len(blocks) == 1 and not copy and first.flags.carray
    return first if shared else np.concatenate(blocks)


def _row_norms(matrix: Matrix) -> Floats:
    norms = np.empty(matrix.shape[0])
    if isinstance(matrix, np.ndarray):
        measure_rows(matrix, norms, 0, len(norms))
    else:
        measure_lines(compressed(matrix), norms)
    return norms


def _as_dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray(order="C")


def _copy_as_csc(matrix: Matrix) -> Matrix:
    return as_csc(matrix).copy()
