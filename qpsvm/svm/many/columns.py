"""The route for small groups: their kernel values, and compiled calls on all cores."""

import math
from functools import cached_property
from itertools import pairwise
from time import perf_counter

import numpy as np
from scipy import sparse

from qpsvm import tuning
from qpsvm.activeset.state import padded
from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.memory import aligned
from qpsvm.qp.curvature import is_nearly_semidefinite
from qpsvm.qp.settings import Settings
from qpsvm.svm.fitted.hyperplane import dense, middle_of
from qpsvm.svm.fitted.kernels import RBF, Kernel, Polynomial, Precomputed, evaluate, squared_lengths
from qpsvm.svm.many.compiled_groups import TASK_LINES, Rules, solve_groups
from qpsvm.svm.many.groups import SOLVE_TIME, Groups, Outcomes
from qpsvm.svm.many.lines import GAUSSIAN, POLYNOMIAL, STORED, Values
from qpsvm.threads import map_in_threads
from qpsvm.tolerances import COARSE, PLAIN_EXPONENT, ROUNDING_OF_P


class Columns:
    """Finite rows and their kernel, or None for the linear one. Nothing is done until needed."""

    def __init__(self, X: Matrix, kernel: Kernel | None, intercept: bool, budget: float) -> None:
        self.X, self.kernel, self.intercept, self.budget = X, kernel, intercept, budget
        self._is_narrow = X.shape[1] <= tuning.LAZY_WIDTH and not isinstance(kernel, Precomputed)
        self._stays_sparse = sparse.issparse(X) and not self._is_narrow

    @cached_property
    def centre(self) -> Floats:
        """Where `points` are measured from."""
        may_shift = isinstance(self.kernel, RBF) or (self.kernel is None and self.intercept)
        return (
            middle_of(self.X) if may_shift and not self._stays_sparse else np.zeros(self.X.shape[1])
        )

    @cached_property
    def points(self) -> Matrix:
        """The rows less the centre."""
        return self.X if self._stays_sparse else dense(self.X) - self.centre

    @cached_property
    def values(self) -> Values | None:
        """None if this route cannot take them."""
        X, kernel, is_lazy = self.X, self.kernel, self._is_narrow
        if kernel is not None and not _is_known(kernel):
            return None
        if is_lazy and isinstance(kernel, RBF):
            is_lazy = kernel.gamma * squared_lengths(self.points).max() <= PLAIN_EXPONENT
        if is_lazy:
            return Values(self.points, *_parameters(kernel))
        if 8 * X.shape[0] ** 2 > self.budget / 2:
            return None
        if isinstance(kernel, Precomputed):
            K = np.require(dense(X), requirements="W")
            return Values(K, STORED, 0.0, 0.0, 0) if _is_valid(K) else None
        K = dense(self.points @ self.points.T) if kernel is None else evaluate(kernel, X, X)
        return Values(K, STORED, 0.0, 0.0, 0)

    def solve(
        self, groups: Groups, Cs: Floats, squared: bool, settings: Settings, found: Outcomes
    ) -> None:
        """Fill in what it can prove of the groups that are small enough."""
        began, is_linear, sizes = perf_counter(), self.kernel is None, np.diff(groups.starts)
        most = tuning.column_rows(is_linear, not self._is_narrow, len(sizes) * len(Cs) > 1)
        if is_linear and squared:  # Newton's method or sweeps are quicker on more.
            wide = 2 * self.X.shape[1] * (not self._stays_sparse)
            most = min(most, max(tuning.column_rows(True, False, True), wide))
        taken = (sizes > 1) & (sizes <= most)
        if not taken.any() or (values := self.values) is None:
            return
        coarsest = 10 * COARSE if is_linear or isinstance(self.kernel, Polynomial) else math.inf
        steps = tuning.LINEAR_STEPS_PER_ROW if is_linear else tuning.STEPS_PER_ROW
        limit = 2**62 if settings.max_iter is None else settings.max_iter
        rules = Rules(Cs, squared, self.intercept, settings.tol, coarsest, steps, limit)

        def work(run: tuple[int, int]) -> None:
            if settings.seconds_left:
                memory = self._memory(values, int(sizes[slice(*run)].max()))
                solve_groups(values, groups, run, rules, found, memory)

        map_in_threads(work, _runs(taken, len(Cs) * sizes * (sizes + 100.0)))
        found.numbers[:, :, SOLVE_TIME] = (perf_counter() - began) / found.numbers[:, :, 0].size

    def _memory(self, values: Values, count: int) -> tuple[Floats, Floats, Indices]:
        """Pages that a solve does not reach are never mapped."""
        share = int(self.budget / 8 / tuning.BUDGET_SHARES)
        lines = TASK_LINES + 3 + values.table.shape[1] * (values.form != STORED)
        floats = aligned((lines + min(count, share // count + 2)) * padded(count))
        return (
            floats,
            np.empty(min(count, tuning.COLUMN_FREE_ROWS) ** 2),
            np.empty(2 * count + 1, int),
        )


def _runs(taken: Array, work: Floats) -> list[tuple[int, int]]:
    """Runs of the groups that are taken, each with enough work for a thread."""
    totals = np.cumsum(work * taken)
    each = min(max(totals[-1] / tuning.BLOCKS_IN_A_BATCH, tuning.SHORTEST_RUN), tuning.LONGEST_RUN)
    labels = np.where(taken, (totals - work) // each, -1)
    edges = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    return [run for run in pairwise(edges) if taken[run[0]]]


def _is_known(kernel: Kernel) -> bool:
    return type(kernel) in (RBF, Precomputed) or (type(kernel) is Polynomial and kernel.coef0 >= 0)


def _is_valid(K: Floats) -> bool:
    """Whatever is in doubt goes to the working set, which names the fault."""
    if K.shape[0] != K.shape[1] or K.diagonal().min() < 0:
        return False
    skew = abs(K - K.T).max() <= ROUNDING_OF_P * K.diagonal().min()
    return bool(skew and is_nearly_semidefinite(K))


def _parameters(kernel: Kernel | None) -> tuple[int, float, float, int]:
    if isinstance(kernel, Polynomial):
        return POLYNOMIAL, float(kernel.gamma), float(kernel.coef0), int(kernel.degree)
    if isinstance(kernel, RBF):
        return GAUSSIAN, float(kernel.gamma), 0.0, 0
    return POLYNOMIAL, 1.0, 0.0, 1
