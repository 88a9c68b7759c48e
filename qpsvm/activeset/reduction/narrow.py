"""Giving the pivot loop only the rows near the iterate, which are all that a warm step moves.

`chosen` lists them in order. An empty list stands for all the rows.
"""

from qpsvm.activeset.state import RESTING, SIZE, State
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import subkernel
from qpsvm.compiled.simd import assign
from qpsvm.qp.certificate import VALUES, Evidence, X

# Narrow rounds pay from this many rows.
_MANY_ROWS = 96


def narrow_capacity(count: int, n: int) -> int:
    """The most rows that a narrow round may have."""
    return min(count // 2, _MANY_ROWS + 3 * n) if count >= _MANY_ROWS else 0


@subkernel
def choose(case: Evidence, scales: Floats, drift: float, state: State, chosen: Indices) -> int:
    """List the rows in use or within a likely step, and count them. Gives 0 if they do not fit.

    The step is taken to be the worst violation, plus the `drift` that the dual residual asks for.
    """
    if len(chosen) == 0:
        return 0
    values, multipliers = case.by_row[VALUES], case.point[X + len(case.q) :]
    worst, count = 0.0, 0
    for i in range(len(case.rhs)):
        worst = max(worst, scales[i] * (values[i] - case.rhs[i]))
    for i in range(len(case.rhs)):
        used = (i < case.n_equalities) | (state.places[i] != RESTING) | (multipliers[i] != 0)
        chosen[count] = i
        count += used | (scales[i] * (case.rhs[i] - values[i]) < worst + drift)
        if count == len(chosen):
            return 0
    return max(count, 1)


@subkernel
def gather(copies: Floats, rows: Floats, chosen: Indices) -> None:
    """Copy the chosen rows."""
    for k in range(len(chosen)):
        assign(copies[k], 1.0, rows[chosen[k]])


@subkernel
def renumber_as_chosen(state: State, chosen: Indices) -> None:
    """Name each row of the state by its position in `chosen`."""
    positions = state.prices.shortlist  # The loop fills it afresh.
    for k in range(len(chosen)):
        place, state.places[chosen[k]] = state.places[chosen[k]], RESTING
        state.places[k], positions[chosen[k]] = place, k
    for i in range(state.counters[SIZE] if len(chosen) else 0):
        state.active[i] = positions[state.active[i]]


@subkernel
def renumber_as_stacked(state: State, chosen: Indices) -> None:
    """Undo `renumber_as_chosen`."""
    for k in range(len(chosen) - 1, -1, -1):
        place, state.places[k] = state.places[k], RESTING
        state.places[chosen[k]] = place
    for i in range(state.counters[SIZE] if len(chosen) else 0):
        state.active[i] = chosen[state.active[i]]
