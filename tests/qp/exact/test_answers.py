"""Each verdict is right for the numbers as stored, whatever their offsets, units and weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import isotonic_regression

from benchmarks.qp import answers, known, rational
from qpsvm import QP, Workspace, solve_qp, vjp
from qpsvm.compiled.twofold import affine
from qpsvm.qp.curvature import is_definite_as_stored
from tests.qp.problems import BACKENDS, random_qp

every_backend = pytest.mark.parametrize("backend", BACKENDS)


def steps(n):
    return sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(n - 1, n))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_twofold_sums_keep_what_cancellation_leaves(form):
    rng = np.random.default_rng(0)
    matrix, x = rng.standard_normal((9, 37)) * 10.0 ** rng.integers(-8, 8, 37), rng.random(37)
    tails, constants = 1e-17 * x, -matrix @ x
    sums = affine(form(matrix), x, constants, tails)
    exact = rational.exact
    truth = exact(matrix) @ (exact(x) + exact(tails)) + exact(constants)
    assert (abs(exact(sums.values) + exact(sums.tails) - truth) < 1e-29 * sums.terms).all()
    assert_allclose(sums.terms, abs(matrix) @ x + abs(constants))


def test_definiteness_is_decided_far_below_rounding():
    verdicts = set()
    for seed in range(40):
        root = np.random.default_rng(seed).standard_normal((4, 5))
        P = root.T @ root
        corner = rational.solve_exactly(rational.exact(P), rational.exact(np.eye(5)[4]))[4]
        assert is_definite_as_stored(P) == (corner > 0)
        verdicts.add(corner > 0)
    assert verdicts == {True, False}


@every_backend
@pytest.mark.parametrize(("start", "order"), [(5, 4), (14, 4), (90, 3), (3000, 2)])
def test_splines_in_absolute_time(start, order, backend):
    truth = known.in_rationals(known.spline(range(start, start + 4), [1, -2, 0, 3], order))
    solution = solve_qp(**truth.data, backend=backend)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(truth.objective, rel=1e-12)
    assert_allclose(solution.x, truth.x, rtol=1e-12)


def test_what_float64_cannot_decide_has_a_cause():
    solution = solve_qp(**known.spline(range(300, 303), [0, 1, 3], 4))
    assert solution.status == "inaccurate"
    assert solution.cause
    assert solution.certificate.x_error == np.inf
    assert not solve_qp([[1]], [1]).cause


@pytest.mark.parametrize("n", [30, 499, 1500])
@pytest.mark.parametrize("unit", [1.0, 2.0**-40])
def test_an_offset_buys_no_slack(n, unit):
    t = 1.7e9 + np.random.default_rng(n).standard_normal(n) + 0.05 * np.arange(n)
    solution = solve_qp(sparse.eye_array(n), -unit * t, steps(n), np.zeros(n - 1))
    assert_allclose(solution.x / unit - 1.7e9, isotonic_regression(t - 1.7e9).x, 0, 3e-7)


def test_a_warm_step_far_from_the_origin_is_as_exact():
    workspace = Workspace(QP(np.eye(20), np.zeros(20), steps(20).toarray(), np.zeros(19)))
    for seed in range(30):
        t = 1e9 + 1e-4 * np.random.default_rng(seed).standard_normal(20)
        workspace.update(q=-t)
        assert_allclose(workspace.solve().x - 1e9, isotonic_regression(t - 1e9).x, 0, 3e-7)


@pytest.mark.parametrize("n", [10, 700])
@pytest.mark.parametrize("weight", [1e12, 1e20])
def test_a_huge_weight_buys_no_slack_and_bounds_are_met_exactly(n, weight):
    t, weights = np.random.default_rng(n).standard_normal(n), np.r_[weight, weight, np.ones(n - 2)]
    t[:2] = 1, -1
    assert solve_qp(np.diag(weights), -weights * t, lb=0).x.tolist() == np.maximum(t, 0).tolist()


@pytest.mark.parametrize("n", [2, 40, 900])
@pytest.mark.parametrize("spare", [-0.01, 0.0, 0.01])
def test_a_schedule_in_unix_time(n, spare):
    starts = 1.7e9 + 60.0 * np.arange(n)
    limits = steps(n), np.full(n - 1, -60.0), None, None, starts[0], starts[-1] + spare
    solution = solve_qp(sparse.eye_array(n), -starts, *limits)
    assert solution.status == ("infeasible" if spare < 0 else "optimal")
    assert spare < 0 or solution.x.tolist() == starts.tolist()


@every_backend
def test_an_offset_hides_no_conflict_among_small_right_hand_sides(backend):
    solution = solve_qp(np.eye(2), [-1e9, -1e9], [[1, -1], [-1, 1]], [-1e-7, 0], backend=backend)
    assert solution.status == "infeasible"


@every_backend
def test_a_definite_p_is_never_unbounded(backend):
    solution = solve_qp([[1, -1], [-1, 1 + 2.0**-46]], [0, -1], backend=backend)
    assert solution.x.tolist() == [2.0**46] * 2
    for seed in range(12):
        root = np.random.default_rng(seed).standard_normal((3, 4))
        P = root.T @ root
        status = solve_qp(P, np.ones(4), backend=backend).status
        assert (status == "unbounded") != is_definite_as_stored(P)


@every_backend
def test_a_saddle_or_a_local_minimum_is_not_optimal(backend):
    P, q = np.array([[1, 1.00001], [1.00001, 1]]), np.array([-1, -1.001])
    for start in [0.5, 0.5], [1000, -999], [-999, 1000]:
        solution = solve_qp(P, q, lb=-1e3, ub=1e3, backend=backend, warm_start=start)
        assert solution.status == "inaccurate" or solution.x[1] == 1000


def test_rounding_does_not_decide_between_two_ends_of_a_wide_box():
    P = [
        [0.16377607786989745, -0.3163243393156928, -0.19207390908926542],
        [-0.3163243393156928, 0.8803417541695949, -0.07265715651577778],
        [-0.19207390908926542, -0.07265715651577778, 0.9558821679498765],
    ]
    q, reach = [0.01893477919963114, -0.03159799167176981, -0.03039716073563261], 6037.031046462177
    solution = solve_qp(P, q, lb=-reach, ub=reach)
    # In rationals, the other end is higher by two parts in a million.
    assert solution.status == "inaccurate" or solution.x[0] == reach


@pytest.mark.parametrize("upper", [None, 0.2])
def test_a_rounded_covariance_still_has_a_proved_optimum(upper):
    returns = 0.01 * np.random.default_rng(0).standard_normal((30, 60))
    data = {"q": -0.05 * returns.mean(axis=0), "A": np.ones(60), "b": 1, "lb": 0, "ub": upper}
    P = np.cov(returns.T)
    assert np.linalg.eigvalsh(P.astype(np.float32).astype(float))[0] < -1e-13
    solution = solve_qp(P.astype(np.float32), **data)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(solve_qp(P, **data).objective, rel=1e-6)


def test_the_estimates_cover_the_errors():
    for index in range(0, 400, 20):
        for _, truth in (known.generate(5, index + k) for k in (0, 6)):
            solution = solve_qp(**truth.data)
            estimates, x = solution.certificate, solution.x
            assert abs(x - truth.x).max() <= 2 * estimates.x_error + np.spacing(abs(x).max())
            assert abs(solution.objective - truth.objective) <= 2 * estimates.objective_error
            assert estimates.objective_error <= 1e-6 * abs(truth.objective)


def test_without_polish_only_the_residuals_are_judged():
    solution = solve_qp(**random_qp(0), backend="clarabel", polish=False)
    assert (solution.status, solution.certificate.objective_error) == ("optimal", np.inf)


def test_gradients_of_an_ill_conditioned_problem():
    qp = QP([[1, -1], [-1, 1 + 2.0**-42]], [0, -1])
    assert_allclose(vjp(qp, Workspace(qp).solve(), [0, 1]).q, -(2.0**42), rtol=1e-12)


def test_a_guess_that_holds_no_row():
    n, m, rng = 181, 724, np.random.default_rng(1)
    for _ in range(3):
        G, x, tight = rng.random((m, n)), rng.standard_normal(n), rng.random(m) < 0.2
        lb, q = np.where(rng.random(n) < 0.15, x, -np.inf), -x - (tight * rng.random(m)) @ G
        solution = solve_qp(np.eye(n), q + (lb == x), G, G @ x + ~tight * rng.random(m), lb=lb)
        assert_allclose(solution.x, x, atol=1e-9)


@every_backend
def test_stress_slice(backend):
    outcomes = answers.run(backend, 300 if backend == "active_set" else 40, seed=1)
    assert outcomes.keys() <= {"right", "beyond"}
    assert outcomes["beyond"] < 0.05 * outcomes["right"]


@pytest.mark.parametrize(("seed", "index"), [(1829, 3035), (2039, 1353), (1820, 1575)])
def test_an_offset_makes_no_tie_and_an_objective_of_zero_is_exact(seed, index):
    assert answers.outcome("auto", answers.generate(seed, index)[1])[0] in ("right", "undecided")


@pytest.mark.parametrize(
    ("seed", "index"), [(2060, 3614), (2067, 3140), (2094, 1634), (2110, 4905)]
)
def test_no_slack_comes_from_an_offset_a_huge_weight_or_a_nearly_flat_objective(seed, index):
    assert answers.outcome("auto", answers.generate(seed, index)[1]) == ("right", "")
