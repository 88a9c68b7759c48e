"""The rows that may change their state without a new factor, as a dense dual.

A member that the base holds may be released, which adds its slack as a variable. Any other may be
imposed. With K the base, member k has a column bₖ: its unit vector in the first case, and its row
in the second. The products S = BᵀK⁻¹B are then positive definite among the imposed, and negative
definite among the released. Cholesky factors of the two give each member a short whitened row.
"""

import math
from typing import NamedTuple

from qpsvm.activeset.bordered.base import Base, Sparse, forward
from qpsvm.activeset.factor import add_rows
from qpsvm.activeset.loop import OPTIMAL, pivot, refine
from qpsvm.activeset.state import (
    CAPACITY,
    PIVOTS,
    WAITING,
    WIDTH,
    Dual,
    clear,
    state_sizes,
    unpack,
)
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import inlined
from qpsvm.compiled.products import times
from qpsvm.compiled.simd import abs_dot, add, assign, dot, fill, multiply
from qpsvm.tolerances import BORDER_PIVOT, ROUNDING

# The lines of the table by member. MULTIPLIER and VIOLATION are the iterate's, FORCE is BᵀK⁻¹ of
# its residuals, and CHANGE the step in the multiplier. WEIGHT is that for an imposed row, and the
# step in the slack for a released one.
IS_HELD, MULTIPLIER, VIOLATION, FORCE, CHANGE, WEIGHT, SCALE, TARGETS, LOWER, UPPER = range(10)
MEMBER_LINES = 10
# The entries of `counts`: the members, those that the loop's state is for, and its pivots in all.
SIZE, SEATED, SPENT, COUNTS = range(4)


class Border(NamedTuple):
    """`halves` are L⁻¹bₖ. `factor` interleaves both Cholesky factors, and `rows` is `whitened`
    at unit length, packed."""

    members: Indices
    counts: Indices
    halves: Floats
    factor: Floats
    whitened: Floats
    rows: Floats
    by_member: Floats
    floats: Floats
    integers: Indices


@inlined
def admit(
    problem: Sparse, base: Base, border: Border, row: int, ridge: float, spare: Floats
) -> int:
    """Make a row a member, and return its number. `ridge` is its δ."""
    k, place, matrix = border.counts[SIZE], base.places[len(problem.q) + row], problem.matrix
    half, lines, first = border.halves[k], border.by_member, place
    fill(half, 0.0)
    if place >= 0:
        half[place] = 1.0
    else:
        first = len(half)
        for at in range(matrix.starts[row], matrix.starts[row + 1]):
            half[base.places[matrix.indices[at]]] = matrix.entries[at]
            first = min(first, base.places[matrix.indices[at]])
    forward(base.lower, half, first)
    multiply(spare, half, base.inverse_pivots)
    products = lines[TARGETS][: k + 1]
    times(products, border.halves, spare)
    border.members[k], lines[IS_HELD, k], border.counts[SIZE] = row, place >= 0, k + 1
    _extend(border, products, ridge)
    return int(k)


@inlined
def _extend(border: Border, products: Floats, ridge: float) -> None:
    """Whiten the last member, from its row of S."""
    k, is_held = len(products) - 1, border.by_member[IS_HELD]
    row, own = border.whitened[k], border.factor[k]
    for j in range(k):
        product = -products[j] * is_held[j] if is_held[k] else products[j]
        row[j] = (product - dot(row[:j], border.factor[j])) / border.factor[j, j]
        own[j] = row[j] * (is_held[j] == is_held[k])
    diagonal = -products[k] if is_held[k] else products[k] + ridge
    least = BORDER_PIVOT * abs(diagonal) + (
        ROUNDING / ridge * ROUNDING**0.5 if is_held[k] else ridge
    )
    own[k] = row[k] = math.sqrt(max(diagonal - dot(own[:k], own), least))
    for j in range(k):
        other, product = border.whitened[j], products[j] * (1 - is_held[j])
        other[k] = (product - dot(own[:k], other)) / own[k] if is_held[k] else 0.0
    if is_held[k]:
        fill(row[:k], 0.0)
        row[k] = 1 / own[k]


@inlined
def settle(border: Border, half_step: Floats, budget: int) -> bool:
    """Find the members' CHANGE and WEIGHT, and take what they explain out of `half_step`."""
    size, lines = border.counts[SIZE], border.by_member
    rows, offset = border.rows[: size * size].reshape((size, size)), lines[WEIGHT][:size]
    if border.counts[SEATED] != size:
        _reseat(border, rows)
    state = unpack(border.floats, border.integers)
    for k in range(size):
        known = lines[FORCE, k] * lines[IS_HELD, k] + dot(offset[:k], border.factor[k])
        offset[k] = -known / border.factor[k, k]
    times(lines[TARGETS][:size], rows, offset)
    for k in range(size):
        violation = lines[VIOLATION, k] + lines[FORCE, k] * (1 - lines[IS_HELD, k])
        lines[TARGETS, k] = lines[SCALE, k] * violation - lines[TARGETS, k]
        lines[LOWER, k], lines[UPPER, k] = -lines[MULTIPLIER, k] / lines[SCALE, k], math.inf
        state.entries[k] = 0
    fill(state.multipliers, 0.0)
    fill(state.point, 0.0)
    bounds = lines[LOWER][:size], lines[UPPER][:size], lines[UPPER][:0]
    dual = Dual(rows, lines[TARGETS][:size], *bounds, ROUNDING * math.sqrt(abs_dot(offset, offset)))
    state.counters[PIVOTS] = 0
    outcome = pivot(dual, state, budget)
    refine(dual, state, outcome)
    border.counts[SPENT] += state.counters[PIVOTS]
    add(offset, 1.0, state.point)
    for k in range(size - 1, -1, -1):
        released = state.multipliers[k] == lines[LOWER, k]
        change = -lines[MULTIPLIER, k] if released else state.multipliers[k] * lines[SCALE, k]
        slack = lines[IS_HELD, k] * offset[k] / border.factor[k, k]
        add(offset[:k], -slack, border.factor[k])
        lines[CHANGE, k], offset[k] = change, slack if lines[IS_HELD, k] else change
    add_rows(half_step, -1.0, offset, border.halves)
    return outcome == OPTIMAL


@inlined
def _reseat(border: Border, rows: Floats) -> None:
    """Begin a state for more members, with those that bind."""
    size, lines = len(rows), border.by_member
    border.integers[CAPACITY] = border.integers[WIDTH] = border.counts[SEATED] = size
    n_floats, n_integers = state_sizes(size, size)
    clear(border.floats[:n_floats], border.integers[:n_integers])
    places = unpack(border.floats, border.integers).places
    for k in range(size):
        row = border.whitened[k][:size]
        lines[SCALE, k] = 1 / math.sqrt(dot(row, row))
        assign(rows[k], lines[SCALE, k], row)
        places[k] = WAITING * (lines[MULTIPLIER, k] + lines[CHANGE, k] > 0)
        border.counts[SPENT] -= places[k] == WAITING
