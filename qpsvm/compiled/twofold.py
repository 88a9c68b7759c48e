"""Sums of products to twice float64's digits, for residuals whose terms cancel.

Adding a large anchor to a product and taking it off again rounds the product to a coarse grid, on
which sums are exact in any order. What the grid missed is small enough to be summed plainly.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qpsvm.arrays import Compressed, Floats, Matrix, compressed
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.lanes import fused
from qpsvm.compiled.simd import abs_dot, dot, vectorised


class Sums(NamedTuple):
    """Rounded sums, what rounding took off them, and the sums of their terms' magnitudes."""

    values: Floats
    tails: Floats
    terms: Floats


def affine(
    matrix: Matrix, x: Floats, constants: Floats | None = None, tails: Floats | None = None
) -> Sums:
    """matrix·(x + tails) + constants, for a dense or sparse matrix."""
    count, width = matrix.shape
    table = np.zeros((3, count))
    if constants is not None:
        table[0] = constants
    vector = np.ascontiguousarray(x), np.zeros(width) if tails is None else tails
    if isinstance(matrix, np.ndarray):
        _dense(np.require(matrix, float, ["C", "W"]), *vector, table)
    else:
        _sparse(compressed(matrix.tocsr()), *vector, table)
    return Sums(table[0], table[1], table[2])


@compiled
def add_step(values: Floats, tails: Floats, step: Floats) -> None:
    """Add `step` to the numbers values + tails, and lose none of its digits."""
    for i in range(len(values)):
        total, lost = two_sum(values[i], step[i])
        values[i], tails[i] = two_sum(total, lost + tails[i])


def two_sums(a: Any, b: Any) -> tuple[Any, Any]:
    """a + b, and exactly what rounding took off it, for numbers or arrays."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


two_sum = inlined(two_sums)


@inlined
def add_product(value: float, tail: float, a: float, b: float) -> tuple[float, float]:
    """value + tail + a·b, as two floats."""
    product = a * b
    total, lost = two_sum(value, product)
    return total, tail + (lost + fused(a, b, -product))


@compiled
def _dense(matrix: Floats, x: Floats, tails: Floats, table: Floats) -> None:
    for i in range(len(matrix)):
        table[0, i], table[1, i], table[2, i] = twofold_dot(matrix[i], x, tails, table[0, i])


@compiled
def _sparse(matrix: Compressed, x: Floats, tails: Floats, table: Floats) -> None:
    for i in range(len(matrix.starts) - 1):
        value, tail, terms = table[0, i], 0.0, abs(table[0, i])
        for k in range(matrix.starts[i], matrix.starts[i + 1]):
            entry, j = matrix.entries[k], matrix.indices[k]
            value, tail = add_product(value, tail + entry * tails[j], entry, x[j])
            terms += abs(entry * x[j])
        table[0, i], table[1, i] = two_sum(value, tail if terms < math.inf else 0.0)
        table[2, i] = terms


@inlined
def twofold_dot(
    row: Floats, x: Floats, tails: Floats, constant: float
) -> tuple[float, float, float]:
    """One entry of each of `affine`'s results."""
    terms = abs_dot(row, x) + abs(constant)
    anchor = 3 * terms
    if not 2 * anchor < math.inf:
        return dot(row, x) + constant, 0.0, terms
    coarse = (constant + anchor) - anchor
    fine = (constant - coarse) + _fine_parts(row, x, tails, anchor)
    value, tail = two_sum(coarse + _coarse_parts(row, x, anchor), fine)
    return value, tail, terms


@vectorised
def _coarse_parts(a: Any, x: Any, anchor: Any) -> Any:
    return a.fused(x, anchor) - anchor


@vectorised
def _fine_parts(a: Any, x: Any, tail: Any, anchor: Any) -> Any:
    return a.fused(x, anchor - a.fused(x, anchor)) + a * tail


@vectorised
def add_twofold(coarse: Any, fine: Any, anchor: Any, factor: Any, x: Any) -> Any:
    """coarse + fine += factor · x. `anchor` is three times the magnitudes of all the terms."""
    rounded = factor.fused(x, anchor)
    return coarse + (rounded - anchor), fine + factor.fused(x, anchor - rounded)
