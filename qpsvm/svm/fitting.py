"""From validated data to a certified model, or to the error that says why there is none."""

from contextlib import suppress

import numpy as np

from qpsvm.blocked.panels import OutOfTime
from qpsvm.errors import ConvergenceError, InputError
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.assembly import Problem
from qpsvm.svm.data.precomputed import check_precomputed
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.expansion import expansion_of
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense
from qpsvm.svm.fitted.kernels import Polynomial, Precomputed, anchors_of
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.monomials import Lifted, Monomials, feature_count
from qpsvm.svm.fitted.record import Info
from qpsvm.svm.losses.survey import Guess, Judged
from qpsvm.svm.plan import LANDMARKS, MONOMIALS, WORKING_SET, Plan
from qpsvm.svm.progress import ProgressOption, Reporter
from qpsvm.svm.solving.backend import ExternalSolver
from qpsvm.svm.solving.own import ActiveSetSolver
from qpsvm.svm.spaces.landmarks import find_landmarks
from qpsvm.svm.working_set import Report, Solver
from qpsvm.tolerances import LARGEST_FEATURE, SMALLEST_FEATURE
from qpsvm.tuning import CROWD, CROWDED_SHARE

# The median of about this many rows serves as the monomials' origin.
_ORIGIN_ROWS = 100


def fit(
    problem: Problem,
    plan: Plan,
    solver: Solver,
    settings: Settings,
    warm: Guess | None,
    progress: ProgressOption,
) -> Model:
    """Run the working-set loop, and return its certified model or raise."""
    problem.source.meter.deadline = settings.deadline
    with np.errstate(all="ignore"), Reporter(progress, problem.source) as reporter:
        fitting = _Fitting(problem, solver, settings, reporter.report)
        try:
            status = fitting.run(plan, warm)
            if status != Status.optimal:
                problem.source.check_finite()
        except OutOfTime:
            status = Status.time_limit
    model = None
    if fitting.best is not None:  # Until then, a lazy source's shape may need a pass.
        facts = problem.source.classes, problem.names, problem.source.shape, problem.C
        info = Info(solver.name, **vars(solver.tally), route=fitting.route)
        model = Model.of(fitting.best, facts, info)
    if status != Status.optimal or model is None:
        at_limit = status in (Status.iteration_limit, Status.time_limit)
        raise not_converged(_cause(status, problem, solver, settings), model, at_limit)
    return model


