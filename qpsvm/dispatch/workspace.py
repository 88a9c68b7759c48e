"""Solving a sequence of related QPs."""

import math
from collections.abc import Mapping
from functools import partial
from threading import Lock
from time import perf_counter
from typing import Any

import numpy as np

from qpsvm.activeset.reduction.solver import Solver
from qpsvm.arrays import Array, Floats, Matrix
from qpsvm.backends.adapting import check_options
from qpsvm.backends.protocol import Backend
from qpsvm.backends.registry import resolve_backend
from qpsvm.compiled.jit import kernel
from qpsvm.dispatch.routing import OWN, Result, Route, choose_route, follow, own_info
from qpsvm.dispatch.warm_start import as_start
from qpsvm.errors import InputError
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings, checked_settings
from qpsvm.qp.solution import Info, Solution
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.qp.validation import as_matrix, as_vector, check_bounds

# Looked up once, since a warm step is measured in microseconds.
_ARRAY, _FLOAT, _OPTIMAL = np.ndarray, np.dtype(np.float64), Status.optimal
_ALWAYS_THERE = frozenset("qhb")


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

    _route: Route
    _stack: Stack
    _vectors: dict[str, Floats]
    _solver: Solver | None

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
        self._load(qp)
        as_start(self._stack, warm_start)
        self._warm_start = warm_start

    @property
    def qp(self) -> QP:
        """A copy of the problem as it stands."""
        return self._stack.problem()

    def update(self, **arrays: Any) -> None:
        """Replace any of P, q, G, h, A, b, lb and ub. A refused update changes nothing.

        None removes a part. G and h, or A and b, may change their number of rows together.
        """
        with self._lock:
            vectors = self._vectors
            # Validation takes longer than a small solve, so plain finite vectors pass it by.
            for name, value in arrays.items():
                plain = type(value) is _ARRAY and value.dtype is _FLOAT and value.ndim == 1
                if not (plain and name in _ALWAYS_THERE and _fits(value, vectors[name])):
                    self._validate_and_update(arrays)
                    return
            for name in arrays:
                vectors[name][...] = arrays[name]

    def add_rows(self, G: Matrix, h: Any) -> None:
        """Append the inequalities Gx ≤ h. A vector and a number make one row."""
        with self._lock:
            stack = self._stack
            G = as_matrix("G", G, stack.layout.n)
            stack.append(G, as_vector("h", h, G.shape[0]))
            self._vectors = stack.vectors()

    def remove_rows(self, indices: Any) -> None:
        """Delete rows of G and h, and renumber the rest as `numpy.delete` does."""
        with self._lock:
            kept = np.ones(len(self._stack.rhs), bool)
            kept[self._stack.layout.G :] = _remaining(indices, len(self._vectors["h"]))
            stack = self._stack.select(kept)
            solver, self._solver = self._solver, None  # In case Ctrl-C arrives half way.
            self._stack, self._vectors = stack, stack.vectors()
            if solver is not None:
                solver.keep_rows(stack, kept)
            self._solver = solver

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
            began, settings, stack = perf_counter(), self._settings, self._stack
            if options or settings.deadline < math.inf:
                settings = self._checked(options)
            warm_start = self._warm_start if warm_start is None else warm_start
            start = None if warm_start is None else as_start(stack, warm_start)
            first = self._warm_start = None
            if self._route.backends[0] == OWN:
                solver = self._solver = self._solver or Solver(stack)
                if start is not None:
                    solver.start_at(start)
                answer = solver.solve(settings)
                if answer.status is _OPTIMAL:
                    return Solution(answer, stack.layout, own_info(answer, began))
                first = Result(answer, Info(*own_info(answer, began)))
            answer, info, _ = follow(self._route, stack, settings, start, first)
            solution = Solution(answer, stack.layout, info)
            if first is None and answer.status is not Status.unbounded and answer.excess < math.inf:
                self._warm_start = solution
            return solution

    def _checked(self, changes: Mapping[str, Any]) -> Settings:
        """Validate the backend and the options, and start the clock."""
        check_options("solve", changes, self._options)
        options = {**self._options, **changes}
        settings = checked_settings(*options.values())
        if isinstance(self._backend, str) and self._backend in ("auto", OWN):
            check_options(self._backend, settings.options, ())
        else:
            resolve_backend(self._backend)
        return settings

    def _load(self, qp: QP) -> None:
        route = choose_route(qp, self._backend, self._polish)
        stack = Stack.of(qp, route.dense)
        self._solver = None
        self._route, self._stack, self._vectors = route, stack, stack.vectors()

    def _validate_and_update(self, arrays: dict[str, Any]) -> None:
        vectors, solver = self._vectors, self._solver
        if any(name not in vectors or value is None for name, value in arrays.items()):
            self._load(self.qp.replace(**arrays))
            if solver is not None and self._route.backends[0] == OWN:
                self._solver = solver.successor(self._stack, same_P="P" not in arrays)
            return
        new = {name: as_vector(name, value, len(vectors[name])) for name, value in arrays.items()}
        lb = new.get("lb", -vectors["lb"] if "lb" in vectors else None)
        check_bounds(lb, new.get("ub", vectors.get("ub")))
        for name, vector in new.items():
            vectors[name][...] = -vector if name == "lb" else vector

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Workspace, polish=self._polish, **self._options), (self.qp, self._backend)

    def __repr__(self) -> str:
        return f"Workspace({self.qp!r}, backend={self._backend!r})"


@kernel
def _fits(new: Floats, old: Floats) -> bool:
    """Whether `new` is finite and as long as `old`."""
    for value in new:
        if not math.isfinite(value):
            return False
    return len(new) == len(old)


def _remaining(indices: Any, count: int) -> Array:
    """A mask of the rows that `numpy.delete` would leave."""
    remaining = np.zeros(count, bool)
    try:
        remaining[np.delete(np.arange(count), indices)] = True
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"indices must pick from the {count} rows of G: {error}") from None
    return remaining
