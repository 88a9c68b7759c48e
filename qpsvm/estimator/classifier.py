"""The classifier at one C."""

import math
from collections.abc import Mapping
from typing import Any, Self

from qpsvm.estimator.base import BaseClassifier
from qpsvm.svm.fitted.kernels import Kernel
from qpsvm.svm.options import read_cost


class MaxMarginClassifier(BaseClassifier):
    """A certified support vector classifier, with the parameters and attributes of `SVC`.

    Parameters
    ----------
    C : float, optional
        The cost of a unit of hinge slack. None is the hard margin.
    loss : "hinge" or "squared_hinge"
    multi_class : "ovo" or "ovr"
        A model for each pair of classes, or for each class against the rest.
    kernel : "linear", "rbf", "poly", "precomputed" or callable
    degree : int
    gamma : "scale", "auto" or float
        "scale" is 1 / (n_features × the variance of X, with each row counted by its sample weight),
        and "auto" is 1 / n_features.
    coef0 : float
    class_weight : dict or "balanced", optional
        Multiplies C for each class, so it does not move a hard margin.
    backend, fit_intercept, tol, max_iter, time_limit, cache_size
        As for `qpsvm.solve_multiclass`. A `max_iter` of −1 is no limit too.
    decision_function_shape : "ovr" or "ovo"
        With more than two classes, one column for each class or for each pair.
    break_ties : bool
        Whether a tied vote goes to the most confident class, and not to the first.

    Attributes
    ----------
    models_ : list of Model
        One for each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2), ..., or for each
        class. Their row numbers are those of the X given to `fit`.
    classes_, class_weight_, n_support_ : (n_classes,) arrays
    support_, support_vectors_
        The support rows, grouped by class. There are no vectors for a precomputed kernel.
    dual_coef_ : (n_classes − 1, n_SV) array
        One against the rest, it has a line for each class.
    coef_ : (n_models, n_features) array
        For the linear kernel only.
    intercept_, n_iter_ : (n_models,) arrays
    n_features_in_, feature_names_in_, shape_fit_, fit_status_
    """

    def __init__(
        self,
        *,
        C: float | None = None,
        loss: str = "hinge",
        multi_class: str = "ovo",
        kernel: str | Kernel = "linear",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        class_weight: Mapping[Any, float] | str | None = None,
        backend: Any = "auto",
        fit_intercept: bool = True,
        tol: float = 1e-8,
        max_iter: int | None = None,
        time_limit: float | None = None,
        cache_size: float = 500,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
    ) -> None:
        self.loss, self.multi_class, self.class_weight = loss, multi_class, class_weight
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.backend, self.fit_intercept, self.tol = backend, fit_intercept, tol
        self.max_iter, self.time_limit, self.cache_size = max_iter, time_limit, cache_size
        self.decision_function_shape, self.break_ties = decision_function_shape, break_ties
        self.C = C

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve for each pair of classes, or each class. A failure leaves the estimator unfitted.

        Raises
        ------
        NotSeparableError, ConvergenceError, InputError
            As `qpsvm.solve` does.
        """
        data = self._read(X, y, sample_weight)
        return self._fit_at(data, read_cost(self.C) or math.inf, self.time_limit)