class _Fitting:
    """Runs the loop on the problem as it is, or on features that stand in for its kernel."""

    def __init__(
        self, problem: Problem, solver: Solver, settings: Settings, report: Report
    ) -> None:
        self.problem, self.solver, self.settings, self.report = problem, solver, settings, report
        self.best: Judged | None = None
        self.route = WORKING_SET

    def run(self, plan: Plan, warm: Guess | None) -> Status:
        problem, route = self.problem, plan.route
        if isinstance(problem.kernel, Precomputed):
            assert isinstance(problem.source, ArraySource)
            check_precomputed(problem.source)
        # A warm start is a better one than landmarks would give.
        if plan.if_crowded and not (warm and plan.if_crowded == LANDMARKS) and self._is_crowded():
            route = plan.if_crowded
        if route == MONOMIALS and (status := self._on_monomials(warm)):
            return status
        start = self._from_landmarks() if route == LANDMARKS else None
        status = self._as_it_is(start or warm, LANDMARKS if start else WORKING_SET)
        if status == Status.inaccurate and plan.if_stuck == MONOMIALS != route:
            return self._on_monomials(warm) or status
        return status

    def _as_it_is(self, warm: Guess | None, route: str) -> Status:
        loop = self.problem.loop(self.solver, self.settings, self.report)
        try:
            return loop.run(warm)
        finally:
            self.best, self.route = loop.best, route

    def _is_crowded(self) -> bool:
        problem, count = self.problem, self.problem.source.shape[0]
        pilot = problem.loop(ActiveSetSolver(), self.settings._replace(max_iter=None), self.report)
        return pilot.rows_inside() >= max(CROWD, CROWDED_SHARE * count)

    def _on_monomials(self, warm: Guess | None) -> Status | None:
        """Solve among a polynomial kernel's own features. None if they are out of range."""
        problem, source, kernel = self.problem, self.problem.source, self.problem.kernel
        assert isinstance(source, ArraySource)
        assert isinstance(kernel, Polynomial)
        # With an intercept, the features can be measured from amid the data.
        some = dense(source.X[source.first_rows(1 + source.shape[0] // _ORIGIN_ROWS)])
        monomials = Monomials(kernel, problem.intercept * np.append(np.median(some, axis=0), 1.0))
        features = source.mapped(monomials.of, feature_count(kernel, source.shape[1]) or 0)
        if not SMALLEST_FEATURE < max(features.X.max(), -features.X.min()) < LARGEST_FEATURE:
            return None
        loop = problem.on(features).loop(self.solver, self.settings, self.report)
        # Far from the origin, the features of separable rows may coincide to rounding.
        loop.witness_space = problem.space(False)
        try:
            return loop.run(_among_features(warm, features.shape[1]))
        finally:
            if loop.best is not None and isinstance(plane := loop.best.guess.separator, Hyperplane):
                _, support, alpha, _ = guess = loop.best.guess
                anchors = anchors_of(kernel, source.X, support)
                summed = expansion_of(
                    Lifted(monomials, plane), anchors, alpha * source.signs[support]
                )
                self.best = loop.best._replace(guess=guess._replace(separator=summed))
                self.route = MONOMIALS

    def _from_landmarks(self) -> Guess | None:
        """The answer with a low-rank stand-in for the kernel, if it has one."""
        source, kernel = self.problem.source, self.problem.kernel
        assert isinstance(source, ArraySource)
        if kernel is None or (landmarks := find_landmarks(source, kernel)) is None:
            return None
        linear = self.problem.on(source.mapped(landmarks.of, len(landmarks.whitening)))
        loop = linear.loop(self.solver, self.settings, lambda size, _: self.report(size, None))
        with suppress(InputError):  # The features are out of range, as the kernel's loop will say.
            loop.run(None)
        if loop.best is None or not isinstance(plane := loop.best.guess.separator, Hyperplane):
            return None
        return loop.best.guess._replace(separator=landmarks.expansion(plane))


def _among_features(warm: Guess | None, count: int) -> Guess | None:
    """A kernel's guess as a hyperplane among `count` features, if it has one."""
    if warm is None or isinstance(warm.separator, Hyperplane) or warm.separator.explicit is None:
        return None
    plane = warm.separator.explicit.plane
    return warm._replace(separator=plane) if len(plane.w) == count else None


def _cause(status: Status, problem: Problem, solver: Solver, settings: Settings) -> str:
    if status == Status.iteration_limit and settings.max_iter is not None:
        return f"{solver.name} reached max_iter={settings.max_iter}; raise it"
    if status == Status.time_limit:
        return f"{solver.name} reached the time_limit; raise it"
    if isinstance(solver, ExternalSolver) and not solver.polish:
        return (
            f"{solver.name} said {solver.tally.backend_status!r}, but its answer fails the "
            f"certificate at tol={settings.tol:g}; use polish=True or a larger tol"
        )
    arithmetic = "float64" if problem.kernel is None else "inner products in float64"
    advice = "" if _is_standardised(problem) else "standardise the features, or "
    if problem.C is None:
        return (
            f"{arithmetic} can prove neither a margin nor that there is none; "
            f"{advice}pass C for a soft margin"
        )
    return f"{arithmetic} cannot prove the optimum; {advice}use a smaller C"


def _is_standardised(problem: Problem) -> bool:
    """Whether standardising could not help much, going by some of the rows."""
    source = problem.source
    if isinstance(problem.kernel, Precomputed) or problem.is_sparse:
        return isinstance(problem.kernel, Precomputed)
    rows = dense(source.fetch(source.first_rows(1 + source.shape[0] // 1000)).gathered())
    with np.errstate(all="ignore"):
        means, spreads = rows.mean(axis=0), rows.std(axis=0)
    return bool((abs(means) < 3).all() and (abs(np.log10(spreads[spreads > 0])) < 1).all())


def not_converged(cause: str, model: Model | None, at_limit: bool = False) -> ConvergenceError:
    """The error, with what is known of the best model so far."""
    if model is None:
        return ConvergenceError(cause, None, at_limit)
    gap = model.certificate.gap
    quality = f"has a gap of {gap:.1e}" if gap < 1 else "is far from optimal"
    error = ConvergenceError(f"{cause}. The best model so far {quality}", model, at_limit)
    error.add_note("That model is the error's .partial")
    return error
