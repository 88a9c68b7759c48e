"""The public entry points for one maximum-margin problem."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from qpsvm.errors import ConvergenceError, InputError, NotSeparableError
from qpsvm.memory import require_memory
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings, checked_settings
from qpsvm.svm.assembly import Problem
from qpsvm.svm.data.inputs import check_finite, read_flag, read_rows, read_weights
from qpsvm.svm.data.labels import encode, read_labels
from qpsvm.svm.data.large import is_beyond_memory, is_dask_array, refuse_out_of_memory
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.direct import Suspects, solve_directly
from qpsvm.svm.fitted.hyperplane import dense
from qpsvm.svm.fitted.kernels import read_kernel
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.record import HINGE, Facts
from qpsvm.svm.fitting import fit
from qpsvm.svm.large.passes import solve_beyond_memory
from qpsvm.svm.large.rounds import Aim
from qpsvm.svm.many.single import solve_by_columns
from qpsvm.svm.options import (
    read_backend,
    read_budget,
    read_cost,
    read_costs,
    read_loss,
    read_warm_start,
)
from qpsvm.svm.plan import COLUMNS, DIRECT, WORKING_SET, Plan, plan, squared_routes
from qpsvm.svm.progress import ProgressOption
from qpsvm.svm.proof.witness import find_witness
from qpsvm.svm.solving.compile import standard_form
from qpsvm.svm.squared import fit_squared
from qpsvm.tuning import KERNEL_BYTES

if TYPE_CHECKING:
    from qpsvm.backends.protocol import Backend

_TOL, _CACHE_SIZE = 1e-8, round(KERNEL_BYTES / 1e6)
_DEFAULT_SETTINGS = Settings(_TOL)


def solve(
    X: Any,
    y: Any,
    backend: "str | Backend" = "auto",
    *,
    C: float | None = None,
    loss: str = HINGE,
    kernel: Any = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = _TOL,
    polish: bool = True,
    warm_start: Model | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: ProgressOption = None,
    backend_options: Mapping[str, Any] | None = None,
    cache_size: float = _CACHE_SIZE,
) -> Model:
    """Find the maximum-margin classifier, with a certificate that it is optimal.

    Parameters
    ----------
    X : (n, d) array, list, frame, sparse matrix, memory map or Dask array
    y : (n,) or (n, 1) labels
        Any two values. The larger is the positive class.
    backend : str or Backend
        "auto" (which is "active_set"), another of `available_backends()`, or an object.
    C : float, optional
        The cost of a unit of hinge slack. None or infinity is the hard margin.
    loss : "hinge" or "squared_hinge"
        Whether that cost is for the slack or for its square.
    kernel : RBF, Polynomial, callable or str, optional
        "linear", "precomputed", or "rbf" and "poly" with the defaults of scikit-learn's `SVC`.
    fit_intercept : bool
        False puts the hyperplane through the origin.
    sample_weight : (n,) array, optional
        Multiplies each row's C. A row of weight 0 is left out, of the hard margin too.
    tol : float
        The relative gap and the violation that the certificate must show.
    polish : bool
        Whether the active-set solver finishes an external backend's answer.
    warm_start : Model, optional
        An earlier model on the same features. It changes the time, never the answer.
    max_iter, time_limit : optional
        Limits on the backend's iterations in all, and on seconds.
    progress : bool or callable, optional
        By default a long solve shows progress on a terminal. A callable is given each `Progress`.
    backend_options : dict, optional
        The external backend's own settings.
    cache_size : float
        The megabytes that kernel values may take.

    Raises
    ------
    NotSeparableError
        With rows that prove that there is no hard margin.
    ConvergenceError
        At a limit, or when float64 can prove neither outcome.
    InputError
    """
    settings = _DEFAULT_SETTINGS
    if not (tol is _TOL and max_iter is None and time_limit is None and backend_options is None):
        settings = checked_settings(tol, 0.0, max_iter, time_limit, backend_options)
    intercept = fit_intercept is True or read_flag("fit_intercept", fit_intercept)
    C, loss = C if C is None else read_cost(C), loss if loss is HINGE else read_loss(loss)
    kernel = None if type(kernel) is str and kernel == "linear" else kernel
    if type(X) is not np.ndarray and is_beyond_memory(X):
        refuse_out_of_memory(X, kernel=kernel)
        solver, known_rows = read_backend(backend, polish, settings), int(np.nan_to_num(X.shape[0]))
        facts: Facts = np.empty(0), None, (known_rows, X.shape[-1]), None
        warm = None if warm_start is None else read_warm_start(warm_start, facts, None)
        if C is not None:
            aim = Aim(C, loss, intercept, settings)
            return solve_beyond_memory(X, y, sample_weight, aim, solver, progress)
        refuse_out_of_memory(X, **{"sample_weight without C": sample_weight})
        if is_dask_array(X):
            from qpsvm.svm.large.dask_source import DaskSource

            lazy = DaskSource(X, y)
            problem = Problem(lazy, intercept, None, lazy.is_sparse)
            return fit(problem, Plan(WORKING_SET), solver, settings, warm, progress)
    rows, names = read_rows(X)
    classes, signs = encode(read_labels(y, rows.shape[0]))
    signs, costs = read_costs(classes, signs, C, sample_weight)
    if kernel is not None:
        kernel = read_kernel(
            kernel, rows, None if sample_weight is None else read_weights(sample_weight, len(signs))
        )
    budget = KERNEL_BYTES if cache_size is _CACHE_SIZE else read_budget(cache_size)
    is_squared = C is not None and loss != HINGE
    facts, found = (classes, names, rows.shape, C), None
    warm = None if warm_start is None else read_warm_start(warm_start, facts, kernel)
    # Only the working-set loop reports progress, and checks that option and the backend's.
    plain = (progress is None or progress is False) and polish is True and backend_options is None
    chosen = plan(rows, C, kernel, backend, time_limit if plain else 0.0)
    if chosen.route is DIRECT and not is_squared:
        found = solve_directly(dense(rows), signs, costs, intercept, facts, warm, settings)
        if type(found) is Model:
            return found
    source = ArraySource(rows, classes, signs)
    problem = Problem(
        source,
        intercept,
        names,
        sparse.issparse(rows),
        kernel,
        C,
        costs,
        True,
        budget,
        loss if is_squared else HINGE,
    )
    if is_squared:
        solver, routes = (
            read_backend(backend, polish, settings),
            squared_routes(rows, kernel, backend),
        )
        return fit_squared(problem, routes, solver, settings, warm, progress)
    if chosen.first is COLUMNS and (model := solve_by_columns(problem, settings)):
        return model
    if isinstance(found, Suspects) and (
        verdict := find_witness(problem.space(False), *found, settings)
    ):
        raise verdict
    return fit(problem, chosen, read_backend(backend, polish, settings), settings, warm, progress)


def is_separable(X: Any, y: Any, **options: Any) -> bool:
    """Whether a hyperplane separates the classes. Either answer is proved.

    Takes the options of `solve` except C, and raises ConvergenceError if it can prove neither.
    """
    if "C" in options:
        raise InputError("is_separable takes no C: a soft margin exists for any data")
    try:
        solve(X, y, **options)
    except NotSeparableError:
        return False
    except ConvergenceError as error:
        # Any separator is a proof, even one that is not the widest.
        if error.partial is None or not error.partial.certificate.margin_lower > 0:
            raise
    return True


def compile_qp(
    X: Any,
    y: Any,
    *,
    C: float | None = None,
    loss: str = HINGE,
    fit_intercept: bool = True,
    sample_weight: Any = None,
) -> QP:
    """The SVM as a standard QP in (w, b), unscaled, for any solver.

    P = diag(I, 0), q = 0, G = −[y⊙X, y] and h = −1. With C the variables are (w, b, ξ), G gains −I,
    q gains C × weight and ξ ≥ 0. For the squared hinge P gains 2C × weight instead, and ξ is free.
    Without an intercept there is no b. Rows of weight 0 are left out.
    P and G are sparse if X is, or if dense ones would be far larger than X.
    """
    refuse_out_of_memory(X, compile_qp=True)
    rows, _ = read_rows(X)
    classes, signs = encode(read_labels(y, rows.shape[0]))
    signs, costs = read_costs(classes, signs, read_cost(C), sample_weight)
    if not sparse.issparse(rows):
        require_memory(32 * rows.size, "the QP", "call solve, which never forms it")
    check_finite(rows)
    kept = signs != 0
    return standard_form(
        rows[kept] * (1.0 * signs[kept])[:, None],
        signs[kept] if read_flag("fit_intercept", fit_intercept) else None,
        None if costs is None else costs[kept],
        read_loss(loss) != HINGE,
    )
