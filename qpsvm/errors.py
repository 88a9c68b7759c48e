"""The exceptions that qpsvm raises."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qpsvm.arrays import Floats, Indices


class QPSVMError(Exception):
    """Base of every qpsvm exception."""


class InputError(QPSVMError, ValueError):
    """An argument is invalid. The message names the cause."""


class ConvergenceError(QPSVMError):
    """The solve ended with neither a certified optimum nor a proof that there is none.

    Attributes
    ----------
    partial : Model or None
        The best model so far, with its certificate.
    at_limit : bool
        Whether `max_iter` or `time_limit` ended it.
    """

    def __init__(self, message: str, partial: Any = None, at_limit: bool = False) -> None:
        super().__init__(message)
        self.partial, self.at_limit = partial, at_limit

    @property
    def cause(self) -> str:
        """The message, without what it says of `partial`."""
        return str(self).partition(". The best model")[0]


class NotSeparableError(QPSVMError):
    """No hyperplane separates the classes, and these rows prove it.

    Attributes
    ----------
    indices : (k,) int array
        The sorted rows of the witness.
    point : (d,) array or None
        A point in both convex hulls. None with a kernel or without an intercept.
    margin_upper : float
        The rounding-sized margin that the witness cannot rule out.
    """

    def __init__(
        self,
        message: str,
        indices: Indices,
        nonzero_weights: Floats,
        n_rows: int,
        point: Floats | None,
        margin_upper: float,
    ) -> None:
        super().__init__(message)
        self.indices = indices
        self.point = point
        self.margin_upper = margin_upper
        self._nonzero_weights = nonzero_weights
        self._n_rows = n_rows

    @cached_property
    def weights(self) -> Floats:
        """One weight per row, summing to 1 in each class (over all rows without an intercept)."""
        import numpy as np

        weights = np.zeros(self._n_rows)
        weights[self.indices] = self._nonzero_weights
        return weights

    def __reduce__(self) -> tuple[Any, ...]:
        witness = (self.indices, self._nonzero_weights, self._n_rows, self.point, self.margin_upper)
        return type(self), (*self.args, *witness)
