"""The families of sparse QPs: published problems, control loops and CVXPY models."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import cvxpy
import numpy as np
from numpy.random import Generator
from scipy import linalg, sparse

import qpsvm
from benchmarks.qp import peers, problems
from benchmarks.wide import programs, tables
from benchmarks.wide.race import Case, Contest

_STEPS = 25


def _published(path: Path) -> Contest:
    data, optimum = problems.load(path)
    data = {k: sparse.csc_matrix(v) if k in ("P", "G", "A") else v for k, v in data.items()}
    with np.load(path) as stored:
        status = str(stored["status"]) if "status" in stored else "optimal"
        size = max(abs(float(stored["objective"])), 1.0) if status == "optimal" else 1.0

    def error(result) -> float:
        if not isinstance(result, qpsvm.Solution):
            return 0.0
        if result.status != status:
            return np.inf
        return abs(result.objective - optimum) / size if status == "optimal" else 0.0

    rivals = {"PIQP": lambda: peers.sparse_piqp(data).solve()}
    return Contest(partial(qpsvm.solve_qp, **data), rivals, error, allowed=1e-6, all_count=True)


def published(linear: bool, seed: int, folder: Path | None) -> Iterator[Case]:
    """Maros–Mészáros or Netlib, against PIQP at its defaults, whatever it answers."""
    paths = [*folder.glob("qp/maros/*.npz"), *folder.glob("qp/sparse/*.npz")] if folder else []
    for path in sorted(paths):
        if path.stem.startswith("lp_") if linear else path.stem.isupper():
            yield Case(path.stem, partial(_published, path))


def masses(rng: Generator, count: int, horizon: int, softness: str) -> tuple[dict, np.ndarray]:
    """A chain of masses with bounded forces and positions, by stage, and its (A, B).

    The positions' bounds are "hard", or give way at a "squared" or also a "linear" price.
    """
    states, inputs = 2 * count, max(count // 2, 1)
    springs = rng.uniform(0.5, 2) * (np.eye(count, k=1) + np.eye(count, k=-1) - 2 * np.eye(count))
    flow = np.zeros((states + inputs,) * 2)
    flow[:count, count:states], flow[count:states, :count] = np.eye(count), springs
    flow[count + 2 * np.arange(inputs), states + np.arange(inputs)] = 1
    step = linalg.expm(rng.uniform(0.2, 0.5) * flow)[:states]
    slacks = count * (softness != "hard")
    later, now = sparse.eye_array(horizon + 1, k=-1), sparse.eye_array(horizon + 1)
    A = sparse.kron(now, np.eye(states, states + inputs + slacks))
    A -= sparse.kron(later, np.pad(step, ((0, 0), (0, slacks))))
    weights = np.repeat([1.0, 10 ** rng.uniform(-1, 1), 100.0], [states, inputs, slacks])
    prices = np.repeat([0, 0, 10.0 * (softness == "linear")], [states, inputs, slacks])
    sizes = [count, count, inputs, slacks]
    ub = np.tile(np.repeat([np.inf if slacks else 1.5, np.inf, 0.5, np.inf], sizes), horizon + 1)
    lb = np.where(np.tile(np.repeat([0, 0, 0, 1], sizes), horizon + 1), 0, -ub)
    lb[:states], ub[:states] = -np.inf, np.inf
    data = {
        "P": sparse.diags_array(np.tile(weights, horizon + 1)),
        "q": np.tile(prices, horizon + 1),
    }
    data |= {"A": A, "b": np.zeros(A.shape[0]), "lb": lb, "ub": ub}
    if slacks:
        positions = np.eye(count, states + inputs)
        G = sparse.kron(now, np.block([[positions, -np.eye(count)], [-positions, -np.eye(count)]]))
        data |= {"G": G, "h": np.ones(G.shape[0])}
    data = {k: sparse.csc_matrix(v) if k in ("P", "G", "A") else v for k, v in data.items()}
    for matrix in filter(sparse.issparse, data.values()):
        matrix.eliminate_zeros()
    return data, step


def _loop(stream: list[int], count: int, horizon: int, softness: str, varying: bool) -> Contest:
    rng = np.random.default_rng(stream)
    data, step = masses(rng, count, horizon, softness)
    states, state, changes, references = len(step), rng.uniform(-1, 1, len(step)), [], []
    while len(changes) < _STEPS:
        change = {"b": np.append(state, data["b"][states:])}
        if varying:
            change["A"] = data["A"].copy()
            change["A"].data *= 1 + 0.002 * rng.standard_normal(data["A"].nnz)
        found = qpsvm.solve_qp(**data | change, backend="clarabel")
        if found.status == "optimal":
            changes.append(change)
            references.append(found)
            state = step @ found.x[: step.shape[1]] + 0.08 * rng.standard_normal(states)
        else:
            state *= 0.9
    # There and back, so that each repeat begins where the last one ended.
    order = [*range(_STEPS), *range(_STEPS - 2, 0, -1)]

    def runner(start: Callable) -> Callable:
        advance = cache(partial(start, data | changes[0]))
        return lambda: [advance()(changes[k]) for k in order]

    def error(found: list) -> float:
        each = zip(changes, references, found, strict=False)
        return max(programs.error(data | change, reference, x) for change, reference, x in each)

    rivals = {name: runner(start) for name, start in peers.SPARSE_STEPS.items()}
    return Contest(rivals.pop("qpsvm"), rivals, error)


def control(varying: bool, seed: int, folder: Path | None) -> Iterator[Case]:
    """Disturbed closed loops, against PIQP's `update` and warm OSQP. A may be `varying` too."""
    draws = tables.sizes(np.random.default_rng([seed, 9]), 3 if varying else 9, (2, 8), (20, 200))
    for index, (count, horizon) in enumerate(draws):
        shape = round(count), round(horizon), ("hard", "squared", "linear")[index % 3]
        name = "{} masses over {}, {}".format(*shape)
        yield Case(name, partial(_loop, [seed, 9, index], *shape, varying))


