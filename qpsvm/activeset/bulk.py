"""Factoring the rows of a large warm start with LAPACK, faster than the loop takes them in."""

from time import perf_counter

import numpy as np

from qpsvm.activeset.state import ACTIVE, SIZE, WAITING, Dual, State
from qpsvm.arrays import Floats
from qpsvm.blocked.panels import UNINTERRUPTED
from qpsvm.compiled.threads import blocks
from qpsvm.tolerances import NEARLY_DEPENDENT

_FEWEST_ROWS, _THINNEST_PANEL = 200, 32


def factor_in_bulk(dual: Dual, state: State, deadline: float) -> None:
    """Take in the waiting rows, heaviest first, up to the first that may depend on the others."""
    if len(state.active) < _FEWEST_ROWS:
        return
    waiting = np.flatnonzero(state.places == WAITING)
    chosen = waiting[np.argsort(-np.abs(state.multipliers[waiting]))][: len(state.active)]
    if len(chosen) < _FEWEST_ROWS:
        return
    rows, (basis, triangle, magnitude, *_) = dual.rows[chosen], state.factor
    magnitude[:] = np.abs(rows).max(axis=0)
    lengths, size = np.linalg.norm(rows, axis=1), 0
    for panel in blocks(len(rows), max(UNINTERRUPTED // (2 * rows.size), _THINNEST_PANEL)):
        if size < panel.start or perf_counter() > deadline:
            break
        basis[panel], triangle[: panel.stop, panel] = _extend(basis[:size], rows[panel], magnitude)
        independent = np.abs(triangle.diagonal()[panel]) > NEARLY_DEPENDENT * lengths[panel]
        size += len(independent) if independent.all() else int(independent.argmin())
    state.active[:size] = chosen[:size]
    state.places[chosen[:size]] = ACTIVE
    state.counters[SIZE] = size


def _extend(basis: Floats, rows: Floats, magnitude: Floats) -> tuple[Floats, Floats]:
    """More rows for the basis, and the triangle's columns for `rows`, by block Gram–Schmidt."""
    if not len(basis):
        return _orthonormal(rows, magnitude)
    overlaps = basis @ rows.T
    rough, first = _orthonormal(rows - overlaps.T @ basis, magnitude)
    leftovers = basis @ rough.T
    new, second = _orthonormal(rough - leftovers.T @ basis, magnitude)
    return new, np.vstack([overlaps + leftovers @ first, second @ first])


def _orthonormal(rows: Floats, magnitude: Floats) -> tuple[Floats, Floats]:
    # Only with the largest features first do reflections round each one to its own scale.
    order = np.argsort(-magnitude)
    columns, triangle = np.linalg.qr(rows.take(order, axis=1).T)
    return columns[np.argsort(order)].T, triangle
