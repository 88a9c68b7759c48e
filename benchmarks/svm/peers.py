"""Other solvers, each from (X, y) to a classifier, set up to be fast and within 1e-5.

Whatever point a peer returns is judged, whatever its status says.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import clarabel
import cvxpy
import daqp
import numpy as np
import osqp
import piqp
import quadprog
from scipy import sparse
from sklearn import config_context, svm

from qpsvm.arrays import Floats, Matrix
from qpsvm.measure import Answer

HUGE_C = 1e10
_MANY = 10**8
# A peer whose matrices would hold more is left out.
_MOST_NUMBERS = 5e8
_DAQP_EQUALITY, _DAQP_SOFT, _DAQP_INFINITY = 5, 8, 1e30


def _dense(X: Matrix) -> Floats:
    return X.toarray() if sparse.issparse(X) else X


def _signed_rows(X: Matrix, y: Floats) -> Floats:
    """[y⊙X, y]."""
    rows = np.empty((*y.shape, X.shape[-1] + 1))
    np.multiply(_dense(X), y[..., None], out=rows[..., :-1])
    rows[..., -1] = y
    return rows


def _hessian(d: int, intercept: float) -> Floats:
    H = np.eye(d + 1)
    H[d, d] = intercept
    return H


def _sparse_form(X: Matrix, y: Floats, C: float | None) -> tuple[Matrix, Floats, Matrix]:
    """P, q and A for A(w, b, ξ) ≥ 1."""
    n, d = X.shape
    if sparse.issparse(X):
        parts = [sparse.csc_matrix(sparse.diags(y) @ X), sparse.csc_matrix(y[:, None])]
    else:
        parts = [sparse.csc_matrix(_signed_rows(X, y))]
    q = np.zeros(d + 1)
    if C is not None:
        parts.append(sparse.identity(n, format="csc"))
        q = np.append(q, np.full(n, C))
    P = sparse.csc_matrix(
        (np.ones(d), np.arange(d), np.arange(len(q) + 1).clip(max=d)), (len(q),) * 2
    )
    return P, q, sparse.hstack(parts, "csc") if len(parts) > 1 else parts[0]


def _with_slack_rows(A: Matrix, d: int) -> tuple[Matrix, Floats]:
    """A and its lower bounds, with rows for ξ ≥ 0 if there is a ξ."""
    n, slacks = A.shape[0], A.shape[1] - d - 1
    if slacks:
        A = sparse.vstack([A, sparse.eye(slacks, A.shape[1], d + 1, format="csc")], "csc")
    return A, np.append(np.ones(n), np.zeros(slacks))


def _answer(x: Any, d: int) -> Answer:
    return Answer(np.array(x[:d]), x[d])


def daqp_primal(X: Matrix, y: Floats, C: None) -> Answer:
    """DAQP's own proximal iterations deal with the free intercept."""
    n, d = X.shape
    bounds = np.full(n, _DAQP_INFINITY), np.ones(n)
    x = daqp.solve(_hessian(d, 0.0), np.zeros(d + 1), _signed_rows(X, y), *bounds, iter_limit=_MANY)
    return Answer(x[0][:d], x[0][d])


def daqp_dual(X: Matrix, y: Floats, C: None) -> Answer:
    """The dual, on a Gram matrix of unit size, because DAQP's tolerances are absolute."""
    n = len(y)
    Q = _dense(X @ X.T)
    scale = Q.trace() / n
    # The 1 adds yyᵀ, which is zero on yᵀα = 0 and helps Q to be definite.
    Q = (Q / scale + 1) * np.outer(y, y)
    sense = np.append(np.zeros(n, np.intc), np.intc(_DAQP_EQUALITY))
    upper = np.append(np.full(n, _DAQP_INFINITY), 0.0)
    alpha, _, _, info = daqp.solve(
        Q, -np.ones(n), y[None], upper, np.zeros(n + 1), sense, iter_limit=_MANY
    )
    return Answer(X.T @ (alpha * y / scale), info["lam"][n])


def daqp_soft(X: Matrix, y: Floats, C: float) -> Answer:
    """Soft rows with the linear weight C, and a quadratic weight too small to matter."""
    n, d = X.shape
    model = daqp.Model()
    model.settings = {"iter_limit": _MANY}
    bounds = np.full(n, _DAQP_INFINITY), np.ones(n), np.full(n, _DAQP_SOFT, np.intc)
    model.setup(_hessian(d, 0.0), np.zeros(d + 1), _signed_rows(X, y), *bounds)
    model.soft_weights(rho_l=np.full(n, 1e4 / C), w_l=np.full(n, C))
    return _answer(model.solve()[0], d)


def quadprog_primal(X: Matrix, y: Floats, C: None) -> Answer:
    """1e-9 on the intercept, passed as the inverse Cholesky factor to save factoring it."""
    n, d = X.shape
    factor, rows = _hessian(d, 1e-9**-0.5), _signed_rows(X, y)
    return _answer(quadprog.solve_qp(factor, np.zeros(d + 1), rows.T, np.ones(n), 0, True)[0], d)


def piqp_dense(X: Matrix, y: Floats, C: None) -> Answer:
    n, d = X.shape
    solver = piqp.DenseSolver()
    solver.setup(_hessian(d, 0.0).T, np.zeros(d + 1), G=_signed_rows(X, y), h_l=np.ones(n))
    return _piqp_answer(solver, d)


