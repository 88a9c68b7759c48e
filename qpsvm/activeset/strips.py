"""A float32 copy of wide rows, laid out for products with their Gram matrix.

Such a product reads the rows twice. Stored a strip of columns at a time, they come from the cache
the second time.
"""

import numpy as np

from qpsvm.arrays import Array, Floats, Indices
from qpsvm.compiled.jit import kernel
from qpsvm.compiled.packs import PACK, as_packs, empty_packs, lane_sum, pack
from qpsvm.compiled.simd import squared_distance
from qpsvm.compiled.threads import map_in_threads, shares, sum_in_threads

_PACKS = 4
_STRIP = _PACKS * PACK


class Strips:
    """Holds factors·(rows − centre). `squares` has the squared lengths of rows − centre."""

    def __init__(self, rows: Floats, factors: Floats, centre: Floats) -> None:
        count, strips = len(rows), -(-rows.shape[1] // _STRIP)
        self.squares = np.empty(count)
        self.numbers = empty_packs(strips * count, _PACKS).reshape(strips, count, _PACKS, PACK)
        flat = self.numbers.reshape(strips, count, _STRIP)
        map_in_threads(
            lambda part: _copy(rows, part.start, part.stop, factors, centre, flat, self.squares),
            shares(*rows.shape),
        )
        self._parts = shares(strips, count * _STRIP)

    def gram_times(self, picks: Indices, weights: Floats) -> Floats:
        """The inner products among the rows `picks`, times `weights` of about 1 at most."""
        single = weights.astype(np.float32)

        def add(total: Floats, part: slice) -> None:
            _add_product(total, self.numbers[part], picks, single)

        return sum_in_threads(add, self._parts, len(picks))


@kernel
def _copy(
    rows: Floats,
    first: int,
    last: int,
    factors: Floats,
    centre: Floats,
    out: Array,
    squares: Floats,
) -> None:
    for i in range(first, last):
        squares[i], factor = squared_distance(rows[i], centre), factors[i]
        for strip in range(len(out)):
            row, middle, line = rows[i][strip * _STRIP :], centre[strip * _STRIP :], out[strip, i]
            filled = min(len(row), _STRIP)
            for j in range(filled):
                line[j] = factor * (row[j] - middle[j])
            for j in range(filled, _STRIP):
                line[j] = 0.0


@kernel
def _add_product(total: Floats, numbers: Array, picks: Indices, weights: Array) -> None:
    for k in range(len(numbers)):
        strip = as_packs(numbers[k])
        a = b = c = d = pack(0)
        for i in range(len(picks)):
            x, row = pack(weights[i]), strip[np.uint64(picks[i])]
            a, b, c, d = a + x * row[0], b + x * row[1], c + x * row[2], d + x * row[3]
        for i in range(len(picks)):
            row = strip[np.uint64(picks[i])]
            total[i] += lane_sum((a * row[0] + b * row[1]) + (c * row[2] + d * row[3]))
