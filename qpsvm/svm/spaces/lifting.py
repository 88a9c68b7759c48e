"""A polynomial kernel's problem among its own features, and the way back."""

from typing import NamedTuple

import numpy as np

from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.expansion import expansion_of
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense
from qpsvm.svm.fitted.kernels import Polynomial, anchors_of
from qpsvm.svm.fitted.monomials import Lifted, Monomials, feature_count
from qpsvm.svm.losses.survey import Judged
from qpsvm.tolerances import LARGEST_FEATURE, SMALLEST_FEATURE

# The median of about this many rows serves as the monomials' origin.
_ORIGIN_ROWS = 100


class Lifting(NamedTuple):
    """The `features` of each row of `source`."""

    source: ArraySource
    monomials: Monomials
    features: ArraySource

    def lowered(self, judged: Judged) -> Judged:
        """An answer among the features, as a function of the rows."""
        plane, support, alpha, _ = guess = judged.guess
        assert isinstance(plane, Hyperplane)
        anchors = anchors_of(self.monomials.kernel, self.source.X, support)
        summed = expansion_of(
            Lifted(self.monomials, plane), anchors, alpha * self.source.signs[support]
        )
        return judged._replace(guess=guess._replace(separator=summed))


def lift(source: object, kernel: object, intercept: bool) -> Lifting | None:
    """None if the features are out of range."""
    assert isinstance(source, ArraySource)
    assert isinstance(kernel, Polynomial)
    # With an intercept, the features can be measured from amid the data.
    some = dense(source.X[source.first_rows(1 + source.shape[0] // _ORIGIN_ROWS)])
    monomials = Monomials(kernel, intercept * np.append(np.median(some, axis=0), 1.0))
    features = source.mapped(monomials.of, feature_count(kernel, source.shape[1]) or 0)
    is_in_range = SMALLEST_FEATURE < max(features.X.max(), -features.X.min()) < LARGEST_FEATURE
    return Lifting(source, monomials, features) if is_in_range else None
