"""A guess at the supports of many small hard margins at once, one in each vector lane.

Pivots branch differently on every problem, and each waits for the last. A few steps of primal–dual
affine scaling are the same arithmetic for all, and leave the pivot loop little but to factor rows.
"""

import math
from typing import NamedTuple

from qpsvm.compiled.jit import subkernel
from qpsvm.compiled.packs import Pack, Packs, larger, pack, root, where_positive

# The lines of the table by row, and those that follow the square in the table by column.
ROW_LINES, COLUMN_LINES = 5, 2

_STEPS, _STEP_FRACTION, _START = 6, 0.9, 0.5
# A row joins the guess if a full step would take this share of its surplus.
_CLOSING = 0.9


class _Path(NamedTuple):
    """`surpluses` stand for score − 1, and stay positive. `rises` are relative changes in them.

    `lower` is a Cholesky factor, with reciprocals on its diagonal.
    """

    rows: Packs
    span: int
    multipliers: Packs
    surpluses: Packs
    weights: Packs
    weighted: Packs
    rises: Packs
    lower: Packs
    point: Packs
    step: Packs


@subkernel
def lockstep_guess(rows: Packs, span: int, by_row: Packs, by_column: Packs) -> None:
    """Write multipliers for rows·point ≥ 1 in the first line of `by_row`.

    The rows should be of about unit length. The point is penalised in its first `span` coordinates.
    """
    count, width = rows.shape
    path = _Path(
        rows, span, by_row[0], by_row[1], by_row[2], by_row[3], by_row[4],
        by_column[:width], by_column[width], by_column[width + 1],
    )  # fmt: skip
    for i in range(count):
        path.multipliers[i] = path.surpluses[i] = pack(_START)
    for j in range(width):
        path.point[j] = pack(0)
    overstated = pack(1 + _START)
    for _ in range(_STEPS):
        _linearise(path, overstated)
        _solve(path.lower, path.step)
        overstated *= 1 - _move(path, overstated)
    _keep_closing(path, width - 1)


@subkernel
def _linearise(path: _Path, overstated: Pack) -> None:
    """Factor the Newton system, and put its right-hand side in `step`."""
    rows, lower = path.rows, path.lower
    for i in range(len(rows)):
        path.weights[i] = path.multipliers[i] / path.surpluses[i]
    for j in range(len(lower)):
        penalty, pull = j < path.span, pack(0)
        for i in range(len(rows)):
            path.weighted[i] = weighted = path.weights[i] * rows[i, j]
            pull += weighted
        path.step[j] = overstated * pull - penalty * path.point[j]
        for first in range(j, len(lower), 4):
            _eliminate_four(path, j, first)
        lower[j, j] = reciprocal = 1 / root(lower[j, j] + penalty)
        for k in range(j + 1, len(lower)):
            lower[k, j] *= reciprocal


@subkernel
def _eliminate_four(path: _Path, j: int, p: int) -> None:
    """Four entries of the factor's column j from row p, unscaled. One sum would wait on itself."""
    lower, last = path.lower, len(path.lower) - 1
    q, r, s = min(p + 1, last), min(p + 2, last), min(p + 3, last)
    a = b = c = d = pack(0)
    for i in range(len(path.rows)):
        x, row = path.weighted[i], path.rows[i]
        a, b, c, d = a + x * row[p], b + x * row[q], c + x * row[r], d + x * row[s]
    for k in range(j):
        x, column = lower[j, k], lower[:, k]
        a, b, c, d = a - x * column[p], b - x * column[q], c - x * column[r], d - x * column[s]
    lower[p, j], lower[q, j], lower[r, j], lower[s, j] = a, b, c, d


@subkernel
def _solve(lower: Packs, vector: Packs) -> None:
    for j in range(len(vector)):
        vector[j] = (vector[j] - _dot(vector[:j], lower[j])) * lower[j, j]
    for j in range(len(vector) - 1, -1, -1):
        vector[j] = known = vector[j] * lower[j, j]
        for k in range(j):
            vector[k] -= known * lower[j, k]


@subkernel
def _move(path: _Path, overstated: Pack) -> Pack:
    """Go most of the way to the bounds, primal and dual apart. Returns the primal length."""
    primal = dual = pack(_STEP_FRACTION)
    for i in range(len(path.rows)):
        path.rises[i] = rise = (_dot(path.rows[i], path.step) - overstated) / path.surpluses[i]
        primal, dual = larger(0 - rise, primal), larger(1 + rise, dual)
    primal, dual = _STEP_FRACTION / primal, _STEP_FRACTION / dual
    for i in range(len(path.rows)):
        path.surpluses[i] *= 1 + primal * path.rises[i]
        path.multipliers[i] *= 1 - dual * (1 + path.rises[i])
    for j in range(len(path.step)):
        path.point[j] += primal * path.step[j]
    return primal


@subkernel
def _keep_closing(path: _Path, most: int) -> None:
    """Zero the multipliers, but for the `most` largest among rows that close in on the margin."""
    guess, cut = path.multipliers, pack(math.inf)
    for i in range(len(guess)):
        guess[i] = where_positive(guess[i], -_CLOSING - path.rises[i])
    for _ in range(most + 1):
        below = pack(0)
        for i in range(len(guess)):
            below = larger(where_positive(guess[i], cut - guess[i]), below)
        cut = below
    for i in range(len(guess)):
        guess[i] = where_positive(guess[i], guess[i] - cut)


@subkernel
def _dot(a: Packs, b: Packs) -> Pack:
    total = pack(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
