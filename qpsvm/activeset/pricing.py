"""Choosing the row that enters next."""

import math

from qpsvm.activeset.state import ACTIVE, Dual, State
from qpsvm.compiled.jit import subkernel
from qpsvm.compiled.simd import abs_dot, dot, fill
from qpsvm.tolerances import ROUNDING

# All rows are priced again once the shortlist's best falls to this share of what it began with.
_STALE = 0.5


@subkernel
def score_noise(state: State) -> float:
    """The rounding in one row's score at the current point."""
    return float(ROUNDING * abs_dot(state.factor.magnitude, state.point))


@subkernel
def price(dual: Dual, state: State, refresh_below: float) -> tuple[int, float]:
    """The row to enter, or -1 at the optimum, and the `refresh_below` for the next call.

    Rows are dealt into buckets, and the worst of each makes the shortlist. That needs no sorting.
    Pass infinity when there is no shortlist yet.
    """
    count = len(dual.rows)
    buckets = min(count, 8 + len(state.point))
    noise = score_noise(state)
    for refresh in range(0 if refresh_below < math.inf else 1, 2):
        if refresh:
            fill(state.violations[:buckets], -math.inf)
        best, worst, bucket = -1, 0.0, 0
        for position in range(count if refresh else buckets):
            row = position if refresh else state.shortlist[position]
            violation = _violation(dual, state, row)
            if refresh:
                if violation >= state.violations[bucket]:
                    state.violations[bucket] = violation
                    state.shortlist[bucket] = row
                bucket = bucket + 1 if bucket + 1 < buckets else 0
            if violation > worst and violation > _threshold(dual, state, row, noise):
                best, worst = row, violation
        if refresh:
            return best, _STALE * worst if buckets < count else math.inf
        if worst > refresh_below:
            break
    return best, refresh_below


@subkernel
def _violation(dual: Dual, state: State, row: int) -> float:
    """How fast the objective falls when this row's multiplier moves the way that it may."""
    if state.places[row] == ACTIVE:
        return -math.inf
    shortfall: float = dual.targets[row] - dot(dual.rows[row], state.point)
    rise = shortfall if state.multipliers[row] < dual.upper[row] else -math.inf
    fall = -shortfall if state.multipliers[row] > dual.lower[row] else -math.inf
    return max(rise, fall)


@subkernel
def _threshold(dual: Dual, state: State, row: int, noise: float) -> float:
    """The violation that a row needs to enter. It doubles with each entry, so cycles die out."""
    rounding = (noise + ROUNDING * abs(dual.targets[row])) * (1 << min(state.entries[row], 62))
    return float(max(dual.slack, rounding))
