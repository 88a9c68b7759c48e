"""The classifier that chooses its own C."""

import math
from collections.abc import Mapping
from copy import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from qpsvm.arrays import Floats
from qpsvm.errors import InputError
from qpsvm.estimator.base import BaseClassifier, Data
from qpsvm.qp.settings import checked_settings
from qpsvm.svm.fitted.kernels import Kernel
from qpsvm.svm.many.multiclass import MulticlassModel
from qpsvm.svm.many.paths import read_Cs


class MaxMarginClassifierCV(BaseClassifier):
    """A `MaxMarginClassifier` whose C has the best mean score over folds, refitted on all rows.

    Parameters
    ----------
    Cs : int or list
        The values to try, or how many to take from 1e-4 to 1e4, evenly in their logarithm.
    cv : int, splitter or iterable
        A number means stratified folds.
    scoring : str or callable, optional
        By default the accuracy, with each row counted by its sample weight.
    **parameters
        Those of `MaxMarginClassifier`. `time_limit` is for the whole search.

    Attributes
    ----------
    C_ : float
        Of values that tie, the first.
    Cs_ : (n_Cs,) array
    scores_ : (n_folds, n_Cs) array
    """

    _saved = (*BaseClassifier._saved, "C_", "Cs_", "scores_")

    def __init__(
        self,
        Cs: Any = 10,
        cv: Any = 5,
        scoring: Any = None,
        *,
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
        self.Cs, self.cv, self.scoring = Cs, cv, scoring

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score each C on each fold, and refit at the best. `groups` are for the splitter."""
        data = self._read(X, y, sample_weight)
        clock = checked_settings(self.tol, 0.0, None, self.time_limit, None)
        if isinstance(self.Cs, Integral) and int(self.Cs) > 0:
            Cs = np.logspace(-4, 4, int(self.Cs))
        else:
            Cs = read_Cs(self.Cs)
        ascending, places = np.unique(Cs, return_inverse=True)
        splitter, scores = check_cv(self.cv, data.codes, classifier=True), []

        def seconds() -> float | None:
            return clock.seconds_left if clock.deadline < math.inf else None

        for train, test in splitter.split(data.X, data.codes, groups):
            columns = train if self.kernel == "precomputed" else None
            known, held = data.part(train, columns), data.part(test, columns)
            models = self._solve(known, ascending, seconds())[0]
            scores.append(self._scores(models, known, held, sample_weight is not None)[places])
        if not scores or np.isnan(means := np.mean(scores, axis=0)).all():
            raise InputError("cv gave no fold that has a score")
        self.Cs_, self.scores_, self.C_ = Cs, np.array(scores), float(Cs[np.nanargmax(means)])
        return self._fit_at(data, self.C_, seconds())

    def _scores(self, path: MulticlassModel, known: Data, held: Data, is_weighted: bool) -> Floats:
        """Each C's score on the held rows."""
        count = len(path.bundle) // path.count
        if self.scoring is None:
            right = np.zeros(count)
            for block, scores in path.bundle.scores(held.X):
                winners = path.by_class(scores.reshape(path.count, -1), self.break_ties).argmax(
                    axis=0
                )
                right += (winners.reshape(count, -1) == held.codes[block]) @ held.weights[block]
            return right / total if (total := held.weights.sum()) else np.full(count, np.nan)
        fold, scorer, found = copy(self), check_scoring(self, self.scoring), []
        fold.__dict__.pop("feature_names_in_", None)
        fold.n_features_in_ = known.X.shape[1]
        for place in range(count):
            bundle = path.bundle.chosen(np.arange(place, len(path.bundle), count))
            model = MulticlassModel(path.classes, path.multi_class, path.weighted, bundle)
            fold._adopt(model, known.codes[bundle.support], known.X[bundle.support])
            weights = {"sample_weight": held.weights} if is_weighted else {}
            found.append(scorer(fold, held.X, held.classes[held.codes], **weights))
        return np.array(found)
