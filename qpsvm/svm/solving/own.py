"""Solving one subproblem with the active-set solver, from a start or from nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np

from qpsvm.activeset.blockwise.block import block_pivot, rough_answer
from qpsvm.activeset.blockwise.geometry import Geometry
from qpsvm.activeset.dual import DualResult, pivot_from, solve_dual
from qpsvm.activeset.start import balanced, snap_to_bounds
from qpsvm.activeset.state import Dual, Rows
from qpsvm.arrays import Floats
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.proof.checker import Separator
from qpsvm.svm.solving.subproblem import Effort, WorkingSet
from qpsvm.svm.spaces.forms import (
    DenseForm,
    Form,
    GramForm,
    SparseForm,
    far_row_shrinks,
)
from qpsvm.tolerances import EPS, FAR_CLEARANCE, SCORE_LEEWAY
from qpsvm.tuning import PIVOTED_SIZE


class Trial(NamedTuple):
    """An unverified answer to a subproblem.

    With `infeasible` the multipliers are a ray and there is no separator. `inaccurate` with a
    separator means that the form cannot be taken further, and its answer is only a hint.
    """

    status: Status
    multipliers: Floats
    separator: Separator | None


@dataclass
class Tally:
    """The work done so far, in the terms of `Info`."""

    backend_status: str = ""
    iterations: int = 0
    polish_pivots: int = 0
    compile_time: float = 0.0
    solve_time: float = 0.0
    polish_time: float = 0.0


class ActiveSetSolver:
    """qpsvm's own solver."""

    name = "active_set"
    external = False

    def __init__(self) -> None:
        self.tally = Tally()

    def accuracy(self, tol: float) -> float:
        """The error to expect in a score."""
        return exact_accuracy(tol)

    def solve(self, form: Form, working: WorkingSet, effort: Effort, settings: Settings) -> Trial:
        """Solve, and add the work to the tally."""
        began = perf_counter()
        trial, steps = solve_exactly(form, working, effort, settings.after(self.tally.iterations))
        self.tally.solve_time += perf_counter() - began
        self.tally.iterations += steps
        self.tally.backend_status = trial.status.value
        return trial


def pivot_leeway(tol: float) -> float:
    """The violation that a row inside the working set may keep."""
    return min(SCORE_LEEWAY, tol / 20)


def exact_accuracy(tol: float) -> float:
    """The violation that a row outside the working set may keep, when answers are exact."""
    return 10 * pivot_leeway(tol)


def solve_exactly(
    form: Form, working: WorkingSet, effort: Effort, settings: Settings
) -> tuple[Trial, int]:
    """The answer by block pivoting where that suits, and else by the pivot loop; and the steps."""
    if effort == Effort.COLD:
        if isinstance(form, DenseForm):
            features = form.rows[:, :-1] if form.lift else form.rows
            if (shrinks := far_row_shrinks(features)) is not None:
                return _among_far_rows(form, working, features, shrinks, settings)
        return _by_pivots(form, working, pivot_from, settings, None)
    if isinstance(form, SparseForm):
        return _by_blocks(form, working, effort, settings)
    few, steps = len(working.signs) <= PIVOTED_SIZE and effort <= Effort.QUICK, 0
    if isinstance(form, GramForm) and form.suits_blocks and not few:
        trial, steps = _by_blocks(form, working, effort, settings)
        if trial.status != Status.inaccurate:
            return trial, steps
        form.suits_blocks = False
    # Held rows leave a start that is nearer than its violations suggest.
    method = solve_dual if working.targets is None else pivot_from
    trial, pivots = _by_pivots(form, working, method, settings.after(steps), working.start)
    if isinstance(form, GramForm) and _has_diverged(trial, form, working):
        trial = Trial(Status.infeasible, trial.multipliers, None)
    return trial, steps + pivots


def _has_diverged(trial: Trial, form: GramForm, working: WorkingSet) -> bool:
    """Whether a hard margin is so thin that it may be only the rounding in the inner products."""
    noise = EPS * trial.multipliers.sum() * form.geometry.diagonal.mean()
    return bool(noise > 1 and working.costs[0] == np.inf)


