"""The direct route, and a workspace's update in place, against the general path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from benchmarks.qp import rational
from qpsvm import QP, InputError, Workspace, solve_qp
from tests.qp.problems import kkt_error, random_qp


def unaligned(array):
    copy = np.ndarray(array.shape, float, bytearray(array.nbytes + 1), 1)
    copy[...] = array
    return copy


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "read-only": lambda array: np.broadcast_to(array, array.shape),
    "big-endian": lambda array: array.astype(">f8"),
    "unaligned": unaligned,
    "list": np.ndarray.tolist,
    "sparse": lambda array: sparse.csr_array(array) if array.ndim == 2 else array,
}
FAULTS = [
    *((name, np.nan) for name in ("P", "q", "G", "h", "A", "b", "lb", "ub")),
    *((name, np.inf) for name in ("P", "q", "G", "A", "b", "lb")),
    *(("h", -np.inf), ("ub", -np.inf), ("lb", 1.0), ("ub", -1.0), ("P", 99.0)),
]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_array_gives_the_same_bits(form):
    data = random_qp(0)
    solution = solve_qp(**{name: FORMS[form](array) for name, array in data.items()})
    assert solution.info.route == "direct"
    assert_array_equal(solution.x, solve_qp(**data).x)


@pytest.mark.parametrize("rank", [None, 3, 0])
@pytest.mark.parametrize("n", [1, 2, 7, 17, 40])
def test_it_agrees_with_an_interior_point_method(n, rank):
    data = random_qp(n, n, 2 * n, n // 3, rank)
    solution = solve_qp(**data)
    assert solution.info.route == "direct"
    assert kkt_error(data, solution) < 1e-11
    assert_allclose(solution.x, solve_qp(**data, backend="clarabel").x, atol=1e-12)


def test_an_ill_conditioned_answer_is_exact():
    P = 1 / (1.0 + np.add.outer(range(8), range(8)))
    q = -P @ np.ones(8)
    solution = solve_qp(P, q)
    exact = rational.solve_exactly(rational.exact(P), rational.exact(-q)).astype(float)
    assert solution.info.route == "direct"
    assert_allclose(solution.x, exact, rtol=1e-15)
    assert abs(np.linalg.solve(P, -q) - exact).max() > 1e-9


def test_bounds_written_as_rows_hold_exactly():
    data = random_qp(3, p=0, m=0, bounds=False)
    solution = solve_qp(**data, G=-3 * np.eye(6), h=np.zeros(6))
    assert solution.info.route == "direct"
    assert len(solution.active)
    assert not solution.x[solution.active].any()


@pytest.mark.parametrize("sparsely", [False, True])
def test_no_P_is_a_linear_program(sparsely):
    G = np.array([[1.0, 2], [3, 1]])
    solution = solve_qp(None, [-1, -1], sparse.csc_array(G) if sparsely else G, [4, 6], lb=0)
    assert_allclose([*solution.x, solution.objective], [1.6, 1.2, -2.8])
    assert solve_qp(None, [-1, 0], lb=0).status == "unbounded"
    assert QP(None, np.ones(100_000), lb=0).is_sparse


@pytest.mark.parametrize(("name", "value"), FAULTS)
def test_a_bad_entry_is_refused_and_changes_nothing(name, value):
    data, other = random_qp(0), random_qp(1)
    workspace = Workspace(QP(**data))
    expected = workspace.solve().x
    other[name].flat[1] = value
    for call in solve_qp, workspace.update:
        with pytest.raises(InputError, match=name):
            call(**other)
    assert_array_equal(workspace.qp.P, data["P"])
    assert_allclose(workspace.solve().x, expected, atol=1e-14)


@pytest.mark.parametrize("name", ["P", "q", "G", "h", "A", "b", "lb", "ub"])
@pytest.mark.parametrize("length", [0, 1])
def test_a_short_array_is_refused(name, length):
    data = random_qp(0)
    workspace = Workspace(QP(**data))
    workspace.solve()
    for call in solve_qp, workspace.update:
        with pytest.raises(InputError, match="must"):
            call(**data | {name: data[name][:length]})


def test_an_indefinite_P_is_refused_by_a_workspace_too():
    workspace = Workspace(QP(np.eye(2), np.ones(2)))
    workspace.solve()
    for P in [[1.0, 2], [2, 1]], [[0.0, 1e-3], [1e-3, 1]], [[-1.0, 0], [0, 1]]:
        with pytest.raises(InputError, match="semidefinite"):
            workspace.update(P=np.array(P))
    assert_allclose(workspace.solve().x, [-1, -1])


@pytest.mark.parametrize("seed", range(6))
def test_any_run_of_updates_gives_the_cold_answers(seed):
    rng, data = np.random.default_rng(seed), random_qp(seed, p=1)
    workspace = Workspace(QP(**data))
    for step in range(40):
        new = random_qp([seed, step], m=rng.integers(1, 14), p=1, rank=rng.choice([8, 8, 2, 0]))
        new["P"] = np.diag(new["P"].diagonal()) if rng.random() < 0.3 else new["P"]
        groups = [group for group in ("P", "q", "Gh", "Ab") if rng.random() < 0.5]
        changes = {name: new[name] for name in "".join(groups)}
        workspace.update(**changes)
        data |= changes
        if rng.random() < 0.2:
            workspace.add_rows(np.ones(6), 1.0)
            data |= {"G": np.vstack([data["G"], np.ones(6)]), "h": np.append(data["h"], 1)}
        if rng.random() < 0.8:
            warm, cold = workspace.solve(), solve_qp(**data)
            assert warm.status == cold.status
            assert warm.objective == pytest.approx(cold.objective, rel=1e-11)
            assert warm.status != "optimal" or kkt_error(data, warm) < 1e-10


def test_new_matrices_begin_from_the_last_active_rows():
    data = random_qp(5, n=30, m=60)
    workspace = Workspace(QP(**data))
    assert workspace.solve().info.iterations > 10
    workspace.update(P=(1 + 1e-7) * data["P"], G=(1 + 1e-7) * data["G"])
    assert workspace.solve().info.iterations == 0
