"""Bad input is refused by name, and unusual input is not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from qpsvm import QP, InputError, Workspace, solve, solve_qp
from tests.qp.problems import kkt_error, random_qp

GOOD = {"P": np.eye(2), "q": [1, 1], "G": [[1, 0]], "h": [1], "A": [[1, 1]], "b": [0]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P": [[1, np.nan], [np.nan, 1]]}, r"P\[0, 1\] is NaN"),
        ({"P": np.ones((2, 3))}, "P must be square"),
        ({"P": None, "q": None}, "q must be an array"),
        ({"P": np.zeros((0, 0))}, "P is empty"),
        ({"P": np.eye(2) * 1j}, "P must be an array of real"),
        ({"q": [1, np.inf]}, r"q\[1\] is inf"),
        ({"q": [1, 2, 3]}, r"q must have shape \(2,\)"),
        ({"q": ["a", "b"]}, "q must be an array of real"),
        ({"q": np.ma.array([1, 2], mask=[0, 1])}, "q .* missing"),
        ({"G": sparse.csr_array([[0, np.nan]])}, r"G\[0, 1\] is NaN"),
        ({"G": [[1, 0, 0]]}, r"G must have shape \(rows, 2\)"),
        ({"G": [[1, 0], [1]]}, "G must be an array"),
        ({"G": None}, "h was given without G"),
        ({"h": None}, "G was given without h"),
        ({"h": [-np.inf]}, r"h\[0\] is -inf"),
        ({"h": [1, 2]}, r"h must have shape \(1,\)"),
        ({"b": None}, "A was given without b"),
        ({"b": [np.inf]}, r"b\[0\] is inf"),
        ({"lb": [np.inf, 0]}, r"lb\[0\] is inf"),
        ({"ub": [0, np.nan]}, r"ub\[1\] is NaN"),
        ({"lb": [0, 2], "ub": 1}, r"lb\[1\] = 2.0 exceeds ub\[1\]"),
        ({"warm_start": [1, 2, 3]}, "warm_start must have shape"),
        ({"backend": "nope"}, "unknown backend 'nope'.*clarabel"),
        ({"backend": 3}, "backend must be a name"),
        ({"tol": -1}, "tol"),
        ({"backend_options": {"rho": 1}}, "unknown auto option 'rho'"),
        ({"backend": "cvxpy", "backend_options": {"solver": "nope"}}, "CVXPY solver 'nope'"),
        ({"backend": "osqp", "backend_options": {"rho": -1}}, "rho"),
        ({"backend": "clarabel", "backend_options": {"max_iter": "a"}}, "max_iter"),
    ],
)
def test_refused(change, message):
    with pytest.raises(InputError, match=message):
        solve_qp(**GOOD | change)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("P", "message"),
    [
        ([[2, 1], [0, 2]], "not symmetric"),
        ([[2e-12, 0], [1e-12, 2e-12]], "not symmetric"),
        ([[1e6, 0], [0, -1]], r"P is not .* \[1, 1\] is -1"),
        ([[0, 1e-9], [1e-9, 1]], "semidefinite"),
        ([[1, 1.0001], [1.0001, 1]], "semidefinite"),
        ([[1e12, 2e6], [2e6, 1]], "semidefinite"),
    ],
)
def test_hessian_refused(form, P, message):
    with pytest.raises(InputError, match=message):
        QP(form(P), [0, 0])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_negative_eigenvalues_are_measured_against_the_largest(form):
    def ones_less(share):
        return form(np.ones((50, 50)) - 50 * share * np.eye(50))

    QP(ones_less(0.8e-5), np.zeros(50))
    with pytest.raises(InputError, match="semidefinite"):
        QP(ones_less(1.2e-5), np.zeros(50))


@pytest.mark.parametrize("bounds", [{}, {"lb": -1.0, "ub": 1.0}])
def test_a_float32_gram_matrix_is_accepted_but_its_saddle_is_not_optimal(bounds):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 6)).astype(np.float32)
    data = {"P": X @ X.T, "q": X @ rng.standard_normal(6).astype(np.float32), **bounds}
    assert np.linalg.eigvalsh(data["P"].astype(float))[0] < -1e-8
    solution = solve_qp(**data, backend="active_set")
    assert (solution.status, "indefinite" in solution.cause) == ("inaccurate", True)
    assert kkt_error(data, solution) < 1e-4


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_row_of_rounding_counts_as_zeros(form):
    for P in np.diag([1, -1e-17]), [[1, 1e-17], [1e-17, 0]], [[1e9, 1e-8], [-2e-8, 1e-30]]:
        assert solve_qp(form(P), [1e10, 1], lb=-1, ub=1).x.tolist() == [-1, -1]
    for seed in range(10):  # Given two of its variables, whose rows are then all rounding.
        C = np.cov(np.random.default_rng(seed).standard_normal((6, 40)))
        P = C - C[:, :2] @ np.linalg.solve(C[:2, :2], C[:2])
        x = solve_qp(form(P), -P[3]).x
        assert_allclose(x[2:], [0, 1, 0, 0], atol=1e-12)


def test_a_small_weight_is_not_taken_for_rounding():
    assert_allclose(solve_qp(np.diag([1e20, 1, -1e-17]), [0, -3, 1], lb=0).x, [0, 3, 0])
    with pytest.raises(InputError, match="semidefinite"):
        QP(np.diag([1e20, 1, 1, -1]), np.zeros(4))


def test_bounds_may_cross_in_the_last_digit():
    lb = np.array([0.1 + 0.2, 0])
    assert solve_qp(np.eye(2), [1, 1], lb=lb, ub=[0.3, 1]).x.tolist() == [0.3, 0]
    workspace = Workspace(QP(np.eye(2), [1, 1], lb=lb, ub=1))
    workspace.update(ub=[0.3, 1])
    assert workspace.solve().x.tolist() == [0.3, 0]
    assert lb[0] == 0.1 + 0.2


@pytest.mark.parametrize("options", [{"solver": "OSQP", "rho": -1}, {"solver": "SCIPY"}])
def test_the_polish_does_not_answer_for_a_solver_that_refused(options):
    with pytest.raises(InputError, match=f"{options['solver']} refused"):
        solve_qp(**GOOD, backend="cvxpy", backend_options=options)
    with pytest.raises(InputError, match=f"{options['solver']} refused"):
        solve([[0], [1]], [0, 1], "cvxpy", backend_options=options)


def test_a_solver_of_linear_programs_gets_them():
    options = {"backend": "cvxpy", "backend_options": {"solver": "SCIPY"}}
    solution = solve_qp(np.zeros((2, 2)), [1, 2], [-1, -1], -1, lb=0, **options)
    assert (solution.x.tolist(), solution.info.backend_status) == ([1, 0], "optimal")


def test_layouts_and_types_do_not_matter():
    data = random_qp(0)
    expected = solve_qp(**data).x

    def frozen(array):
        return np.broadcast_to(array, array.shape)

    def strided(array):
        return np.repeat(array, 2, axis=-1)[..., ::2]

    def column(array):
        return array.reshape(len(array), -1)

    for form in (np.ndarray.tolist, np.asfortranarray, frozen, strided, column):
        assert_allclose(solve_qp(**{k: form(v) for k, v in data.items()}).x, expected, atol=1e-13)


def test_empty_blocks_and_infinite_sides_are_no_constraints():
    nothing = {"A": np.zeros((0, 2)), "b": [], "lb": -np.inf, "ub": 1e300}
    solution = solve_qp(np.eye(2), [1, 2], [[-1, 0]], [np.inf], **nothing)
    assert solution.x.tolist() == [-1, -2]


def test_a_qp_is_frozen():
    qp = QP(**GOOD)
    with pytest.raises(AttributeError):
        qp.q = [0, 0]
    assert qp.replace(q=[3, 4]).q.tolist() == [3, 4]
    assert qp.q.tolist() == [1, 1]
