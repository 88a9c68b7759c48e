"""A workspace gives the answers of cold solves, whatever is done to it."""

import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qpsvm
from qpsvm import QP, InputError, Workspace, solve_qp
from tests.qp.problems import BACKENDS, chain_qp, kkt_error, random_qp


def change_at_random(workspace, data, rng, rank):
    """Make one change to the workspace, and the same to `data`."""
    m, n = data["G"].shape
    action = rng.integers(8)
    if action < 2:
        G = rng.standard_normal((rng.integers(4), n))
        h = rng.uniform(-0.2, 1, len(G))
        workspace.add_rows(G, h)
        data |= {"G": np.vstack([data["G"], G]), "h": np.append(data["h"], h)}
    elif action < 4 and m > 3:
        rows = rng.integers(-m, m, rng.integers(4))
        workspace.remove_rows(rows)
        data |= {name: np.delete(data[name], rows, axis=0) for name in "Gh"}
    else:
        fresh = random_qp(rng, n, m if rng.random() < 0.8 else 5, rank=rank)
        fresh["h"][rng.random(len(fresh["h"])) < 0.2] = np.inf
        fresh["lb"], fresh["ub"] = -rng.uniform(0.1, 2, n), rng.uniform(0.1, 2, n)
        names = [name for name in fresh if rng.random() < (0.1 if name in "PGA" else 0.4)]
        changes = {name: fresh[name] for name in names + ["G", "h"] * (len(fresh["h"]) != m)}
        workspace.update(**changes)
        data |= changes


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize("backend", BACKENDS)
def test_random_changes_match_cold_solves(backend, rank):
    rng, data, statuses = np.random.default_rng(0), random_qp(0, rank=rank), set()
    workspace = Workspace(QP(**data), backend)
    for _ in range(500 if backend == "active_set" else 25):
        for _ in range(rng.integers(1, 4)):
            change_at_random(workspace, data, rng, rank)
        warm, cold = workspace.solve(), solve_qp(**data)
        assert warm.status == cold.status
        statuses.add(warm.status)
        if warm.status == "optimal":
            assert kkt_error(data, warm) < 1e-8
            assert_allclose(warm.x, cold.x, atol=1e-8)
            assert_array_equal(warm.active, cold.active)
    assert "optimal" in statuses
    assert "infeasible" in statuses or backend != "active_set"


@pytest.mark.parametrize("P", [np.eye(8), random_qp(0, 8)["P"], np.diag(np.arange(8) % 2)])
def test_small_changes_to_many_rows_match_cold_solves(P):
    rng, data, statuses = np.random.default_rng(0), random_qp(1, n=8, m=150) | {"P": P}, set()
    workspace = Workspace(QP(**data))
    for step in range(200):
        last = workspace.solve()
        cold = solve_qp(**vars(workspace.qp))
        assert last.status == cold.status
        statuses.add(last.status)
        if last.x is None:
            workspace.remove_rows(last.active[-1])
            continue
        assert_allclose(last.x, cold.x, atol=1e-9)
        assert_array_equal(last.active, cold.active)
        cut = rng.standard_normal(8)
        workspace.add_rows(cut, cut @ last.x - rng.choice([-0.1, 0.001, 0.03, 0.3]))
        if step % 3 == 0:
            workspace.update(q=data["q"] + 0.05 * rng.standard_normal(8))
        if step % 7 == 0:
            workspace.remove_rows([*last.active[:1], rng.integers(100)])
    assert statuses == {"optimal", "infeasible"}


@pytest.mark.parametrize("P", [np.eye(12), random_qp(0, 12)["P"] + np.eye(12)])
def test_a_long_run_of_cuts_does_not_drift(P):
    """The factor persists while storage moves, bounds shift and limits cut in."""
    rng = np.random.default_rng(0)
    workspace = Workspace(QP(P, 10 * rng.standard_normal(12), A=np.ones(12), b=0.1))
    x = workspace.solve().x
    for step in range(900):
        cut = x + 0.3 * rng.standard_normal(12) / (1 + step / 50)
        workspace.add_rows(cut / np.linalg.norm(cut), 1.0 if step % 31 else np.inf)
        if step % 13 == 0:
            workspace.solve(max_iter=int(rng.integers(3)))
        if step % 101 == 0:
            workspace.update(h=np.roll(workspace.qp.h, 1))
        warm = workspace.solve()
        x = warm.x
        assert warm.certificate.relative_error < 1e-11
        if step % 20 == 0:
            assert_allclose(x, solve_qp(**vars(workspace.qp)).x, atol=1e-11)


