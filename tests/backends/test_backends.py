"""Routing, the registry, and what is made of a third-party backend's answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import qpsvm
from qpsvm import QP, InputError, RawSolution, Settings, Status, solve_qp
from qpsvm.activeset.reduction.solver import Solver
from qpsvm.backends import registry
from qpsvm.qp.solution import Answer
from tests.qp.problems import BACKENDS, chain_qp, kkt_error, random_qp

EYE = np.eye(2)


class Rough:
    """A backend that returns no multipliers and only a few digits."""

    def solve(self, qp, settings, start):
        result = optimize.minimize(
            lambda x: x @ qp.P @ x / 2 + qp.q @ x,
            np.zeros(len(qp.q)),
            constraints={"type": "ineq", "fun": lambda x: qp.h - qp.G @ x},
        )
        return RawSolution(Status.optimal, result.x)


class Liar:
    """Changes an honest answer."""

    def __init__(self, change):
        self.change = change

    def solve(self, qp, settings, start):
        return self.change(registry.resolve_backend("active_set")[1].solve(qp, settings, start))


@pytest.fixture
def clean_registry(monkeypatch):
    monkeypatch.setattr(registry, "_loaded", {})
    registry._installed.cache_clear()
    yield
    registry._installed.cache_clear()


@pytest.mark.parametrize("name", BACKENDS)
def test_raw_answers_have_the_documented_signs(name):
    data = random_qp(0)
    raw = registry.resolve_backend(name)[1].solve(QP(**data), Settings(), None)
    assert raw.status == "optimal"
    assert kkt_error(data, raw) < 1e-8


@pytest.mark.parametrize("solver", ["SCS", "OSQP"])
def test_cvxpy_runs_other_solvers(solver):
    data, options = random_qp(0), {"solver": solver}
    solution = solve_qp(**data, backend="cvxpy", polish=False, tol=1e-6, backend_options=options)
    assert solution.status == "optimal"
    assert kkt_error(data, solution) < 1e-5


def test_auto_sends_large_sparse_problems_to_piqp():
    assert solve_qp(**chain_qp(50)).info.backend == "active_set"
    data = chain_qp(5000)
    solution = solve_qp(**data)
    assert (solution.status, solution.info.backend) == ("optimal", "piqp")
    assert kkt_error(data, solution) < 1e-8


def test_auto_tries_another_backend_when_the_first_cannot_decide(monkeypatch):
    monkeypatch.setattr("qpsvm.dispatch.solve.solve_directly", lambda *_: None)
    monkeypatch.setattr(Solver, "solve", lambda *_: Answer(Status.inaccurate))
    solution = solve_qp(**random_qp(0))
    assert (solution.status, solution.info.backend) == ("optimal", "clarabel")


@pytest.mark.usefixtures("clean_registry")
def test_a_registered_backend_is_conditioned_and_polished():
    qpsvm.register_backend("rough", Rough())
    assert "rough" in qpsvm.available_backends()
    data = random_qp(0, p=0, bounds=False)
    units = 10.0 ** np.linspace(-6, 6, 6)
    P, G = 1e9 * data["P"] * units * units[:, None], data["G"] * units
    solution = solve_qp(P, 1e9 * data["q"] * units, G, data["h"], backend="rough")
    assert (solution.status, solution.info.backend) == ("optimal", "rough")
    assert_allclose(solution.x * units, solve_qp(**data).x, atol=1e-10)
    assert solution.info.polish_time > 0
    rough = solve_qp(P, 1e9 * data["q"] * units, G, data["h"], backend="rough", polish=False)
    assert rough.status == "inaccurate"
    assert_allclose(rough.x * units, solution.x * units, atol=0.1)


@pytest.mark.usefixtures("clean_registry")
def test_entry_points_are_found_and_loaded_on_first_use(tmp_path, monkeypatch):
    record = tmp_path / "plug-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: plug\nVersion: 1\n")
    points = "plug = qpsvm.backends.clarabel:ClarabelBackend\nbroken = no_such_module:Backend"
    (record / "entry_points.txt").write_text(f"[qpsvm.backends]\n{points}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert {"plug", "broken"} <= set(qpsvm.available_backends())
    assert solve_qp(EYE, [1, 1], backend="plug").info.backend == "plug"
    with pytest.raises(InputError, match="no_such_module"):
        solve_qp(EYE, [1, 1], backend="broken")


@pytest.mark.parametrize(("name", "backend"), [("auto", Rough()), ("osqp", Rough()), ("x", 3)])
def test_bad_registrations(name, backend):
    with pytest.raises(InputError):
        qpsvm.register_backend(name, backend)


@pytest.mark.parametrize(
    "change",
    [
        lambda raw: raw._replace(x=raw.x * (1 + 1e-6)),
        lambda raw: raw._replace(x=raw.x * np.nan),
        lambda raw: raw._replace(z=-raw.z),
        lambda raw: raw._replace(z=None),
        lambda raw: raw._replace(status=Status.infeasible),
        lambda raw: raw._replace(status=Status.unbounded),
    ],
)
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_no_claim_is_believed(change, scale):
    data = random_qp(2, m=30)
    data |= {name: scale * data[name] for name in ("q", "h", "b", "lb", "ub")}
    assert solve_qp(**data, backend=Liar(change), polish=False).status == "inaccurate"
    assert_allclose(solve_qp(**data, backend=Liar(change)).x, solve_qp(**data).x, rtol=1e-8)


def test_huge_multipliers_that_cancel_excuse_nothing():
    def cheat(raw):
        return raw._replace(x=raw.x * [1.01, 0.99], z=np.full(2, 1e15))

    G, h = [[1, 1], [-1, -1]], [1, -1]
    assert solve_qp(EYE, [0, 0], G, h, backend=Liar(cheat), polish=False).status == "inaccurate"


def test_a_thin_feasible_set_is_not_called_infeasible():
    def give_up(_):
        return RawSolution(Status.infeasible, z=np.ones(2))

    G = [[1, 1], [-1, -1 - 1e-9]]
    assert (
        solve_qp(EYE, [0, 0], G, [0, -1], backend=Liar(give_up), polish=False).status
        == "inaccurate"
    )


def test_a_malformed_answer_is_named():
    with pytest.raises(InputError, match="3 entries of x"):
        solve_qp(EYE, [1, 1], backend=Liar(lambda raw: raw._replace(x=np.ones(3))))
