"""Narrow rows with the same inner products as wide ones, or as a Gram matrix.

Large factorisations go a panel at a time, so that Ctrl-C and the time limit can act.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.linalg import lapack

from qpsvm.arrays import Floats
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.blocked.panels import UNINTERRUPTED, check_deadline
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.lanes import STRIDE
from qpsvm.compiled.products import combine
from qpsvm.compiled.ranking import largest, untag
from qpsvm.compiled.simd import vectorised
from qpsvm.threads import blocks
from qpsvm.tolerances import EPS, NEARLY_DEPENDENT, PANEL_PIVOT
from qpsvm.tuning import PIVOTED_BY_COLUMNS

# Up to here SciPy's factor is quicker than NumPy's, whose call costs as much as the work.
_FEW_ROWS = 96
_PANEL = 256
# LAPACK applies this many reflections at once.
_REFLECTIONS = 64


def rows_of_gram(gram: Floats, deadline: float) -> Floats:
    """Rows with these inner products, as narrow as the numerical rank. May raise OutOfTime."""
    with suppress(np.linalg.LinAlgError):  # Without pivoting is the quicker, where it works.
        rows = _plain_factor(gram, deadline)
        pivots = rows.diagonal().tolist()
        if min(pivots) > NEARLY_DEPENDENT * max(pivots):
            return rows
    return _pivoted_rows(gram, len(gram) * EPS / 2 * gram.diagonal().max(), deadline)


def _pivoted_rows(gram: Floats, floor: float, deadline: float) -> Floats:
    """The narrowest rows that leave at most `floor` of each squared length unexplained."""
    if len(gram) ** 3 > UNINTERRUPTED:
        return _pivoted_in_panels(gram, floor, deadline)
    if len(gram) <= PIVOTED_BY_COLUMNS:  # SciPy's threads would spin on, in the way of NumPy's.
        columns = np.zeros((len(gram) + 2, -(-len(gram) // STRIDE) * STRIDE))
        rank = _pivot_by_columns(np.ascontiguousarray(gram), floor, columns)
        return np.ascontiguousarray(columns[: max(rank, 1), : len(gram)].T)
    factor, order, rank, _ = lapack.dpstrf(gram.T, floor, lower=True)
    rows = np.zeros((len(order), max(rank, 1)))
    rows[order - 1, :rank] = np.tril(factor[:, :rank])
    return rows


@compiled
def _pivot_by_columns(gram: Floats, floor: float, columns: Floats) -> int:
    """Write the factor's transpose over zeros, and return its rank. Two last lines are spare."""
    count = len(gram)
    left, weights = columns[-1][:count], columns[-2]
    for i in range(count):
        left[i] = gram[i, i]
    for rank in range(count):
        pivot = untag(largest(left))[1]
        if not left[pivot] > floor:
            return rank
        for k in range(rank):
            weights[k] = columns[k, pivot]
        combine(columns[rank], weights[:rank], columns)
        root = math.sqrt(left[pivot])
        _eliminate(left, columns[rank], gram[pivot], 1 / root)
        left[pivot], columns[rank, pivot] = 0.0, root
    return count


@vectorised
def _eliminate(left: Any, explained: Any, product: Any, scale: Any) -> Any:
    entry = ((product - explained) * scale).where_positive(abs(left))
    return left - entry * entry, entry


def _plain_factor(gram: Floats, deadline: float) -> Floats:
    if len(gram) > _FEW_ROWS:
        return np.tril(Cholesky(gram.copy(), deadline).lower)
    upper, failed = lapack.dpotrf(gram.T)
    if failed:
        raise np.linalg.LinAlgError
    return np.asarray(upper.T)


def _pivoted_in_panels(gram: Floats, floor: float, deadline: float) -> Floats:
    """Each panel pivots among the rows with the most length left to explain."""
    columns, left, rank = np.zeros(gram.shape), gram.diagonal().copy(), 0
    while left.max() > floor:
        check_deadline(deadline)
        chosen = np.argsort(-left)[:_PANEL]
        chosen = chosen[left[chosen] > floor]
        rest = gram[chosen] - columns[:rank, chosen].T @ columns[:rank]
        least = max(floor, PANEL_PIVOT * left.max())
        factor, order, found, _ = lapack.dpstrf(rest[:, chosen], least, lower=True)
        taken = order[:found] - 1
        new = columns[rank : rank + found]
        new[:] = np.linalg.solve(np.tril(factor[:found, :found]), rest[taken])
        left -= np.einsum("ij,ij->j", new, new)
        left[chosen[taken] if found else chosen], rank = 0.0, rank + found
    return np.ascontiguousarray(columns[: max(rank, 1)].T)


def rows_in_span(rows: Floats, deadline: float) -> tuple[Floats, Callable[[Floats], Floats]]:
    """Wide rows' coordinates in an orthonormal basis, and the map back from those coordinates.

    It overwrites `rows`, and may raise OutOfTime.
    """
    count, width = rows.shape
    panels = []
    for panel in blocks(count, max(UNINTERRUPTED // (2 * rows.size), _REFLECTIONS)):
        if panel.start:
            check_deadline(deadline)
        packed, scales = np.linalg.qr(rows[panel, panel.start :].T, mode="raw")
        panels.append((panel.start, np.asfortranarray(packed.T), scales))
        rows[panel, panel.start :], later = packed, rows[panel.stop :, panel.start :]
        if len(later):
            later[:] = _reflect("T", *panels[-1][1:], later.T).T

    def back(coordinates: Floats) -> Floats:
        point = np.append(coordinates, np.zeros(width - count))[:, None]
        for start, packed, scales in reversed(panels):
            point[start:] = _reflect("N", packed, scales, point[start:])
        return point.ravel()

    return np.tril(rows[:, :count]), back


def _reflect(way: str, packed: Floats, scales: Floats, columns: Floats) -> Floats:
    room = _REFLECTIONS * (columns.shape[1] + _REFLECTIONS + 1)
    return np.asarray(lapack.dormqr("L", way, packed, scales, columns, room)[0])
