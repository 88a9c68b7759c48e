"""The normal matrix of an interior-point step, in float32 for as long as that is enough."""

from contextlib import suppress

import numpy as np

from qpsvm.arrays import Array, Floats
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.blocked.panels import inner_products
from qpsvm.compiled.jit import kernel
from qpsvm.tolerances import ROUNDING, SINGLE_PIVOT, SINGLE_RANGE

# Narrower products are limited by memory, and gain nothing.
_SINGLE_FROM_WIDTH = 96


class NormalMatrix:
    """Factors diag(penalised) + rowsᵀdiag(weights)rows. `scale` is the mean squared row."""

    def __init__(self, rows: Floats, penalised: Floats, scale: float, deadline: float) -> None:
        self.penalised, self.scale, self.deadline = penalised, scale, deadline
        self.memory, self.matrix = np.empty(rows.size), np.empty((len(penalised),) * 2)
        self.single = len(penalised) >= _SINGLE_FROM_WIDTH

    def factor(self, rows: Floats, weights: Floats) -> Cholesky:
        """Earlier factors lapse. May raise LinAlgError or OutOfTime."""
        if self.single:
            unit = self.scale * float(weights.max())
            product = self._product(rows, weights / unit, np.float32)
            diagonal = self._fill(product, unit)
            with suppress(np.linalg.LinAlgError):
                factor = Cholesky(self.matrix, self.deadline)
                resolved = (factor.lower.diagonal() ** 2 > SINGLE_PIVOT * diagonal).all()
                if resolved and diagonal.min() > SINGLE_RANGE * unit:
                    return factor
            self.single = False
        self._fill(self._product(rows, weights, np.float64), 1.0)
        return Cholesky(self.matrix, self.deadline)

    def _product(self, rows: Floats, weights: Floats, dtype: type[np.floating]) -> Array:
        scaled = self.memory.view(dtype)[: rows.size].reshape(rows.shape)
        _scale_rows(rows, np.sqrt(weights), scaled)
        return inner_products(scaled.T, self.deadline)

    def _fill(self, product: Array, unit: float) -> Floats:
        matrix = np.multiply(product, unit, out=self.matrix, dtype=float)
        matrix.flat[:: len(matrix) + 1] += self.penalised + ROUNDING * matrix.diagonal()
        return matrix.diagonal().copy()


@kernel
def _scale_rows(rows: Floats, factors: Floats, scaled: Array) -> None:
    for i in range(len(rows)):
        row, factor, out = rows[i], factors[i], scaled[i]
        for j in range(len(row)):
            out[j] = factor * row[j]
