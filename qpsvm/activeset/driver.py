"""Running the pivot loop from Python, in slices that leave room for Ctrl-C and limits."""

from time import perf_counter

import numpy as np

from qpsvm.activeset.loop import INFEASIBLE, OPTIMAL, pivot, refine
from qpsvm.activeset.state import PIVOTS, Dual, State, unpack, view_state
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import compiled
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.tolerances import ROUNDING

# At most about 0.15 s of multiply-adds from memory.
_WORK_PER_SLICE = 300_000_000


def slice_budget(count: int, width: int) -> int:
    """How many pivots one call may take, on `count` rows of `width` numbers."""
    return 1 + _WORK_PER_SLICE // (1 + (count + 8 * min(count, width)) * (width + 8))


def run(dual: Dual[Floats], floats: Floats, integers: Indices, settings: Settings) -> Status:
    """Pivot from the state in the buffers to an unverified outcome or a limit."""
    count, width = dual.rows.shape
    # Far more than any solve takes; the loop's own guard against cycles should act long before.
    allowed = 1000 + 100 * (count + width) if settings.max_iter is None else settings.max_iter
    stop = int(integers[PIVOTS]) + allowed
    while True:
        budget = min(slice_budget(count, width), stop - int(integers[PIVOTS]))
        outcome = _resume(dual, floats, integers, budget)
        if outcome == OPTIMAL:
            return Status.optimal
        if outcome == INFEASIBLE:
            return Status.infeasible
        if _has_run_away(dual, state := view_state(floats, integers)):
            state.ray[:] = state.multipliers
            return Status.infeasible
        if integers[PIVOTS] >= stop:
            return Status.iteration_limit
        if perf_counter() >= settings.deadline:
            return Status.time_limit


def _has_run_away(dual: Dual[Floats], state: State) -> bool:
    """Whether the point is so long that every score is rounding, and the multipliers are a ray.

    On overlapping rows it grows geometrically. With thousands of features it gets there before any
    row depends on the others, and no later pivot could tell a gain from a loss.
    """
    noise = ROUNDING * (state.factor.magnitude @ np.abs(state.point))
    return bool(noise > np.abs(dual.targets).max() and np.isinf(dual.upper).all())


@compiled
def _resume(dual: Dual[Floats], floats: Floats, integers: Indices, budget: int) -> int:
    state = unpack(floats, integers)
    outcome = pivot(dual, state, budget)
    refine(dual, state, outcome)
    return outcome
