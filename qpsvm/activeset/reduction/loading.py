"""Checking a caller's arrays and writing them into tables, all in compiled code.

It takes only what is plainly valid. Validation proper names the faults and mends the rounding.
"""

import math
import sys
from typing import NamedTuple

import numpy as np

from qpsvm.activeset.inverse import invert_by_rows
from qpsvm.activeset.reduction.accuracy import measure_reaches
from qpsvm.activeset.reduction.metric import is_diagonal
from qpsvm.activeset.reduction.tables import (
    DIAGONAL,
    EXAMPLE,
    OFFSET,
    REACHES,
    SPARE,
    STIFFNESS,
    Tables,
)
from qpsvm.activeset.state import RESTING, WAITING, clear, unpack
from qpsvm.arrays import Floats
from qpsvm.compiled.jit import MachineCode, compiled, inlined
from qpsvm.compiled.lanes import packed
from qpsvm.compiled.simd import abs_max, abs_sum, assign, dot, fill
from qpsvm.qp.certificate import HEADER, VALUE_TERMS, VALUES
from qpsvm.tolerances import ASYMMETRY, DEFINITE_PIVOT, PROXIMAL_WEIGHTS, ROUNDING, TIGHT

_TINY = sys.float_info.min


class Arrays(NamedTuple):
    """A caller's float64 arrays, in any layout. An empty one is absent, or stays as it is."""

    P: Floats
    q: Floats
    G: Floats
    h: Floats
    A: Floats
    b: Floats
    lb: Floats
    ub: Floats


def any_arrays(*leading: int) -> Arrays:
    """An example for `MachineCode`, with some more axes."""
    matrix, vector = (np.broadcast_to(0.0, (*leading, *shape)) for shape in ((2, 2), (2,)))
    return Arrays(matrix, vector, matrix, vector, matrix, vector, vector, vector)


def _reload(tables: Tables, new: Arrays, count: int, room: Floats) -> int:
    """Write `new` for `count` rows, or change nothing and return -1.

    New matrices begin again from the rows that were in use, whose number is returned. A new P is
    factored in `room`.
    """
    n = tables.layout.n
    if not is_ordinary(tables, new, count):
        return -1
    if len(new.P):
        P, whitener = room[: n * n].reshape((n, n)), room[n * n : 2 * n * n].reshape((n, n))
        ridge, slope = room[2 * n * n :][:n], largest(new.q) if len(new.q) else abs_max(tables.q)
        if not factor(new.P, slope, P, whitener, ridge, tables.by_variable):
            return -1
        assign(tables.P.reshape(n * n), 1.0, room)
        assign(tables.whitener.reshape(n * n), 1.0, room[n * n :])
        assign(tables.ridge, 1.0, ridge)
    load(tables, new)
    if len(new.P) + len(new.G) + len(new.A) == 0:
        return 0
    fill(tables.point[: HEADER + n], 0.0)
    return restart(tables, count)


RELOAD = MachineCode(compiled(_reload), EXAMPLE, any_arrays(), 0, np.zeros(0))


@inlined
def is_ordinary(tables: Tables, new: Arrays, count: int) -> bool:
    """Whether every array has its shape, and all but P have valid entries."""
    n, ub, lb, G = tables.layout
    fits = _fits(new.P, n, n) and _fits(new.G, count - G, n) and _fits(new.A, ub, n)
    for vector, length in (new.q, n), (new.h, count - G), (new.b, ub):
        fits &= len(vector) in (0, length)
    if not (fits and len(new.ub) in (0, lb - ub) and len(new.lb) in (0, G - lb)):
        return False
    valid = _is_finite(new.q) and _is_finite(new.b)
    for matrix in new.G, new.A:
        if matrix.strides == (8 * n, 8):
            valid &= abs_sum(packed(matrix).reshape(matrix.size)) < math.inf
        else:
            for i in range(len(matrix)):
                valid &= _is_finite(matrix[i])
    for i in range(len(new.h)):
        valid &= new.h[i] > -math.inf
    for j in range(max(len(new.lb), len(new.ub))):
        low = new.lb[j] if len(new.lb) else (-tables.rhs[lb + j] if lb < G else -math.inf)
        high = new.ub[j] if len(new.ub) else (tables.rhs[ub + j] if ub < lb else math.inf)
        valid &= (low <= high) & (low < math.inf) & (high > -math.inf)
    return bool(valid)


@inlined
def _fits(matrix: Floats, count: int, width: int) -> bool:
    return len(matrix) == 0 or matrix.shape == (count, width)


@inlined
def _is_finite(vector: Floats) -> bool:
    faults = 0
    for j in range(len(vector)):
        faults += not abs(vector[j]) < math.inf
    return faults == 0


@inlined
def largest(vector: Floats) -> float:
    """`abs_max`, in any layout."""
    found = 0.0
    for j in range(len(vector)):
        found = max(found, abs(vector[j]))
    return found


