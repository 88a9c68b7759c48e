"""What every backend promises for the hard margin."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import qpsvm
from benchmarks.workloads import separable
from qpsvm.backends.clarabel import ClarabelBackend
from tests.svm.checks import (
    XOR,
    assert_close,
    assert_optimal,
    assert_witness,
    every_backend,
    every_external,
    every_shape,
    problem,
    round_to_grid,
)

pytestmark = pytest.mark.usefixtures("every_route")


@every_backend
@every_shape
def test_the_answer_is_optimal_and_silent(shape, backend, capfd):
    X, y = problem(shape)
    model = qpsvm.solve(X, y, backend)
    assert_optimal(model, X, y)
    assert_array_equal(model.predict(X), y)
    assert_array_equal(model.on_margin, np.flatnonzero(y * model.decision_function(X) < 1 + 1e-8))
    proof = model.certificate
    assert max(proof.gap, proof.violation) <= 1e-8
    assert proof.margin_lower <= model.margin * (1 + 1e-9) <= proof.margin_upper * (1 + 2e-9)
    assert proof.margin_lower == pytest.approx(proof.margin_upper, rel=1e-8)
    assert (model.info.backend, model.info.iterations > 0) == (backend, True)
    assert capfd.readouterr() == ("", "")


@every_backend
@every_shape
def test_without_an_intercept(shape, backend):
    X, y = problem(shape)
    X = (sparse.hstack if sparse.issparse(X) else np.hstack)([X, np.ones((len(y), 1))])
    assert_optimal(qpsvm.solve(X, y, backend, fit_intercept=False), X, y, intercept=False)


@every_backend
@every_shape
def test_a_row_between_two_of_the_other_class_is_proved_inseparable(shape, backend):
    X, y = problem(shape)
    X, between = round_to_grid(X), np.zeros((1, len(y)))
    between[0, np.flatnonzero(y > 0)[:2]] = 0.5
    X = (sparse.vstack if sparse.issparse(X) else np.vstack)([X, between @ X])
    X, y = X.tocsr() if sparse.issparse(X) else X, np.append(y, -1)
    with pytest.raises(qpsvm.NotSeparableError, match="hulls meet") as caught:
        qpsvm.solve(X, y, backend)
    assert_witness(caught.value, X, y)


@every_backend
@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("name", ["overlap", "tall_overlap"])
def test_overlapping_classes_are_proved_inseparable(name, polish, backend):
    X, y = problem(name)
    with pytest.raises(qpsvm.NotSeparableError, match="pass C") as caught:
        qpsvm.solve(X, y, backend, polish=polish)
    assert_witness(caught.value, X, y)
    assert ", ".join(map(str, caught.value.indices)) in str(caught.value)


@every_backend
def test_disjoint_hulls_may_lack_a_separator_through_the_origin(backend):
    X, y = np.array([[1.0, 1], [3, 3]]), np.array([-1, 1])
    with pytest.raises(qpsvm.NotSeparableError, match="origin") as caught:
        qpsvm.solve(X, y, backend, fit_intercept=False)
    assert_witness(caught.value, X, y, intercept=False)


@every_backend
def test_is_separable(backend):
    assert qpsvm.is_separable(*problem("tiny"), backend=backend) is True
    assert qpsvm.is_separable(*XOR, backend=backend) is False
    assert qpsvm.is_separable(np.ones((4, 2)), XOR[1], backend=backend) is False


@every_external
@every_shape
def test_an_unpolished_answer_is_the_backends_own(shape, backend):
    X, y = problem(shape)
    model, exact = qpsvm.solve(X, y, backend, polish=False, tol=1e-6), qpsvm.solve(X, y)
    assert model.info.polish_pivots == 0
    assert model.margin == pytest.approx(exact.margin, rel=1e-6)
    assert (y * model.decision_function(X)).min() >= 1 - 1e-6
    assert len(model.support) <= len(exact.support) + 2


@pytest.mark.parametrize("solver", ["OSQP", "SCS", "HIGHS"])
def test_cvxpy_runs_any_of_its_solvers(solver):
    X, y = problem("tiny")
    assert_optimal(qpsvm.solve(X, y, "cvxpy", backend_options={"solver": solver}), X, y)


class Liar:
    """Clarabel's answer, spoilt."""

    def __init__(self, **spoilers):
        self.spoilers = spoilers

    def solve(self, qp, settings, start):
        raw = ClarabelBackend().solve(qp, settings, start)
        return raw._replace(**{k: spoil(getattr(raw, k)) for k, spoil in self.spoilers.items()})


@pytest.mark.parametrize(
    "liar",
    [
        Liar(x=lambda x: 1.01 * x),
        Liar(x=lambda x: 0.99 * x),
        Liar(x=lambda x: np.nan * x),
        Liar(x=lambda x: np.full_like(x, 1e200)),
        Liar(z=np.ones_like),
        Liar(z=lambda z: None),
        Liar(status=lambda _: qpsvm.Status.infeasible, z=np.ones_like),
    ],
)
def test_no_backend_is_believed(liar):
    X, y = problem("tiny")
    with pytest.raises(qpsvm.ConvergenceError, match="Liar said"):
        qpsvm.solve(X, y, liar, polish=False)
    assert_close(qpsvm.solve(X, y, liar).w, qpsvm.solve(X, y).w)


def test_a_backend_sees_few_rows_of_many():
    sizes = []
    qpsvm.solve(*problem("tall"), Liar(z=lambda z: sizes.append(len(z)) or z))
    assert 0 < max(sizes) < 1200


def test_outcomes_survive_pickling():
    X, y = problem("tiny")
    model = qpsvm.solve(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).distance(X), model.distance(X))
    with pytest.raises(qpsvm.NotSeparableError) as caught:
        qpsvm.solve(*XOR)
    assert_witness(pickle.loads(pickle.dumps(caught.value)), *XOR)
    assert pickle.loads(pickle.dumps(qpsvm.ConvergenceError("", model))).partial.b == model.b


def test_only_bad_input_is_a_value_error():
    errors = qpsvm.InputError, qpsvm.NotSeparableError, qpsvm.ConvergenceError
    assert [issubclass(error, ValueError) for error in errors] == [True, False, False]
    assert all(issubclass(error, qpsvm.QPSVMError) for error in errors)


@pytest.mark.parametrize("polish", [True, False])
def test_a_first_order_backend_is_not_left_to_crawl_among_rows_near_the_street(polish):
    X, y = separable(100_000, 20)
    model = qpsvm.solve(X, y, "osqp", polish=polish, tol=1e-6)
    assert model.margin == pytest.approx(qpsvm.solve(X, y).margin, rel=1e-6)
    assert model.info.iterations < 20_000
