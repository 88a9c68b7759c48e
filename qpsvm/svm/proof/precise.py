"""The two products with centred rows, to twice float64's digits."""

import math

import numpy as np

from qpsvm.arrays import Floats, Signs
from qpsvm.compiled.twofold import Sums, affine, two_sums
from qpsvm.tolerances import EPS


class PreciseRows:
    """rows − centre, which is exactly `high` + `low`."""

    high: Floats
    low: Floats

    def __init__(self, rows: Floats, centre: Floats) -> None:
        self.high, self.low = two_sums(np.asarray(rows, float), -np.asarray(centre, float))
        # The rounding of these products, as a share of float64's.
        self.fineness = 4 * EPS * sum(rows.shape) ** 2

    def times(self, w: Floats, constants: Floats) -> Sums:
        """Each row's product with w, plus its constant."""
        return _with_rest(affine(self.high, w, constants), self.low @ w)

    def pull(self, alpha: Floats, signs: Signs, intercept: bool) -> tuple[Sums, float]:
        """Σαyx with the heavier class scaled down to match, and the share that it lost."""
        coefficients, cuts, share = alpha * signs, np.zeros(len(alpha)), 0.0
        if intercept and (excess := math.fsum(coefficients)):
            heavier = signs * excess > 0
            share = abs(excess) / math.fsum(alpha[heavier])
            cuts -= share * heavier * coefficients
        sums = affine(self.high.T, coefficients, None, cuts)
        return _with_rest(sums, (coefficients + cuts) @ self.low), share


def _with_rest(sums: Sums, rest: Floats) -> Sums:
    values, tails = two_sums(sums.values, sums.tails + rest)
    return Sums(values, tails, sums.terms)
