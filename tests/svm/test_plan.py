"""Options keep a small problem on its quick route, and `info.route` names the one taken."""

import numpy as np
import pytest
from scipy import sparse

import qpsvm
from benchmarks import workloads
from benchmarks.workloads import separable
from tests.svm.checks import assert_optimal, problem

X, Y = separable(80, 5)
WEIGHTS = np.arange(len(Y)) % 4 / 2


@pytest.mark.parametrize("C", [None, 0.5])
@pytest.mark.parametrize("option", ["sample_weight", "max_iter", "time_limit", "warm_start"])
def test_an_option_stays_direct(option, C):
    values = {"sample_weight": WEIGHTS, "max_iter": 500, "time_limit": 0.01}
    value = values.get(option) if option in values else qpsvm.solve(X[:60], Y[:60], C=3)
    model = qpsvm.solve(X, Y, C=C, **{option: value})
    assert model.info.route == "direct"
    weights = WEIGHTS if option == "sample_weight" else np.ones(len(Y))
    assert_optimal(model, X, Y, C * weights if C else np.where(weights > 0, np.inf, 0))


def test_a_warm_sweep_takes_fewer_pivots_than_a_cold_one():
    (X, y), model, warm, cold = problem("overlap"), None, 0, 0
    for C in np.logspace(-1, 2, 7).tolist():
        model = qpsvm.solve(X, y, C=C, warm_start=model)
        warm += model.info.iterations
        cold += qpsvm.solve(X, y, C=C).info.iterations
    assert warm < cold / 2


def test_the_other_routes_are_named():
    assert qpsvm.solve(sparse.csr_array(X), Y, "clarabel").info.route == "working set"
    assert qpsvm.solve(X, Y, kernel=qpsvm.Polynomial(2)).info.route == "monomials"
    qp = {"P": np.eye(2), "q": [1, -1], "lb": 0}
    assert qpsvm.solve_qp(**qp).info.route == "direct"
    assert qpsvm.Workspace(qpsvm.QP(**qp)).solve().info.route == "pivots"
    assert qpsvm.solve_qp(**qp, backend="osqp").info.route == "backend, finish"
    assert qpsvm.solve_qp(**qp, backend="clarabel", polish=False).info.route == "backend"


def test_a_saved_model_may_lack_its_route(tmp_path):
    qpsvm.solve(X, Y).save(path := tmp_path / "model.npz")
    assert qpsvm.load(path).info.route == "direct"
    with np.load(path) as saved:
        entries = {key: saved[key] for key in saved if key != "route"}
    np.savez(path, **entries)
    assert qpsvm.load(path).info.route == ""


@pytest.mark.parametrize("C", [None, 1e-3, 10.0])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(90, 7), (40, 500)])
def test_the_direct_route_and_the_working_set_loop_give_one_model(shape, intercept, C):
    X, y = workloads.separable(*shape)
    X -= workloads.SHIFT
    direct = qpsvm.solve(X, y, C=C, fit_intercept=intercept)
    looped = qpsvm.solve(X, y, C=C, fit_intercept=intercept, progress=lambda _: None)
    assert looped.info.route == "working set"
    assert np.allclose(direct.decision_function(X), looped.decision_function(X), rtol=0, atol=1e-9)
    assert np.array_equal(direct.support, looped.support)
    assert np.array_equal(direct.on_margin, looped.on_margin)
    assert np.allclose(direct.slack, looped.slack, rtol=0, atol=1e-9)
    assert vars(direct).keys() == vars(looped).keys()
    assert direct.objective == pytest.approx(looped.objective, rel=1e-9)
