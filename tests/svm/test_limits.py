"""A limit raises, and hands over the best model so far."""

import time

import pytest

import qpsvm
from benchmarks.workloads import overlapping, separable, text_like
from tests.svm.checks import assert_optimal, every_backend, every_shape, problem

pytestmark = pytest.mark.usefixtures("every_route")


@every_backend
@every_shape
def test_a_partial_model_has_an_honest_certificate(shape, backend):
    X, y = problem(shape)
    with pytest.raises(qpsvm.ConvergenceError, match=r"(?s)max_iter=1.*partial") as caught:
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


@every_backend
def test_time_runs_out_in_the_middle_of_a_solve(backend):
    X, y = problem("tall")

    def dawdle(progress):
        time.sleep(max(0.3 - progress.seconds, 0))

    with pytest.raises(qpsvm.ConvergenceError, match="time_limit"):
        qpsvm.solve(X, y, backend, time_limit=0.2, progress=dawdle)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: separable(6000, 1000), {}),
        (lambda: text_like(40_000, 200_000), {}),
        (lambda: overlapping(20_000, 10), {"C": 100, "kernel": qpsvm.RBF(0.5)}),
    ],
    ids=["dense", "sparse", "kernel"],
)
def test_a_long_solve_stops_at_its_time_limit(make, options):
    with pytest.raises(qpsvm.ConvergenceError, match="time_limit"):
        qpsvm.solve(*make(), time_limit=0.02, **options)
