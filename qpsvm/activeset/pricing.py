"""Choosing the row that enters next."""

import math

import numpy as np

from qpsvm.activeset.state import ACTIVE, LISTED, Dual, Prices, State, padded
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import subkernel
from qpsvm.compiled.products import combine, times
from qpsvm.compiled.ranking import tag_excess, untag
from qpsvm.compiled.simd import abs_dot, abs_sum, fill, keep_larger
from qpsvm.tolerances import ROUNDING

# All rows are priced again once the shortlist's best falls to this share of what it began with.
_STALE = 0.5
# Stands for `refresh_below` when there is a transpose to price from, and so no shortlist.
_TABULATED = -1.0
# A shortlist has a few rows, and more for each column, up to a limit. It pays among twice as many.
_SHORTLIST, _PER_COLUMN, _LONGEST = 16, 2, 512


@subkernel
def score(out: Floats, rows: Floats, point: Floats, picks: Indices | None) -> None:
    """`times`, which need not read the rows at the origin, where many solves begin."""
    if abs_sum(point) == 0:
        fill(out, 0.0)
    else:
        times(out, rows, point, picks)


@subkernel
def score_noise(state: State) -> float:
    """The rounding in one row's score at the current point."""
    return float(ROUNDING * abs_dot(state.factor.magnitude, state.point))


@subkernel
def set_ranges(dual: Dual, state: State) -> None:
    """Prepare to price."""
    for row in range(len(dual.rows)):
        set_range(dual, state, row)
    for row in range(len(dual.rows), padded(len(dual.rows))):
        state.prices.floors[row], state.prices.ceilings[row] = -math.inf, math.inf


@subkernel
def set_range(dual: Dual, state: State, row: int) -> None:
    """Note the scores at which this row's multiplier has no reason to move."""
    target, multiplier = dual.targets[row], state.multipliers[row]
    resting = state.places[row] != ACTIVE
    state.prices.floors[row] = target if resting & (multiplier < dual.upper[row]) else -math.inf
    state.prices.ceilings[row] = target if resting & (multiplier > dual.lower[row]) else math.inf


@subkernel
def price(dual: Dual, state: State, refresh_below: float) -> tuple[int, float]:
    """The row to enter, or -1 at the optimum, and the `refresh_below` for the next call.

    Pass infinity when there is no shortlist yet.
    """
    prices, count = state.prices, len(dual.rows)
    if count == 0:
        return -1, math.inf
    asked = state.counters[LISTED]
    listed = padded(asked if asked else min(_SHORTLIST + _PER_COLUMN * len(state.point), _LONGEST))
    noise = score_noise(state)
    if 0 <= refresh_below < math.inf:
        worst, row = _worst_listed(dual.rows, state.point, prices, listed)
        if worst > max(refresh_below, _threshold(dual, state, row, noise)):
            return row, refresh_below
    violations = prices.violations[: padded(count)]
    if refresh_below == _TABULATED:
        combine(violations, state.point, prices.columns)
    else:
        score(violations[:count], dual.rows, state.point, None)
    worst, row = untag(tag_excess(violations, prices.floors, prices.ceilings))
    if not worst > _threshold(dual, state, row, noise):
        return _worst_eligible(dual, state, noise) if worst > dual.slack else -1, math.inf
    if len(prices.columns):
        if refresh_below != _TABULATED:
            _tabulate(dual.rows, prices.columns)
        return row, _TABULATED
    if count < 2 * listed:
        return row, math.inf
    _draw_shortlist(violations[:count], prices, listed)
    return row, 0.0 if asked else _STALE * worst


@subkernel
def _tabulate(rows: Floats, columns: Floats) -> None:
    for j in range(len(columns)):
        for i in range(len(rows)):
            columns[j, i] = rows[i, j]


@subkernel
def _draw_shortlist(violations: Floats, prices: Prices, listed: int) -> None:
    """Deal the rows into buckets, and list the worst of each. That needs no sorting."""
    for start in range(listed, len(violations), listed):
        keep_larger(violations[: min(listed, len(violations) - start)], violations[start:])
    for i in range(listed):
        prices.shortlist[i] = untag(violations[i])[1]


@subkernel
def _worst_listed(rows: Floats, point: Floats, prices: Prices, listed: int) -> tuple[float, int]:
    floors, ceilings = prices.listed_ranges[:listed], prices.listed_ranges[listed:]
    for i in range(listed):
        row = np.uint64(prices.shortlist[i])
        floors[i], ceilings[i] = prices.floors[row], prices.ceilings[row]
    times(prices.violations[:listed], rows, point, prices.shortlist)
    worst, position = untag(tag_excess(prices.violations[:listed], floors, ceilings))
    return worst, prices.shortlist[position]


@subkernel
def _worst_eligible(dual: Dual, state: State, noise: float) -> int:
    """The worst row among those past their own thresholds, or -1."""
    best, worst = -1, 0.0
    for row in range(len(dual.rows)):
        violation = untag(state.prices.violations[row])[0]
        if violation > worst and violation > _threshold(dual, state, row, noise):
            best, worst = row, violation
    return best


@subkernel
def _threshold(dual: Dual, state: State, row: int, noise: float) -> float:
    """The violation that a row needs to enter. It doubles with each entry, so cycles die out."""
    rounding = (noise + ROUNDING * abs(dual.targets[row])) * (1 << min(state.entries[row], 62))
    return float(max(dual.slack, rounding))
