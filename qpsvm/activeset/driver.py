"""Running the pivot loop from Python, in slices that leave room for Ctrl-C and limits."""

from time import perf_counter

from qpsvm.activeset.loop import INFEASIBLE, OPTIMAL, pivot
from qpsvm.activeset.state import PIVOTS, Dual, unpack
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import kernel
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status

# About 50 ms of multiply-adds from memory.
WORK_PER_SLICE = 100_000_000


def slice_budget(count: int, width: int) -> int:
    """How many pivots one call may take, on `count` rows of `width` numbers."""
    return 1 + WORK_PER_SLICE // (1 + (count + 8 * min(count, width)) * (width + 8))


def run(dual: Dual, floats: Floats, integers: Indices, settings: Settings) -> Status:
    """Pivot from the state in the buffers to an unverified outcome or a limit."""
    count, width = dual.rows.shape
    # Far more than any solve takes; the loop's own guard against cycles should act long before.
    allowed = 1000 + 100 * (count + width) if settings.max_iter is None else settings.max_iter
    stop = int(integers[PIVOTS]) + allowed
    while True:
        budget = min(slice_budget(count, width), stop - int(integers[PIVOTS]))
        outcome = _resume(*dual, floats, integers, budget)
        if outcome == OPTIMAL:
            return Status.optimal
        if outcome == INFEASIBLE:
            return Status.infeasible
        if integers[PIVOTS] >= stop:
            return Status.iteration_limit
        if perf_counter() >= settings.deadline:
            return Status.time_limit


@kernel
def _resume(
    rows: Floats,
    targets: Floats,
    lower: Floats,
    upper: Floats,
    intercept: bool,
    slack: float,
    floats: Floats,
    integers: Indices,
    budget: int,
) -> int:
    dual = Dual(rows, targets, lower, upper, intercept, slack)
    return pivot(dual, unpack(floats, integers), budget)
