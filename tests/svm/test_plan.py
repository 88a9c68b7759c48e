"""Options keep a small problem on its quick route, and `info.route` names the one taken."""

import numpy as np
import pytest
from scipy import sparse

import qpsvm
from benchmarks.workloads import separable
from tests.svm.checks import assert_optimal, problem

X, Y = separable(80, 5)
WEIGHTS = np.linspace(0.1, 3, len(Y))


@pytest.mark.parametrize("C", [None, 0.5])
@pytest.mark.parametrize("option", ["sample_weight", "max_iter", "time_limit", "warm_start"])
def test_an_option_stays_direct(option, C):
    values = {"sample_weight": WEIGHTS, "max_iter": 500, "time_limit": 5}
    value = values.get(option) if option in values else qpsvm.solve(X[:60], Y[:60], C=3)
    model = qpsvm.solve(X, Y, C=C, **{option: value})
    assert model.info.route == "direct"
    assert_optimal(model, X, Y, (C or np.inf) * (WEIGHTS if option == "sample_weight" else 1))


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
    assert qpsvm.solve_qp(**qp).info.route == "pivots"
    assert qpsvm.solve_qp(**qp, backend="osqp").info.route == "backend, finish"
    assert qpsvm.solve_qp(**qp, backend="clarabel", polish=False).info.route == "backend"


def test_a_saved_model_may_lack_its_route(tmp_path):
    qpsvm.solve(X, Y).save(path := tmp_path / "model.npz")
    assert qpsvm.load(path).info.route == "direct"
    with np.load(path) as saved:
        entries = {key: saved[key] for key in saved if key != "route"}
    np.savez(path, **entries)
    assert qpsvm.load(path).info.route == ""
