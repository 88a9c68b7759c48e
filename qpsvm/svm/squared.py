"""From validated data to a certified model of the squared hinge."""

from contextlib import suppress
from time import perf_counter
from typing import cast

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats
from qpsvm.blocked.panels import OutOfTime
from qpsvm.errors import ConvergenceError, NotSeparableError
from qpsvm.memory import require_memory
from qpsvm.qp.settings import Settings
from qpsvm.svm.assembly import Problem
from qpsvm.svm.data.precomputed import check_precomputed
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.expansion import Expansion
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.svm.fitted.kernels import Precomputed, anchors_of, evaluate
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.record import Info
from qpsvm.svm.fitting import fit, not_converged
from qpsvm.svm.losses.squared_hinge import judge_squared, newton, ridges_for
from qpsvm.svm.losses.survey import Guess, Judged
from qpsvm.svm.losses.sweeps import sweep
from qpsvm.svm.many.single import solve_by_columns
from qpsvm.svm.plan import COLUMNS, DECOMPOSITION, MONOMIALS, NEWTON, SWEEPS, WORKING_SET, Plan
from qpsvm.svm.progress import ProgressOption
from qpsvm.svm.solving.own import ActiveSetSolver, Tally
from qpsvm.svm.spaces.lifting import lift
from qpsvm.svm.working_set import Solver

_TOO_HARD = "float64 cannot prove the optimum at this C; use a smaller one, or the hard margin"


def fit_squared(
    problem: Problem,
    routes: tuple[str, ...],
    solver: Solver,
    settings: Settings,
    warm: Guess | None,
    progress: ProgressOption,
) -> Model:
    """Try each route in turn, and return a certified model or raise."""
    source = problem.source
    assert isinstance(source, ArraySource)
    source.check_finite()
    if isinstance(problem.kernel, Precomputed):
        check_precomputed(source)
    if COLUMNS in routes and (model := solve_by_columns(problem, settings)):
        return model
    if SWEEPS in routes and (model := solve_by_sweeps([problem], settings)[0]):
        return model
    if NEWTON in routes or MONOMIALS in routes:
        with suppress(OutOfTime, np.linalg.LinAlgError), np.errstate(all="ignore"):
            if model := _by_newton(problem, warm, settings, solver.tally):
                return model
    if DECOMPOSITION in routes:
        return fit(problem, Plan(DECOMPOSITION), solver, settings, warm, progress)
    return _as_hard_margin(problem, solver, settings, progress)


def _by_newton(
    problem: Problem, warm: Guess | None, settings: Settings, tally: Tally
) -> Model | None:
    """On the features, or on a polynomial kernel's own."""
    began, kernel = perf_counter(), problem.kernel
    lifting = None if kernel is None else lift(problem.source, kernel, problem.intercept)
    linear = problem.on(lifting.features) if lifting else problem
    if linear.kernel is not None:
        return None
    source, costs = cast(ArraySource, linear.source), cast(Floats, problem.costs)
    guess, steps = newton(source, costs, problem.intercept, warm, settings.after(tally.iterations))
    tally.iterations += steps
    if not np.isfinite(guess.separator.norm + guess.separator.offset):
        return None
    if not (judged := _judged(linear, guess)).certificate.holds(settings.tol):
        return None
    seconds, route = perf_counter() - began, MONOMIALS if lifting else NEWTON
    info = Info(ActiveSetSolver.name, "optimal", steps, 0, 0.0, seconds, 0.0, route)
    return problem.model(lifting.lowered(judged) if lifting else judged, info)


def solve_by_sweeps(problems: list[Problem], settings: Settings) -> list[Model | None]:
    """The certified model, if any, of each of up to LANES problems on the same sparse rows."""
    began, sources = perf_counter(), [cast(ArraySource, problem.source) for problem in problems]
    signs = np.array([source.signs for source in sources])
    with np.errstate(all="ignore"):
        ridges = np.array([ridges_for(cast(Floats, problem.costs)) for problem in problems])
        guesses, sweeps = sweep(sources[0].X, signs, ridges, problems[0].intercept, settings)
    seconds = (perf_counter() - began) / len(problems)
    info = Info(ActiveSetSolver.name, "optimal", sweeps, 0, 0.0, seconds, 0.0, SWEEPS)
    models = (
        guess and each.model(_judged(each, guess), info)
        for each, guess in zip(problems, guesses, strict=True)
    )
    return [model if model and model.certificate.holds(settings.tol) else None for model in models]


def _as_hard_margin(
    problem: Problem, solver: Solver, settings: Settings, progress: ProgressOption
) -> Model:
    """Give each row a feature of its own, whose square is 1 / 2cost."""
    source, costs, kernel = problem.source, problem.costs, problem.kernel
    assert isinstance(source, ArraySource)
    assert costs is not None
    ridges, count = ridges_for(costs), len(costs)
    if kernel is None:
        own = sparse.diags_array(np.sqrt(ridges), format="csr")
        rows = sparse.hstack([sparse.csr_array(source.X, dtype=float), own], format="csr")
    else:
        what = f"the squared hinge's kernel matrix of {count:,} rows"
        require_memory(24 * count**2, what, 'use loss="hinge", or fewer rows')
        rows = evaluate(kernel, source.X, anchors_of(kernel, source.X, np.arange(count)))
        rows.flat[:: count + 1] += ridges
    longer = ArraySource(rows, source.classes, source.signs)
    hard = Problem(longer, problem.intercept, None, kernel is None, kernel and Precomputed())
    # The objective goes as the square of the margin, so its gap is twice as wide.
    aim = settings._replace(tol=settings.tol / 8)
    try:
        found, cause = fit(hard, Plan(WORKING_SET), solver, aim, None, progress), _TOO_HARD
    except NotSeparableError:
        raise not_converged(_TOO_HARD, None) from None
    except ConvergenceError as error:
        found, cause = error.partial, error.cause if error.at_limit else _TOO_HARD
    model = found and problem.model(_judged(problem, _shortened(problem, found)), found.info)
    if model is None or not model.certificate.holds(settings.tol):
        raise not_converged(cause, model, cause != _TOO_HARD)
    return model


def _shortened(problem: Problem, hard: Model) -> Guess:
    separator, source, width = hard.separator, problem.source, problem.source.shape[1]
    assert isinstance(source, ArraySource)
    if isinstance(separator, Expansion):
        assert problem.kernel is not None
        anchors = anchors_of(problem.kernel, source.X, hard.support)
        separator = separator._replace(kernel=problem.kernel, anchors=anchors)
    else:
        centre, w, offset = separator
        separator = Hyperplane(
            centre[:width], w[:width], offset - float(centre[width:] @ w[width:])
        )
    return Guess(separator, hard.support, hard.support_alpha, len(hard.support))


def _judged(problem: Problem, guess: Guess) -> Judged:
    source = problem.source
    assert isinstance(source, ArraySource)
    assert problem.costs is not None
    with np.errstate(all="ignore"):
        scored = source.signed_scores(guess.separator, None)
        return judge_squared(source, problem.costs, problem.intercept, guess, *scored)
