"""One SVM, and the parts of the working-set loop that suit it."""

from typing import NamedTuple

from qpsvm.arrays import Floats
from qpsvm.memory import Recycled
from qpsvm.qp.settings import Settings
from qpsvm.svm.data.inputs import FeatureNames
from qpsvm.svm.data.source import ArraySource, Source
from qpsvm.svm.fitted.kernels import Kernel
from qpsvm.svm.losses.hard_margin import HardMargin
from qpsvm.svm.losses.soft_margin import SoftMargin
from qpsvm.svm.proof.witness import Space
from qpsvm.svm.spaces.kernel import KernelSpace
from qpsvm.svm.spaces.linear import LinearSpace
from qpsvm.svm.working_set import Margin, Report, Solver, WorkingSetLoop
from qpsvm.tuning import KERNEL_BYTES, UNPOOLED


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
        return KernelSpace(source, self.intercept, self.kernel, external, Recycled())

    def _margin(self, accuracy: float) -> Margin:
        if self.costs is None:
            return HardMargin(self.source, self.intercept, accuracy, self.exact)
        assert isinstance(self.source, ArraySource)
        unpooled = 0 if self.kernel is None else UNPOOLED
        return SoftMargin(self.source, self.intercept, accuracy, self.costs, unpooled)
