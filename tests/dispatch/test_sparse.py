"""Large sparse problems: the choice of route, warm solves, and long factors."""

import os

import numpy as np
import pytest
import qdldl
from numpy.testing import assert_allclose
from scipy import optimize, sparse

from qpsvm import QP, InputError, Workspace, solve_qp
from qpsvm.dispatch.child import in_child
from qpsvm.dispatch.plan import plan
from qpsvm.qp.sparsity.fill import predict_fill
from tests.processes import lines_of
from tests.qp.problems import chain_qp, kkt_error, random_qp


def tangled(n):
    """Few non-zeros, and a nearly dense factor."""
    rng = np.random.default_rng(0)
    G = sparse.random_array((2 * n, n), density=4 / n, rng=rng, data_sampler=rng.standard_normal)
    return {"P": sparse.eye_array(n), "q": 10 * rng.normal(size=n), "G": G, "h": np.ones(2 * n)}


def grid(side):
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    return {"P": sparse.kronsum(line, line), "q": -np.ones(side**2), "ub": np.full(side**2, 9.0)}


def cart(horizon, price=None):
    """Position, speed, force and slack by stage. The speed's limit gives way at `price`."""
    step = np.array([[1, 0.1, 0.005, 0], [0, 1, 0.1, 0]])
    now, later = sparse.eye_array(horizon), sparse.eye_array(horizon, k=-1)
    A = sparse.kron(now, np.eye(2, 4), "csc") - sparse.kron(later, step, "csc")
    G = sparse.kron(now, [[0.0, 1, 0, -1], [0, -1, 0, -1]], "csc")
    data = {"P": sparse.diags_array(np.tile([1, 0.1, 0.1, 0], horizon)), "G": G, "A": A}
    data |= {"q": np.tile([0, 0, 0, price or 1.0], horizon), "h": np.ones(2 * horizon)}
    data |= {"b": np.zeros(2 * horizon), "lb": np.tile([-np.inf, -np.inf, -1, 0], horizon)}
    return data | {"ub": np.tile([np.inf, np.inf, 1, np.inf if price else 0], horizon)}


@pytest.mark.parametrize("data", [chain_qp(900), grid(40), tangled(500), cart(200)])
def test_the_predicted_factor_is_near_the_real_one(data):
    qp = QP(**data)
    C = sparse.vstack(
        [sparse.csc_array((0, len(qp.q))), *(M for M in (qp.G, qp.A) if M is not None)]
    )
    kkt = abs(sparse.block_array([[qp.P, C.T], [C, None]]))
    real = qdldl.Solver(sparse.csc_matrix(kkt + 1e3 * sparse.eye_array(kkt.shape[0]))).factors()[0]
    assert 0.7 < predict_fill(qp.P, qp.G, qp.A).entries / real.nnz < 1.5


@pytest.mark.parametrize(
    ("data", "first", "apart"),
    [
        (chain_qp(20), "active_set", False),
        (random_qp(0, 300, 600), "active_set", False),
        (tangled(600), "active_set", False),
        (chain_qp(400), "piqp", False),
        ({k: v.toarray() if k in "PG" else v for k, v in chain_qp(400).items()}, "piqp", False),
        (tangled(12_000), "clarabel", True),
    ],
)
def test_auto_goes_by_predicted_cost(data, first, apart):
    chosen = plan(QP(**data), "auto", True)
    assert (chosen.backends[0], chosen.apart) == (first, apart)


def test_isotonic_regression_is_exact():
    y = np.random.default_rng(0).standard_normal(3000) + np.linspace(0, 9, 3000)
    G = chain_qp(3000)["G"]
    solution = solve_qp(sparse.eye_array(3000), -y, G, np.zeros(2999))
    assert (solution.info.backend, solution.info.route) == ("piqp", "backend, finish")
    assert_allclose(solution.x, optimize.isotonic_regression(y).x, atol=1e-14)