def _dual(rows: Rows, lift: float, working: WorkingSet, settings: Settings) -> Dual[Rows]:
    count, border = len(working.signs), lift * working.signs.astype(float)
    leeway = pivot_leeway(settings.tol)
    targets = np.ones(count) if working.targets is None else working.targets
    return Dual(rows, targets, np.zeros(count), working.costs, border, leeway)


def _by_blocks(
    form: GramForm | SparseForm, working: WorkingSet, effort: Effort, settings: Settings
) -> tuple[Trial, int]:
    dual: Dual[Geometry] = _dual(form.geometry, form.lift, working, settings)
    rough = effort == Effort.ROUGH and not settings.limit_reached(0)
    rank = form.rank if isinstance(form, GramForm) else np.inf
    result = rough_answer(dual, working.start) if rough or rank < len(working.signs) else None
    if result is None:
        result = block_pivot(dual, settings, working.start)
    elif np.count_nonzero((result.multipliers > 0) & (result.multipliers < dual.upper)) > rank:
        # The optimum is near a vertex, where faces are singular and the interior guess is quicker.
        result = result._replace(status=Status.inaccurate)
    elif not rough or result.status != Status.optimal:
        result = block_pivot(dual, settings, result.multipliers)
    trial = finished(
        form, working, result.status, result.multipliers, None, result.shift * form.lift
    )
    return trial, result.iterations


def _by_pivots(
    form: Form,
    working: WorkingSet,
    method: Callable[[Dual[Floats], Settings, Floats | None], DualResult],
    settings: Settings,
    start: Floats | None,
) -> tuple[Trial, int]:
    dual = _dual(form.rows, form.lift, working, settings)
    status, multipliers, point, steps = method(dual, settings, start)
    if status == Status.infeasible:
        return Trial(status, multipliers, None), steps
    w, offset = (point[:-1], point[-1] * form.lift) if form.lift else (point, 0.0)
    return finished(form, working, status, multipliers, w, offset), steps


def _among_far_rows(
    form: DenseForm, working: WorkingSet, features: Floats, shrinks: Floats, settings: Settings
) -> tuple[Trial, int]:
    """Pivot with far rows scaled down, and then lift them clear of their scores' rounding."""
    rows, far = features * shrinks[:, None], shrinks < 1
    lift = float(np.abs(rows).max()) * bool(form.lift)
    border, leeway = lift * shrinks * working.signs, pivot_leeway(settings.tol)
    rows = np.column_stack([rows, border]) if lift else rows
    dual = Dual(rows, shrinks, np.zeros(len(rows)), working.costs / shrinks, border, leeway)
    status, weights, point, steps = pivot_from(dual, settings, None)
    if status == Status.optimal:
        clearances = far * (2 * leeway + FAR_CLEARANCE * np.abs(rows) @ np.abs(point))
        lifted = dual._replace(targets=shrinks + clearances)
        status, weights, point, more = pivot_from(lifted, settings.after(steps), weights)
        steps += more
    if status == Status.infeasible:
        return Trial(status, weights * shrinks, None), steps
    snap_to_bounds(weights, dual.upper)
    alpha = np.where(weights < dual.upper, weights * shrinks, working.costs)
    w, offset = (point[:-1], point[-1] * lift) if lift else (point, 0.0)
    return Trial(status, alpha, form.separator(alpha, w, float(offset))), steps


def finished(
    form: Form,
    working: WorkingSet,
    status: Status,
    multipliers: Floats,
    w: Floats | None,
    offset: float,
) -> Trial:
    """The trial for a solver's answer, with multipliers that are feasible and clear of noise."""
    multipliers = np.minimum(np.maximum(multipliers, 0.0), working.costs)
    if form.lift:
        multipliers = balanced(multipliers, working.signs.astype(float), working.costs)
    snap_to_bounds(multipliers, working.costs)
    return Trial(status, multipliers, form.separator(multipliers, w, float(offset)))
