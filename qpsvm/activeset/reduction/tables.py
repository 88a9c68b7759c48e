"""The arrays that rounds work on."""

from typing import NamedTuple

import numpy as np

from qpsvm.arrays import NO_ROWS, Floats, Indices
from qpsvm.qp.stack import Layout

# The lines that follow the checker's in the table by row. SCALE brought the row to unit length.
SCALE, NOISE, TARGETS, LOWER, UPPER, ROW_LINES = range(2, 8)
# And in the table by variable. OFFSET is Wr until the step is taken. REACHES says how far each
# entry of x can move in a whitened step of unit length.
OFFSET, STEP, REACHES, SPARE, VARIABLE_LINES = range(4, 9)
# The entries of `traits`: P's largest entry, and 1 if both P and `whitener` are diagonal.
STIFFNESS, DIAGONAL, TRAITS = range(3)


class Tables(NamedTuple):
    """A dense stack, its metric, its whitened `rows`, the iterate, and the pivot loop's buffers.

    There may be room for more rows than are in use.
    """

    P: Floats
    q: Floats
    matrix: Floats
    rhs: Floats
    norms: Floats
    layout: Layout
    whitener: Floats
    ridge: Floats
    traits: Floats
    rows: Floats
    by_row: Floats
    by_variable: Floats
    point: Floats
    floats: Floats
    integers: Indices


_M, _V = np.zeros((0, 0)), np.zeros(0)
EXAMPLE = Tables(_M, _V, _M, _V, _V, Layout(0, 0, 0, 0), _M, _V, _V, _M, _M, _M, _V, _V, NO_ROWS)
