"""A vector exponential. NumPy's own is scalar, and several times slower, without AVX-512."""

import math
from typing import Any

from qpsvm.arrays import Floats
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.lanes import Lanes
from qpsvm.compiled.simd import vectorised

# ln 2 in two parts. The first is short enough that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer, and leaves that integer's biased exponent in the last bits.
_ROUNDER = 1.5 * 2**52 + 1023
_UNDERFLOW = -708.0
_TERMS = tuple(1 / math.factorial(power) for power in range(14))


def exponential(x: Lanes) -> Lanes:
    """eˣ to two last places, for a formula. x must be under 709."""
    c = _TERMS
    rounded = x * (1 / math.log(2)) + _ROUNDER
    doublings = rounded - _ROUNDER
    r = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    # Grouped, so that the terms do not wait on each other.
    low, middle, high = (r * c[k + 1] + c[k] + r2 * (r * c[k + 3] + c[k + 2]) for k in (2, 6, 10))
    series = r + r2 * (low + r4 * (middle + r4 * high)) + 1.0
    return (series * rounded.shifted(52)).unless_under(x, _UNDERFLOW)


@vectorised
def _exponentiate(x: Any) -> Any:
    return (exponential(x),)


@compiled
def exponentiate(values: Floats) -> None:
    """Replace each value by its `exponential`."""
    _exponentiate(values)
