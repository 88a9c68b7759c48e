"""Long matrix products, taken a panel at a time so that Ctrl-C and the time limit can act."""

from time import perf_counter

import numpy as np

from qpsvm.arrays import Array
from qpsvm.compiled.threads import blocks

# Multiply-adds that take BLAS some tenths of a second. Less work than this is never cut short.
UNINTERRUPTED = 1 << 33
# Narrower panels of a triangle would skip more of its zeros, but BLAS is slow on them.
_NARROWEST, _MOST_PANELS = 128, 8


class OutOfTime(Exception):
    """The time limit passed in the middle of a long step."""


def check_deadline(deadline: float) -> None:
    """Raise OutOfTime once `time.perf_counter` is past `deadline`."""
    if perf_counter() > deadline:
        raise OutOfTime


def inner_products(rows: Array, deadline: float) -> Array:
    """rows·rowsᵀ. May raise OutOfTime."""
    count, width = rows.shape
    if count * count * width <= 2 * UNINTERRUPTED:
        return np.asarray(rows @ rows.T)
    products = np.empty((count, count), rows.dtype)
    for panel in blocks(count, UNINTERRUPTED // rows.size):
        check_deadline(deadline)
        np.matmul(rows[panel], rows[: panel.stop].T, out=products[panel, : panel.stop])
        products[: panel.start, panel] = products[panel, : panel.start].T
    return products


def times_triangle(rows: Array, lower: Array, out: Array) -> None:
    """out = rows·lowerᵀ, for a lower triangle."""
    for panel in blocks(len(lower), max(_NARROWEST, len(lower) // _MOST_PANELS + 1)):
        np.matmul(rows[:, : panel.stop], lower[panel, : panel.stop].T, out=out[:, panel])
