"""The families of general QPs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

import qpsvm
from benchmarks.qp import peers, problems
from benchmarks.wide import tables
from benchmarks.wide.race import Case, Contest


def error(data: dict, reference: qpsvm.Solution, x) -> float:
    """How far x is from feasible, or its objective from the reference, whose KKT error is added."""
    if x is None:
        return np.inf
    P, q, x = data["P"], data["q"], np.asarray(x)
    duals, size = (reference.y, reference.z, reference.z_box), abs(reference.x).max() + 1
    primal, dual, gap = problems.residuals(data, reference.x, *duals)
    terms = abs(reference.x) @ (abs(P @ reference.x) + abs(q)) + 1
    violation, surplus = (
        problems.residuals(data, x, *duals)[0],
        x @ (P @ x / 2 + q) - reference.objective,
    )
    slopes = abs(q).max() + abs(P).max() * size
    return max((primal + violation) / size, dual / slopes, (gap + abs(surplus)) / terms)


def _rows(rng: Generator, count: int, n: int) -> np.ndarray:
    rows = tables.features(rng, max(count, 8), n)[:count]
    return (rows - rng.random() * rows.mean(axis=0)) / np.sqrt(n)


def regression(rng: Generator, n: int) -> dict:
    """Least squares under bounds and a few rows."""
    R, m = _rows(rng, 3 * n, n), int(n * rng.uniform(0, 1)) + 1
    data = {"P": R.T @ R + 1e-3 * np.eye(n), "q": -R.T @ (R @ rng.standard_normal(n))}
    return data | {"G": _rows(rng, m, n), "h": rng.random(m), "lb": -rng.random(n)}


def polytope(rng: Generator, n: int) -> dict:
    """A definite objective, with up to four rows a variable and some equalities."""
    R, inside = _rows(rng, 2 * n, n), rng.standard_normal(n)
    G, A = _rows(rng, int(n * rng.uniform(1, 4)), n), rng.standard_normal((n // 8, n))
    data = {"P": R.T @ R + 0.1 * np.eye(n), "q": 10 ** rng.uniform(0, 1.5) * rng.standard_normal(n)}
    data |= {"G": G, "h": G @ inside + rng.random(len(G))}
    return data | ({"A": A, "b": A @ inside} if len(A) else {})


def portfolio(rng: Generator, n: int) -> dict:
    """Long only, on a sample covariance that may be singular."""
    P = np.cov(_rows(rng, int(n * rng.uniform(0.5, 3)) + 2, n).T)
    data = {"P": P, "q": -P.diagonal().mean() * 0.1 * rng.random(n)}
    return data | {"A": np.ones((1, n)), "b": np.ones(1), "lb": np.zeros(n)}


def linear(rng: Generator, n: int) -> dict:
    """Linear or nearly so, in a box."""
    R = _rows(rng, n // 4 + 1, n) * (rng.random() < 0.5)
    data = {"P": R.T @ R, "q": rng.standard_normal(n), "lb": -np.ones(n), "ub": np.ones(n)}
    return data | {"G": _rows(rng, 2 * n, n), "h": rng.random(2 * n)}


def _cold(make) -> Contest:
    data = make()
    judge = partial(error, data, qpsvm.solve_qp(**data))
    rivals = {name: partial(peers.COLD[name], data, 1e-8) for name in ("DAQP", "PIQP")}

    def judged(result) -> float:
        return judge(result.x if isinstance(result, qpsvm.Solution) else result and result[0])

    return Contest(partial(qpsvm.solve_qp, **data), rivals, judged)


def dense(seed: int, folder: Path | None) -> Iterator[Case]:
    """Cold solves, against DAQP and dense PIQP."""
    for kind in regression, polytope, portfolio, linear:
        stream = [seed, *kind.__name__.encode()]
        for index, (n,) in enumerate(tables.sizes(np.random.default_rng(stream), 7, (4, 700))):
            make = partial(kind, np.random.default_rng([*stream, index]), round(n))
            yield Case(f"{kind.__name__} {round(n)}", partial(_cold, make))


def control(rng: Generator, n: int) -> list[dict]:
    """Forty steps of a disturbed closed loop over a horizon of n, with bounded inputs and state."""
    states = int(rng.integers(2, 7))
    dynamics = 0.99 * np.linalg.qr(np.eye(states) + 0.15 * rng.standard_normal((states, states)))[0]
    push = 0.3 * rng.standard_normal(states)
    powers = [np.linalg.matrix_power(dynamics, k) for k in range(n + 1)]
    drift, response = np.vstack(powers[1:]), np.zeros((states * n, n))
    for k in range(n):
        response[states * k :, k] = np.concatenate([power @ push for power in powers[: n - k]])
    P, G = (
        response.T @ response + 0.1 * np.eye(n),
        np.vstack([np.eye(n), -np.eye(n), response[::states]]),
    )
    state, steps = 3 * rng.standard_normal(states), []
    for _ in range(40):
        free = drift @ state
        h = np.append(np.ones(2 * n), np.maximum(2 - free[::states], 0.01))
        steps.append({"P": P, "q": free @ response, "G": G, "h": h})
        state = dynamics @ state + push * qpsvm.solve_qp(**steps[-1]).x[0]
        state += 0.2 * rng.standard_normal(states)
    return steps


def _steps(make) -> Contest:
    steps = make()
    references, changes = (
        [qpsvm.solve_qp(**data) for data in steps],
        [(d["q"], d["h"]) for d in steps],
    )

    def runner(name: str):
        step = peers.STEPS[name](steps[0])
        return lambda: [step(q, h) for q, h in changes]

    rivals = {name: runner(name) for name in ("DAQP", "PIQP")}
    return Contest(runner("qpsvm"), rivals, lambda found: max(map(error, steps, references, found)))


def _cuts(kind: str, rng: Generator, n: int) -> Contest:
    P, q, cut = problems.cutting_plane(kind, n, rng)
    workspace, x = qpsvm.Workspace(qpsvm.QP(P, q)), np.ones(n)
    for _ in range(10 * n):
        workspace.add_rows(*cut(x))
        x = workspace.solve().x
    data = {"P": P, "q": q, "G": workspace.qp.G, "h": workspace.qp.h}
    solvers = {name: partial(solver, *data.values()) for name, solver in peers.CUTS.items()}
    return Contest(solvers.pop("qpsvm"), solvers, partial(error, data, qpsvm.solve_qp(**data)))


def warm(seed: int, folder: Path | None) -> Iterator[Case]:
    """Control steps and cutting planes, against the same solvers' own updates."""
    draws = np.random.default_rng([seed, 0])
    for index, (n,) in enumerate(tables.sizes(draws, 7, (5, 200))):
        make = partial(control, np.random.default_rng([seed, 1, index]), round(n))
        yield Case(f"control {round(n)}", partial(_steps, make))
    for index, (n,) in enumerate(tables.sizes(draws, 6, (8, 120))):
        kind = ("quadratic", "projection", "bundle")[index % 3]
        rng = np.random.default_rng([seed, 2, index])
        yield Case(f"{kind} cuts {round(n)}", partial(_cuts, kind, rng, round(n)))
    for name in ("LIPMWALK", "WHLIPBAL") if folder else ():
        if paths := sorted(folder.glob(f"qp/mpc/{name}*.npz")):
            steps = partial(list, [problems.load(path)[0] for path in paths])
            yield Case(name, partial(_steps, steps))
