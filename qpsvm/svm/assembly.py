"""One SVM, and the parts of the working-set loop that suit it."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Floats
from qpsvm.memory import Recycled
from qpsvm.qp.settings import Settings
from qpsvm.svm.data.inputs import FeatureNames
from qpsvm.svm.data.source import ArraySource, Source
from qpsvm.svm.fitted.kernels import Kernel
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.record import HINGE, Info
from qpsvm.svm.losses.hard_margin import HardMargin
from qpsvm.svm.losses.soft_margin import SoftMargin
from qpsvm.svm.losses.squared_hinge import judge_squared, ridges_for
from qpsvm.svm.losses.survey import Judged, Report
from qpsvm.svm.proof.witness import Space
from qpsvm.svm.solving.decomposition import Decomposition, Judge
from qpsvm.svm.solving.multipliers import Multipliers
from qpsvm.svm.solving.own import ActiveSetSolver
from qpsvm.svm.spaces.kernel import KernelSpace
from qpsvm.svm.spaces.linear import LinearSpace
from qpsvm.svm.working_set import Margin, Solver, WorkingSetLoop
from qpsvm.tuning import KERNEL_BYTES


class Problem(NamedTuple):
    """`C` and `costs` are None for the hard margin. `exact` rows are the caller's own numbers.

    `budget` is the bytes for kernel values.
    """

    source: Source
    intercept: bool
    names: FeatureNames = None
    is_sparse: bool = False
    kernel: Kernel | None = None
    C: float | None = None
    costs: Floats | None = None
    exact: bool = True
    budget: float = KERNEL_BYTES
    loss: str = HINGE

    def model(self, judged: Judged, info: Info) -> Model:
        """The model of a judged answer."""
        model = Model.of(judged, (self.source.classes, self.names, self.source.shape, self.C), info)
        return model if self.loss == HINGE else replace(model, loss=self.loss)

    def decomposition(
        self, solver: Solver, settings: Settings, report: Report, impatient: bool
    ) -> Decomposition:
        """A fresh solve of a kernel's soft margin."""
        space, costs = self.space(False), self.costs
        judge: Judge
        assert isinstance(space, KernelSpace)
        assert isinstance(solver, ActiveSetSolver)
        assert costs is not None
        if self.loss == HINGE:
            accuracy, upper, ridges = solver.accuracy(settings.tol), costs, np.zeros(len(costs))
            judge = SoftMargin(space.source, self.intercept, accuracy, costs, False).judge
        else:
            upper, ridges = np.where(costs > 0, np.inf, 0.0), ridges_for(costs)
            judge = partial(judge_squared, space.source, costs, self.intercept)
        state = Multipliers(space, upper, ridges, self.budget)
        return Decomposition(state, judge, solver, settings, report, self.budget, impatient)

    def on(self, features: ArraySource) -> "Problem":
        """The linear problem on features that stand in for the kernel."""
        return self._replace(source=features, is_sparse=False, kernel=None, exact=False)

    def loop(self, solver: Solver, settings: Settings, report: Report) -> WorkingSetLoop:
        """A fresh working-set loop."""
        margin = self._margin(solver.accuracy(settings.tol))
        return WorkingSetLoop(self.space(solver.external), margin, solver, settings, report)

    def space(self, external: bool) -> Space:
        """Where the separator lives."""
        source, soft = self.source, self.C is not None
        if self.kernel is None:
            return LinearSpace(source, self.intercept, self.is_sparse, soft, external)
        assert isinstance(source, ArraySource)
        return KernelSpace(source, self.intercept, self.kernel, external, Recycled())

    def _margin(self, accuracy: float) -> Margin:
        if self.costs is None:
            return HardMargin(self.source, self.intercept, accuracy, self.exact)
        assert isinstance(self.source, ArraySource)
        return SoftMargin(self.source, self.intercept, accuracy, self.costs, self.kernel is None)
