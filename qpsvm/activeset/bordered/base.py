"""The sparse factor of [[P + σ, Cᵀ], [C, −δ]], where C is the rows that are held as equalities.

The ridges σ and δ are proximal terms, which further rounds remove. Vectors have x's entries, then
one for each row of the stack.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Compressed, Floats, Indices, compressed
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.simd import fill
from qpsvm.qp.sparsity.building import empty, trimmed, wrapped, write_upper
from qpsvm.tolerances import FAINT_CURVATURE

_SWEEPS = 4


class Sparse(NamedTuple):
    """A sparse stack. Its rows are `equalities`, then bounds up to `first_G`, then the rest."""

    P: Compressed
    q: Floats
    matrix: Compressed
    rhs: Floats
    norms: Floats
    equalities: int
    first_G: int
    stiffness: float


class Base(NamedTuple):
    """L D Lᵀ, with L by columns. `places` gives each entry's position in it, or -1 if not held."""

    lower: Compressed
    inverse_pivots: Floats
    places: Indices


class Factoriser:
    """Factors on the pattern of the rows in the mask `listed`, which is ordered once."""

    def __init__(self, problem: Sparse, listed: Array) -> None:
        n, self._rows = len(problem.q), np.flatnonzero(listed)
        self._size = n + len(self._rows)
        room = self._size + len(problem.P.entries) + len(problem.matrix.entries)
        self._upper = empty(self._size, room)
        self._library: Any = None
        self._matrix: Any = None

    def factor(self, problem: Sparse, held: Array, ridges: Floats) -> Base | None:
        """The factor with these of the listed rows, or None if rounding ruins it."""
        import qdldl

        used = _assemble(problem, self._rows, held, ridges, self._upper)
        if self._library is None:
            lines = trimmed(self._upper, used)
            self._matrix = wrapped(sparse.csc_matrix, lines, (self._size,) * 2)
            try:
                self._library = qdldl.Solver(self._matrix, upper=True)
            except RuntimeError:  # A zero pivot.
                return None
        else:
            self._matrix.data = self._upper.entries[:used]
            self._library.update(self._matrix, upper=True)
        lower, pivots, order = self._library.factors()
        base = Base(compressed(lower), pivots, np.full(len(ridges), -1))
        size = _drop_idle(
            base, np.asarray(order, np.int64), self._rows, held, np.empty_like(base.places)
        )
        lines = base.lower._replace(starts=base.lower.starts[: size + 1])
        return Base(lines, pivots[:size], base.places) if size > 0 else None


@compiled
def choose_weights(problem: Sparse, iterate: Floats, weights: Floats) -> None:
    """A curvature for each variable, and for each row its squared length in their inverses.

    Where P gives a variable next to none, it is that which would give typical slopes over a typical
    x, in units that balance the rows.
    """
    P, matrix, n = problem.P, problem.matrix, len(problem.q)
    units, rows = weights[:n], weights[n:]
    fill(units, 1.0)
    for _ in range(_SWEEPS):
        _balance(problem, units, rows, iterate[len(weights) :])
    slope = extent = 0.0
    for j in range(n):
        gradient = abs(problem.q[j])
        for k in range(P.starts[j], P.starts[j + 1]):
            gradient += abs(P.entries[k] * iterate[P.indices[k]])
        slope, extent = slope + (gradient * units[j]) ** 2, extent + (iterate[j] / units[j]) ** 2
    typical = math.sqrt(slope / extent) if 0 < slope / extent < math.inf else 1.0
    for j in range(n):
        curvature, flat = 0.0, typical / units[j] ** 2
        for k in range(P.starts[j], P.starts[j + 1]):
            curvature += P.entries[k] * (P.indices[k] == j)
        units[j] = min(max(curvature, FAINT_CURVATURE * flat), curvature / FAINT_CURVATURE) or flat
    for i in range(len(rows)):
        rows[i] = problem.norms[i] == 0
        for k in range(matrix.starts[i], matrix.starts[i + 1]):
            rows[i] += matrix.entries[k] ** 2 / units[matrix.indices[k]]


@inlined
def _balance(problem: Sparse, units: Floats, rows: Floats, largest: Floats) -> None:
    """One sweep of Ruiz's method over the rows that are not bounds."""
    matrix = problem.matrix
    fill(largest, 0.0)
    for i in range(len(rows)):
        line = range(matrix.starts[i], matrix.starts[i + 1])
        if len(line) > 1:
            size = 0.0
            for k in line:
                size = max(size, abs(matrix.entries[k]) * units[matrix.indices[k]])
            for k in line:
                j = matrix.indices[k]
                largest[j] = max(largest[j], abs(matrix.entries[k]) * units[j] / (size or 1.0))
    for j in range(len(units)):
        units[j] /= largest[j] or 1.0


@compiled
def _assemble(problem: Sparse, rows: Indices, held: Array, ridges: Floats, out: Compressed) -> int:
    """Write the upper triangle by columns, and return its size. Rows not held are zeros."""
    n, matrix, used = len(problem.q), problem.matrix, write_upper(problem.P, ridges, out)
    for column, i in enumerate(rows):
        for k in range(matrix.starts[i], matrix.starts[i + 1]):
            out.indices[used], out.entries[used] = matrix.indices[k], held[i] * matrix.entries[k]
            used += 1
        out.indices[used], out.entries[used], used = n + column, -ridges[n + i], used + 1
        out.starts[n + column + 1] = used
    return used


@compiled
def _drop_idle(base: Base, order: Indices, rows: Indices, held: Array, moved: Indices) -> int:
    """Close the factor up over its zeros, and return its size, or 0 if a pivot is of no use."""
    (starts, indices, entries), n = base.lower, len(order) - len(rows)
    size = used = begin = 0
    for position in range(len(order)):
        entry = order[position] if order[position] < n else n + rows[order[position] - n]
        moved[position] = -1
        if entry < n or held[entry - n]:
            moved[position] = base.places[entry] = size
            base.inverse_pivots[size] = 1 / base.inverse_pivots[position]
            if not abs(base.inverse_pivots[size]) < math.inf:
                return 0
            size += 1
    for position in range(len(order)):
        end = starts[position + 1]
        for k in range(begin, end):
            if entries[k] != 0:
                indices[used], entries[used], used = moved[indices[k]], entries[k], used + 1
        if moved[position] >= 0:
            starts[moved[position] + 1] = used
        begin = end
    return size


@inlined
def forward(lower: Compressed, vector: Floats, first: int) -> None:
    """Replace `vector`, which is 0 before `first`, by L⁻¹vector."""
    starts, indices, entries = lower
    for j in range(first, len(vector)):
        value = vector[j]
        if value != 0:
            for k in range(starts[j], starts[j + 1]):
                vector[indices[k]] -= entries[k] * value


@inlined
def backward(lower: Compressed, vector: Floats) -> None:
    """Replace `vector` by L⁻ᵀvector."""
    starts, indices, entries = lower
    for j in range(len(vector) - 1, -1, -1):
        total, last = 0.0, starts[j + 1] + starts[j] - np.uint32(1)
        for k in range(starts[j], starts[j + 1]):  # The nearest entries are the last to be ready.
            total += entries[last - k] * vector[indices[last - k]]
        vector[j] -= total
