"""The estimator that chooses C, and the settings that both estimators gained with it."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

import qpsvm
from benchmarks.wide.tables import clusters
from qpsvm.estimator import MaxMarginClassifier, MaxMarginClassifierCV

LIKE_LINEAR_SVC = {"loss": "squared_hinge", "multi_class": "ovr"}


@pytest.mark.parametrize(
    "estimator",
    [
        MaxMarginClassifier(C=1, **LIKE_LINEAR_SVC),
        MaxMarginClassifier(C=1, kernel="rbf", loss="squared_hinge", time_limit=60, cache_size=1),
        MaxMarginClassifier(C=1, kernel="rbf", multi_class="ovr"),
        MaxMarginClassifierCV(3, 3),
        MaxMarginClassifierCV([0.1, 1], 3, kernel="rbf", **LIKE_LINEAR_SVC),
    ],
    ids=repr,
)
def test_every_check_passes(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("scoring", [None, "f1_macro"])
@pytest.mark.parametrize(
    "settings",
    [{}, LIKE_LINEAR_SVC, {"kernel": "rbf", "class_weight": "balanced"}, {"kernel": "precomputed"}],
)
def test_it_is_a_grid_search(settings, scoring):
    X, y = clusters(np.random.default_rng(2), 150, 3, 4)
    X, Cs = X @ X.T if settings.get("kernel") == "precomputed" else X, [5, 0.02, 0.3]
    search = MaxMarginClassifierCV(Cs, 4, scoring, **settings).fit(X, y)
    grid = GridSearchCV(MaxMarginClassifier(**settings), {"C": Cs}, cv=4, scoring=scoring).fit(X, y)
    assert_allclose(search.scores_, [grid.cv_results_[f"split{i}_test_score"] for i in range(4)])
    assert (search.C_, search.Cs_.tolist()) == (grid.best_params_["C"], Cs)
    assert_allclose(search.decision_function(X), grid.decision_function(X), atol=1e-7)


@pytest.mark.parametrize(
    "estimator",
    [
        MaxMarginClassifier(C=2, class_weight={"a": 3.0}),
        MaxMarginClassifier(C=2, kernel="poly", **LIKE_LINEAR_SVC),
        MaxMarginClassifierCV(3, 3, kernel="rbf"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_fitted_estimator_survives_saving(estimator, classes, tmp_path):
    X, y = clusters(np.random.default_rng(0), 60, 3, classes)
    X = pd.DataFrame(X, columns=list("uvw"))
    estimator.fit(X, np.array(list("abc"))[y]).save(tmp_path / "model")
    loaded = qpsvm.load(tmp_path / "model")
    assert (type(loaded), loaded.get_params()) == (type(estimator), estimator.get_params())
    assert_array_equal(loaded.decision_function(X), estimator.decision_function(X))
    for name in [name for name in vars(estimator) if name.endswith("_")] + ["dual_coef_"]:
        assert_array_equal(getattr(loaded, name), getattr(estimator, name))


@pytest.mark.parametrize(
    ("degree", "C", "optimum"), [(8, 1, 221.5435703117), (6, 10, 1576.00951116)]
)
def test_a_high_degree_on_standardised_data_is_certified(degree, C, optimum):
    X, y = load_breast_cancer(return_X_y=True)
    model = qpsvm.solve(scale(X), y, C=C, kernel=qpsvm.Polynomial(degree, 1 / 30))
    assert model.objective == pytest.approx(optimum, rel=2e-5)


def test_a_far_corner_of_a_grid_warns_with_its_gap_and_solve_still_raises():
    X, y = load_iris(return_X_y=True)
    X, y = scale(X)[50:], y[50:]
    with pytest.warns(ConvergenceWarning) as caught:
        fitted = MaxMarginClassifier(C=1e10, kernel="rbf", gamma=1e-4).fit(X, y)
    assert 1e-8 < float(re.search(r"\d\.\de-\d+", str(caught[0].message))[0]) <= 1e-3
    assert fitted.score(X, y) > 0.95
    with pytest.raises(qpsvm.ConvergenceError) as error:
        qpsvm.solve(X, y, C=1e10, kernel=qpsvm.RBF(1e-4))
    assert "standardise" not in str(error.value)
