import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import qpsvm
from qpsvm.estimator import MaxMarginClassifier

# These fit random labels or overlapping clouds, which have no hard margin.
INSEPARABLE_CHECKS = [
    "check_class_weight_classifiers",
    "check_classifier_data_not_an_array",
    "check_classifiers_train",
    "check_dtype_object",
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
    "check_estimator_sparse_tag",
    "check_estimators_dtypes",
    "check_estimators_nan_inf",
    "check_fit_check_is_fitted",
    "check_fit_idempotent",
    "check_fit_score_takes_y",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
    "check_non_transformer_estimators_n_iter",
    "check_positive_only_tag_during_fit",
    "check_sample_weights_list",
    "check_sample_weights_not_an_array",
    "check_sample_weights_pandas_series",
    "check_supervised_y_2d",
]


def clouds(classes, spread=1.0):
    random = np.random.default_rng(classes)
    codes = random.integers(classes, size=30 * classes)
    X = 2 * np.eye(4)[codes] + spread * random.normal(size=(len(codes), 4))
    return X, np.array(list("dbca"))[codes]


def linear(A, B):
    return A @ B.T


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_a_soft_margin_passes_every_check(kernel):
    results = check_estimator(MaxMarginClassifier(C=1.0, kernel=kernel), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_a_precomputed_kernel_fails_only_the_checks_whose_matrices_are_indefinite():
    estimator = MaxMarginClassifier(C=1.0, kernel="precomputed")
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    errors = [result["exception"] for result in results if result["status"] == "failed"]
    assert len(errors) <= 2
    assert all("not positive semidefinite" in str(error.__cause__ or error) for error in errors)


def test_lazy_data_is_refused_before_it_is_computed():
    X, y = clouds(2)
    lazy = dask.array.from_array(X).map_blocks(pytest.fail, meta=X[:0])
    fitted = MaxMarginClassifier(C=1).fit(X, y)
    for call in (lambda: fitted.predict(lazy), lambda: fitted.fit(lazy, y)):
        with pytest.raises(qpsvm.InputError, match="Dask array"):
            call()


def test_the_hard_margin_fails_only_on_inseparable_data():
    declared = dict.fromkeys(INSEPARABLE_CHECKS, "the data is not separable")
    results = check_estimator(MaxMarginClassifier(), expected_failed_checks=declared, on_skip=None)
    errors = [result["exception"] for result in results if result["status"] == "xfail"]
    assert errors
    for error in errors:
        assert isinstance(error.__cause__ or error, qpsvm.NotSeparableError)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "linear"},
        {"kernel": "linear", "class_weight": "balanced", "decision_function_shape": "ovo"},
        {"kernel": "rbf", "class_weight": {"d": 3.0}},
        {"kernel": "rbf", "gamma": "auto", "break_ties": True},
        {"kernel": "poly", "degree": 2, "gamma": 0.2, "coef0": 1.0, "max_iter": -1},
        {"kernel": "precomputed"},
        {"kernel": linear},
    ],
    ids=lambda options: "-".join(getattr(v, "__name__", str(v)) for v in options.values()),
)
def test_it_agrees_with_svc(classes, options):
    X, y = clouds(classes)
    new = np.random.default_rng(0).normal(0.5, 1, (200, 4))
    if options["kernel"] == "precomputed":
        X, new = X @ X.T, new @ X.T
    ours = MaxMarginClassifier(C=0.7, **options).fit(X, y)
    theirs = SVC(C=0.7, tol=1e-10, **options).fit(X, y)
    for name in ("classes_", "support_", "n_support_", "class_weight_", "shape_fit_"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name))
    # libsvm holds kernel values in float32.
    for name in ("dual_coef_", "intercept_", *["coef_"] * (options["kernel"] == "linear")):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-4, strict=True)
    assert hasattr(ours, "coef_") == hasattr(theirs, "coef_")
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    if options["kernel"] is not linear:
        assert_array_equal(ours.support_vectors_, theirs.support_vectors_)
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-4)
    assert_array_equal(ours.predict(new), theirs.predict(new))


