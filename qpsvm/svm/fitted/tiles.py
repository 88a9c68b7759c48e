"""RBF and polynomial values in compiled code, for anchors with few non-zeros.

A tile of rows stays in the nearest cache while every anchor passes over it, so no value reaches
memory unless it is wanted there. BLAS would spend longer storing the products than forming them.
"""

from typing import Any, NamedTuple

import numpy as np

from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.exponential import exponential, exponentiate
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.products import combine
from qpsvm.compiled.simd import add, assign, fill, multiply, vectorised
from qpsvm.memory import aligned
from qpsvm.threads import blocks, map_in_threads

_TILE = 64
# A thread takes between these many multiply-adds at a time. Finishing a value counts as some.
_SHORTEST_SHARE, _LONGEST_SHARE, _FINISHING = 1 << 22, 1 << 28, 20


class Anchors(NamedTuple):
    """Sparse rows z, such that a value is a function of z·(x − centre, 1, ‖x − centre‖²).

    That is the power `degree`, or the exponential if that is 0.
    """

    starts: Indices
    columns: Indices
    entries: Floats
    centre: Floats
    degree: int


def anchors_from(rows: Floats, centre: Floats, gamma: float, coef0: float, degree: int) -> Anchors:
    """A polynomial's `centre` must be 0."""
    room = rows.size + 2 * len(rows)
    lists = np.empty(len(rows) + 1, np.int64), np.empty(room, np.int64), np.empty(room)
    _compress(rows, gamma, coef0, anchors := Anchors(*lists, centre, degree))
    return anchors


def tiled_product(X: Floats, anchors: Anchors, weights: Floats) -> Floats:
    """K(X, anchors)·weights."""
    product = np.empty((1, len(X)))
    _share_out(X, anchors, weights, product)
    return np.asarray(product[0])


def fill_tiles(X: Floats, anchors: Anchors, out: Floats) -> None:
    """Write K(anchors, X) into the top left corner of a C-ordered matrix."""
    _share_out(X, anchors, np.zeros(0), out)


def _share_out(X: Floats, anchors: Anchors, weights: Floats, out: Floats) -> None:
    def work(part: slice) -> None:
        tile = aligned((X.shape[1] + 5) * _TILE).reshape(-1, _TILE)
        _visit(X, (part.start, part.stop), anchors, weights, out, tile)

    tiles = -(-len(X) // _TILE)
    each = _TILE * (int(anchors.starts[-1]) + _FINISHING * len(anchors.starts))
    share = min(max(tiles * each // 8, _SHORTEST_SHARE), _LONGEST_SHARE)
    map_in_threads(work, blocks(tiles, share // each))


@compiled
def _compress(rows: Floats, gamma: float, coef0: float, anchors: Anchors) -> None:
    (starts, columns, entries, centre, degree), size, width = anchors, 0, rows.shape[1]
    starts[0] = 0
    for i in range(len(rows)):
        square = 0.0
        for j in range(width):
            value = rows[i, j] - centre[j]
            columns[size], entries[size] = j, value * (gamma if degree else 2 * gamma)
            square, size = square + value * value, size + (value != 0)
        columns[size], entries[size] = width, coef0 if degree else -gamma * square
        columns[size + 1], entries[size + 1] = width + 1, -gamma
        starts[i + 1] = size = size + 1 + (degree == 0)


@compiled
def _visit(
    X: Floats, tiles: tuple[int, int], anchors: Anchors, weights: Floats, out: Floats, tile: Floats
) -> None:
    starts, columns, entries, centre, degree = anchors
    line, base, total = tile[-3], tile[-2], tile[-1]
    for first in range(tiles[0] * _TILE, tiles[1] * _TILE, _TILE):
        rows = X[first : first + _TILE]
        _load(rows, centre, tile)
        fill(total, 0.0)
        for k in range(len(starts) - 1):
            combine(line, entries[starts[k] : starts[k + 1]], tile, columns[starts[k] :])
            if degree:
                raise_to(line, degree, base)
            if not len(weights):
                exponentiate(line[: _TILE * (degree == 0)])
                assign(out[k][first : first + len(rows)], 1.0, line)
            elif degree:
                add(total, weights[k], line)
            else:
                _add_exponential(total, weights[k], line)
        if len(weights):
            assign(out[0][first : first + len(rows)], 1.0, total)


@inlined
def _load(rows: Floats, centre: Floats, tile: Floats) -> None:
    width = len(centre)
    for i in range(_TILE):
        row, square = rows[min(i, len(rows) - 1)], 0.0
        for j in range(width):
            tile[j, i] = value = row[j] - centre[j]
            square += value * value
        tile[width, i], tile[width + 1, i] = 1.0, square


@inlined
def raise_to(values: Floats, degree: int, spare: Floats) -> None:
    """Replace each value by a power of it."""
    assign(spare[: len(values)], 1.0, values)
    for _ in range(degree - 1):
        multiply(values, values, spare)


@vectorised
def _add_exponential(total: Any, weight: Any, x: Any) -> Any:
    return (total + weight * exponential(x),)