@pytest.mark.parametrize("writeable", [True, False])
def test_a_lone_matrix_is_never_changed_or_kept(writeable):
    """`solve_qp` works on the caller's P and G, where nothing has to be stacked."""
    data = random_qp(0, p=0, bounds=False)
    originals = {name: array.copy() for name, array in data.items()}
    for array in data.values():
        array.flags.writeable = writeable
    workspace, expected = Workspace(QP(**data)), solve_qp(**data).x
    workspace.update(q=data["q"], h=data["h"])
    for name, array in data.items():
        assert_array_equal(array, originals[name])
        array.flags.writeable = True
        array[:] = 0
    assert_allclose(workspace.solve().x, expected, atol=1e-13)


def test_vectors_may_be_stored_in_any_way():
    forms = [
        lambda v: np.frombuffer(v.tobytes()),
        lambda v: np.frombuffer(b"0" + v.tobytes(), offset=1),
        lambda v: np.repeat(v, 2)[::2],
        lambda v: v.astype(">f8"),
        lambda v: pickle.loads(pickle.dumps(v)),
    ]
    workspace = Workspace(QP(np.eye(2), [0, 0], [1, 0], 0))
    for k, form in enumerate(forms):
        workspace.update(q=form(np.array([-k, -9.0])), h=form(np.full(k + 1, 20.0)))
        workspace.add_rows(form(np.array([0, 1.0])), 8.0 - k)
        assert_allclose(workspace.solve().x, [k, 8 - k])


def test_the_factor_is_kept():
    data = random_qp(0, n=30, m=60)
    workspace = Workspace(QP(**data))
    first = workspace.solve()
    assert first.info.iterations > 20
    workspace.update(q=data["q"] * 1.000001)
    workspace.add_rows(np.ones((100, 30)), np.full(100, 1e3))
    workspace.remove_rows(np.setdiff1d(np.arange(60), first.active))
    assert workspace.solve().info.iterations == 0
    workspace.update(P=data["P"] * 1.000001)
    assert workspace.solve().info.iterations == 0


def test_it_recovers_from_every_status():
    workspace = Workspace(QP(np.diag([1, 0]), [-1, -1], [[0, 1], [0, -1]], [2, 0]))
    for h, status in (([2, -3], "infeasible"), ([np.inf, 0], "unbounded")):
        workspace.update(h=h)
        assert workspace.solve().status == status
        workspace.update(h=[2, 0])
        assert workspace.solve(max_iter=0).status == "iteration_limit"
        assert_allclose(workspace.solve().x, [1, 2])


def test_parts_come_and_go():
    workspace = Workspace(QP(np.eye(2), [-2, -2]))
    workspace.add_rows([1, 0], 1)
    assert_allclose(workspace.solve().x, [1, 2])
    workspace.update(ub=1.5)
    assert_allclose(workspace.solve().x, [1, 1.5])
    workspace.remove_rows([0])
    workspace.update(ub=None, A=[1, -1], b=2)
    assert_allclose(workspace.solve().x, [3, 1])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda w: w.update(q=np.zeros(6), h=np.full(10, np.nan)),
        lambda w: w.update(q=np.zeros(6), h=np.zeros(1)),
        lambda w: w.update(q=np.zeros(6), lb=np.ones(6)),
        lambda w: w.update(q=np.zeros(6), P=-np.eye(6)),
        lambda w: w.update(P=np.eye(5)),
        lambda w: w.update(G=np.eye(6)),
        lambda w: w.update(q=None),
        lambda w: w.update(c=np.zeros(6)),
        lambda w: w.update(q=np.zeros(6), h=np.full(10, -np.inf)),
        lambda w: w.update(q=np.zeros(6), h=np.zeros(6)[:0]),
        lambda w: w.update(q=np.full(6, np.inf), h=np.zeros(10)),
        lambda w: w.update(q=np.zeros(6), b=np.full(len(w.qp.b), np.inf)),
        lambda w: w.add_rows(np.eye(6), np.zeros(5)),
        lambda w: w.add_rows(np.ones(5), -1.0),
        lambda w: w.add_rows(np.full(6, np.nan), -1.0),
        lambda w: w.add_rows(np.ones(6), np.nan),
        lambda w: w.add_rows(np.ones(6), -np.inf),
        lambda w: w.remove_rows([0, 10]),
        lambda w: w.remove_rows([0.5]),
        lambda w: w.solve(warm_start=[1]),
        lambda w: w.solve(tolerance=1),
    ],
)
def test_a_refusal_changes_nothing(mistake):
    data = random_qp(0, m=9)
    workspace = Workspace(QP(**data))
    workspace.add_rows(np.ones(6), 100.0)  # Now there is room for more.
    before = workspace.solve()
    with pytest.raises(InputError):
        mistake(workspace)
    after = workspace.solve()
    assert after.info.iterations == 0
    assert_allclose(after.x, before.x, atol=1e-13)


