"""Giving the pivot loop only the rows near the iterate, which are all that a warm step moves.

It gets copies of them, which stay in cache, and most of which serve the next step too.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qpsvm.activeset.state import ACTIVE, RESTING, SIZE, WAITING, State
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import subkernel
from qpsvm.compiled.simd import assign, greatest
from qpsvm.qp.certificate import VALUES, Evidence, X

# Narrow rounds pay from this many rows.
_MANY_ROWS = 96
# Few rows move towards their bounds by more than this share of the worst violation.
_STEP_SHARE = 0.85


class Nearby(NamedTuple):
    """Copy k is of row `origins[k]`, and row i has copy `slots[i]`, or -1 if it has none."""

    copies: Floats
    origins: Indices
    slots: Indices
    last: Indices  # Its one entry is the last copy in use, or -1.


def most_copies(capacity: int, n: int) -> int:
    """The most rows that a narrow round may have, in a stack of up to `capacity`."""
    return min(capacity // 2, _MANY_ROWS + 3 * n) if capacity >= _MANY_ROWS else 0


def blank_directory(capacity: int, n: int) -> Indices:
    """The buffer behind the integers of a `Nearby` that has no copies yet."""
    directory = np.empty(1 + most_copies(capacity, n) + capacity, np.int64)
    directory.fill(-1)
    return directory


@subkernel
def view_nearby(copies: Floats, directory: Indices) -> Nearby:
    """Name the parts of the buffers."""
    split = 1 + len(copies)
    return Nearby(copies, directory[1:split], directory[split:], directory[:1])


@subkernel
def measure_gaps(gaps: Floats, case: Evidence, scales: Floats, drift: float, state: State) -> int:
    """Find how far each row is beyond a likely step, and count those that are not, or are in use.

    The step is judged from the worst violation, and the `drift` that the dual residual asks for.
    """
    values, multipliers, rhs = case.by_row[VALUES], case.point[X + len(case.q) :], case.rhs
    worst, count = _worst_violation(rhs, values, scales), 0
    for i in range(len(rhs)):
        used = (i <= case.n_equalities) | (state.places[i] != RESTING) | (multipliers[i] != 0)
        gap = scales[i] * (rhs[i] - values[i]) - (_STEP_SHARE * worst + drift)
        gaps[i] = -math.inf if used else gap
        count += used | (gap < 0)
        count += len(rhs) * (state.places[i] == WAITING)  # Only a full round seats those.
    return count


@greatest
def _worst_violation(rhs: Any, value: Any, scale: Any) -> Any:
    return scale * (value - rhs)


@subkernel
def gather(nearby: Nearby, rows: Floats, gaps: Floats) -> None:
    """Have copies of just the rows with a negative gap."""
    copies, origins, slots, last = nearby.copies, nearby.origins, nearby.slots, nearby.last[0]
    for k in range(last, -1, -1):
        if not gaps[origins[k]] < 0:
            slots[origins[last]], slots[origins[k]] = k, -1
            origins[k] = origins[last]
            assign(copies[k], 1.0, copies[last])
            last -= 1
    for i in range(len(rows)):
        if (gaps[i] < 0) & (slots[i] < 0):
            last += 1
            origins[last], slots[i] = i, last
            assign(copies[last], 1.0, rows[i])
    nearby.last[0] = last


@subkernel
def renumber(state: State, numbers: Indices) -> None:
    """Give each active row i the number `numbers[i]`. The other rows must be resting."""
    active = state.active[: state.counters[SIZE]]
    for row in active:
        state.places[row] = RESTING
    for position in range(len(active)):
        active[position] = numbers[active[position]]
        state.places[active[position]] = ACTIVE
