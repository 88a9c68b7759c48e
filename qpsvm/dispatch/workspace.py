"""Solving a sequence of related QPs."""

import math
from collections.abc import Mapping
from functools import partial
from threading import Lock
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.activeset.bordered.solver import SparseSolver
from qpsvm.activeset.reduction.metric import first_metric
from qpsvm.activeset.reduction.solver import Solver
from qpsvm.activeset.reduction.whitened import require_room
from qpsvm.arrays import Array, Floats, Matrix
from qpsvm.backends.adapting import check_options
from qpsvm.backends.protocol import Backend
from qpsvm.blocked.panels import OutOfTime
from qpsvm.dispatch.direct import NO_MATRIX, NO_VECTOR, are_plain, local
from qpsvm.dispatch.plan import OWN, Plan, plan
from qpsvm.dispatch.routing import check_backend, follow
from qpsvm.dispatch.warm_start import as_start
from qpsvm.errors import InputError
from qpsvm.qp.curvature import check_semidefinite
from qpsvm.qp.iterate import Start
from qpsvm.qp.problem import NAMES, QP, trusted_qp, validated
from qpsvm.qp.settings import Settings, checked_settings
from qpsvm.qp.solution import Answer, Solution
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.qp.validation import as_matrix, as_vector, is_plain, uncrossed
from qpsvm.tuning import DIRECT_ROOM, WARM_FACTORS


