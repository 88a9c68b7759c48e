"""Long matrix products, taken a panel at a time so that Ctrl-C and the time limit can act."""

from time import perf_counter

import numpy as np

from qpsvm.arrays import Floats
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.products import TILE_COLUMNS, TILE_ROWS, add_tile
from qpsvm.compiled.simd import add
from qpsvm.threads import blocks, map_in_threads, shares
from qpsvm.tuning import TILED_ROWS

# Multiply-adds that take BLAS some tenths of a second. Less work than this is never cut short.
UNINTERRUPTED = 1 << 33
# Narrower panels of a triangle would skip more of its zeros, but BLAS is slow on them.
_NARROWEST, _MOST_PANELS = 128, 8
# Tiles take a strip of this many columns at a time, to stay in the cache.
_STRIP = 512
_PRODUCTS_PER_READ = 5


class OutOfTime(Exception):
    """The time limit passed in the middle of a long step."""


def check_deadline(deadline: float) -> None:
    """Raise OutOfTime once `time.perf_counter` is past `deadline`."""
    if perf_counter() > deadline:
        raise OutOfTime


def inner_products(rows: Floats, deadline: float) -> Floats:
    """rows·rowsᵀ. May raise OutOfTime."""
    count, width = rows.shape
    if count <= TILED_ROWS < width and rows.flags.c_contiguous:
        return _tiled_products(rows)
    if count * count * width <= 2 * UNINTERRUPTED:
        return np.asarray(rows @ rows.T)
    products = np.empty((count, count))
    for panel in blocks(count, UNINTERRUPTED // rows.size):
        check_deadline(deadline)
        np.matmul(rows[panel], rows[: panel.stop].T, out=products[panel, : panel.stop])
        products[: panel.start, panel] = products[panel, : panel.start].T
    return products


def _tiled_products(rows: Floats) -> Floats:
    """BLAS shares out rows, which leaves threads idle when they are few. This shares columns."""
    count, width = rows.shape
    parts = shares(width, count**2 // _PRODUCTS_PER_READ)
    sums = np.zeros((len(parts), count + TILE_ROWS, count + TILE_COLUMNS))
    map_in_threads(
        lambda k: _add_lower(sums[k], rows, parts[k].start, parts[k].stop), range(len(parts))
    )
    products = np.empty((count, count))
    _mirror_total(sums, products)
    return products


@compiled
def _add_lower(gram: Floats, rows: Floats, start: int, stop: int) -> None:
    for left in range(start, stop, _STRIP):
        for row in range(0, len(rows), TILE_ROWS):
            for column in range(0, min(row + TILE_ROWS, len(rows)), TILE_COLUMNS):
                add_tile(gram, rows, row, column, left, min(left + _STRIP, stop))


@compiled
def _mirror_total(sums: Floats, products: Floats) -> None:
    for i in range(len(products)):
        for part in range(1, len(sums)):
            add(sums[0][i][: i + 1], 1.0, sums[part][i])
        for j in range(i + 1):
            products[i, j] = products[j, i] = sums[0, i, j]


def times_triangle(rows: Floats, lower: Floats, out: Floats) -> None:
    """out = rows·lowerᵀ, for a lower triangle."""
    for panel in blocks(len(lower), max(_NARROWEST, len(lower) // _MOST_PANELS + 1)):
        np.matmul(rows[:, : panel.stop], lower[panel, : panel.stop].T, out=out[:, panel])
