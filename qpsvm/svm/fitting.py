"""From validated data to a certified model, or to the error that says why there is none."""

import numpy as np

from qpsvm.blocked.panels import OutOfTime
from qpsvm.errors import ConvergenceError
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.assembly import Problem
from qpsvm.svm.data.precomputed import check_precomputed
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense
from qpsvm.svm.fitted.kernels import Precomputed
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.record import Info
from qpsvm.svm.losses.survey import Guess, Judged, Report
from qpsvm.svm.plan import DECOMPOSITION, MONOMIALS, WORKING_SET, Plan
from qpsvm.svm.progress import ProgressOption, Reporter
from qpsvm.svm.solving.backend import ExternalSolver
from qpsvm.svm.spaces.lifting import lift
from qpsvm.svm.working_set import Solver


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
    with np.errstate(all="ignore"), Reporter(progress, problem.source.meter) as reporter:
        fitting = _Fitting(problem, solver, settings, reporter.report)
        try:
            status = fitting.run(plan, warm)
            if status != Status.optimal:
                problem.source.check_finite()
        except OutOfTime:
            status = Status.time_limit
    model = None
    if fitting.best is not None:  # Until then, a lazy source's shape may need a pass.
        info = Info(solver.name, **vars(solver.tally), route=fitting.route)
        model = problem.model(fitting.best, info)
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
        if route == MONOMIALS and (status := self._on_monomials(warm)):
            return status
        status = self._as_it_is(warm, route, plan.if_stuck is not None)
        if status == Status.inaccurate and plan.if_stuck == MONOMIALS:
            return self._on_monomials(warm) or self._as_it_is(warm, route, False)
        return status

    def _as_it_is(self, warm: Guess | None, route: str, impatient: bool) -> Status:
        problem, parts = self.problem, (self.solver, self.settings, self.report)
        self.route = DECOMPOSITION if route == DECOMPOSITION else WORKING_SET
        loop = (
            problem.decomposition(*parts, impatient)
            if route == DECOMPOSITION
            else problem.loop(*parts)
        )
        try:
            return loop.run(warm)
        finally:
            self.best = loop.best

    def _on_monomials(self, warm: Guess | None) -> Status | None:
        """Solve among a polynomial kernel's own features. None if they are out of range."""
        problem = self.problem
        if (lifting := lift(problem.source, problem.kernel, problem.intercept)) is None:
            return None
        loop = problem.on(lifting.features).loop(self.solver, self.settings, self.report)
        # Far from the origin, the features of separable rows may coincide to rounding.
        loop.witness_space = problem.space(False)
        try:
            return loop.run(_among_features(warm, lifting.features.shape[1]))
        finally:
            if loop.best is not None:
                self.best, self.route = lifting.lowered(loop.best), MONOMIALS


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
