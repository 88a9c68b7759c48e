"""Solving a dual given by dense rows: a start, if one pays, and then the pivot loop."""

import math
from typing import NamedTuple

import numpy as np

from qpsvm.activeset.balance import balanced
from qpsvm.activeset.bulk import factor_in_bulk
from qpsvm.activeset.driver import run
from qpsvm.activeset.starts.descent import descent_guess, descent_pays
from qpsvm.activeset.starts.interior import interior_guess
from qpsvm.activeset.state import PIVOTS, Dual, allocate, start_from, view_state
from qpsvm.arrays import Floats
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.tolerances import CLEARLY_OFF_MARGIN

_PIVOTS_PER_VIOLATION = 4


class DualResult(NamedTuple):
    """An unverified outcome. With `infeasible`, `multipliers` holds the ray."""

    status: Status
    multipliers: Floats
    point: Floats
    iterations: int


def solve_dual(dual: Dual, settings: Settings, start: Floats | None = None) -> DualResult:
    """Solve by the quickest route. `start` need only be near the answer."""
    count, width = dual.rows.shape
    bounded = np.count_nonzero(dual.upper < math.inf)
    if np.count_nonzero(dual.lower != 0) or 0 < bounded < count:
        return pivot_from(dual, settings, start)
    if not bounded and descent_pays(count, width) and not settings.limit_reached(0):
        if start is not None:
            start = _feasible(dual, start)
        if (guess := descent_guess(dual.rows, dual.intercept, start, settings)) is not None:
            return _finish(dual, settings, guess, 0)
    return _finish(dual, settings, start, _cold_pivots(count, width, bool(bounded)))


def _finish(dual: Dual, settings: Settings, start: Floats | None, expected: int) -> DualResult:
    """Pivot, after an interior guess if that costs less than the `expected` pivots."""
    count, width = dual.rows.shape
    affordable, spent = _interior_cost_in_pivots(count, width), 0
    if start is not None and expected > affordable:
        expected = _PIVOTS_PER_VIOLATION * _violations(dual, _feasible(dual, start))
    if expected <= affordable:
        # Give up once the guess would have been much quicker, so that a bad bet costs little.
        allowed = 2 * affordable + min(count, width)
        if settings.max_iter is not None and settings.max_iter <= allowed:
            return pivot_from(dual, settings, start)
        result = pivot_from(dual, settings._replace(max_iter=allowed), start)
        if result.status != Status.iteration_limit:
            return result
        spent = result.iterations
    guess, steps = interior_guess(dual, settings.after(spent))
    result = pivot_from(dual, settings.after(spent + steps), guess)
    return result._replace(iterations=spent + steps + result.iterations)


def _violations(dual: Dual, start: Floats) -> int:
    """How many rows are clearly on the wrong side at `start`."""
    shortfalls = dual.targets - dual.rows @ (start @ dual.rows)
    free = (start > 0) & (start < dual.upper)
    if dual.intercept and free.any():
        border = dual.rows[:, -1]
        shortfalls -= border * np.median(shortfalls[free] / border[free])
    wrong = np.where(free, np.abs(shortfalls), np.where(start > 0, -shortfalls, shortfalls))
    return int(np.count_nonzero(wrong > CLEARLY_OFF_MARGIN))


def _feasible(dual: Dual, start: Floats) -> Floats:
    start = np.minimum(np.maximum(start, dual.lower), dual.upper)
    return balanced(start, dual.rows[:, -1].copy(), dual.upper) if dual.intercept else start


def _cold_pivots(count: int, width: int, bounded: bool) -> int:
    """About how many pivots a solve from nothing takes, from measurements."""
    to_vertex = min(0.75 * count, width * (0.5 + 1.2 * math.log1p(count / width)))
    return int(to_vertex + 0.7 * count * bounded)


def _interior_cost_in_pivots(count: int, width: int) -> int:
    """From measured costs, in nanoseconds. The guess works on all its rows for about 7 steps."""
    guess = 15 * (200_000 + width**3 // 60) + 7 * count * (60 + 4 * width + width**2 // 110)
    pivot = 600 + (4 * min(count, width) + count // 8) * (width + 16) // 11
    out_of_cache = 1 + min(count, width, 4000) / 1000
    return int(guess / (pivot * out_of_cache))


def pivot_from(dual: Dual, settings: Settings, start: Floats | None) -> DualResult:
    """Solve by the pivot loop alone."""
    floats, integers = allocate(*dual.rows.shape)
    state = view_state(floats, integers)
    if start is not None:
        start_from(dual, state, _feasible(dual, start))
        factor_in_bulk(dual, state, settings.deadline)
    status = run(dual, floats, integers, settings)
    multipliers = state.ray if status == Status.infeasible else state.multipliers
    return DualResult(status, multipliers.copy(), state.point.copy(), int(integers[PIVOTS]))
