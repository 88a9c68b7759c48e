"""What the estimators share: reading their data, and showing a multiclass model as `SVC` would."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import read_rows, read_weights
from qpsvm.svm.data.labels import plain_labels
from qpsvm.svm.data.large import refuse_unloaded
from qpsvm.svm.data.source import rows_of
from qpsvm.svm.fitted.kernels import RBF, Kernel, Polynomial, Precomputed, read_kernel, scale_gamma
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.storage import Entries, anchor_entries, read_anchors, write_entries
from qpsvm.svm.many.groups import STEPS
from qpsvm.svm.many.multiclass import CHUNK, MulticlassModel, read_scheme
from qpsvm.svm.many.tasks import Tasks, all_options
from qpsvm.tolerances import TOLERATED_GAP

_ACCEPTED = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
_OPTIONS = "loss", "backend", "fit_intercept", "tol", "time_limit", "cache_size"


class Data(NamedTuple):
    """Validated rows, each one's place among the sorted classes, and their weights."""

    X: Matrix
    classes: Array
    codes: Indices
    weights: Floats

    def part(self, rows: Indices, columns: Indices | None) -> "Data":
        """Some of the rows. A precomputed kernel keeps only some `columns` too."""
        X = self.X[rows] if columns is None else self.X[np.ix_(rows, columns)]
        return Data(X, self.classes, self.codes[rows], self.weights[rows])


class BaseClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Everything but the parameters and `fit`."""

    _model: MulticlassModel
    # The fitted arrays that a file holds besides the model.
    _saved: tuple[str, ...] = ("class_weight_", "_support_codes_")

    def decision_function(self, X: Any) -> Floats:
        """Scores with the shapes and signs of `SVC.decision_function`."""
        rows, model = self._read_new(X), self._model
        if self.decision_function_shape == "ovo" and self._orientation() < 0:
            return model.each_row(rows, lambda scores: -scores.T, np.empty(model.count))
        return model.decision_function(rows)

    def predict(self, X: Any) -> Array:
        """The class that wins the most pairs, or that scores highest, for each row."""
        rows = self._read_new(X)
        return self._model.predict(rows, self.break_ties).astype(self.classes_.dtype, copy=False)

    @property
    def models_(self) -> list[Model]:
        """Each two-class model, with its certificate."""
        check_is_fitted(self)
        return self._model.models

    @property
    def coef_(self) -> Floats:
        """Each model's w."""
        check_is_fitted(self)
        if self._model.bundle.kernel is not None:
            raise AttributeError("coef_ exists only for the linear kernel")
        return np.asarray(self._orientation() * self._model.bundle.vectors)

    @property
    def dual_coef_(self) -> Floats:
        """A column for each support vector, with an entry for each model that it can be in."""
        check_is_fitted(self)
        bundle, pairs = self._model.bundle, self._model.pairs
        used = bundle.signed_alpha != 0
        lines, signed = bundle.owners[used], bundle.signed_alpha[used]
        if pairs is not None:
            lines = np.where(signed > 0, pairs[lines, 0], pairs[lines, 1] - 1)
        columns = np.argsort(self.support_)[bundle.support.searchsorted(bundle.rows[used])]
        table = np.zeros((len(self.classes_) - (pairs is not None), len(self.support_)))
        table[lines, columns] = self._orientation() * signed
        return table

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted estimator to a versioned `.npz` file, for `qpsvm.load`."""
        check_is_fitted(self)
        entries = self._model.entries() | {name: getattr(self, name) for name in self._saved}
        if self._model.bundle.kernel is None:
            entries |= anchor_entries(self.support_vectors_[np.argsort(self.support_)])
        parameters = {k: _storable(k, v) for k, v in self.get_params(deep=False).items()}
        entries |= {"estimator": type(self).__name__, "parameters": json.dumps(parameters)}
        write_entries(entries, path)

    @classmethod
    def restored(cls, entries: Entries, model: MulticlassModel) -> Self:
        """The reverse of `save`. Raises ValueError if anything is amiss."""
        bundle, parameters = model.bundle, json.loads(entries.text("parameters"))
        if not isinstance(parameters, dict):
            raise ValueError("its 'parameters' are not a table")
        if isinstance(weights := parameters.get("class_weight"), list):
            parameters["class_weight"] = dict(weights)
        own, count = cls().set_params(**parameters), len(bundle.support)
        for name in own._saved:
            setattr(own, name, entries.array(name, "if", *np.shape(entries.get(name, 0)))[()])
        if bundle.feature_names is not None:
            own.feature_names_in_ = np.array(bundle.feature_names, object)
        own.n_features_in_ = bundle.shape[1]
        vectors = read_anchors(entries, bundle.kernel, count, bundle.shape[1])
        own._adopt(model, entries.rows("_support_codes_", len(model.classes), count), vectors)
        return own  # type: ignore[no-any-return]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "intercept_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Data:
        """Validate the data, and forget any earlier fit."""
        for name in [name for name in vars(self) if name.endswith("_") or name == "_model"]:
            delattr(self, name)
        if (shape := self.decision_function_shape) not in ("ovr", "ovo"):
            raise InputError(f'decision_function_shape must be "ovr" or "ovo", not {shape!r}')
        if self.break_ties not in (True, False):
            raise InputError(f"break_ties must be True or False, not {self.break_ties!r}")
        refuse_unloaded("X", X)
        with _as_input_error():
            X, y = validate_data(self, X, y, **_ACCEPTED)
            classes, codes = _encode(y)
        if len(classes) < 2:
            raise InputError(
                f"y has only one class ({classes.tolist()[0]!r}); it needs two or more"
            )
        weights = np.ones(len(y)) if sample_weight is None else read_weights(sample_weight, len(y))
        return Data(read_rows(X)[0], classes, codes, weights)

    def _solve(self, data: Data, Cs: Floats, seconds: Any) -> tuple[MulticlassModel, Floats]:
        """The models for ascending Cs, which alternate in its bundle, and each class's weight."""
        X, classes, codes, weights = data
        shares = self._class_weights(data)
        totals = shares * np.bincount(codes, weights, len(classes))
        scheme = read_scheme(classes, self.multi_class, totals)
        options = {name: getattr(self, name) for name in _OPTIONS} | {"time_limit": seconds}
        options = all_options(
            options | {"max_iter": None if self.max_iter == -1 else self.max_iter}
        )
        names = getattr(self, "feature_names_in_", None)
        names = None if names is None else tuple(names)
        tasks = Tasks(X, names, self._read_kernel(X, weights), options, TOLERATED_GAP)
        groups = scheme.groups(codes, weights, shares, CHUNK // len(Cs))
        bundle = tasks.solve(groups, Cs, scheme.labels)
        if tasks.loose_gaps:
            gap = max(tasks.loose_gaps)
            message = f"float64 cannot reach tol here, so the gap is proved only under {gap:.1e}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return MulticlassModel(
            plain_labels(classes), scheme.multi_class, scheme.weighted, bundle
        ), shares

    def _fit_at(self, data: Data, C: float, seconds: Any) -> Self:
        model, self.class_weight_ = self._solve(data, np.array([C]), seconds)
        support = model.bundle.support
        self._adopt(model, data.codes[support], rows_of(data.X, support))
        self.classes_ = data.classes
        return self

    def _adopt(self, model: MulticlassModel, codes: Indices, vectors: Matrix) -> None:
        """Lay the models out as `SVC` does. `codes` and `vectors` are the sorted support's."""
        bundle, order = model.bundle, np.argsort(codes, kind="stable")
        self._model, self._support_codes_, self.classes_ = model, codes, model.classes
        self.support_ = bundle.support[order]
        self.n_support_ = np.bincount(codes, minlength=len(model.classes))
        is_precomputed = isinstance(bundle.kernel, Precomputed)
        self.support_vectors_ = np.empty((0, 0)) if is_precomputed else vectors[order]
        self.n_iter_ = bundle.numbers[:, STEPS].astype(int)
        self.shape_fit_, self.fit_status_ = bundle.shape, 0
        self.intercept_ = self._orientation() * bundle.intercepts

    def _class_weights(self, data: Data) -> Floats:
        shares, present = np.ones(len(data.classes)), np.unique(data.codes)
        if self.class_weight is not None:
            with _as_input_error():
                classes, y = data.classes[present], data.classes[data.codes]
                shares[present] = compute_class_weight(self.class_weight, classes=classes, y=y)
        for k in np.flatnonzero(~((shares >= 0) & (shares < np.inf)))[:1]:
            fault = f"{data.classes.tolist()[k]!r} has {shares[k]}"
            raise InputError(f"class_weight must be finite and not negative, but {fault}")
        return shares

    def _read_kernel(self, X: Matrix, weights: Floats) -> Kernel | None:
        if not (isinstance(self.kernel, str) and self.kernel in ("rbf", "poly")):
            return read_kernel(self.kernel, X)
        gamma = self.gamma
        if isinstance(gamma, str):
            if gamma not in ("scale", "auto"):
                raise InputError(f'gamma must be "scale", "auto" or a number, not {gamma!r}')
            gamma = scale_gamma(X, weights) if gamma == "scale" else 1 / X.shape[1]
        return RBF(gamma) if self.kernel == "rbf" else Polynomial(self.degree, gamma, self.coef0)

    def _orientation(self) -> float:
        """With more than two classes, `SVC` makes the first of each pair the positive one."""
        return -1.0 if self._model.pairs is not None and self._model.count > 1 else 1.0

    def _read_new(self, X: Any) -> Matrix:
        check_is_fitted(self)
        refuse_unloaded("X", X)
        # The models check each value as they score, but a kernel matrix's are named first.
        is_checked = self.kernel == "precomputed"
        with _as_input_error():
            return validate_data(self, X, reset=False, ensure_all_finite=is_checked, **_ACCEPTED)


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error


def _encode(y: Array) -> tuple[Array, Indices]:
    """The sorted classes, and each row's place among them."""
    try:
        classes, codes = np.unique(y, return_inverse=True)
        if y.dtype.kind not in "iubU" or 2 * len(classes) > len(y):
            # The check sorts what it is given, and needs only to see whether labels repeat.
            check_classification_targets(np.resize(classes, min(len(y), 2 * len(classes))))
    except TypeError as error:
        raise ValueError(f"y's labels are missing or of mixed types: {error}") from None
    return classes, codes


def _storable(name: str, value: Any) -> Any:
    """A parameter as JSON takes it."""
    if isinstance(value, dict):
        return [[_storable(name, key), _storable(name, each)] for key, each in value.items()]
    if isinstance(value, list | tuple | np.ndarray):
        return [_storable(name, each) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"{name}={value!r} cannot be saved, because the file holds no code; "
        "set a plain value first, or pickle the estimator"
    )
