"""The arrays that sparse rounds work on."""

from typing import Any, NamedTuple

import numpy as np

from qpsvm.arrays import Array, Floats, Indices
from qpsvm.compiled.jit import inlined
from qpsvm.compiled.simd import greatest
from qpsvm.tolerances import STATIONARY, WIDEST_SPREAD

# The lines of the table by entry, which has x's and then the multipliers'. In UNITS the KKT matrix
# has entries near 1. BEFORE is the last step. The rest are in the order of the base's factor.
UNITS, RIDGES, STEP, BEFORE, HALF, HALF_STEP, SPARE, ENTRY_LINES = range(8)
# The bits of a float64 below its exponent.
_FRACTION = 52


class Work(NamedTuple):
    """The iterate as the checker lays it out, its tables, and each row's state."""

    point: Floats
    by_row: Floats
    by_variable: Floats
    by_entry: Floats
    held: Array
    is_member: Array
    misplaced: Indices
    urgencies: Floats


@greatest
def largest_in_units(value: Any, unit: Any) -> Any:
    """max |valueᵢ| / unitᵢ."""
    return abs(value) / unit


@inlined
def typical_in_units(values: Floats, units: Floats) -> float:
    """Their largest, or less if that is far above the geometric mean of those that are not noise.

    So a few huge weights excuse nothing in the other entries.
    """
    largest, exponents, count = largest_in_units(values, units), 0, 0
    for j in range(len(values)):
        size = np.float64(abs(values[j]) / units[j])
        counts = size > STATIONARY * largest
        exponents, count = exponents + counts * (size.view(np.int64) >> _FRACTION), count + counts
    mean = np.int64(exponents // max(count, 1) << _FRACTION).view(np.float64)
    return float(min(largest, WIDEST_SPREAD * mean))
