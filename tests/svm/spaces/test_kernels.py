"""Margins in a kernel's feature space."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import qpsvm
from benchmarks.workloads import overlapping
from qpsvm.svm.spaces.forms import GramForm
from tests.svm.checks import (
    XOR,
    assert_close,
    assert_optimal,
    every_backend,
    every_external,
    problem,
    rings,
    round_to_grid,
)


def gaussian(A, B):
    return np.exp(-0.5 * cdist(A, B, "sqeuclidean"))


def laplacian(A, B):
    return np.exp(-cdist(A, B))


KERNELS = {
    "rbf": (qpsvm.RBF(0.5), gaussian),
    "polynomial": (qpsvm.Polynomial(3, 0.5, 1.0), lambda A, B: (0.5 * A @ B.T + 1) ** 3),
    "callable": (laplacian, laplacian),
    "precomputed": ("precomputed", gaussian),
}


@every_backend
@pytest.mark.usefixtures("every_kernel_route")
def test_xor_under_a_quadratic_kernel(backend):
    model = qpsvm.solve(2 * XOR[0] - 1, XOR[1], backend, kernel=qpsvm.Polynomial(2, 1.0, 1.0))
    assert_allclose([*model.alpha, model.margin], [1 / 8] * 4 + [2**0.5])
    assert_allclose(model.decision_function([[2, 3], [-5, 0.5]]), [6, -2.5])  # x₁x₂
    assert_allclose(model.distance([[2, 3]]), 6 * 2**0.5)


@every_backend
@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(("C", "intercept"), [(None, True), (0.05, True), (1, False)])
def test_the_answer_is_optimal(name, C, intercept, backend):
    (X, y), (kernel, formula) = rings(), KERNELS[name]
    gram = formula(X, X)
    X = gram if name == "precomputed" else X
    model = qpsvm.solve(X, y, backend, C=C, kernel=kernel, fit_intercept=intercept)
    assert_optimal(model, X, y, C or np.inf, intercept, gram)


@pytest.mark.parametrize(
    ("backend", "count", "C"),
    [("active_set", 2500, 1), ("active_set", 2500, 1e3), ("osqp", 400, 1), ("clarabel", 400, 1)],
)
def test_more_rows_than_the_first_working_set(backend, count, C):
    X, y = overlapping(count, 3)
    model = qpsvm.solve(X, y, backend, C=C, kernel=qpsvm.RBF(0.5))
    assert_optimal(model, X, y, C, gram=gaussian(X, X), tol=1e-6)


@pytest.mark.usefixtures("every_kernel_route")
def test_thousands_of_rows_inside_the_margin():
    X, y = overlapping(9000, 2)
    model = qpsvm.solve(X, y, C=1e-4, kernel=qpsvm.Polynomial(1))
    assert len(model.support) > 5000
    assert_close(model.decision_function(X), qpsvm.solve(X, y, C=1e-4).decision_function(X), 1e-6)


@pytest.mark.parametrize("kernel", [qpsvm.RBF(0.3), qpsvm.Polynomial(2)], ids=repr)
def test_a_limit_among_a_kernels_features_leaves_no_linear_model(kernel):
    with pytest.raises(qpsvm.ConvergenceError, match="max_iter=1") as caught:
        qpsvm.solve(*overlapping(6500, 2), C=0.01, kernel=kernel, max_iter=1)
    assert caught.value.partial.kernel == kernel


@every_external
@pytest.mark.parametrize("C", [None, 1])
def test_an_unpolished_answer_meets_its_tolerance(C, backend):
    options = {"C": C, "kernel": qpsvm.RBF(0.5)}
    model = qpsvm.solve(*rings(), backend, polish=False, tol=1e-6, **options)
    assert model.info.polish_pivots == 0
    assert model.objective == pytest.approx(qpsvm.solve(*rings(), **options).objective, rel=2e-6)


def test_it_agrees_with_svc():
    X, y = problem("overlap")
    expected = SVC(C=3, gamma=0.5, tol=1e-8).fit(X, y).decision_function(X + 0.1)
    model = qpsvm.solve(X, y, C=3, kernel=qpsvm.RBF(0.5))
    assert_close(model.decision_function(X + 0.1), expected, 1e-5)


@pytest.mark.parametrize("shape", ["tall", "wide", "text"])
@pytest.mark.usefixtures("every_kernel_route")
def test_a_linear_kernel_gives_the_linear_model(shape):
    X, y = problem(shape)
    model = qpsvm.solve(X, y, kernel=qpsvm.Polynomial(1))
    assert_close(model.decision_function(X), qpsvm.solve(X, y).decision_function(X), 1e-7)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_the_gaussian_keeps_its_digits_far_from_the_origin(hold):
    X, y = rings()
    X = round_to_grid(X)
    near, far = (qpsvm.solve(hold(X + o), y, kernel=qpsvm.RBF(0.5)) for o in (0, 1e9))
    assert_close(far.decision_function(X + 1e9), near.decision_function(X))


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("agreeing", [0, 3, 6])
def test_the_gaussian_counts_columns_in_which_the_anchors_agree(agreeing, hold):
    rows, anchors = np.random.default_rng(0).standard_normal((2, 9, 6))
    anchors[:, :agreeing] = np.arange(agreeing)
    expected = np.exp(-0.3 * cdist(rows, anchors, "sqeuclidean"))
    assert_allclose(qpsvm.RBF(0.3)(hold(rows), hold(anchors)), expected, rtol=1e-13)


def test_a_model_keeps_only_its_support_and_has_no_w():
    X, y = rings()
    model = qpsvm.solve(X, y, kernel=qpsvm.RBF(0.5))
    assert_allclose(model.separator.anchors, X[model.support])
    assert len(model.support) < len(y) / 2
    for use in (lambda: model.w, lambda: model.project(X)):
        with pytest.raises(AttributeError, match="kernel model"):
            use()


@every_backend
@pytest.mark.parametrize("kernel", [qpsvm.RBF(0.5), qpsvm.Polynomial(2, 1.0, 1.0)], ids=repr)
@pytest.mark.usefixtures("every_kernel_route")
def test_a_row_with_both_labels_is_inseparable(kernel, backend):
    X, y = rings()
    X, y = np.vstack([X, X[3]]), np.append(y, -y[3])
    with pytest.raises(qpsvm.NotSeparableError, match="with this kernel") as caught:
        qpsvm.solve(X, y, backend, kernel=kernel)
    assert caught.value.point is None
    assert_allclose(kernel(X, X) @ (caught.value.weights * y), 0, atol=1e-10)


def test_a_margin_that_inner_products_cannot_resolve_is_undecided():
    # Distinct points always have a Gaussian margin, here of about 1e-20.
    with pytest.raises(qpsvm.ConvergenceError, match="inner products"):
        qpsvm.solve(np.linspace(0, 1, 20)[:, None], np.arange(20) % 2, kernel=qpsvm.RBF(1.0))


@every_backend
@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda A, B: np.tanh(A @ B.T), "kernel matrix is not positive semidefinite"),
        (qpsvm.Polynomial(2, 1.0, -3.0), "kernel matrix is not positive semidefinite"),
        (lambda A, B: gaussian(A + 0.1, B), "kernel matrix is not symmetric"),
        (lambda A, B: np.nan * gaussian(A, B), "kernel.*NaN"),
        (qpsvm.Polynomial(400), "kernel.*infinity"),
        (lambda A, B: A @ B[0], "kernel returned shape"),
    ],
)
def test_a_bad_kernel_is_refused_by_name(kernel, message, backend):
    with pytest.raises(qpsvm.InputError, match=message):
        qpsvm.solve(*rings(), backend, C=1, kernel=kernel)


def test_a_kernel_matrix_rounded_to_float32_is_accepted():
    X, y = rings()
    rounded = qpsvm.solve(gaussian(X, X).astype(np.float32), y, C=1, kernel="precomputed")
    assert rounded.objective == pytest.approx(qpsvm.solve(X, y, C=1, kernel=gaussian).objective)


@pytest.mark.parametrize(
    ("kind", "arguments", "name"),
    [
        (qpsvm.RBF, [0], "gamma"),
        (qpsvm.RBF, ["scale"], "gamma"),
        (qpsvm.Polynomial, [1.5], "degree"),
        (qpsvm.Polynomial, [2, 1, np.nan], "coef0"),
    ],
)
def test_bad_parameters_are_named(kind, arguments, name):
    with pytest.raises(qpsvm.InputError, match=name):
        kind(*arguments)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_few_polynomial_features_keep_their_digits_far_from_the_origin(hold, tmp_path):
    at = 1e4
    X, others = (hold(at + np.array(x, float)[:, None]) for x in ([-1, 0, 1], [2, 0.5]))
    model = qpsvm.solve(X, [1, 0, 1], kernel=qpsvm.Polynomial(2, 1.0, 1.0))
    model.save(tmp_path / "model.npz")
    # The function is 2(x − at)² − 1, and the features are x² and √2 x.
    for copy in model, qpsvm.load(tmp_path / "model.npz"):
        assert_allclose([copy.margin, copy.b], [(4 + 8 * at**2) ** -0.5, 2 * at**2 - 1], rtol=1e-9)
        assert_allclose(copy.decision_function(others), [7, -0.5], rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "kernel", [qpsvm.Polynomial(3, 0.3), qpsvm.Polynomial(4, 0.2, 1.5)], ids=repr
)
def test_polynomial_features_give_the_model_of_the_inner_products(kernel, intercept):
    X, y = overlapping(300, 3)
    options = {"C": 2, "fit_intercept": intercept, "sample_weight": np.arange(300) % 3}
    plain = qpsvm.solve(X, y, kernel=lambda A, B: kernel(A, B), **options)
    warm = qpsvm.solve(X[1:], y[1:], C=1, kernel=kernel, warm_start=plain)
    for start in None, warm:
        model = qpsvm.solve(X, y, kernel=kernel, warm_start=start, **options)
        assert_close(model.decision_function(X + 0.1), plain.decision_function(X + 0.1), 1e-6)
        summed = kernel(X, model.separator.anchors) @ model.separator.coefficients + model.b
        assert_close(summed, model.decision_function(X), 1e-7)


@pytest.mark.parametrize(("start", "degree"), [(100, 8), (2000, 6), (1e5, 8), (1.7e9, 3)])
def test_separable_rows_whose_features_coincide_to_rounding_get_no_verdict(start, degree):
    # Any degree + 1 distinct points are separable.
    x = start + np.arange(degree + 1.0)[:, None]
    with pytest.raises(qpsvm.ConvergenceError):
        qpsvm.solve(x, np.arange(degree + 1) % 2, kernel=qpsvm.Polynomial(degree, 1.0, 1.0))


def test_features_are_listed_only_once_inner_products_fail(monkeypatch):
    monkeypatch.setattr("qpsvm.tuning.FEW_MONOMIALS", 0)
    (X, y), kernel = overlapping(200, 3), qpsvm.Polynomial(2, 0.3)
    near, far = (qpsvm.solve(X + offset, y, C=1, kernel=kernel) for offset in (0, 100))
    assert (near.separator.explicit is None, far.separator.explicit is None) == (True, False)


def test_many_polynomial_features_far_out_are_undecided_unless_tol_admits_the_rounding():
    X, y = overlapping(200, 3)
    X = np.pad(X, [(0, 0), (0, 30)], constant_values=-100)
    options = {"C": 1, "kernel": qpsvm.Polynomial(2, 0.3)}
    with pytest.raises(qpsvm.ConvergenceError, match="standardise"):
        qpsvm.solve(X + 100, y, **options)
    model = qpsvm.solve(X + 100, y, tol=1e-2, **options)
    assert 1e-5 < model.certificate.rounding <= 1e-2
    assert (model.predict(X + 100) == y).mean() > 0.85


def test_features_that_are_already_rounded_prove_no_more_than_float64_does():
    rows = 218890.3056360082, 218891.71213901803, 218888.92678280777, 218890.1781819712
    X, y = np.array([*rows, 218891.03791772752])[:, None], [1, -1, 1, -1, -1]
    with pytest.raises(qpsvm.ConvergenceError) as caught:
        qpsvm.solve(X, y, kernel=qpsvm.Polynomial(4, 2.087090895119819e-11, 1.0))
    certificate, scores = (
        caught.value.partial.certificate,
        caught.value.partial.decision_function(X),
    )
    assert (scores * y).min() >= 1 - certificate.violation - certificate.rounding


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize(
    ("at", "value", "message"),
    [
        ((0, 0), -1, r"\[0, 0\] is -1"),
        ((0, 1199), 0.5, "not symmetric"),
        (([0, 1199], [1199, 0]), 5, "allow at most 1"),
        ((1199, 0), np.nan, "NaN"),
    ],
)
def test_all_of_a_precomputed_matrix_is_checked(form, at, value, message):
    """The first and last rows are the furthest from the street."""
    X = np.linspace(-3, 3, 1200)[:, None]
    K = qpsvm.RBF(0.5)(X, X)
    K[at] = value
    with pytest.raises(qpsvm.InputError, match=message):
        qpsvm.solve(form(K), X[:, 0] > 0, kernel="precomputed", C=1)


@pytest.mark.parametrize("C", [None, 1.0])
def test_the_checker_does_not_take_the_solvers_word_for_the_norm(C, monkeypatch):
    X = np.random.default_rng(0).standard_normal((60, 3))
    honest, separator = qpsvm.solve(X, X[:, 0] > 0, kernel=qpsvm.RBF(1), C=C), GramForm.separator
    monkeypatch.setattr(GramForm, "separator", lambda *args: separator(*args)._replace(norm=1.0))
    model = qpsvm.solve(X, X[:, 0] > 0, kernel=qpsvm.RBF(1), C=C)
    assert model.margin == pytest.approx(honest.margin, rel=1e-10)
