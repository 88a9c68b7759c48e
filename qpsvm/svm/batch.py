"""Many small hard-margin problems of one shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qpsvm.arrays import Array, Floats, Indices, Signs
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import assign, dot
from qpsvm.errors import ConvergenceError, InputError, NotSeparableError
from qpsvm.qp.settings import Settings, checked_settings
from qpsvm.qp.status import Status
from qpsvm.svm.api import solve
from qpsvm.svm.data.inputs import read_flag, real_array
from qpsvm.svm.data.labels import encode, label_array
from qpsvm.svm.data.large import refuse_unloaded
from qpsvm.svm.direct import (
    OPTIMAL,
    UNDECIDED,
    Memory,
    solve_small,
    workspace,
)
from qpsvm.svm.fitted.hyperplane import dense
from qpsvm.svm.plan import direct_pivots, is_small, is_wide
from qpsvm.svm.proof.checker import bracket, proves
from qpsvm.threads import map_in_threads
from qpsvm.tolerances import COARSE

# The first three are indexed by the verdicts of `solve_small`.
_STATUSES = [Status.optimal, Status.infeasible, Status.inaccurate, Status.time_limit]
# Each thread takes about this many multiply-adds at a time: about a millisecond.
_WORK_PER_BLOCK = 1 << 20
_B, _MARGIN, _GAP, _CENTRE_SCORE = range(4)


@dataclass(frozen=True, eq=False)
class Batch:
    """The answers to B problems. Numbers are NaN wherever the status is not optimal.

    Attributes
    ----------
    w, centre : (B, d) arrays
    b, centre_score, margin, gap : (B,) arrays
        As in `Model` and its certificate.
    status : (B,) array of str
        "optimal" and "infeasible" are proved. "inaccurate" and "time_limit" are undecided.
    classes : (2,) array
        The sorted labels. The second is the positive class.
    """

    w: Floats
    b: Floats
    margin: Floats
    gap: Floats
    centre: Floats
    centre_score: Floats
    status: Array
    classes: Array

    @property
    def separable(self) -> Array:
        """True where the status is optimal."""
        return np.asarray(self.status == Status.optimal)


def solve_batch(
    X: Any,
    y: Any,
    *,
    fit_intercept: bool = True,
    tol: float = 1e-8,
    time_limit: float | None = None,
) -> Batch:
    """Solve the hard margin for each X[i], y[i], with the same proofs as `solve`.

    Parameters
    ----------
    X : (B, n, d) array
    y : (B, n) array
        Any two labels, both present in each problem.
    fit_intercept, tol, time_limit
        As in `solve`. The time limit is for the whole batch.
    """
    settings = checked_settings(tol, 0.0, None, time_limit, None)
    intercept = read_flag("fit_intercept", fit_intercept)
    X, classes, signs = _read(X, y)
    problems, count, width = X.shape
    verdicts = np.full(problems, UNDECIDED)
    planes, numbers = np.empty((2, problems, width)), np.empty((4, problems))

    def work(block: slice) -> None:
        if settings.seconds_left:
            data, budget = (
                (dense(X[block]), signs[block], np.empty(0)),
                direct_pivots(count, width, False),
            )
            results: Any = verdicts[block], *planes[:, block], tuple(numbers[:, block])
            memory = workspace(count, width, width + intercept)
            _solve_each(data, intercept, settings.tol, budget, memory, results)

    if is_small(count, width) and not is_wide(count, width):
        size = max(_WORK_PER_BLOCK // (count * (width + 2) ** 2), 1)
        map_in_threads(work, [slice(first, first + size) for first in range(0, problems, size)])
    for i in np.flatnonzero(verdicts == UNDECIDED):
        try:
            status = _solve_one(X[i], signs[i], intercept, settings, planes[:, i], numbers[:, i])
        except InputError as error:
            raise InputError(f"in problem {i}: {error}") from None
        verdicts[i] = _STATUSES.index(status)
    unsolved = np.flatnonzero(verdicts != OPTIMAL)
    planes[:, unsolved] = numbers[:, unsolved] = np.nan
    (centre, w), (b, margin, gap, centre_score) = planes, numbers
    statuses = np.array(_STATUSES, str)[verdicts]
    return Batch(w, b, margin, gap, centre, centre_score, statuses, classes)


def _read(X: Any, y: Any) -> tuple[Array, Array, Signs]:
    refuse_unloaded("X", X)
    X, labels = real_array("X", X), label_array(y)
    if X.ndim != 3 or labels.shape != X.shape[:2]:
        raise InputError(f"X must be (B, n, d) and y (B, n), not {X.shape} and {labels.shape}")
    if not X.size:
        raise InputError(f"X is empty: its shape is {X.shape}")
    classes, signs = encode(labels.ravel())
    signs = signs.reshape(labels.shape)
    for i in np.flatnonzero(np.abs(np.einsum("ij->i", signs, dtype=np.int32)) == X.shape[1])[:1]:
        raise InputError(f"in problem {i}: y has only one class; it needs two")
    return X, classes, signs


def _solve_one(
    X: Array, signs: Signs, intercept: bool, settings: Settings, plane: Floats, numbers: Floats
) -> Status:
    """The working-set loop, for a problem that is large or that the direct route left open."""
    if not settings.seconds_left:
        return Status.time_limit
    options: dict[str, Any] = {"tol": settings.tol, "time_limit": settings.seconds_left}
    try:
        model = solve(X, signs, fit_intercept=intercept, progress=False, **options)
    except NotSeparableError:
        return Status.infeasible
    except ConvergenceError:
        return Status.inaccurate if settings.seconds_left else Status.time_limit
    plane[:] = model.centre, model.w
    numbers[:] = model.b, model.margin, model.certificate.gap, model.centre_score
    return Status.optimal


@compiled
def _solve_each(
    data: tuple[Floats, Signs, Floats],
    intercept: bool,
    tol: float,
    budget: int,
    memory: Memory,
    results: tuple[Indices, Floats, Floats, tuple[Floats, ...]],
) -> None:
    """`empty` stands for no costs and no start, since compiled code does not allocate."""
    (X, signs, empty), (verdicts, centres, normals, numbers) = data, results
    centre, w = memory[2][: X.shape[2]], memory[2][X.shape[2] : 2 * X.shape[2]]
    for i in range(len(X)):
        summary = solve_small((X[i], X[i], signs[i], empty), intercept, tol, budget, empty, memory)
        verdict, _, _, _, offset, norm, lowest, evidence = summary
        gap, violation, _, _, rounding = bracket(lowest, norm, *evidence)
        if verdict == OPTIMAL and (rounding > COARSE or not proves(gap, violation, rounding, tol)):
            continue
        verdicts[i] = verdict
        if verdict == OPTIMAL:
            assign(centres[i], 1.0, centre)
            assign(normals[i], 1.0, w)
            numbers[_B][i], numbers[_MARGIN][i] = offset - dot(w, centre), 1 / norm
            numbers[_GAP][i], numbers[_CENTRE_SCORE][i] = gap, offset