@inlined
def factor(
    given: Floats, slope: float, P: Floats, whitener: Floats, ridge: Floats, lines: Floats
) -> bool:
    """Fill in P and its first metric. False unless it is symmetric and convex to rounding.

    `slope` is q's largest magnitude, and `lines` the table by variable, for its spare room.
    """
    n, least = len(P), lines[OFFSET]
    if not _symmetrise(P, given, least):
        return False
    for j in range(0 if slope else n):
        slope = max(slope, given[j, j])
    # The exact metric; or else the test of convexity, and a proximal metric.
    for attempt in range(3):
        for j in range(n):
            entry = given[j, j]
            rounding, proximal = ROUNDING * (4 + n) * entry, PROXIMAL_WEIGHTS[0] * max(entry, slope)
            ridge[j] = (0.0, rounding + _TINY, proximal)[attempt]
            P[j, j], least[j] = (
                entry + ridge[j],
                (DEFINITE_PIVOT * entry, 0.0, proximal / 2)[attempt],
            )
        found = _invert(whitener, P, least, lines[SPARE])
        if found != (attempt == 1):
            break
    for j in range(n):
        P[j, j] = given[j, j]
    return found


@inlined
def _symmetrise(P: Floats, given: Floats, roots: Floats) -> bool:
    valid = True
    for i in range(len(P)):
        roots[i] = math.sqrt(given[i, i])
        allowed = ASYMMETRY / 2 * roots[i]
        valid &= allowed < math.inf
        for j in range(i):
            below, above = given[i, j], given[j, i]
            valid &= abs(below - above) <= allowed * roots[j]
            P[i, j] = P[j, i] = below / 2 + above / 2
    return valid


@inlined
def _invert(whitener: Floats, P: Floats, least: Floats, spare: Floats) -> bool:
    fill(whitener.reshape(P.size), 0.0)
    if not is_diagonal(P):
        return invert_by_rows(whitener, P, least, spare)
    found = True
    for j in range(len(P)):
        whitener[j, j] = 1 / math.sqrt(P[j, j])
        found &= P[j, j] > least[j]
    return found


@inlined
def load(tables: Tables, new: Arrays) -> None:
    """Write ordinary arrays. A new P must be there already, with its metric."""
    (n, ub, lb, G), rhs = tables.layout, tables.rhs
    for matrix, first in (new.A, 0), (new.G, G):
        rows = tables.matrix[first : first + len(matrix)]
        if matrix.strides == (8 * n, 8):
            assign(rows.reshape(rows.size), 1.0, packed(matrix).reshape(rows.size))
        else:
            for i in range(len(matrix)):
                _copy(rows[i], 1.0, matrix[i])
        for i in range(len(matrix)):
            tables.norms[first + i] = abs_sum(rows[i])
    for out, vector in (tables.q, new.q), (rhs, new.b), (rhs[ub:], new.ub), (rhs[G:], new.h):
        _copy(out, 1.0, vector)
    _copy(rhs[lb:], -1.0, new.lb)
    if len(new.P):
        tables.traits[STIFFNESS], tables.traits[DIAGONAL] = 0.0, is_diagonal(tables.P)
        for j in range(n):
            tables.traits[STIFFNESS] = max(tables.traits[STIFFNESS], tables.P[j, j])
        fill(tables.by_variable[REACHES], 0.0)
        measure_reaches(tables.whitener, tables.by_variable[REACHES])


@inlined
def _copy(out: Floats, sign: float, vector: Floats) -> None:
    for j in range(len(vector)):
        out[j] = sign * vector[j]


@inlined
def restart(tables: Tables, count: int) -> int:
    """Move to x = 0 with an empty factor, and return how many rows are waiting to join it.

    Those are the equalities, and the rows that `iterate.start_near` expects to bind at the point.
    """
    (n, p, _, _), point, rhs = tables.layout, tables.point, tables.rhs
    x, multipliers = point[HEADER : HEADER + n], point[HEADER + n : HEADER + n + count]
    near = TIGHT * abs_max(x) * (abs_sum(multipliers) == 0)
    clear(tables.floats, tables.integers)
    places, waiting = unpack(tables.floats, tables.integers).places, 0
    for i in range(count):
        binds = (i < p) | ((multipliers[i] != 0) & (rhs[i] < math.inf))
        if near > 0:
            binds |= abs(dot(x, tables.matrix[i]) - rhs[i]) < near * tables.norms[i]
        places[i], waiting = WAITING if binds else RESTING, waiting + binds
    fill(point, 0.0)
    fill(tables.by_variable[:OFFSET].reshape(OFFSET * n), 0.0)
    fill(tables.by_row[VALUES], 0.0)
    fill(tables.by_row[VALUE_TERMS], 0.0)
    return waiting
