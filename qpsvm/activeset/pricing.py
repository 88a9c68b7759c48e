"""Choosing the row that enters next."""

import math

import numpy as np

from qpsvm.activeset.state import ACTIVE, Dual, Prices, State, padded
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import inlined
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


@inlined
def score(out: Floats, rows: Floats, point: Floats, picks: Indices | None) -> None:
    """`times`, which need not read the rows at the origin, where many solves begin."""
    if abs_sum(point) == 0:
        fill(out, 0.0)
    else:
        times(out, rows, point, picks)


@inlined
def score_noise(state: State) -> float:
    """The rounding in one row's score at the current point."""
    return float(ROUNDING * abs_dot(state.factor.magnitude, state.point))


@inlined
def set_ranges(dual: Dual[Floats], state: State) -> None:
    """Prepare to price."""
    for row in range(len(dual.rows)):
        set_range(dual, state, row)
    for row in range(len(dual.rows), padded(len(dual.rows))):
        state.prices.floors[row], state.prices.ceilings[row] = -math.inf, math.inf


@inlined
def set_range(dual: Dual[Floats], state: State, row: int) -> None:
    """Note the scores at which this row's multiplier has no reason to move."""
    target, multiplier = dual.targets[row], state.multipliers[row]
    resting = state.places[row] != ACTIVE
    state.prices.floors[row] = target if resting & (multiplier < dual.upper[row]) else -math.inf
    state.prices.ceilings[row] = target if resting & (multiplier > dual.lower[row]) else math.inf


@inlined
def price(dual: Dual[Floats], state: State, refresh_below: float) -> tuple[int, float]:
    """The row to enter, or -1 at the optimum, and the `refresh_below` for the next call.

    Pass infinity when there is no shortlist yet.
    """
    prices, count = state.prices, len(dual.rows)
    if count == 0:
        return -1, math.inf
    listed = padded(min(_SHORTLIST + _PER_COLUMN * len(state.point), _LONGEST))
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
        return _worst_eligible(dual, state, noise) if worst > dual.leeway else -1, math.inf
    if len(prices.columns):
        if refresh_below != _TABULATED:
            _tabulate(dual.rows, prices.columns)
        return row, _TABULATED
    if count < 2 * listed:
        return row, math.inf
    _draw_shortlist(violations[:count], prices, listed)
    return row, _STALE * worst


@inlined
def _tabulate(rows: Floats, columns: Floats) -> None:
    for j in range(len(columns)):
        for i in range(len(rows)):
            columns[j, i] = rows[i, j]


@inlined
def _draw_shortlist(violations: Floats, prices: Prices, listed: int) -> None:
    """Deal the rows into buckets, and list the worst of each. That needs no sorting."""
    for start in range(listed, len(violations), listed):
        keep_larger(violations[: min(listed, len(violations) - start)], violations[start:])
    for i in range(listed):
        prices.shortlist[i] = untag(violations[i])[1]


@inlined
def _worst_listed(rows: Floats, point: Floats, prices: Prices, listed: int) -> tuple[float, int]:
    floors, ceilings = prices.listed_ranges[:listed], prices.listed_ranges[listed:]
    for i in range(listed):
        row = np.uint64(prices.shortlist[i])
        floors[i], ceilings[i] = prices.floors[row], prices.ceilings[row]
    times(prices.violations[:listed], rows, point, prices.shortlist)
    worst, position = untag(tag_excess(prices.violations[:listed], floors, ceilings))
    return worst, prices.shortlist[position]


@inlined
def _worst_eligible(dual: Dual[Floats], state: State, noise: float) -> int:
    """The worst row among those past their own thresholds, or -1."""
    best, worst = -1, 0.0
    for row in range(len(dual.rows)):
        violation = untag(state.prices.violations[row])[0]
        if violation > worst and violation > _threshold(dual, state, row, noise):
            best, worst = row, violation
    return best


@inlined
def _threshold(dual: Dual[Floats], state: State, row: int, noise: float) -> float:
    """The violation that a row needs to enter. It doubles with each entry, so cycles die out."""
    rounding = (noise + ROUNDING * abs(dual.targets[row])) * (1 << min(state.entries[row], 62))
    return float(max(dual.leeway, rounding))