def _portfolio(rng: Generator, n: int) -> Callable:
    loadings, risks = rng.standard_normal((n, n // 15 + 2)) / 5, rng.uniform(0.1, 0.5, n)
    returns = 0.1 * rng.standard_normal(n)

    def build() -> tuple:
        x = cvxpy.Variable(n, nonneg=True)
        risk = cvxpy.sum_squares(loadings.T @ x) + cvxpy.sum_squares(cvxpy.multiply(risks, x))
        return 5 * risk - returns @ x, [cvxpy.sum(x) == 1]

    return build


def _fit(kind: str, rng: Generator, n: int) -> Callable:
    X = tables.features(rng, n, n // 10 + 2)
    y = X @ rng.standard_normal(X.shape[1]) / np.sqrt(X.shape[1]) + rng.standard_t(3, n)

    def build() -> tuple:
        w = cvxpy.Variable(X.shape[1], nonneg=kind == "nnls")
        if kind == "huber":
            return cvxpy.sum(cvxpy.huber(X @ w - y)), []
        return cvxpy.sum_squares(X @ w - y) + (
            n / 10 * cvxpy.norm1(w) if kind == "lasso" else 0
        ), []

    return build


def _smoother(kind: str, rng: Generator, n: int) -> Callable:
    y = np.cumsum(rng.standard_normal(5 * n)) / 10 + np.linspace(0, 9, 5 * n)

    def build() -> tuple:
        x = cvxpy.Variable(len(y))
        if kind == "isotonic":
            return cvxpy.sum_squares(x - y), [cvxpy.diff(x) >= 0]
        return cvxpy.sum_squares(x - y) + 20 * cvxpy.norm1(cvxpy.diff(x, 2)), []

    return build


_MODELS = {"portfolio": _portfolio}
_MODELS |= {kind: partial(_fit, kind) for kind in ("huber", "lasso", "nnls")}
_MODELS |= {kind: partial(_smoother, kind) for kind in ("isotonic", "trend")}


def _model(kind: str, stream: list[int], n: int) -> Contest:
    build = _MODELS[kind](np.random.default_rng(stream), n)

    def value(solver, **options) -> float:
        objective, constraints = build()
        return cvxpy.Problem(cvxpy.Minimize(objective), constraints).solve(solver, **options)

    best = value("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    rivals = {name: partial(value, name.upper()) for name in ("PIQP", "Clarabel")}
    return Contest(
        partial(value, qpsvm.cvxpy_solver()), rivals, lambda found: abs(found / best - 1)
    )


def models(seed: int, folder: Path | None) -> Iterator[Case]:
    """From building the model to its answer, against PIQP and Clarabel through CVXPY."""
    for kind in _MODELS:
        stream = [seed, *kind.encode()]
        for index, (n,) in enumerate(tables.sizes(np.random.default_rng(stream), 3, (50, 1500))):
            yield Case(f"{kind} {round(n)}", partial(_model, kind, [*stream, index], round(n)))
