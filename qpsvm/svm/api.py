"""The public entry points for one maximum-margin problem."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Matrix, Signs
from qpsvm.errors import ConvergenceError, InputError, NotSeparableError
from qpsvm.memory import require_memory
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings, checked_settings
from qpsvm.qp.status import Status
from qpsvm.svm.compile import standard_form
from qpsvm.svm.direct import is_small, solve_directly
from qpsvm.svm.external import ExternalSolver
from qpsvm.svm.hard_margin import HardMargin
from qpsvm.svm.hyperplane import dense
from qpsvm.svm.inputs import FeatureNames, check_finite, read_rows, read_weights
from qpsvm.svm.kernel_space import UNPOOLED, KernelSpace
from qpsvm.svm.kernels import Kernel, Precomputed, read_kernel
from qpsvm.svm.labels import encode, read_labels
from qpsvm.svm.large import is_dask_array, refuse_out_of_memory
from qpsvm.svm.linear_space import LinearSpace
from qpsvm.svm.meter import PassTimedOut
from qpsvm.svm.model import Info, Model
from qpsvm.svm.progress import ProgressOption, Reporter
from qpsvm.svm.soft_margin import SoftMargin
from qpsvm.svm.solvers import ActiveSetSolver
from qpsvm.svm.source import ArraySource, Source
from qpsvm.svm.survey import Guess, Judged
from qpsvm.svm.witness import Space
from qpsvm.svm.working_set import Margin, Solver, WorkingSetLoop

if TYPE_CHECKING:
    from qpsvm.backends.protocol import Backend


def solve(
    X: Any,
    y: Any,
    backend: "str | Backend" = "auto",
    *,
    C: float | None = None,
    kernel: Kernel | str | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-8,
    polish: bool = True,
    warm_start: Model | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: ProgressOption = None,
    backend_options: Mapping[str, Any] | None = None,
) -> Model:
    """Find the maximum-margin classifier, with a certificate that it is optimal.

    Parameters
    ----------
    X : (n, d) array, list, frame, sparse matrix, memory map or Dask array
    y : (n,) or (n, 1) labels
        Any two values. The larger is the positive class.
    backend : str or Backend
        "auto" (which is "active_set"), "osqp", "clarabel", "cvxpy", a registered name or an object.
    C : float, optional
        The cost of a unit of hinge slack. None or infinity is the hard margin.
    kernel : RBF, Polynomial, callable or "precomputed", optional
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

    Raises
    ------
    NotSeparableError
        With rows that prove that there is no hard margin.
    ConvergenceError
        At a limit, or when float64 can prove neither outcome.
    InputError
    """
    settings = checked_settings(tol, 0.0, max_iter, time_limit, backend_options)
    intercept, polish = _flag("fit_intercept", fit_intercept), _flag("polish", polish)
    external = _external_solver(backend, polish, settings)
    C = None if C is None else _read_cost(C)
    function = None if kernel is None else read_kernel(kernel)
    if type(X) is not np.ndarray:
        refuse_out_of_memory(X, C=C, kernel=kernel, sample_weight=sample_weight)
        if is_dask_array(X):
            from qpsvm.svm.dask_source import DaskSource

            lazy, solver = DaskSource(X, y), external or ActiveSetSolver()
            hard = HardMargin(lazy, intercept, solver.accuracy(settings.tol))
            linear = LinearSpace(lazy, intercept, False, False, solver.external)
            return _run(linear, hard, solver, settings, warm_start, progress, None, None)
    rows, names = read_rows(X)
    classes, signs = encode(read_labels(y, rows.shape[0]))
    plain = C is kernel is sample_weight is warm_start is external is None
    quiet = progress is None or progress is False
    if plain and quiet and type(rows) is np.ndarray and is_small(*rows.shape):
        model = solve_directly(dense(rows), classes, signs, names, intercept, settings)
        if model is not None:
            return model
    signs, costs = _weighted(classes, signs, C, sample_weight)
    source = ArraySource(rows, classes, signs)
    solver = external or ActiveSetSolver()
    accuracy = solver.accuracy(settings.tol)
    margin: Margin = (
        HardMargin(source, intercept, accuracy)
        if costs is None
        else SoftMargin(source, intercept, accuracy, costs, 0 if function is None else UNPOOLED)
    )
    space: Space = LinearSpace(
        source, intercept, sparse.issparse(rows), C is not None, solver.external
    )
    if function is not None:
        _check_square(function, rows)
        space = KernelSpace(source, intercept, function, solver.external)
    return _run(space, margin, solver, settings, warm_start, progress, names, C)


def _run(
    space: Space,
    margin: Margin,
    solver: Solver,
    settings: Settings,
    warm_start: Any,
    progress: ProgressOption,
    names: FeatureNames,
    C: float | None,
) -> Model:
    """Run the working-set loop, and return its certified model or raise."""
    source, kernel = space.source, space.kernel if isinstance(space, KernelSpace) else None
    source.meter.deadline = settings.deadline
    with np.errstate(all="ignore"), Reporter(progress, source) as reporter:
        loop = WorkingSetLoop(space, margin, solver, settings, reporter.report)
        try:
            status, best = loop.run(_warm_guess(warm_start, source, names, kernel))
            if status != Status.optimal:
                source.check_finite()
        except PassTimedOut:
            status, best = Status.time_limit, loop.best
    model = None if best is None else _model(best, source, names, C, solver)
    if status != Status.optimal or model is None:
        raise ConvergenceError(_explain(status, model, solver, settings), model)
    return model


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
    X: Any, y: Any, *, C: float | None = None, fit_intercept: bool = True, sample_weight: Any = None
) -> QP:
    """The SVM as a standard QP in (w, b), unscaled, for any solver.

    P = diag(I, 0), q = 0, G = −[y⊙X, y] and h = −1. With C the variables are (w, b, ξ), G gains −I,
    q gains C × weight and ξ ≥ 0. Without an intercept there is no b. Rows of weight 0 are left out.
    P and G are sparse if X is, or if dense ones would be far larger than X.
    """
    refuse_out_of_memory(X, compile_qp=True)
    rows, _ = read_rows(X)
    classes, signs = encode(read_labels(y, rows.shape[0]))
    signs, costs = _weighted(classes, signs, None if C is None else _read_cost(C), sample_weight)
    if not sparse.issparse(rows):
        require_memory(32 * rows.size, "the QP", "call solve, which never forms it")
    check_finite(rows)
    kept = signs != 0
    return standard_form(
        rows[kept] * (1.0 * signs[kept])[:, None],
        signs[kept] if _flag("fit_intercept", fit_intercept) else None,
        None if costs is None else costs[kept],
    )


def _flag(name: str, value: Any) -> bool:
    if value is not True and value is not False and not isinstance(value, np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _external_solver(backend: Any, polish: bool, settings: Settings) -> ExternalSolver | None:
    if isinstance(backend, str) and backend in ("auto", "active_set"):
        if settings.options:
            raise InputError(
                f"unknown option {next(iter(settings.options))!r}: the active_set backend has none"
            )
        return None
    from qpsvm.backends.registry import resolve_backend

    return ExternalSolver(*resolve_backend(backend), polish)


def _read_cost(C: Any) -> float | None:
    if not isinstance(C, Real) or not float(C) > 0:
        raise InputError(f"C must be a positive number, or None for the hard margin, not {C!r}")
    return float(C) if float(C) < math.inf else None


def _weighted(
    classes: Array, signs: Signs, C: float | None, sample_weight: Any
) -> tuple[Signs, Floats | None]:
    """The signs, with 0 for rows of no weight, and each row's cost for a soft margin."""
    if sample_weight is None:
        return signs, None if C is None else np.full(len(signs), C)
    weights = read_weights(sample_weight, len(signs))
    costs = None if C is None else C * weights
    signs = signs * ((weights if costs is None else costs) > 0)
    for label, sign in zip(classes.tolist(), (-1, 1), strict=True):
        if sign not in signs:
            raise InputError(
                f"the class {label!r} has no weight: sample_weight is zero throughout it"
            )
    return signs, costs


