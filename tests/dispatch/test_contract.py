"""What solve_qp promises, on every backend."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from benchmarks.qp import stress
from qpsvm import InputError, Status, solve_qp
from tests.qp.problems import BACKENDS, kkt_error, random_qp

HARD = json.loads((Path(__file__).parents[1] / "hard_cases.json").read_text())
EYE, ZERO = np.eye(2), np.zeros((2, 2))

pytestmark = [pytest.mark.parametrize("backend", BACKENDS), pytest.mark.usefixtures("every_route")]


@pytest.mark.parametrize("name", [name for name in HARD if name.startswith("qp_")])
def test_hard_cases(backend, name):
    case = HARD[name]
    solution = solve_qp(**case["input"], backend=backend)
    assert solution.status == case["status"]
    if "x" in case:
        assert_allclose(solution.x, case["x"], rtol=1e-10, atol=1e-12)


def test_closed_form_with_every_kind_of_multiplier(backend):
    G, A = [[1, 0, 0, 0], [1, 1, 1, 1]], [[0, 1, 0, 0]]
    bounds = {"lb": [-9, -9, 1, -np.inf], "ub": [9, np.inf, 9, 2]}
    solution = solve_qp(np.eye(4), [-3, 0, 1, -7], G, [1, 50], A, [3], **bounds, backend=backend)
    assert solution.status is Status.optimal
    assert_allclose(solution.x, [1, 3, 1, 2])
    assert_allclose(np.r_[solution.y, solution.z, solution.z_box], [-3, 2, 0, 0, 0, -2, 5])
    assert solution.objective == pytest.approx(-8.5)
    assert solution.active.tolist() == [0]
    assert solution.ray is None
    assert solution.info.backend == backend


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("rank", [None, 2, 0])
def test_kkt_conditions_hold(backend, rank, polish):
    data = random_qp(1, rank=rank)
    solution = solve_qp(**data, backend=backend, polish=polish)
    assert solution.status == "optimal"
    assert kkt_error(data, solution) < (1e-9 if polish else 1e-7)
    assert_array_equal(solution.active, solve_qp(**data).active)
    assert polish or solution.info.polish_time == 0


def test_sparse_input_gives_the_same_answer_and_is_left_alone(backend):
    data = random_qp(2)
    expected = solve_qp(**data).x
    G = sparse.csc_matrix(data["G"])
    # Each entry twice, as halves, and out of order.
    order = np.concatenate(
        [np.tile(np.arange(*ends)[::-1], 2) for ends in zip(G.indptr, G.indptr[1:], strict=False)]
    )
    G = sparse.csc_matrix((G.data[order] / 2, G.indices[order], 2 * G.indptr), G.shape)
    before = G.data.copy(), G.indices.copy()
    messy = data | {"P": sparse.csr_array(data["P"]), "G": G, "A": sparse.coo_array(data["A"])}
    assert_allclose(solve_qp(**messy, backend=backend).x, expected, atol=1e-10)
    assert_array_equal((G.data, G.indices), before)


def test_no_constraints(backend):
    solution = solve_qp([[2, 1], [1, 2]], [-3, 0], backend=backend)
    assert_allclose(solution.x, [2, -1])
    assert (solution.y.shape, solution.z.shape, solution.z_box.tolist()) == ((0,), (0,), [0, 0])


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize(
    "arrays",
    [(EYE, [0, 0], [1, 1], 1), (EYE, [1, 1], -EYE, [0, 0]), (ZERO, [1, 1], -EYE, [0, 0])],
)
def test_optimum_at_zero(backend, arrays, polish):
    solution = solve_qp(*arrays, backend=backend, polish=polish)
    assert solution.status == "optimal"
    assert_allclose(solution.x, 0, atol=1e-15 if polish else 1e-6)


@pytest.mark.parametrize("polish", [True, False])
def test_infeasible_comes_with_a_farkas_vector(backend, polish):
    G, A = np.array([[1.0, 2], [0, 1]]), np.array([[1.0, 1]])
    found = solve_qp(EYE, [0, 0], G, [0, 9], A, [1], lb=[-5, 0], backend=backend, polish=polish)
    assert (found.status, found.x, found.objective) == ("infeasible", None, np.inf)
    assert_allclose(found.z @ G + found.y @ A + found.z_box, 0, atol=1e-13)
    assert (found.z >= 0).all()
    assert (found.z_box <= 0).all()
    assert 9 * found.z[1] + found.y[0] - 5 * found.z_box[0] < -0.01


@pytest.mark.parametrize("polish", [True, False])
def test_unbounded_comes_with_a_ray(backend, polish):
    found = solve_qp([[1, -1], [-1, 1]], [-1, 0], [-1, -1], -4, backend=backend, polish=polish)
    assert (found.status, found.objective, found.z) == ("unbounded", -np.inf, None)
    assert_allclose(found.ray, [1, 1])
    assert found.x.sum() >= 4 - 1e-8


def test_a_ray_does_not_make_an_infeasible_problem_unbounded(backend):
    assert (
        solve_qp(ZERO, [-1, 0], [[0, 1], [0, -1]], [0, -1], backend=backend).status == "infeasible"
    )


def test_a_row_of_zeros_is_forgiven_only_rounding(backend):
    G = [[0, 0], [1, 0]]
    assert solve_qp(EYE, [-1, 1], G, [-7e-18, 0.03], backend=backend).status == "optimal"
    assert solve_qp(1e-20 * EYE, [-1, 1], G, [-1e-3, 1], backend=backend).status == "infeasible"


def test_limits(backend):
    data = random_qp(3, n=30, m=60)
    stopped = solve_qp(**data, backend=backend, max_iter=2)
    assert stopped.status == "iteration_limit"
    assert stopped.info.iterations <= 2
    assert np.isfinite(stopped.x).all()
    assert stopped.certificate.excess > 1
    assert solve_qp(**data, backend=backend, max_iter=0).status == "iteration_limit"
    assert solve_qp(**data, backend=backend, time_limit=0).status == "time_limit"


def test_tolerances_decide_the_status(backend):
    data = random_qp(4)
    absolute = solve_qp(**data, backend=backend, tol=0, atol=1e-11)
    assert absolute.status == "optimal"
    assert max(absolute.certificate[:3]) <= 1e-11
    impossible = solve_qp(**data, backend=backend, tol=0, atol=1e-30)
    assert impossible.status == "inaccurate"
    assert kkt_error(data, impossible) < 1e-12


def test_warm_starts_do_not_change_the_answer(backend):
    data = random_qp(5, n=20, m=40)
    cold = solve_qp(**data, backend=backend)
    other = solve_qp(**random_qp(6, n=20, m=7))
    for start in (cold, cold.x, other, np.full(20, 1e30)):
        warm = solve_qp(**data, backend=backend, warm_start=start)
        assert_allclose(warm.x, cold.x, atol=1e-10)
        if backend in ("active_set", "osqp") and start is cold:
            assert warm.info.iterations < cold.info.iterations


def test_unknown_option_is_named(backend):
    with pytest.raises(InputError, match="no_such"):
        solve_qp(EYE, [1, 1], backend=backend, backend_options={"no_such": 1})


def test_nothing_is_printed(backend, capfd):
    solve_qp(EYE, [1, 1], [1, 1], 5, backend=backend)
    solve_qp([[1, 1.000004], [1.000004, 1]], [1, 0], lb=-1, ub=1, backend=backend)
    assert capfd.readouterr() == ("", "")


def test_solutions_pickle(backend):
    for solution in (solve_qp(**random_qp(7), backend=backend), solve_qp(ZERO, [1, 0])):
        copy = pickle.loads(pickle.dumps(solution))
        for name in ("status", "x", "z", "ray", "active", "objective", "certificate", "info"):
            assert_array_equal(getattr(copy, name), getattr(solution, name))


@pytest.mark.parametrize(
    ("seed", "index"),
    [
        pytest.param(1, 2176, id="a conflict that whitening hides"),
        pytest.param(1, 2291, id="variables in far units, tied only by P"),
        pytest.param(1, 8410, id="an optimum at 0 with every row through it"),
        pytest.param(3, 6650, id="a flat face that reaches far bounds"),
        pytest.param(3, 13922, id="a warm start far along a flat direction"),
        pytest.param(3, 13139, id="a violated row of zeros under a huge objective"),
        pytest.param(10, 955, id="a conflict among variables in far units"),
        pytest.param(4, 24, id="a violation among variables in far units"),
        pytest.param(12, 86, id="a Farkas vector that nearly cancels"),
        pytest.param(15, 401, id="a zero objective beside huge terms"),
        pytest.param(0, 19711, id="a cone, with no length in its data"),
        pytest.param(70, 820, id="a cone within far bounds"),
        pytest.param(7, 270, id="a cone with a free variable"),
        pytest.param(17, 453, id="a curved cone within far bounds"),
        pytest.param(49, 801, id="a feasible origin that beats x"),
        pytest.param(142, 986, id="a conflict added once x is at a far bound"),
        pytest.param(564, 746, id="a conflict that x runs away from"),
        pytest.param(189, 687, id="a ray among variables in far units"),
        pytest.param(166, 860, id="a huge objective on variables with only bounds"),
        pytest.param(60, 500, id="huge multipliers on opposed rows"),
        pytest.param(612, 500, id="huge multipliers after a seeming conflict"),
        pytest.param(70, 100, id="small residuals beside a weak pivot"),
        pytest.param(10, 381, id="a polish that meets a seeming conflict"),
        pytest.param(7, 743, id="a start that only just passes"),
        pytest.param(796, 337, id="a ray that huge multipliers hide"),
        pytest.param(972, 167, id="a ray that a warm start hides"),
        pytest.param(664, 900, id="huge multipliers beside a weak pivot"),
        pytest.param(98, 70, id="a far start in mixed units"),
        pytest.param(197, 739, id="a Farkas vector that is mostly a null sum"),
        pytest.param(2116, 100, id="a guess far out on an endless optimal face"),
        pytest.param(7285, 207, id="a jump so far along a ray that rounding hides the slope"),
    ],
)
def test_cases_that_stress_found(backend, seed, index):
    assert stress.outcome(backend, stress.generate(seed, index)) == "right"


def test_stress_slice(backend):
    count = 600 if backend == "active_set" else 100
    assert stress.run(backend, count, seed=1) == {"right": count}


@pytest.mark.parametrize("angle", [1e-12, 1e-11, 1e-9])
@pytest.mark.parametrize("overlap", [-1e-3, 1e-3])
def test_a_nearly_opposite_row_neither_hides_a_conflict_nor_makes_one(overlap, angle, backend):
    for seed in range(20):
        random = np.random.default_rng(seed)
        G, h = random.standard_normal((22, 8)), random.random(22)
        G[20], G[21] = angle * G[20] - G[0], -G[0]
        h[0], h[20], h[21] = 0.0, 2 * overlap, overlap
        q = 5 * random.standard_normal(8)
        solution = solve_qp(np.eye(8), q, G, h, backend=backend)
        assert solution.status == ("optimal" if overlap > 0 else "infeasible")
        if overlap < 0:
            assert solution.z.min() >= 0 > solution.z @ h
            assert abs(solution.z @ G).max() <= 1e-13 * abs(G).max() * solution.z.sum()
