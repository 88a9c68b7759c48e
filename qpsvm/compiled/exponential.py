"""A vector exponential. NumPy's own is scalar, and several times slower, without AVX-512."""

import math
from functools import partial

import numpy as np

from qpsvm.arrays import Floats
from qpsvm.compiled.jit import compiled

# ln 2 in two parts. The first is short enough that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer, and leaves that integer's biased exponent in the last bits.
_ROUNDER = 1.5 * 2**52 + 1023
_UNDERFLOW = -708.0
_TERMS = tuple(1 / math.factorial(power) for power in range(14))


@partial(compiled, fused=True)
def exponentiate(values: Floats) -> None:
    """Replace each value, which must be under 709, by its exponential, to two last places."""
    c = _TERMS
    for i in range(len(values)):
        x = values[i]
        rounded = x * (1 / math.log(2)) + _ROUNDER
        doublings = rounded - _ROUNDER
        r = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
        r2 = r * r
        r4 = r2 * r2
        # Grouped, so that the terms do not wait on each other.
        low = c[2] + c[3] * r + r2 * (c[4] + c[5] * r)
        middle = c[6] + c[7] * r + r2 * (c[8] + c[9] * r)
        high = c[10] + c[11] * r + r2 * (c[12] + c[13] * r)
        series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)))
        power = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
        values[i] = 0.0 if x < _UNDERFLOW else series * power
