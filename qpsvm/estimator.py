"""The scikit-learn estimator. It needs the `sklearn` extra."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from typing import Any, Self

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.errors import ConvergenceError, InputError, NotSeparableError
from qpsvm.extras import require_extra
from qpsvm.svm.api import solve
from qpsvm.svm.data.inputs import read_rows, read_weights
from qpsvm.svm.data.large import refuse_unloaded
from qpsvm.svm.fitted.expansion import Expansion
from qpsvm.svm.fitted.kernels import (
    RBF,
    Kernel,
    Polynomial,
    Precomputed,
    anchors_of,
    kernel_product,
)
from qpsvm.svm.fitted.model import Model

require_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.preprocessing import LabelEncoder  # noqa: E402
from sklearn.utils.class_weight import compute_class_weight  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.sparsefuncs import mean_variance_axis  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_ACCEPTED = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
_ROWS_NAMED = 12


class MaxMarginClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A certified support vector classifier, with the parameters and attributes of `SVC`.

    Several classes are handled one against one.

    Parameters
    ----------
    C : float, optional
        The cost of a unit of hinge slack. None is the hard margin.
    kernel : "linear", "rbf", "poly", "precomputed" or callable
    degree : int
    gamma : "scale", "auto" or float
        "scale" is 1 / (n_features × the variance of X, with each row counted by its sample weight),
        and "auto" is 1 / n_features.
    coef0 : float
    class_weight : dict or "balanced", optional
        Multiplies C for each class, so it does not move a hard margin.
    backend, fit_intercept, tol, max_iter
        As for `qpsvm.solve`, for each pair of classes. A `max_iter` of −1 is no limit too.
    decision_function_shape : "ovr" or "ovo"
        With more than two classes, one column for each class or for each pair.
    break_ties : bool
        Whether a tied vote goes to the most confident class, and not to the first.

    Attributes
    ----------
    models_ : list of Model
        One for each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2), ...
        Their row numbers are those of the X given to `fit`.
    classes_, class_weight_, n_support_ : (n_classes,) arrays
    support_, support_vectors_
        The support rows, grouped by class. There are no vectors for a precomputed kernel.
    dual_coef_ : (n_classes − 1, n_SV) array
    coef_ : (n_pairs, n_features) array
        For the linear kernel only.
    intercept_, n_iter_ : (n_pairs,) arrays
    n_features_in_, feature_names_in_, shape_fit_, fit_status_
    """

    def __init__(
        self,
        *,
        C: float | None = None,
        kernel: str | Kernel = "linear",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        class_weight: Mapping[Any, float] | str | None = None,
        backend: Any = "auto",
        fit_intercept: bool = True,
        tol: float = 1e-8,
        max_iter: int | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.class_weight = class_weight
        self.backend = backend
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve for each pair of classes. A failure leaves the estimator unfitted.

        Raises
        ------
        NotSeparableError, ConvergenceError, InputError
            As `qpsvm.solve` does.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._check_voting()
        refuse_unloaded("X", X)
        with _as_input_error():
            X, y = validate_data(self, X, y, **_ACCEPTED)
            classes, codes = _encode(y)
            class_weight = np.ones(len(classes))
            if self.class_weight is not None:
                class_weight = compute_class_weight(self.class_weight, classes=classes, y=y)
        X, _ = read_rows(X)
        given = np.ones(len(y)) if sample_weight is None else read_weights(sample_weight, len(y))
        _check_classes(classes, class_weight, np.bincount(codes, given))
        unweighted = sample_weight is None and self.class_weight is None
        weights = None if unweighted else given * class_weight[codes]
        kernel = self._read_kernel(X, given)
        pairs = (np.flatnonzero((codes == i) | (codes == j)) for i, j in _pairs(len(classes)))
        self.models_ = [self._fit_pair(X, y, weights, kernel, rows) for rows in pairs]
        self.classes_, self.class_weight_ = classes, class_weight
        self._describe(X, codes)
        return self

    def decision_function(self, X: Any) -> Floats:
        """Scores with the shapes and signs of `SVC.decision_function`."""
        scores = self._pair_scores(X)
        if len(self.classes_) == 2:
            return scores[:, 0]
        if self.decision_function_shape == "ovo":
            return -scores
        return _tally(scores, len(self.classes_), break_ties=True)

    def predict(self, X: Any) -> Array:
        """The class that wins the most pairs, for each row."""
        scores = self._pair_scores(X)
        if len(self.classes_) == 2:
            return np.asarray(self.classes_.take(scores[:, 0] > 0))
        votes = _tally(scores, len(self.classes_), self.break_ties)
        return np.asarray(self.classes_[votes.argmax(axis=1)])

    @property
    def coef_(self) -> Floats:
        """Each pair's w."""
        check_is_fitted(self)
        if self.models_[0].kernel is not None:
            raise AttributeError("coef_ exists only for the linear kernel")
        return self._orientation() * np.array([model.w for model in self.models_])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "models_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _check_voting(self) -> None:
        shape = self.decision_function_shape
        if shape not in ("ovr", "ovo"):
            raise InputError(f'decision_function_shape must be "ovr" or "ovo", not {shape!r}')
        if self.break_ties not in (True, False):
            raise InputError(f"break_ties must be True or False, not {self.break_ties!r}")

    def _read_kernel(self, X: Matrix, weights: Floats) -> Kernel | None:
        if callable(self.kernel):
            return self.kernel
        if self.kernel == "linear":
            return None
        if self.kernel == "rbf":
            return RBF(self._read_gamma(X, weights))
        if self.kernel == "poly":
            return Polynomial(self.degree, self._read_gamma(X, weights), self.coef0)
        if self.kernel != "precomputed":
            why = ", whose matrices are indefinite" * (self.kernel == "sigmoid")
            raise InputError(
                'kernel must be "linear", "rbf", "poly", "precomputed" or a callable, '
                f"not {self.kernel!r}{why}"
            )
        if X.shape[0] != X.shape[1]:
            raise InputError(f"a precomputed kernel matrix must be square, not {X.shape}")
        return Precomputed()

    def _read_gamma(self, X: Matrix, weights: Floats) -> float:
        if not isinstance(self.gamma, str):
            return self.gamma
        if self.gamma == "auto":
            return float(1 / X.shape[1])
        if self.gamma != "scale":
            raise InputError(f'gamma must be "scale", "auto" or a number, not {self.gamma!r}')
        variance = _variance(X, weights)
        return float(1 / (X.shape[1] * variance)) if variance else 1.0

    def _fit_pair(
        self, X: Matrix, y: Array, weights: Floats | None, kernel: Kernel | None, rows: Indices
    ) -> Model:
        options: dict[str, Any] = {
            "backend": self.backend,
            "C": self.C,
            "kernel": kernel,
            "fit_intercept": self.fit_intercept,
            "sample_weight": None if weights is None else weights[rows],
            "tol": self.tol,
            "max_iter": None if self.max_iter == -1 else self.max_iter,
        }
        if len(rows) == len(y):
            return solve(X, y, **options)
        part = X[np.ix_(rows, rows)] if isinstance(kernel, Precomputed) else X[rows]
        try:
            return _renumbered(solve(part, y[rows], **options), rows, X.shape)
        except NotSeparableError as error:
            raise _renumbered_witness(error, rows, y) from None
        except ConvergenceError as error:
            partial = error.partial and _renumbered(error.partial, rows, X.shape)
            raise ConvergenceError(f"for {_named(y[rows])}, {error}", partial) from None
        except InputError as error:
            error.add_note(f"Any row numbers count only the rows of {_named(y[rows])}.")
            raise

    def _describe(self, X: Matrix, codes: Indices) -> None:
        """Lay the models out as `SVC` does."""
        count, sign = len(self.classes_), self._orientation()
        rows = np.unique(np.concatenate([model.support for model in self.models_]))
        order = np.argsort(codes[rows], kind="stable")
        columns = np.argsort(order)
        self.support_ = rows[order]
        self.n_support_ = np.bincount(codes[rows], minlength=count)
        precomputed = isinstance(self.models_[0].kernel, Precomputed)
        self.support_vectors_ = np.empty((0, 0)) if precomputed else X[self.support_]
        # A support vector's column has one entry for each other class, in order.
        self.dual_coef_ = np.zeros((count - 1, len(rows)))
        for (i, j), model in zip(_pairs(count), self.models_, strict=True):
            second = codes[model.support] == j
            at = np.where(second, i, j - 1), columns[np.searchsorted(rows, model.support)]
            self.dual_coef_[at] = np.where(second, sign, -sign) * model.support_alpha
        self.intercept_ = sign * np.array([model.b for model in self.models_])
        self.n_iter_ = np.array([model.info.iterations for model in self.models_])
        self.shape_fit_, self.fit_status_ = X.shape, 0

    def _orientation(self) -> float:
        """With more than two classes, `SVC` makes the first of each pair the positive one."""
        return 1.0 if len(self.classes_) == 2 else -1.0

    def _pair_scores(self, X: Any) -> Floats:
        """A column for each pair, positive for its second class."""
        check_is_fitted(self)
        refuse_unloaded("X", X)
        linear = self.models_[0].kernel is None
        with _as_input_error():  # A linear model checks each value as it scores.
            X = validate_data(self, X, reset=False, ensure_all_finite=not linear, **_ACCEPTED)
        if len(self.models_) > 1 and not linear and all(map(_is_summed, self.models_)):
            scores = self._shared_kernel_scores(read_rows(X)[0])
            if np.isfinite(scores).all():  # Otherwise the models say what is wrong.
                return scores
        return np.array([model.decision_function(X) for model in self.models_]).T

    def _shared_kernel_scores(self, X: Matrix) -> Floats:
        """Pairs share support vectors, so take the kernel against each class's only once."""
        kernel, parts = self.models_[0].kernel, []
        for own in np.split(np.arange(len(self.support_)), np.cumsum(self.n_support_)[:-1]):
            rows = self.support_[own] if isinstance(kernel, Precomputed) else own
            anchors = anchors_of(kernel, self.support_vectors_, rows)
            parts.append(kernel_product(kernel, X, anchors, self.dual_coef_[:, own].T).T)
        sums = np.array([parts[i][j - 1] + parts[j][i] for i, j in _pairs(len(parts))])
        return np.asarray(-(sums.T + self.intercept_))


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error


def _encode(y: Array) -> tuple[Array, Indices]:
    """The sorted classes, and each row's place among them."""
    encoder = LabelEncoder()
    try:
        codes, classes = encoder.fit_transform(y), encoder.classes_
        # The check sorts what it is given, and needs only to see whether labels repeat.
        check_classification_targets(np.resize(classes, min(len(y), 2 * len(classes))))
    except TypeError as error:
        raise ValueError(f"y's labels are missing or of mixed types: {error}") from None
    return classes, codes


def _is_summed(model: Model) -> bool:
    return isinstance(model.separator, Expansion) and model.separator.explicit is None


def _pairs(count: int) -> Iterator[tuple[int, int]]:
    return combinations(range(count), 2)


def _check_classes(classes: Array, class_weight: Floats, totals: Array) -> None:
    labels = classes.tolist()
    if len(labels) < 2:
        raise InputError(f"y has only one class ({labels[0]!r}); it needs two or more")
    for label, weight, total in zip(labels, class_weight, totals, strict=True):
        if not 0 <= weight < np.inf:
            raise InputError(
                f"class_weight must be finite and not negative, but {label!r} has {weight}"
            )
        if not (weight and total):
            cause = "sample_weight is zero throughout it" if weight else "its class_weight is zero"
            raise InputError(f"the class {label!r} has no weight: {cause}")


def _variance(X: Matrix, weights: Floats) -> float:
    """The variance of all X's entries, with each row counted by its weight."""
    if sparse.issparse(X):
        means, variances = mean_variance_axis(X, axis=0, weights=weights)
    else:
        means = np.average(X, axis=0, weights=weights)
        variances = np.average((X - means) ** 2, axis=0, weights=weights)
    return float(variances.mean() + means.var())


def _tally(scores: Floats, count: int, break_ties: bool) -> Floats:
    """Each class's votes. To break ties, add its confidence as under a third of a vote."""
    first, second = np.triu_indices(count, 1)
    sides = np.zeros((len(first), count))
    sides[np.arange(len(first)), [first, second]] = [[-1], [1]]
    # Each class begins with the votes of the pairs in which it is first.
    votes = np.arange(count)[::-1] + (scores > 0) @ sides
    if break_ties:
        confidence = scores @ sides
        votes += confidence / (3 * (np.abs(confidence) + 1))
    return np.asarray(votes)


def _renumbered(model: Model, rows: Indices, shape: tuple[int, int]) -> Model:
    """A model of X[rows] as a model of X."""
    separator = model.separator
    if isinstance(separator, Expansion) and isinstance(separator.kernel, Precomputed):
        separator = separator._replace(anchors=rows[separator.anchors])
    return replace(
        model,
        separator=separator,
        shape=shape,
        support=rows[model.support],
        on_margin=rows[model.on_margin],
        inside=rows[model.inside],
    )


def _renumbered_witness(error: NotSeparableError, rows: Indices, y: Array) -> NotSeparableError:
    indices = rows[error.indices]
    shown = ", ".join(map(str, indices[:_ROWS_NAMED])) + ", ..." * (len(indices) > _ROWS_NAMED)
    message = (
        f"{_named(y[rows])} are not separable, as rows {shown} show. "
        "Check those rows' labels, or pass C for a soft margin."
    )
    weights = error.weights[error.indices]
    return NotSeparableError(message, indices, weights, len(y), error.point, error.margin_upper)


def _named(labels: Array) -> str:
    first, second = np.unique(labels).tolist()
    return f"the classes {first!r} and {second!r}"
