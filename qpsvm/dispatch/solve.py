"""Solving one QP."""

from collections.abc import Mapping
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from qpsvm.activeset.bounds import solve_by_blocks
from qpsvm.activeset.reduction.solver import solve_once
from qpsvm.activeset.reduction.whitened import require_room
from qpsvm.arrays import Matrix
from qpsvm.backends.protocol import Backend
from qpsvm.blocked.panels import OutOfTime
from qpsvm.dispatch.direct import densified, made_plain, plain_arrays, solve_directly
from qpsvm.dispatch.plan import OWN, plan, suits_blocks
from qpsvm.dispatch.routing import check_backend, follow
from qpsvm.dispatch.warm_start import as_start
from qpsvm.qp.curvature import check_semidefinite
from qpsvm.qp.problem import trusted_qp, validated
from qpsvm.qp.settings import Settings, checked_settings
from qpsvm.qp.solution import Solution
from qpsvm.qp.stack import Stack

_QUICKLY_READ = 1_000_000
_DEFAULTS = Settings()
_TOL, _ATOL = _DEFAULTS[:2]


def solve_qp(
    P: Matrix | None,
    q: Any,
    G: Matrix | None = None,
    h: Any = None,
    A: Matrix | None = None,
    b: Any = None,
    lb: Any = None,
    ub: Any = None,
    *,
    backend: str | Backend = "auto",
    tol: float = _TOL,
    atol: float = _ATOL,
    polish: bool = True,
    warm_start: Any = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    backend_options: Mapping[str, Any] | None = None,
) -> Solution:
    """Minimise ½xᵀPx + qᵀx subject to Gx ≤ h, Ax = b and lb ≤ x ≤ ub.

    Parameters
    ----------
    P, q, G, h, A, b, lb, ub : arrays or sparse matrices
        As for `QP`.
    backend : str or Backend
        "auto" picks by size and sparsity, and tries another backend if the first cannot decide.
    tol, atol : float
        For `optimal`, each residual and the gap is at most atol + tol × the size of its terms.
    polish : bool
        Whether the active-set solver finishes another backend's answer.
    warm_start : Solution or (n,) array, optional
    max_iter : int, optional
        In the backend's own unit.
    time_limit : float, optional
        In seconds.
    backend_options : dict, optional
        The named backend's own settings.

    Returns
    -------
    Solution
        Every outcome is a status. Only invalid input raises, with `InputError`.
    """
    began = perf_counter()
    settings = _DEFAULTS
    limited = max_iter is not None or time_limit is not None
    if limited or tol is not _TOL or atol is not _ATOL or backend_options is not None:
        settings = checked_settings(tol, atol, max_iter, time_limit, backend_options)
    is_own = (backend == "auto" or backend == OWN) and not backend_options
    plain = plain_arrays(P, q, G, h, A, b, lb, ub) if is_own else None
    if is_own and not plain and type(P) is not np.ndarray:
        plain = densified(P, q, G, h, A, b, lb, ub)
    if plain and (solution := solve_directly(plain, settings, warm_start, began)):
        return solution
    check_backend(backend, settings)
    if getattr(P, "size", 0) + getattr(G, "size", 0) + getattr(A, "size", 0) > _QUICKLY_READ:
        _refuse_early(P, (G, A), (lb, ub), backend)
    arrays = {"P": P, "q": q, "G": G, "h": h, "A": A, "b": b, "lb": lb, "ub": ub}
    qp = trusted_qp(**validated(arrays, {}))
    chosen = plan(qp, backend, polish)
    plain = made_plain(qp) if chosen.is_own and not plain else None
    if plain and (solution := solve_directly(plain, settings, warm_start, began)):
        return solution
    stack = Stack.of(qp, chosen.dense)
    start, own = as_start(stack, warm_start), None
    if chosen.is_own and start is None and suits_blocks(stack.layout, stack.count, settings):
        with suppress(OutOfTime, np.linalg.LinAlgError):
            stack.convex = check_semidefinite(qp.P, "P", settings.deadline)
            if own := solve_by_blocks(stack, settings):
                info = OWN, own.status, own.iterations, 0, perf_counter() - began, 0.0, "blocks"
                return Solution(own, stack.layout, info)
    if chosen.is_own:
        own = solve_once(stack, settings, start, check_P=stack.convex is None)
    return follow(chosen, stack, settings, start, own, began, check_P=own is None)


def _refuse_early(P: Any, matrices: tuple[Any, ...], bounds: tuple[Any, ...], backend: Any) -> None:
    """Refuse a dense solve that cannot fit before reading it, which can take seconds."""
    given = [matrix for matrix in (P, *matrices) if len(getattr(matrix, "shape", ())) == 2]
    dense = backend == "auto" and all(isinstance(matrix, np.ndarray) for matrix in given)
    if given and given[0] is P and (dense or backend == OWN):
        n, *rows = (matrix.shape[0] for matrix in given)
        require_room(n, sum(rows) + n * sum(bound is not None for bound in bounds))
