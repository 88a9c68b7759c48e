"""The arrays that sparse rounds work on."""

from typing import Any, NamedTuple

from qpsvm.arrays import Array, Floats, Indices
from qpsvm.compiled.simd import greatest

# The lines of the table by entry, which has x's and then the multipliers'. In UNITS the KKT matrix
# has entries near 1. BEFORE is the last step. The rest are in the order of the base's factor.
UNITS, RIDGES, STEP, BEFORE, HALF, HALF_STEP, SPARE, ENTRY_LINES = range(8)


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
