"""How many published problems each solver gets right."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

import qpsvm
from benchmarks.qp import peers
from benchmarks.qp.problems import LARGE_VALUED, load, residuals
from benchmarks.wide.programs import polytope

BACKENDS = ["auto", "active_set", "piqp", "clarabel", "osqp", "cvxpy"]
PEERS = ["DAQP", "PIQP", "OSQP", "Clarabel"]
# The least that must be solved at each absolute tolerance.
REQUIRED = {
    ("auto", 1e-6): 61,
    ("auto", 1e-9): 50,
    ("active_set", 1e-6): 58,
    ("active_set", 1e-9): 48,
}


def maros(folder):
    return ((path.stem, *load(path)) for path in sorted(folder.glob("maros/*.npz")))


def hard_cases():
    stored = json.loads((Path(__file__).parents[2] / "tests" / "hard_cases.json").read_text())
    return [case for name, case in stored.items() if name.startswith("qp_")]


def solves(solver, data, eps):
    """Whether it reports success, with both residuals and the gap within eps."""
    found = peers.COLD[solver](data, eps)
    return found is not None and max(residuals(data, *found)) <= eps


@pytest.mark.parametrize("backend", BACKENDS)
def test_hard_cases(benchmark, backend):
    cases = hard_cases()
    benchmark.group = "hard cases"
    found = benchmark(lambda: [qpsvm.solve_qp(**case["input"], backend=backend) for case in cases])
    for case, solution in zip(cases, found, strict=True):
        assert solution.status == case["status"]
        assert solution.x is None or np.allclose(solution.x, case["x"], rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("solver", PEERS)
def test_hard_cases_by_peers(benchmark, solver):
    """Right means x to six digits or, where there is no optimum, any reported failure."""

    def is_right(case):
        data = {name: np.array(array, float) for name, array in case["input"].items()}
        found = peers.COLD[solver](data, 1e-8)
        if found is None or "x" not in case:
            return found is None and "x" not in case
        return np.allclose(found[0], case["x"], rtol=1e-6, atol=1e-6)

    benchmark.group, cases = "hard cases", hard_cases()
    right = benchmark.pedantic(lambda: sum(map(is_right, cases)))
    benchmark.extra_info |= {"solved": right, "of": len(cases)}


@pytest.mark.full
@pytest.mark.parametrize("solver", [name for name in peers.COLD if name != "PIQP"])
@pytest.mark.parametrize("eps", [1e-6, 1e-9])
def test_maros_meszaros_absolute(benchmark, qp_folder, eps, solver):
    chosen = {
        name: data for name, data, _ in maros(qp_folder) if eps > 1e-9 or name not in LARGE_VALUED
    }

    benchmark.group = f"Maros–Mészáros at {eps:g}"
    failed = benchmark.pedantic(
        lambda: [name for name, data in chosen.items() if not solves(solver, data, eps)]
    )
    benchmark.extra_info |= {
        "solved": len(chosen) - len(failed),
        "of": len(chosen),
        "failed": failed,
    }
    assert len(chosen) - len(failed) >= REQUIRED.get((solver, eps), 0)


@pytest.mark.full
@pytest.mark.parametrize(
    ("backend", "tol", "polish"),
    [(name, 1e-8, True) for name in BACKENDS]
    + [(name, 1e-8, False) for name in BACKENDS[2:]]
    + [(name, 1e-12, True) for name in BACKENDS[:2]],
)
def test_maros_meszaros_relative(benchmark, qp_folder, backend, tol, polish):
    """At 1e-12, the large-valued problems only."""
    chosen = [case for case in maros(qp_folder) if tol > 1e-12 or case[0] in LARGE_VALUED]
    options = {"backend": backend, "tol": tol, "polish": polish}
    benchmark.group = f"Maros–Mészáros at tol={tol:g}"
    found = benchmark.pedantic(lambda: [qpsvm.solve_qp(**data, **options) for _, data, _ in chosen])
    errors = []
    for (name, _, optimum), solution in zip(chosen, found, strict=True):
        assert solution.status in (["optimal"] if polish else ["optimal", "inaccurate"])
        if solution.status == "optimal":
            published = np.load(qp_folder / "maros" / f"{name}.npz")["objective"]
            errors.append(abs(solution.objective - optimum) / max(1, abs(published)))
    benchmark.extra_info |= {"solved": len(errors), "of": len(chosen), "error": float(max(errors))}
    assert max(errors) <= 1e-6


def applications(folder, family):
    """The problems of a family. Each file of "ik" stacks a sequence of them."""
    files = [load(path)[0] for path in sorted(folder.glob(f"{family}/*.npz"))]
    if family != "ik":
        return files
    return [
        {name: array[step] for name, array in data.items()}
        for data in files
        for step in range(len(data["q"]))
    ]


@pytest.mark.parametrize(
    "backend", ["auto", *(pytest.param(name, marks=pytest.mark.full) for name in BACKENDS[2:])]
)
@pytest.mark.parametrize("family", ["mpc", "ik", "free_for_all"])
def test_applications(benchmark, qp_folder, family, backend):
    batch = applications(qp_folder, family)
    benchmark.group = family
    found = benchmark.pedantic(lambda: [qpsvm.solve_qp(**data, backend=backend) for data in batch])
    statuses = Counter(str(solution.status) for solution in found)
    benchmark.extra_info |= statuses
    assert statuses == {"optimal": len(batch)}


@pytest.mark.full
@pytest.mark.parametrize("solver", ["auto", *PEERS])
@pytest.mark.parametrize("family", ["mpc", "ik", "free_for_all"])
def test_applications_absolute(benchmark, qp_folder, family, solver):
    batch = applications(qp_folder, family)
    benchmark.group = f"{family} at 1e-6"
    solved = benchmark.pedantic(lambda: sum(solves(solver, data, 1e-6) for data in batch))
    benchmark.extra_info |= {"solved": solved, "of": len(batch)}
    assert solved == len(batch) or solver != "auto"


@pytest.mark.full
def test_memory_is_flat_over_a_million_solves(benchmark):
    data = polytope(np.random.default_rng(0), 10)
    workspace, slopes = qpsvm.Workspace(qpsvm.QP(**data)), [k * data["q"] for k in range(-5, 5)]

    def resident_after(count):
        for step in range(count):
            workspace.update(q=slopes[step % 10])
            if step % 100 == 0:
                workspace.add_rows(data["G"][0], data["h"][0] + 1)
                workspace.remove_rows(-1)
            assert workspace.solve().status == "optimal"
        return psutil.Process().memory_info().rss

    before = resident_after(10_000)
    growth = benchmark.extra_info["growth"] = benchmark.pedantic(resident_after, (10**6,)) - before
    assert growth < 1 << 20