def test_no_array_is_shared():
    data = random_qp(0)
    workspace, expected = Workspace(QP(**data)), solve_qp(**data).x
    first = workspace.solve()
    kept = first.x.copy()
    for array in (*data.values(), workspace.qp.q, workspace.solve().x):
        array[:] = 0
    assert_allclose(workspace.solve().x, expected, atol=1e-13)
    assert_allclose(pickle.loads(pickle.dumps(workspace)).solve().x, expected, atol=1e-13)
    workspace.update(q=np.ones(6))
    workspace.solve()
    assert_array_equal(first.x, kept)


def test_a_large_sparse_workspace_takes_rows():
    workspace = Workspace(QP(**chain_qp(2000)))
    limit = workspace.solve().x[0] - 1
    workspace.add_rows(np.eye(1, 2000), limit)
    workspace.remove_rows([5, 6])
    solution = workspace.solve()
    assert (solution.info.route, solution.active[-1]) == ("sparse pivots", 1997)
    assert solution.x[0] == pytest.approx(limit)


def test_auto_changes_backend_as_dense_rows_arrive():
    rng, workspace = np.random.default_rng(0), Workspace(QP(np.eye(600), np.ones(600)))
    assert workspace.solve().info.backend == "piqp"
    G = rng.standard_normal((300, 600))
    for rows in np.split(G, 10):
        workspace.add_rows(rows, np.full(30, -1.0))
    solution = workspace.solve()
    assert solution.info.route == "pivots"
    assert kkt_error({"P": np.eye(600), "q": 1, "G": G, "h": -1}, solution) < 1e-10


@pytest.mark.parametrize("backend", BACKENDS)
def test_threads_give_the_single_threaded_answers(backend):
    def sequence(seed):
        data = random_qp(seed, n=15, m=30)
        workspace, answers = Workspace(QP(**data), backend), []
        for step in range(4):
            workspace.update(q=np.roll(data["q"], step))
            answers.append(workspace.solve().x)
        return answers

    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(sequence, range(8))), list(map(sequence, range(8))))


@pytest.mark.parametrize(("rank", "repeats"), [(None, 0), (None, 60), (20, 0), (0, 60)])
def test_a_large_cold_solve_is_exact_and_leaves_a_warm_start(rank, repeats):
    data = random_qp(0, n=200, m=400, p=10, rank=rank, bounds=rank is not None)
    data["q"] *= 100
    data |= {name: np.concatenate([data[name], data[name][:repeats]]) for name in "Gh"}
    workspace = Workspace(QP(**data))
    cold, allowed = workspace.solve(), 1e-8 if rank is None else 1e-10 * abs(data["q"]).max()
    assert kkt_error(data, cold) < allowed
    if rank is None:  # Only a definite P has a guess.
        assert cold.info.iterations < 500
    data["q"] = 1.000001 * data["q"]
    workspace.update(q=data["q"])
    again = workspace.solve()
    assert kkt_error(data, again) < allowed
    assert again.info.iterations < 10


@pytest.mark.parametrize("backend", ["auto", "clarabel"])
def test_an_indefinite_p_is_refused_on_every_path(backend):
    P, workspace = [[1, 2], [2, 1]], Workspace(QP(np.eye(2), [1, 1]), backend)
    for call in (lambda: solve_qp(P, [1, 1], backend=backend), lambda: workspace.update(P=P)) * 2:
        with pytest.raises(InputError, match="semidefinite"):
            call()
        assert_allclose(workspace.solve().x, [-1, -1])


def test_the_deadline_cuts_a_long_factorisation_short():
    workspace = Workspace(QP(np.eye(1500) + 1, np.ones(1500)))
    assert workspace.solve(time_limit=0).status == "time_limit"
    assert_allclose(workspace.solve().x, -1 / 1501)


def test_its_problem_is_consistent_while_another_thread_edits():
    def edit():
        for level in range(2, 1500):
            workspace.update(q=np.full(40, 1.0 * level), h=np.full(30, 1.0 * level))

    workspace = qpsvm.Workspace(qpsvm.QP(np.eye(40), np.ones(40), np.ones((30, 40)), np.ones(30)))
    (editor := threading.Thread(target=edit)).start()
    while editor.is_alive():
        qp = workspace.qp
        time.sleep(0)
        assert set(qp.q) == set(qp.h) == {qp.q[0]}