class Workspace:
    """A QP that changes a little between solves. Each solve starts from the one before.

    The workspace keeps its own copy of the data. With the active-set solver it also keeps its
    factorisations: new vectors reuse all of them, and rows come and go one by one.

    Parameters
    ----------
    qp : QP
    backend, tol, atol, polish, warm_start, max_iter, time_limit, backend_options
        As for `solve_qp`. The limits apply to each solve.
    """

    _plan: Plan
    _stack: Stack
    _start: Start | None = None
    _solver: Solver | None = None
    _sparse: SparseSolver | None = None

    def __init__(
        self,
        qp: QP,
        backend: str | Backend = "auto",
        *,
        tol: float = 1e-8,
        atol: float = 0.0,
        polish: bool = True,
        warm_start: Any = None,
        max_iter: int | None = None,
        time_limit: float | None = None,
        backend_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(qp, QP):
            raise InputError(f"qp must be a qpsvm.QP, not {type(qp).__name__}")
        self._options: dict[str, Any] = {
            "tol": tol,
            "atol": atol,
            "max_iter": max_iter,
            "time_limit": time_limit,
            "backend_options": backend_options,
        }
        self._backend, self._polish, self._lock = backend, polish, Lock()
        self._settings = self._checked({})
        self._load(qp, new_P=False)
        self._start = as_start(self._stack, warm_start)

    @property
    def qp(self) -> QP:
        """A copy of the problem as it stands."""
        with self._lock:
            return self._stack.problem()

    def update(
        self,
        *,
        P: Any = NO_MATRIX,
        q: Any = NO_VECTOR,
        G: Any = NO_MATRIX,
        h: Any = NO_VECTOR,
        A: Any = NO_MATRIX,
        b: Any = NO_VECTOR,
        lb: Any = NO_VECTOR,
        ub: Any = NO_VECTOR,
        **unknown: Any,
    ) -> None:
        """Replace any of the arrays. A refused update changes nothing.

        None removes a part. G and h, or A and b, may change their number of rows together.
        """
        arrays = P, q, G, h, A, b, lb, ub
        with self._lock:
            # Validation takes longer than a small solve, so compiled code checks plain arrays.
            solver = self._solver if self._start is None and not unknown else None
            if not (solver and are_plain(arrays) and solver.reload(arrays, local.room[0])):
                given = zip(NAMES, arrays, strict=True)
                new = {k: v for k, v in given if v is not NO_MATRIX and v is not NO_VECTOR}
                self._validate_and_update(new | unknown)

    def add_rows(self, G: Matrix, h: Any) -> None:
        """Append the inequalities Gx ≤ h. A vector and a number make one row."""
        with self._lock:
            plain = self._plan.is_own and is_plain(G) and isinstance(h, float)
            if not (plain and self._stack.try_append(G, h)):
                self._validate_and_add(G, h)
            if self._start is not None:
                self._start = self._start.padded(self._stack.count)

    def remove_rows(self, indices: Any) -> None:
        """Delete rows of G and h, and renumber the rest as `numpy.delete` does."""
        with self._lock:
            kept = np.ones(self._stack.count, bool)
            kept[self._stack.layout.G :] = _remaining(indices, len(kept) - self._stack.layout.G)
            stack = self._stack.select(kept)
            solver, start = self._solver, self._start
            start = start or (self._sparse.current() if self._sparse else None)
            self._solver = self._start = self._sparse = None  # In case Ctrl-C arrives half way.
            self._stack = stack
            if solver is not None:
                solver.keep_rows(stack, kept)
            self._solver, self._start = solver, start and start.select(kept)

    def solve(self, warm_start: Any = None, **options: Any) -> Solution:
        """Solve the problem as it stands.

        Parameters
        ----------
        warm_start : Solution or (n,) array, optional
            Where to start, in place of the last solve's end.
        **options
            tol, atol, max_iter, time_limit or backend_options, for this solve only.
        """
        with self._lock:
            began, settings, solver = perf_counter(), self._settings, self._solver
            if options or settings.deadline < math.inf:
                settings = self._checked(options)
            if solver and warm_start is None and self._start is None:
                return follow(
                    self._plan, self._stack, settings, None, solver.solve(settings), began
                )
            stack = self._stack
            start = self._start if warm_start is None else as_start(stack, warm_start)
            if start is not None:  # Bounds may have become infinite since.
                start = start._replace(multipliers=stack.admissible(start.multipliers))
            if self._plan.resumes and (solution := self._resume(settings, start, began)):
                return solution
            own = self._solve_own(settings, start) if self._plan.is_own else None
            solution = follow(self._plan, stack, settings, start, own, began)
            if own is None:
                self._start = _start_from(stack, solution)
            return solution

    def _resume(self, settings: Settings, start: Start | None, began: float) -> Solution | None:
        """A sparse problem's optimum, if it is near `start` or the last one."""
        stack = self._stack
        if start is not None:
            self._sparse = self._sparse or SparseSolver(stack, lasts=True)
            self._sparse.start_at(start.x, start.multipliers)
        self._start = None
        if self._sparse is None:
            return None
        answer = self._sparse.solve(settings, WARM_FACTORS)
        if answer.point is None or not stack.is_convex(math.inf):
            return None
        info = OWN, answer.status, answer.iterations, 0, perf_counter() - began, 0.0
        return Solution(answer, stack.layout, (*info, "sparse pivots"))

    def _solve_own(self, settings: Settings, start: Start | None) -> Answer:
        if self._solver is None:
            try:
                self._solver = Solver(self._stack, first_metric(self._stack, settings.deadline))
            except OutOfTime:
                return Answer(Status.time_limit)
        if start is not None:
            self._solver.start_at(start)
            self._start = None
        return self._solver.solve(settings)

    def _checked(self, changes: Mapping[str, Any]) -> Settings:
        """Validate the backend and the options, and start the clock."""
        check_options("solve", changes, self._options)
        options = {**self._options, **changes}
        settings = checked_settings(*options.values())
        check_backend(self._backend, settings)
        return settings

    def _load(self, qp: QP, new_P: bool) -> None:
        """Take on new matrices. Nothing changes until every check has passed."""
        if self._sparse is not None:
            stack = Stack.of(qp, dense=False, copy=True)
            stack.convex = check_semidefinite(qp.P) if new_P else self._stack.convex
            if self._sparse.follow(stack):
                self._stack = stack
                return
        chosen, earlier, solver = plan(qp, self._backend, self._polish, True), self._solver, None
        stack = Stack.of(qp, chosen.dense, copy=True)
        if chosen.is_own and earlier is not None:
            if stack.count != earlier.stack.count and stack.capacity <= DIRECT_ROOM // 64 // len(
                qp.q
            ):
                stack.reserve(2 * stack.count)  # A number of rows that varies may grow again.
            metric = first_metric(stack, math.inf, check_P=True) if new_P else earlier.metric
            solver = Solver(stack, metric)
            solver.take_over(earlier)
        elif new_P:
            stack.convex = check_semidefinite(qp.P)
        if self._sparse is not None:
            self._start = self._start or self._sparse.current()
        self._solver, self._sparse, self._plan, self._stack = solver, None, chosen, stack

    def _validate_and_add(self, G: Matrix, h: Any) -> None:
        stack = self._stack
        G = as_matrix("G", G, stack.layout.n)
        h = as_vector("h", h, G.shape[0])
        if self._plan.is_own:
            if (count := stack.count + len(h)) > stack.capacity:
                capacity = _room_for(count, stack.layout.n)
                require_room(stack.layout.n, capacity)
                stack.reserve(capacity)
            stack.append(G, h)
        else:  # New rows may make another route the better one.
            self._load(_with_rows(stack.problem(), G, h), new_P=False)

    def _validate_and_update(self, arrays: dict[str, Any]) -> None:
        vectors, before = self._stack.vectors(), self._stack
        if any(name not in vectors or value is None for name, value in arrays.items()):
            qp = trusted_qp(**validated(arrays, vars(before.problem(shared=not self._plan.dense))))
            self._load(qp, new_P="P" in arrays)
            if self._start is not None and before.shape != self._stack.shape:
                self._start = as_start(self._stack, self._start.x)
            return
        new = {name: as_vector(name, value, len(vectors[name])) for name, value in arrays.items()}
        lb = new.get("lb", -vectors["lb"] if "lb" in vectors else None)
        if (lb := uncrossed(lb, new.get("ub", vectors.get("ub")))) is not None:
            new["lb"] = lb
        for name, vector in new.items():
            vectors[name][...] = -vector if name == "lb" else vector

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Workspace, polish=self._polish, **self._options), (self.qp, self._backend)

    def __repr__(self) -> str:
        return f"Workspace({self.qp!r}, backend={self._backend!r})"


def _room_for(count: int, n: int) -> int:
    """Room doubles when it runs out. Moving rows is slow, so the first megabyte comes at once."""
    return max(2 * count, min(16 * n, 2**17 // n))


def _start_from(stack: Stack, solution: Solution) -> Start | None:
    """Where another backend's next solve begins."""
    usable = solution.status is not Status.unbounded and math.isfinite(solution.objective)
    return as_start(stack, solution) if usable else None


def _with_rows(qp: QP, G: Matrix, h: Floats) -> QP:
    if qp.G is None or qp.h is None:
        return qp.replace(G=G, h=h)
    more = sparse.vstack([sparse.csr_array(qp.G), sparse.csr_array(G)])
    return qp.replace(G=more if sparse.issparse(qp.G) else more.toarray(), h=np.append(qp.h, h))


def _remaining(indices: Any, count: int) -> Array:
    """A mask of the rows that `numpy.delete` would leave."""
    remaining = np.zeros(count, bool)
    try:
        remaining[np.delete(np.arange(count), indices)] = True
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"indices must pick from the {count} rows of G: {error}") from None
    return remaining
