"""From validated data to a certified model, or to the error that says why there is none."""

from typing import Any, NamedTuple

import numpy as np

from qpsvm.activeset.panels import OutOfTime
from qpsvm.arrays import Floats
from qpsvm.errors import ConvergenceError, InputError
from qpsvm.memory import Recycled
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.external import ExternalSolver
from qpsvm.svm.hard_margin import HardMargin
from qpsvm.svm.hyperplane import Hyperplane
from qpsvm.svm.inputs import FeatureNames
from qpsvm.svm.kernel_space import UNPOOLED, KernelSpace
from qpsvm.svm.kernels import Kernel, Precomputed, anchors_of
from qpsvm.svm.landmarks import find_landmarks
from qpsvm.svm.linear_space import LinearSpace
from qpsvm.svm.model import Info, Model
from qpsvm.svm.monomials import Lifted, Monomials, lift
from qpsvm.svm.options import guess_of, read_warm_start
from qpsvm.svm.progress import ProgressOption, Reporter
from qpsvm.svm.soft_margin import SoftMargin
from qpsvm.svm.source import ArraySource, Source
from qpsvm.svm.survey import Guess, Judged
from qpsvm.svm.witness import Space
from qpsvm.svm.working_set import Margin, Report, Solver, WorkingSetLoop


class Problem(NamedTuple):
    """One SVM. `C` and `costs` are None for the hard margin.

    With `lifted`, the source holds that map's values on the rows of that other source.
    """

    source: Source
    intercept: bool
    names: FeatureNames = None
    is_sparse: bool = False
    kernel: Kernel | None = None
    C: float | None = None
    costs: Floats | None = None
    lifted: tuple[Monomials, ArraySource] | None = None

    def in_features(self) -> "Problem":
        """This problem as a linear one, if its kernel has few features."""
        source = self.source
        if not (
            isinstance(source, ArraySource) and (found := lift(source, self.kernel, self.intercept))
        ):
            return self
        return self._replace(
            source=found[1], is_sparse=False, kernel=None, lifted=(found[0], source)
        )

    def space(self, external: bool) -> Space:
        """Where the separator lives."""
        source, soft = self.source, self.C is not None
        if self.kernel is None:
            return LinearSpace(
                source, self.intercept, self.is_sparse, soft, external, bool(self.lifted)
            )
        if isinstance(self.kernel, Precomputed) and source.shape[0] != source.shape[1]:
            raise InputError(f"a precomputed kernel matrix must be square, not {source.shape}")
        return KernelSpace(source, self.intercept, self.kernel, external, Recycled())

    def margin(self, accuracy: float) -> Margin:
        """What is asked of it."""
        if self.costs is None:
            return HardMargin(self.source, self.intercept, accuracy, self.kernel is None)
        assert isinstance(self.source, ArraySource)
        unpooled = 0 if self.kernel is None else UNPOOLED
        return SoftMargin(self.source, self.intercept, accuracy, self.costs, unpooled)


def fit(
    problem: Problem, solver: Solver, settings: Settings, warm_start: Any, progress: ProgressOption
) -> Model:
    """Run the working-set loop, and return its certified model or raise."""
    problem.source.meter.deadline = settings.deadline
    with np.errstate(all="ignore"), Reporter(progress, problem.source) as reporter:
        model, failure = _run(problem, solver, settings, warm_start, reporter.report)
    if failure or model is None:
        raise _not_converged(failure, model)
    return model


def _run(
    problem: Problem, solver: Solver, settings: Settings, warm_start: Any, report: Report
) -> tuple[Model | None, str]:
    """The best model, and why it is not certified, if it is not."""
    loop = None
    try:
        warm = read_warm_start(warm_start, problem.source.shape, problem.names, problem.kernel)
        problem = problem.in_features()
        warm = _in_features(warm, problem.source.shape[1]) if problem.lifted else warm
        margin = problem.margin(solver.accuracy(settings.tol))
        loop = WorkingSetLoop(problem.space(solver.external), margin, solver, settings, report)
        status = loop.run(warm or _from_landmarks(problem, solver, settings, report))
        if status != Status.optimal:
            problem.source.check_finite()
    except OutOfTime:
        status = Status.time_limit
    model = None if loop is None or loop.best is None else _model(loop.best, problem, solver)
    return model, "" if status == Status.optimal else _cause(status, problem, solver, settings)


def _from_landmarks(
    problem: Problem, solver: Solver, settings: Settings, report: Report
) -> Guess | None:
    """A soft margin's answer with a low-rank stand-in for its kernel, if it has one."""
    source, kernel = problem.source, problem.kernel
    if kernel is None or problem.C is None or solver.external:
        return None
    assert isinstance(source, ArraySource)
    if (landmarks := find_landmarks(source, kernel)) is None:
        return None
    features = source.mapped(landmarks.of, len(landmarks.whitening))
    linear = problem._replace(source=features, is_sparse=False, kernel=None)
    try:
        model, _ = _run(linear, solver, settings, None, lambda size, _: report(size, None))
    except InputError:  # The features are out of range, and the kernel's own loop will say why.
        return None
    if model is None or not isinstance(plane := model.separator, Hyperplane):
        return None
    return guess_of(model, source.shape[0])._replace(separator=landmarks.expansion(plane))


def _in_features(warm: Guess | None, count: int) -> Guess | None:
    """A kernel's guess as a hyperplane among `count` features, if it has one."""
    if warm is None or isinstance(warm.separator, Hyperplane) or warm.separator.explicit is None:
        return None
    plane = warm.separator.explicit.plane
    return warm._replace(separator=plane) if len(plane.w) == count else None


def _model(judged: Judged, problem: Problem, solver: Solver) -> Model:
    (separator, support, alpha, _), source = judged.guess, problem.source
    if problem.lifted is not None and isinstance(separator, Hyperplane):
        monomials, source = problem.lifted
        anchors = anchors_of(monomials.kernel, source.X, support)
        separator = Lifted(monomials, separator).expansion(anchors, alpha * source.signs[support])
    return Model(
        separator=separator,
        classes=source.classes,
        feature_names=problem.names,
        shape=source.shape,
        C=problem.C,
        support=support,
        support_alpha=alpha,
        on_margin=judged.on_margin,
        inside=judged.inside,
        inside_slack=judged.slack,
        objective=judged.objective,
        certificate=judged.certificate,
        info=Info(solver.name, **vars(solver.tally)),
    )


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
    if problem.C is None:
        return (
            f"{arithmetic} can prove neither a margin nor that there is none; "
            "standardise the features, or pass C for a soft margin"
        )
    return f"{arithmetic} cannot prove the optimum; standardise the features, or use a smaller C"


def _not_converged(cause: str, model: Model | None) -> ConvergenceError:
    if model is None:
        return ConvergenceError(cause)
    gap = model.certificate.gap
    quality = f"has a gap of {gap:.1e}" if gap < 1 else "is far from optimal"
    error = ConvergenceError(f"{cause}. The best model so far {quality}", model)
    error.add_note("That model is the error's .partial")
    return error