def test_sample_and_class_weights_multiply_as_in_svc():
    X, y = clouds(3)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y))
    options = {"C": 1.0, "kernel": "linear", "class_weight": "balanced"}
    ours = MaxMarginClassifier(**options).fit(X, y, weights)
    assert_allclose(ours.coef_, SVC(tol=1e-10, **options).fit(X, y, weights).coef_, atol=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("hold", [sparse.coo_matrix, sparse.csc_array, pd.DataFrame, list])
def test_containers_make_no_difference(kernel, hold):
    X, y = clouds(3)
    X[X < 0] = 0
    estimator = MaxMarginClassifier(C=1.0, kernel=kernel)
    expected = clone(estimator).fit(X, y).decision_function(X)
    assert_allclose(estimator.fit(hold(X), y).decision_function(hold(X)), expected, atol=1e-7)


def test_scores_keep_their_digits_far_from_the_origin():
    X, y = clouds(3, spread=0.2)
    X = np.round(X * 1024) / 1024
    near, far = (MaxMarginClassifier().fit(X + o, y).decision_function(X + o) for o in (0, 1e9))
    assert_allclose(far, near, atol=1e-9)


def test_each_model_uses_the_callers_row_numbers():
    X, y = clouds(4)
    for model in MaxMarginClassifier(C=1.0, backend="clarabel").fit(X, y).models_:
        signs = (y == model.classes[1]) * 1.0 - (y == model.classes[0])
        assert_allclose(model.alpha * signs @ X, model.w, atol=1e-8)
        hinge = np.maximum(1 - signs * model.decision_function(X), 0) * (signs != 0)
        assert_allclose(model.slack, hinge, atol=1e-8)
        assert_allclose((signs * model.decision_function(X))[model.on_margin], 1)
        assert model.info.backend == "clarabel"


def test_a_witness_uses_the_callers_row_numbers():
    X, y = [[-9], [-8], [0], [5], [1], [2]], list("aabcc" + "b")
    with pytest.raises(qpsvm.NotSeparableError, match="'b' and 'c'") as caught:
        MaxMarginClassifier().fit(X, y)
    witness, signs = caught.value, np.array([0, 0, -1, 1, 1, -1])
    assert ", ".join(map(str, witness.indices)) in str(witness)
    for sign in (-1, 1):
        assert_allclose((witness.weights * (signs == sign)) @ X, witness.point)


def test_a_limit_names_the_pair_and_leaves_nothing_fitted():
    X, y = clouds(3, spread=0.3)
    estimator = MaxMarginClassifier().fit(X, y)
    with pytest.raises(qpsvm.ConvergenceError, match="classes 'b' and 'c'"):
        estimator.set_params(max_iter=1, backend="osqp").fit(X, y)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_it_works_in_a_parallel_grid_search():
    X, y = clouds(3, spread=0.6)
    frame = pd.DataFrame(X, columns=list("pqrs"))
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), MaxMarginClassifier())
    search = GridSearchCV(pipeline, {"maxmarginclassifier__C": [1e-4, 1]}, n_jobs=2, cv=2)
    best = pickle.loads(pickle.dumps(search.fit(frame, y))).best_estimator_
    assert best[-1].C == 1
    assert best[-1].feature_names_in_.tolist() == list("pqrs")
    assert best.score(frame, y) > 0.9


def test_cross_validation_slices_a_precomputed_kernel():
    X, y = clouds(3)
    scores = cross_val_score(MaxMarginClassifier(C=1, kernel="precomputed"), X @ X.T, y)
    assert_array_equal(scores, cross_val_score(MaxMarginClassifier(C=1), X, y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C must be"),
        ({"C": np.nan}, "C must be"),
        ({"kernel": "sigmoid"}, "indefinite"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": "rbf", "gamma": "big"}, "gamma"),
        ({"kernel": "rbf", "gamma": -1}, "gamma"),
        ({"class_weight": {"b": -1}}, "class_weight must be"),
        ({"class_weight": {"b": 0, "c": 0}}, "'b' has no weight"),
        ({"class_weight": "even"}, "class_weight"),
        ({"decision_function_shape": "ova"}, "decision_function_shape"),
        ({"break_ties": "no"}, "break_ties"),
        ({"backend": "nope"}, "nope"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(qpsvm.InputError, match=message):
        MaxMarginClassifier(**{"C": 1} | options).fit(*clouds(3))


def test_bad_weights_are_named():
    X, y = clouds(3)
    with pytest.raises(qpsvm.InputError, match="'b' has no weight"):
        MaxMarginClassifier(C=1).fit(X, y, sample_weight=y == "c")
    with pytest.raises(qpsvm.InputError, match="row 89"):
        MaxMarginClassifier(C=1).fit(X, y, sample_weight=[1] * 89 + [-1])


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_matrix])
def test_pair_scores_are_those_of_the_certified_models(kernel, hold):
    X, y = clouds(4)
    fitted = MaxMarginClassifier(C=1, kernel=kernel, decision_function_shape="ovo").fit(hold(X), y)
    expected = np.column_stack([-model.decision_function(X) for model in fitted.models_])
    assert_allclose(fitted.decision_function(hold(X)), expected, atol=1e-12)
    X[5, 2] = np.inf
    with pytest.raises(qpsvm.InputError, match="infinity"):
        fitted.predict(hold(X))


@pytest.mark.parametrize("labels", [["a", 1], ["a", None], [0.5, 1.5]], ids=str)
def test_labels_that_are_not_classes_are_refused(labels):
    with pytest.raises(qpsvm.InputError, match="label"):
        MaxMarginClassifier().fit([[0], [1]], np.array(labels, object))
