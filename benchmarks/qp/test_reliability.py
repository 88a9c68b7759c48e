"""How many published problems each solver gets right."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

import qpsvm
from benchmarks.qp import peers
from benchmarks.qp.problems import LARGE_VALUED, NAMES, dense, load, residuals

BACKENDS = ["auto", "active_set", "clarabel", "osqp", "cvxpy"]
# The least that must be solved at each absolute tolerance.
REQUIRED = {
    ("auto", 1e-6): 61,
    ("auto", 1e-9): 50,
    ("active_set", 1e-6): 58,
    ("active_set", 1e-9): 48,
}


def maros(folder):
    return ((path.stem, *load(path)) for path in sorted(folder.glob("maros/*.npz")))


@pytest.mark.parametrize("backend", BACKENDS)
def test_hard_cases(benchmark, backend):
    stored = json.loads((Path(__file__).parents[2] / "tests" / "hard_cases.json").read_text())
    cases = [case for name, case in stored.items() if name.startswith("qp_")]
    benchmark.group = "hard cases"
    found = benchmark(lambda: [qpsvm.solve_qp(**case["input"], backend=backend) for case in cases])
    for case, solution in zip(cases, found, strict=True):
        assert solution.status == case["status"]
        assert solution.x is None or np.allclose(solution.x, case["x"], rtol=1e-10, atol=1e-12)


@pytest.mark.full
@pytest.mark.parametrize("solver", [name for name in peers.COLD if name != "PIQP"])
@pytest.mark.parametrize("eps", [1e-6, 1e-9])
def test_maros_meszaros_absolute(benchmark, qp_folder, eps, solver):
    """Solved means a reported success, with both residuals and the gap within eps."""
    chosen = {
        name: data for name, data, _ in maros(qp_folder) if eps > 1e-9 or name not in LARGE_VALUED
    }

    def fails(data):
        found = peers.COLD[solver](data, eps)
        return found is None or not max(residuals(data, *found)) <= eps

    benchmark.group = f"Maros–Mészáros at {eps:g}"
    failed = benchmark.pedantic(lambda: [name for name, data in chosen.items() if fails(data)])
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


def stacked(path):
    data = load(path)[0]
    steps = range(len(data["q"]))
    return [{name: data[name][step] for name in NAMES if name in data} for step in steps]


@pytest.mark.parametrize(
    "backend", ["auto", *(pytest.param(name, marks=pytest.mark.full) for name in BACKENDS[2:])]
)
@pytest.mark.parametrize("family", ["mpc", "ik", "free_for_all"])
def test_applications(benchmark, qp_folder, family, backend):
    paths = sorted(qp_folder.glob(f"{family}/*.npz"))
    batch = [d for path in paths for d in (stacked(path) if family == "ik" else [load(path)[0]])]
    benchmark.group = family
    found = benchmark.pedantic(lambda: [qpsvm.solve_qp(**data, backend=backend) for data in batch])
    statuses = Counter(str(solution.status) for solution in found)
    benchmark.extra_info |= statuses
    assert statuses == {"optimal": len(batch)}


@pytest.mark.full
def test_memory_is_flat_over_a_million_solves(benchmark):
    data = dense(10, "most_active")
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
