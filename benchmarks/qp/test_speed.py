"""Cold dense QPs, cutting planes and MPC steps, each timed beside the accuracy that it reached."""

from functools import cache

import numpy as np
import pytest

import qpsvm
from benchmarks.qp import peers, problems


def choices(quick, slow):
    return [*quick, *(pytest.param(name, marks=pytest.mark.full) for name in slow)]


def record_error(benchmark, x, reference, is_ours):
    error = float(np.abs(np.subtract(x, reference)).max() / np.abs(reference).max())
    benchmark.extra_info["error"] = error
    assert error <= 1e-8 or not is_ours


@pytest.mark.parametrize("solver", choices(["qpsvm", "DAQP", "PIQP"], ["OSQP", "Clarabel"]))
@pytest.mark.parametrize("kind", ["few_active", "most_active", "near_vertex"])
@pytest.mark.parametrize("n", choices([200], [500, 1000]))
def test_cold_dense(benchmark, n, kind, solver):
    # Several problems at the small size, where the time varies most from one to the next.
    batch = [problems.dense(n, kind, seed) for seed in range(max(1, 1000 // n))]

    benchmark.group = f"cold dense, n={n}, {kind}, {len(batch)} problems"
    time_cold(benchmark, solver, batch, 1 if solver in ("OSQP", "Clarabel") else 1500 // n + 2)


def time_cold(benchmark, solver, batch, rounds):
    def solve(data):
        if solver != "qpsvm":
            return peers.COLD[solver](data, 1e-8)
        found = qpsvm.solve_qp(**data)
        return found.x, found.y, found.z, found.z_box

    answers = benchmark.pedantic(lambda: list(map(solve, batch)), rounds=rounds)
    pairs = zip(batch, answers, strict=True)
    worst = max(np.inf if x is None else max(problems.residuals(data, *x)) for data, x in pairs)
    benchmark.extra_info["residual"] = worst
    assert worst <= 1e-7 or solver != "qpsvm"


@pytest.mark.full
@pytest.mark.parametrize("solver", ["qpsvm", "DAQP", "PIQP"])
@pytest.mark.parametrize(
    "kind", ["tiny", "tiny_singular", "linear", "singular", "tall", "box", "portfolio"]
)
def test_other_shapes(benchmark, kind, solver):
    benchmark.group = f"other shapes, {kind}"
    time_cold(benchmark, solver, [problems.other_shape(kind)], 200 if "tiny" in kind else 3)


@cache
def recorded_cuts(kind):
    """The 1,000 cuts of one run, so that every solver meets the same ones."""
    P, q, cut = problems.cutting_plane(kind)
    workspace, x = qpsvm.Workspace(qpsvm.QP(P, q)), np.ones(len(q))
    for _ in range(1000):
        workspace.add_rows(*cut(x))
        x = workspace.solve().x
    return P, q, workspace.qp.G, workspace.qp.h


@pytest.mark.parametrize(
    "solver", choices(["qpsvm", "DAQP"], ["DAQP.model", "PIQP", "OSQP", "Clarabel"])
)
@pytest.mark.parametrize("kind", choices(["quadratic", "projection"], ["bundle"]))
def test_cutting_plane(benchmark, kind, solver):
    arrays = recorded_cuts(kind)
    benchmark.group = f"1,000 cuts, {kind}"
    is_quick = solver == "qpsvm" or (solver, kind) == ("DAQP", "projection")
    x = benchmark.pedantic(peers.CUTS[solver], arrays, rounds=7 if is_quick else 1)
    record_error(benchmark, x, qpsvm.solve_qp(*arrays).x, solver == "qpsvm")


@pytest.mark.parametrize("solver", peers.STEPS)
@pytest.mark.parametrize("name", ["LIPMWALK", "WHLIPBAL"])
def test_mpc_steps(benchmark, qp_folder, name, solver):
    sequence = [problems.load(path)[0] for path in sorted(qp_folder.glob(f"mpc/{name}*.npz"))]
    step, changes = peers.STEPS[solver](sequence[0]), [(d["q"], d["h"]) for d in sequence]
    benchmark.group = f"{len(changes)} warm steps, {name}"
    rounds = 300 if solver in ("qpsvm", "DAQP") else 5
    found = benchmark.pedantic(
        lambda: [step(q, h) for q, h in changes], rounds=rounds, warmup_rounds=1
    )
    cold = [qpsvm.solve_qp(**data).x for data in sequence]
    record_error(benchmark, found, cold, solver == "qpsvm")
