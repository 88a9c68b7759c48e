"""Multiplying by the whitener, and getting rows ready for a round."""

from typing import Any

from qpsvm.activeset.reduction.tables import DIAGONAL, REACHES, SCALE, Tables
from qpsvm.arrays import Floats
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.products import times
from qpsvm.compiled.simd import abs_dot, abs_max, abs_sum, assign, dot, multiply, vectorised
from qpsvm.qp.certificate import VALUE_TERMS, VALUES

# Rows of the whitener that are multiplied together, with the zeros that they share left out.
_BAND = 16


@inlined
def whiten(out: Floats, tables: Tables, vector: Floats) -> None:
    """out = W·vector."""
    if tables.traits[DIAGONAL]:
        multiply(out, tables.by_variable[REACHES], vector)
    else:
        for start in range(0, len(out), _BAND):
            stop = min(start + _BAND, len(out))
            times(out[start:stop], tables.whitener[start:], vector[:stop])


@inlined
def whiten_row(tables: Tables, i: int) -> None:
    """`whiten` row i. For a bound that only picks a column of W."""
    row, (n, ub, lb, G) = tables.rows[i], tables.layout
    if ub <= i < G:
        j = i - (ub if i < lb else lb)
    else:
        j = bounded_variable(tables, i) if n > _BAND else -1
    if j < 0 or tables.traits[DIAGONAL]:
        whiten(row, tables, tables.matrix[i])
    else:
        entry, column = tables.matrix[i, j], tables.whitener[:, j]
        for k in range(n):
            row[k] = entry * column[k]


@inlined
def bounded_variable(tables: Tables, i: int) -> int:
    """The one variable in row i, or -1. Many callers write bounds as rows of G."""
    row, nonzeros, total = tables.matrix[i], 0, 0
    if (row[0] * row[-1] != 0 and len(row) > 1) or abs_max(row) != tables.norms[i]:
        return -1
    for j in range(len(row)):
        nonzeros, total = nonzeros + (row[j] != 0), total + j * (row[j] != 0)
    return total if nonzeros == 1 else -1


def _enrol(rows: Floats, matrix: Floats, x: Floats, by_row: Floats, first: int, last: int) -> None:
    """Bring some whitened rows to unit length, and measure them at the iterate."""
    scales, is_origin = by_row[SCALE], abs_sum(x) == 0
    for i in range(first, last):  # In separate loops, the rows need not wait for each other.
        scales[i] = dot(rows[i], rows[i])
    _inverse_roots(scales[first:last], 1.0)
    for i in range(first, last):
        scales[i] = scales[i] or 1.0
        assign(rows[i], scales[i], rows[i])
        by_row[VALUES, i] = 0.0 if is_origin else dot(x, matrix[i])
        by_row[VALUE_TERMS, i] = 0.0 if is_origin else abs_dot(x, matrix[i])


enrol, enrol_from_python = inlined(_enrol), compiled(_enrol)


@vectorised
def _inverse_roots(squares: Any, one: Any) -> Any:
    return ((one / squares.sqrt()).where_positive(squares),)