def piqp_sparse(X: Matrix, y: Floats, C: float | None) -> Answer:
    n, d = X.shape
    P, q, A = _sparse_form(X, y, C)
    solver = piqp.SparseSolver()
    solver.setup(P, q, G=A, h_l=np.ones(n), x_l=np.where(np.arange(len(q)) > d, 0.0, -np.inf))
    return _piqp_answer(solver, d)


def _piqp_answer(solver: Any, d: int) -> Answer:
    solver.settings.eps_abs = 1e-6
    # An absolute gap would stop at once on a wide margin, whose objective is tiny.
    solver.settings.eps_duality_gap_abs, solver.settings.eps_duality_gap_rel = 1e-16, 1e-6
    solver.solve()
    return _answer(solver.result.x, d)


def osqp_direct(X: Matrix, y: Floats, C: float | None) -> Answer:
    P, q, A = _sparse_form(X, y, C)
    A, lower = _with_slack_rows(A, X.shape[1])
    solver = osqp.OSQP()
    accuracy = {"eps_abs": 1e-6, "eps_rel": 1e-6, "eps_prim_inf": 1e-10, "polishing": True}
    solver.setup(P, q, A, lower, None, verbose=False, max_iter=_MANY, **accuracy)
    return _answer(solver.solve(raise_error=False).x, X.shape[1])


def clarabel_direct(X: Matrix, y: Floats, C: float | None) -> Answer:
    P, q, A = _sparse_form(X, y, C)
    A, lower = _with_slack_rows(A, X.shape[1])
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    cones = [clarabel.NonnegativeConeT(len(lower))]
    return _answer(clarabel.DefaultSolver(P, q, -A, -lower, cones, settings).solve().x, X.shape[1])


def fit_svc(X: Matrix, y: Floats, C: float | None, **options: Any) -> Any:
    """A fitted SVC, with room to cache its kernel and without checks for NaN."""
    # About the loosest tolerances that leave a margin, or an objective, within 1e-5.
    options.setdefault("tol", 3e-6 if C is None else 5e-5)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return svm.SVC(C=C or HUGE_C, cache_size=2000, **options).fit(X, y)


def svc_linear(X: Matrix, y: Floats, C: float | None) -> Answer:
    model = fit_svc(X, y, C, kernel="linear")
    return Answer(_dense(model.coef_).ravel(), model.intercept_[0])


def linear_svc(X: Matrix, y: Floats, C: float) -> Answer:
    """At its default tolerance, and with its penalised intercept, so only its time counts."""
    with warnings.catch_warnings(action="ignore"):
        model = svm.LinearSVC(C=C, loss="hinge").fit(X, y)
    return Answer(model.coef_[0], model.intercept_[0])


def svc_gram(X: Matrix, y: Floats, C: float | None) -> Answer:
    # BLAS multiplies a few hundred columns, zeros and all, faster than a sparse product does.
    rows = _dense(X) if X.shape[1] <= 1000 else X
    model = fit_svc(_dense(rows @ rows.T), y, C, kernel="precomputed")
    return Answer(X[model.support_].T @ model.dual_coef_[0], model.intercept_[0])


def _densified(solve: Callable[..., Answer], X: Matrix, *problem: Any, **options: Any) -> Answer:
    return solve(_dense(X), *problem, **options)


def cvxpy_direct(X: Matrix, y: Floats, C: float | None) -> Answer:
    w, b = cvxpy.Variable(X.shape[1]), cvxpy.Variable()
    scores, size = cvxpy.multiply(y, X @ w + b), cvxpy.sum_squares(w) / 2
    if C is None:
        problem = cvxpy.Problem(cvxpy.Minimize(size), [scores >= 1])
    else:
        problem = cvxpy.Problem(cvxpy.Minimize(size + C * cvxpy.sum(cvxpy.pos(1 - scores))))
    problem.solve(solver="CLARABEL")
    return Answer(w.value, float(b.value))


# Each backend's library, and how it is called directly. Ours has none, and meets Clarabel.
LIBRARIES = {
    "active_set": ("Clarabel", clarabel_direct),
    "clarabel": ("Clarabel", clarabel_direct),
    "osqp": ("OSQP", osqp_direct),
    "cvxpy": ("CVXPY", cvxpy_direct),
}


def contenders(X: Matrix, C: float | None) -> dict[str, Callable[..., Answer]]:
    """The peers whose matrices are affordable, with the likely winners first."""
    (n, d), is_sparse = X.shape, sparse.issparse(X)
    primal, gram, copy = 3 * d * (n + d), 3 * n * n, 20 * (X.nnz if is_sparse else n * d)
    general = [("PIQP sparse", piqp_sparse, copy), ("Clarabel", clarabel_direct, copy)]
    svc = [("SVC", svc_linear, 0), ("SVC gram", svc_gram, gram)]
    if is_sparse and d <= 1000:  # libsvm is often faster on a dense copy of narrow sparse data.
        svc.append(("SVC dense", partial(_densified, svc_linear), n * d))
    dense = [("DAQP", daqp_primal, primal), ("quadprog", quadprog_primal, primal)]
    dense += [("PIQP dense", piqp_dense, primal)]
    if C is not None:
        listed = [general[0], ("DAQP soft", daqp_soft, primal + gram // 6), *svc, general[1]]
    elif n > 2 * d:
        listed = [*dense, *general, *svc]
    else:
        listed = [*svc[::-1], ("DAQP dual", daqp_dual, 2 * gram), *dense, *general]
    return {name: solve for name, solve, numbers in listed if numbers <= _MOST_NUMBERS}