def _check_square(kernel: Kernel, rows: Matrix) -> None:
    if isinstance(kernel, Precomputed) and rows.shape[0] != rows.shape[1]:
        raise InputError(f"a precomputed kernel matrix must be square, not {rows.shape}")


def _warm_guess(
    model: Any, source: Source, names: FeatureNames, kernel: Kernel | None
) -> Guess | None:
    if model is None:
        return None
    if not isinstance(model, Model):
        raise InputError(f"warm_start must be a Model, not {type(model).__name__}")
    if (model.kernel is None) != (kernel is None) or isinstance(
        model.kernel, Precomputed
    ) != isinstance(kernel, Precomputed):
        raise InputError(
            "warm_start and this solve must both be linear, or use the same kind of kernel"
        )
    if not isinstance(kernel, Precomputed) or source.shape[1] < model.shape[1]:
        model.check_features(source.shape[1], names, "for this warm_start, X")
    present = model.support < source.shape[0]
    free = min(len(model.support), len(model.on_margin))
    return Guess(model.separator, model.support[present], model.support_alpha[present], free)


def _model(
    judged: Judged, source: Source, names: FeatureNames, C: float | None, solver: Solver
) -> Model:
    slack = np.zeros(0) if judged.slack is None else judged.slack
    inside = np.flatnonzero(slack)
    separator, support, alpha, _ = judged.guess
    info = Info(solver.name, **vars(solver.tally))
    return Model(
        separator, source.classes, names, source.shape, C, support, alpha, judged.on_margin,
        inside, slack[inside], judged.objective, judged.certificate, info,
    )  # fmt: skip


def _explain(status: Status, model: Model | None, solver: Solver, settings: Settings) -> str:
    if status == Status.iteration_limit and settings.max_iter is not None:
        cause = f"{solver.name} reached max_iter={settings.max_iter}; raise it"
    elif status == Status.time_limit:
        cause = f"{solver.name} reached the time_limit; raise it"
    elif isinstance(solver, ExternalSolver) and not solver.polish:
        said = solver.tally.backend_status
        cause = f"{solver.name} said {said!r}, but its answer fails the certificate at tol={settings.tol:g}; use polish=True or a larger tol"
    else:
        cause = "float64 can prove neither an optimum nor that there is none; scale the features alike, or use a smaller C"
    if model is None:
        return cause
    return (
        f"{cause}. The best model so far, with a gap of {model.certificate.gap:.1e}, is in .partial"
    )
