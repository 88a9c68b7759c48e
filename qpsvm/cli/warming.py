"""Compiling every kernel ahead of time, by solving a small problem of each kind.

Kernels in one job share their callees, which a process compiles only once.
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import qpsvm
from qpsvm.arrays import Floats
from qpsvm.compiled.cache import writable_folder
from qpsvm.errors import NotSeparableError
from qpsvm.threads import thread_count


def compile_all() -> Path:
    """Fill the cache on all cores, and return its folder. Raises OSError if none is writable."""
    folder = writable_folder()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(thread_count(), len(JOBS)), context) as pool:
        for job in [pool.submit(job) for job in JOBS]:
            job.result()
    return folder


def _table(count: int, width: int, noise: float = 0.0) -> tuple[Floats, Floats]:
    X = np.random.default_rng(0).standard_normal((count, width + 1))
    return X[:, 1:].copy(), np.sign(X[:, 1] + noise * X[:, 0])


def _dense_programs() -> None:
    X = _table(20, 6)[0]
    P, q, G, h = X.T @ X, X[0], X[1:], np.ones(19)
    qpsvm.solve_qp(P, q, G, h)
    qpsvm.solve_qp_batch(P, X[:2], G, h).vjp(X[:2])
    workspace = qpsvm.Workspace(qpsvm.QP(P, q, G, h))
    for change in {}, {"P": 2 * P}, {"h": h * np.inf}:
        workspace.update(**change)
        workspace.solve()
    for _ in range(3):
        workspace.add_rows(q, -1.0)
        workspace.solve()
    workspace.remove_rows([0])
    qpsvm.vjp(workspace.qp, workspace.solve(), q)


def _other_programs() -> None:
    X = _table(300, 260)[0]
    qpsvm.solve_ls(X[:20, :6], X[:20, 7], lb=0)
    for backend in "auto", "piqp", "active_set":
        qpsvm.solve_qp(X.T @ X, X[0], X[:9], X[:9, 0], lb=-1, ub=1, backend=backend)
        qpsvm.solve_qp(None, X[0, :3], X[:9, :3], np.ones(9), backend=backend)
        qpsvm.solve_qp([[1, 1], [1, 1 + 1e-15]], [1, -1], backend=backend)


def _sparse_programs() -> None:
    steps = sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(999, 1000))
    ones = np.ones(1000)
    for P in sparse.eye_array(1000), steps.T @ steps:
        workspace = qpsvm.Workspace(qpsvm.QP(P, ones, steps, ones[1:], lb=0 * ones, ub=ones))
        for change in {}, {"q": -ones}, {"P": 2 * P}, {"h": -ones[1:]}:
            workspace.update(**change)
            workspace.solve()
    for backend in "osqp", "clarabel":
        qpsvm.solve_qp(P, ones, steps, ones[1:], lb=0, ub=1, backend=backend, polish=False)
        qpsvm.solve_qp(np.eye(2), ones[:2], backend=backend)


def _linear_margins() -> None:
    X, y = _table(30, 3)
    for labels in y, y.astype(np.int64):
        qpsvm.solve(X, labels, C=1)
    qpsvm.solve_batch(X[None], y[None])
    for count, width, noise in (40_000, 3, 0.0), (40_000, 3, 1.0), (300, 200, 0.0), (100, 400, 0.0):
        X, y = _table(count, width, noise)
        for rows in _forms(X):
            for C in None, 1.0:
                with suppress(NotSeparableError):
                    qpsvm.solve(rows, y, C=C, progress=_ignore).predict(rows)


def _classifiers() -> None:
    for count in 90, 3200:
        X, y = _table(count, 9, 1.0)
        for kernel in None, "rbf", qpsvm.Polynomial(2):
            for loss in "hinge", "squared_hinge":
                options: Any = {"C": 0.1, "kernel": kernel, "loss": loss}
                qpsvm.solve_multiclass(X, y + (X[:, 1] > 2), **options).predict(X[:5])
                qpsvm.solve(X[:90], y[:90], **options, progress=_ignore)
    qpsvm.solve(X[:90, :2], y[:90], kernel=qpsvm.Polynomial(2), C=1)
    qpsvm.solve(X[:200, :2], y[:200], "piqp", kernel=qpsvm.RBF(1e-3), C=1)
    qpsvm.solve(X[:90] @ X[:90].T, y[:90], C=1, kernel="precomputed")
    rows = sparse.random_array((400, 3000), density=0.01, format="csr", rng=0)
    for kind in np.int32, np.int64:
        rows.indices, rows.indptr = rows.indices.astype(kind), rows.indptr.astype(kind)
        for loss in "hinge", "squared_hinge":
            qpsvm.solve(rows, y[:400], C=1, loss=loss)


def _forms(X: Floats) -> list[Any]:
    return [np.array(X, kind, order=order) for kind in ("f8", "f4") for order in ("C", "F")]


def _ignore(progress: object) -> None:
    """A listener keeps a small problem off the routes for small ones."""


# The longest come first.
JOBS: list[Callable[[], None]] = [
    _dense_programs,
    _linear_margins,
    _classifiers,
    _sparse_programs,
    _other_programs,
]