def test_a_degenerate_transport_problem_agrees_with_the_simplex_method():
    rng, ones, eye = np.random.default_rng(0), np.ones((1, 30)), sparse.eye_array(30)
    A, costs = (
        sparse.vstack([sparse.kron(eye, ones), sparse.kron(ones, eye)]),
        rng.integers(1, 5, 900),
    )
    b = np.append(supplies := rng.random(30), rng.permutation(supplies))
    solution = solve_qp(None, costs, A=A, b=b, lb=0)
    assert (solution.status, solution.info.route) == ("optimal", "backend, finish")
    assert solution.objective == pytest.approx(optimize.linprog(costs, A_eq=A, b_eq=b).fun, 1e-12)


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("price", [None, 3.0])
def test_a_control_loop_stays_warm_and_orders_once(price, varying, monkeypatch):
    data, rng, state = cart(150, price), np.random.default_rng(0), np.array([4.0, 0])
    workspace, solutions, problems, orderings = Workspace(QP(**data)), [], [], []
    library = qdldl.Solver
    monkeypatch.setattr(qdldl, "Solver", lambda *a, **k: orderings.append(1) or library(*a, **k))
    for _ in range(30):
        changes = {"b": np.append(state, data["b"][2:])}
        if varying:
            changes |= {name: data[name] * (1 + 0.001 * rng.random()) for name in "PGA"}
        workspace.update(**changes)
        solutions.append(workspace.solve())
        problems.append(data | changes)
        state = 0.99 * solutions[-1].x[4:6] + [0.01 * rng.standard_normal(), 0]
    cold = sum(solution.info.route != "sparse pivots" for solution in solutions)
    assert cold <= 3
    assert len(orderings) <= 2 * cold + 1
    for problem, solution in zip(problems, solutions, strict=True):
        assert kkt_error(problem, solution) < 1e-11
        assert_allclose(solution.x, solve_qp(**problem, backend="clarabel").x, atol=1e-11)


def test_an_infeasible_step_is_proved_and_the_loop_goes_on():
    data = cart(150)
    workspace = Workspace(QP(**data))
    for speed, status in (0.5, "optimal"), (1.01, "infeasible"), (-0.9, "optimal"), (0, "optimal"):
        workspace.update(b=(b := np.append([speed, speed], data["b"][2:])))
        solution = workspace.solve()
        assert solution.status == status
        assert status == "infeasible" or kkt_error(data | {"b": b}, solution) < 1e-11
    assert not solution.x.any()


def test_bounds_and_patterns_may_change():
    data = chain_qp(800) | {"ub": np.full(800, 0.2)}
    workspace = Workspace(QP(**data))
    workspace.solve(), workspace.solve()
    wider = data["P"] + 0.1 * (sparse.eye_array(800, k=5) + sparse.eye_array(800, k=-5))
    for change in {"ub": np.full(800, np.inf)}, {"P": wider}, {"lb": np.full(800, -0.1)}:
        workspace.update(**change)
        data |= change
        assert_allclose(workspace.solve().x, solve_qp(**data).x, atol=1e-12)
    with pytest.raises(InputError, match="semidefinite"):
        workspace.update(P=wider - 20 * sparse.eye_array(800))
    assert kkt_error(data, workspace.solve()) < 1e-11


@pytest.mark.parametrize("days", [120, 900])
@pytest.mark.parametrize("decimals", [8, 20])
def test_a_long_only_portfolio_moves_its_bounds_in_blocks(days, decimals):
    rng = np.random.default_rng(0)
    P = np.cov(0.01 * (rng.standard_normal((300, days)) + rng.standard_normal(days))).round(
        decimals
    )
    data = {"P": P, "q": -1e-4 * rng.random(300), "A": np.ones((1, 300)), "b": np.ones(1)}
    data |= {"lb": np.zeros(300), "ub": np.full(300, 0.05)}
    solution = solve_qp(**data)
    assert (solution.status, solution.info.route) == ("optimal", "blocks")
    assert kkt_error(data, solution) < 1e-14


def test_a_long_factor_obeys_the_time_limit():
    assert solve_qp(**tangled(12_000), time_limit=0.1).status == "time_limit"


def test_a_child_hands_back_results_and_errors_and_may_die():
    assert in_child(os.getpid, np.inf) != os.getpid()
    with pytest.raises(InputError, match="semidefinite"):
        in_child(lambda: QP([[1, 2], [2, 1]], [0, 0]), np.inf)
    with pytest.raises(InputError, match="does not fit"):
        in_child(lambda: os._exit(1), np.inf)


def test_ctrl_c_ends_the_child_and_a_fork_after_clarabel_can_solve():
    assert lines_of("""
import os, signal, time, qpsvm
from qpsvm.dispatch.child import in_child
from tests.dispatch.test_sparse import tangled
try:
    in_child(lambda: (time.sleep(0.2), os.kill(os.getppid(), signal.SIGINT), time.sleep(99)), 1e99)
except KeyboardInterrupt:
    try: os.wait()
    except ChildProcessError: print("no child")
qp, backend = qpsvm.QP(**tangled(1200)), qpsvm.backends.registry.resolve_backend("clarabel")[1]
solve = lambda: backend.solve(qp, qpsvm.Settings(max_iter=1), None).iterations
print(solve(), in_child(solve, time.perf_counter() + 60))
""") == ["no child", "1 1"]
