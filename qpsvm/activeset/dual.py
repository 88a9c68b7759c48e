"""Solving a dual given by dense rows: a start, if one pays, and then the pivot loop."""

import math
from typing import NamedTuple

import numpy as np

from qpsvm.activeset.driver import run
from qpsvm.activeset.interior import interior_guess
from qpsvm.activeset.start import balanced, start_at
from qpsvm.activeset.state import PIVOTS, Dual, allocate, has_intercept, view_state
from qpsvm.arrays import Floats
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.tolerances import CLEARLY_OFF_MARGIN
from qpsvm.tuning import PIVOTS_PER_VIOLATION, cold_pivots, interior_cost_in_pivots


class DualResult(NamedTuple):
    """An unverified outcome. With `infeasible`, `multipliers` holds the ray."""

    status: Status
    multipliers: Floats
    point: Floats
    iterations: int


def solve_dual(dual: Dual[Floats], settings: Settings, start: Floats | None = None) -> DualResult:
    """Pivot, after an interior guess if that costs less. `start` need only be near the answer.

    The lower bounds must be 0.
    """
    count, width = dual.rows.shape
    bounded = np.count_nonzero(dual.upper < math.inf)
    if 0 < bounded < count:
        return pivot_from(dual, settings, start)
    expected = cold_pivots(count, width, bool(bounded))
    affordable, spent = interior_cost_in_pivots(count, width), 0
    if start is not None and expected > affordable:
        expected = PIVOTS_PER_VIOLATION * _violations(dual, start)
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


def _violations(dual: Dual[Floats], start: Floats) -> int:
    """How many rows are clearly on the wrong side at `start`."""
    start = balanced(np.clip(start, 0, dual.upper), dual.border, dual.upper)
    shortfalls = dual.targets - dual.rows @ (start @ dual.rows)
    free = (start > 0) & (start < dual.upper)
    if has_intercept(dual) and free.any():
        shortfalls -= dual.border * np.median(shortfalls[free] / dual.border[free])
    wrong = np.where(free, np.abs(shortfalls), np.where(start > 0, -shortfalls, shortfalls))
    return int(np.count_nonzero(wrong > CLEARLY_OFF_MARGIN))


def pivot_from(dual: Dual[Floats], settings: Settings, start: Floats | None) -> DualResult:
    """Solve by the pivot loop alone."""
    floats, integers = allocate(*dual.rows.shape)
    state = view_state(floats, integers)
    if start is not None:
        start_at(start, dual, floats, integers)
    status = run(dual, floats, integers, settings)
    multipliers = state.ray if status == Status.infeasible else state.multipliers
    return DualResult(status, multipliers.copy(), state.point.copy(), int(integers[PIVOTS]))
