"""One group's rows of Q, each computed when it is first needed."""

from typing import Any, NamedTuple

import numpy as np

from qpsvm.activeset.state import padded
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.exponential import exponentiate
from qpsvm.compiled.jit import inlined
from qpsvm.compiled.products import combine
from qpsvm.compiled.simd import assign, dot, fill, vectorised
from qpsvm.svm.fitted.tiles import raise_to

STORED, POLYNOMIAL, GAUSSIAN = range(3)


class Values(NamedTuple):
    """The kernel matrix itself if its `form` is STORED, and else the points."""

    table: Floats
    form: int
    gamma: float
    coef0: float
    degree: int


class Lines(NamedTuple):
    """`places` says where each row's line is in `store`, and ends with how many are in use."""

    values: Values
    rows: Indices
    signs: Floats
    diagonal: Floats
    squares: Floats
    spare: Floats
    columns: Floats
    store: Floats
    places: Indices


@inlined
def carve_lines(
    values: Values, rows: Indices, signs: Floats, floats: Floats, places: Indices
) -> Lines:
    """Lay a group out in `floats`. `signs` is padded to whole vectors."""
    size, width = padded(len(rows)), values.table.shape[1] * (values.form != STORED)
    rest = floats[(3 + width) * size :]
    slots = min(len(rows), len(rest) // size)
    columns = floats[3 * size : (3 + width) * size].reshape((width, size))
    vectors = floats[: len(rows)], floats[size : 2 * size], floats[2 * size : 3 * size]
    store = rest[: slots * size].reshape((slots, size))
    return Lines(values, rows, signs, *vectors, columns, store, places[: len(rows) + 1])


@inlined
def gather(lines: Lines) -> None:
    """Begin on new rows, with no line known."""
    values, count = lines.values, len(lines.rows)
    lines.places[:count], lines.places[count], lines.columns[:, count:] = -1, 0, 0.0
    fill(lines.squares, 0.0)
    for i in range(count):
        point = values.table[lines.rows[i]]
        for j in range(len(lines.columns)):
            lines.columns[j, i] = point[j]
        lines.squares[i] = point[lines.rows[i]] if values.form == STORED else dot(point, point)
    assign(lines.diagonal, 1.0, lines.squares)
    if values.form == POLYNOMIAL:
        _raise(lines.diagonal, lines.spare, values)
    elif values.form == GAUSSIAN:
        fill(lines.diagonal, 1.0)


@inlined
def place_of(lines: Lines, i: int) -> int:
    """Where row i's line is in the store, or -1 if that is full."""
    if lines.places[i] < 0 and lines.places[-1] < len(lines.store):
        lines.places[i] = lines.places[-1]
        lines.places[-1] += 1
        _compute(lines, i, lines.store[lines.places[i]])
    return int(lines.places[i])


@inlined
def _compute(lines: Lines, i: int, out: Floats) -> None:
    values, point = lines.values, lines.values.table[lines.rows[i]]
    if values.form == STORED:
        for k in range(len(lines.rows)):
            out[k] = point[np.uint64(lines.rows[k])]
    else:
        combine(out, point, lines.columns)
        if values.form == POLYNOMIAL:
            _raise(out, lines.spare, values)
        else:
            _exponent(out, lines.squares, lines.squares[i], values.gamma)
            exponentiate(out)
    out[i] = lines.diagonal[i]
    _sign(out[: len(lines.rows)], lines.signs, lines.signs[i])


@inlined
def _raise(products: Floats, base: Floats, values: Values) -> None:
    _affine(products, values.gamma, values.coef0)
    raise_to(products, values.degree, base)


@vectorised
def _affine(product: Any, gamma: Any, coef0: Any) -> Any:
    return (gamma * product + coef0,)


@vectorised
def _exponent(product: Any, square: Any, own: Any, gamma: Any) -> Any:
    return (gamma * ((product - square) + (product - own)),)


@vectorised
def _sign(value: Any, sign: Any, own: Any) -> Any:
    return (value * sign * own,)
