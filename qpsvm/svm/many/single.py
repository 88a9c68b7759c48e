"""One problem by the route that is built for many."""

import math

import numpy as np

from qpsvm.qp.settings import Settings
from qpsvm.svm.assembly import Problem
from qpsvm.svm.data.inputs import check_finite
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.record import HINGE
from qpsvm.svm.many.columns import Columns
from qpsvm.svm.many.groups import STEPS, no_outcomes, whole_groups
from qpsvm.svm.many.packing import Packer


def solve_by_columns(problem: Problem, settings: Settings) -> Model | None:
    """The certified model, or None if it is undecided."""
    source, C, loss = problem.source, problem.C, problem.loss
    assert isinstance(source, ArraySource)
    check_finite(source.X)
    weights = abs(source.signs).astype(float) if problem.costs is None else problem.costs
    groups, Cs = whole_groups(source.signs | 1, weights), np.array([1.0 if C else math.inf])
    with np.errstate(all="ignore"):
        columns = Columns(source.X, problem.kernel, problem.intercept, problem.budget)
        columns.solve(groups, Cs, loss != HINGE, settings, found := no_outcomes(groups, 1))
    if math.isnan(found.numbers[0, 0, STEPS]):
        return None
    packer = Packer(source.X, columns, np.array([C or math.inf]))
    packer.add(groups, found)
    return packer.bundle(loss, problem.names).model(0, source.classes)
