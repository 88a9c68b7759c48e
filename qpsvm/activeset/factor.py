"""Updating and using the QR factorisation of the first `size` active rows."""

import math

from qpsvm.activeset.state import Factor
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.products import solve_triangle, times
from qpsvm.compiled.simd import abs_sum, add, add_four, assign, dot, fill, rotate, widen
from qpsvm.tolerances import DEPENDENCE, NEARLY_DEPENDENT

# Two sweeps suffice unless the features' scales differ by many orders of magnitude.
_MAX_SWEEPS = 4
# From this many active rows, a sweep costs enough to try to spare one.
_DEAR_SWEEP = 16


@inlined
def append(factor: Factor, size: int, row: Floats, coefficients: Floats) -> bool:
    """Add `row`, or return False and write it as Σ coefficientsᵢ × active row i."""
    widen(factor.magnitude, row)
    coefficients = coefficients[:size]
    length = _orthogonalise(factor, row, coefficients)
    full = size == len(factor.basis)
    if not full:
        for i in range(size):
            factor.triangle[i, size] = coefficients[i]
    if full or length <= NEARLY_DEPENDENT * math.sqrt(dot(row, row)):
        solve_triangle(factor.triangle, coefficients)
        if full or _is_noise(factor, 1.0 + abs_sum(coefficients)):
            return False
    factor.triangle[size, size] = length
    assign(factor.basis[size], 1.0 / length, factor.remainder)
    return True


@inlined
def _orthogonalise(factor: Factor, row: Floats, coordinates: Floats) -> float:
    """Split `row` into coordinates in the basis and a remainder, whose length is returned."""
    basis, remainder, overlap = factor.basis, factor.remainder, factor.spare
    size = len(coordinates)
    assign(remainder, 1.0, row)
    fill(coordinates, 0.0)
    squared = dot(row, row)
    # Rows that are all nearly parallel, like cuts near an optimum, then need only one sweep.
    shared = dot(row, basis[0]) if size >= _DEAR_SWEEP else 0.0
    if shared * shared > 0.5 * squared:
        add(remainder, -shared, basis[0])
        coordinates[0], squared = shared, dot(remainder, remainder)
    for _ in range(_MAX_SWEEPS):
        times(overlap[:size], basis, remainder)
        add(coordinates, 1.0, overlap)
        if size == len(row):
            return 0.0
        add_rows(remainder, -1.0, overlap[:size], basis)
        before, squared = squared, dot(remainder, remainder)
        if squared >= 0.25 * before:  # Little cancelled, so the remainder is orthogonal.
            break
    return math.sqrt(squared)


@inlined
def _is_noise(factor: Factor, growth: float) -> bool:
    """Whether rounding explains the remainder in every feature, however small its units."""
    for j in range(len(factor.remainder)):
        if abs(factor.remainder[j]) > DEPENDENCE * growth * factor.magnitude[j]:
            return False
    return True


@inlined
def delete(factor: Factor, size: int, position: int) -> None:
    """Remove the active row at `position`, and restore the triangle by Givens rotations."""
    triangle, last = factor.triangle, size - 1
    # Starting a little below the diagonal gives every row the same tail, which is quicker.
    for i in range(size):
        first = max(position, position + ((i - 1 - position) & -8))
        assign(triangle[i][first:last], 1.0, triangle[i][first + 1 :])
    for i in range(position, last):
        kept, cleared = triangle[i, i], triangle[i + 1, i]
        length = math.sqrt(kept * kept + cleared * cleared)
        cosine, sine = kept / length, cleared / length
        rotate(triangle[i][i & -8 : last], triangle[i + 1][i & -8 :], cosine, sine)
        rotate(factor.basis[i], factor.basis[i + 1], cosine, sine)


@inlined
def solve_transposed(triangle: Floats, vector: Floats) -> None:
    """Replace `vector` by R⁻ᵀ vector."""
    for i in range(len(vector)):
        if vector[i] != 0:
            vector[i] *= 1 / triangle[i, i]  # This division need not wait for the last step.
            add(vector[i + 1 :], -vector[i], triangle[i][i + 1 :])


@inlined
def add_rows(out: Floats, factor: float, weights: Floats, rows: Floats) -> None:
    """out += factor · Σ weightsᵢ rowsᵢ."""
    odd = len(weights) % 4
    for i in range(odd):
        add(out, factor * weights[i], rows[i])
    for i in range(odd, len(weights), 4):
        p, q, r, s = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        add_four(out, factor * p, a, factor * q, b, factor * r, c, factor * s, d)


@compiled
def add_picked_rows(out: Floats, weights: Floats, rows: Floats, picks: Indices) -> None:
    """out += Σ weightsᵢ rows[picksᵢ]."""
    odd = len(weights) % 4
    for i in range(odd):
        add(out, weights[i], rows[picks[i]])
    for i in range(odd, len(weights), 4):
        a, b, c, d = rows[picks[i]], rows[picks[i + 1]], rows[picks[i + 2]], rows[picks[i + 3]]
        add_four(out, weights[i], a, weights[i + 1], b, weights[i + 2], c, weights[i + 3], d)
