"""A limit raises, and hands over the best model so far."""

import pytest

import qpsvm
from tests.svm.checks import assert_optimal, every_backend, every_shape, problem


@every_backend
@every_shape
def test_a_partial_model_has_an_honest_certificate(shape, backend):
    X, y = problem(shape)
    with pytest.raises(qpsvm.ConvergenceError, match=r"max_iter=1.*partial") as caught:
        qpsvm.solve(X, y, backend, max_iter=1, polish=False)
    partial, best = caught.value.partial, qpsvm.solve(X, y).certificate
    assert partial.info.iterations <= 1
    assert not partial.certificate.holds(1e-8)
    assert partial.certificate.margin_lower <= best.margin_upper
    assert partial.certificate.margin_upper >= best.margin_lower


@every_backend
@pytest.mark.parametrize("limit", ["max_iter", "time_limit"])
@pytest.mark.parametrize("options", [{}, {"C": 1}, {"kernel": qpsvm.RBF(0.5)}], ids=str)
def test_a_limit_of_zero_is_named(limit, options, backend):
    X, y = problem("tall")
    with pytest.raises(qpsvm.ConvergenceError, match=limit):
        qpsvm.solve(X, y, backend, **options, **{limit: 0})


@every_backend
def test_generous_limits_change_nothing(backend):
    X, y = problem("tall")
    assert_optimal(qpsvm.solve(X, y, backend, max_iter=10**12, time_limit=1e6), X, y)


@every_shape
@pytest.mark.parametrize("tol", [1e-2, 1e-12])
def test_the_tolerance_is_met(shape, tol):
    X, y = problem(shape)
    model = qpsvm.solve(X, y, tol=tol)
    assert model.margin == pytest.approx(qpsvm.solve(X, y).margin, rel=max(tol, 1e-8))
    assert (y * model.decision_function(X)).min() >= 1 - tol - model.certificate.rounding


def test_is_separable_does_not_guess():
    with pytest.raises(qpsvm.ConvergenceError):
        qpsvm.is_separable(*problem("overlap"), max_iter=1)
