"""Measure each claim of docs/theory.md: `python -m benchmarks.theory`."""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator
from scipy.optimize import OptimizeResult, minimize
from tabulate import tabulate

import qpsvm
from qpsvm import examples
from qpsvm.arrays import Floats

Figures = dict[str, float]
# A function of the variables, which returns its value and its gradient.
Objective = Callable[[Floats], tuple[float, Floats]]

_SLSQP = {"ftol": 1e-14, "maxiter": 500}
# SLSQP has failed if it says so, or if it ends this far from the optimum.
_MISSED = 1e-5


def projection(random: Generator, draws: int) -> Figures:
    """The closest point scores 1, so it lies 1/‖w‖ from its projection."""
    errors = []
    for X, y in _separable_sets(random, draws):
        model = qpsvm.solve(X, y)
        closest = X[[np.argmin(y * model.decision_function(X))]]
        distance = np.linalg.norm(closest - model.project(closest))
        errors.append(abs(distance - 1 / np.linalg.norm(model.w)))
    return {"worst error": max(errors)}


def unit_normal(random: Generator, draws: int) -> Figures:
    """Maximising r with ‖w‖ = 1 gives the QP's hyperplane, with r = 1/‖w‖."""
    angles, margins, intercepts, unfinished = [], [], [], []
    for X, y in _separable_sets(random, draws):
        model, result = qpsvm.solve(X, y), _widest_with_unit_normal(X, y)
        if result.success:
            w, b, r = result.x[:-2], *result.x[-2:]
            chord = np.linalg.norm(w / np.linalg.norm(w) - model.w * model.margin)
            angles.append(np.degrees(2 * np.arcsin(chord / 2)))
            margins.append(abs(r - model.margin))
            intercepts.append(abs(b - model.b * model.margin))
        else:
            unfinished.append(abs(result.x[-1] - model.margin))
    return {
        "worst angle, degrees": max(angles),
        "worst margin difference": max(margins),
        "worst intercept difference": max(intercepts),
        "sets where SLSQP reported failure": len(unfinished),
        "worst margin difference on those": max(unfinished, default=0.0),
    }


def square(random: Generator, draws: int) -> Figures:
    """‖w‖ and ½‖w‖² have the same minimiser, but the square is easier."""
    X, y = examples.eight_points()
    model, rows = qpsvm.solve(X, y), _signed_rows(X, y)
    best, starts = np.append(model.w, model.b), random.normal(0, 5, (draws, 3))
    objectives: dict[str, Objective] = {
        "norm": lambda v: (np.hypot(*v[:2]), np.append(v[:2], 0) / np.hypot(*v[:2])),
        "square": lambda v: (v[:2] @ v[:2] / 2, np.append(v[:2], 0)),
    }
    constraint = {"type": "ineq", "fun": lambda v: rows @ v - 1, "jac": lambda v: rows}
    figures: Figures = {}
    for name, objective in objectives.items():
        results = [_slsqp(objective, start, [constraint]) for start in starts]
        errors = np.array([np.abs(result.x - best).max() for result in results])
        solved = np.array([result.success for result in results]) & (errors < _MISSED)
        figures[f"{name}: failures"] = np.count_nonzero(~solved)
        figures[f"{name}: most iterations"] = max(result.nit for result in results)
        figures[f"{name}: worst error when solved"] = errors[solved].max()
    return figures


def support_only(random: Generator, draws: int) -> Figures:
    """Only the support vectors hold the hyperplane."""
    deleted, moved, pushed = [], [], []
    for X, y in _separable_sets(random, draws):
        model = qpsvm.solve(X, y)
        outside = np.setdiff1d(np.arange(len(y)), model.on_margin)
        kept = model.on_margin
        deleted.append(_change(model, X[kept], y[kept]))
        # Each outside row moves in a random direction, by less than its distance to the street.
        room = (y * model.distance(X) - model.margin)[outside, None]
        shaken = X.copy()
        shaken[outside] += 0.99 * room * _directions(random, shaken[outside].shape)
        moved.append(_change(model, shaken, y))
        row, nudged = random.choice(model.support), X.copy()
        nudged[row] -= 0.1 * y[row] * model.margin**2 * model.w
        pushed.append(_change(model, nudged, y))
    return {
        "largest change, outside rows deleted": max(deleted),
        "largest change, outside rows moved": max(moved),
        "smallest change, a support vector moved": min(pushed),
    }


def robustness(random: Generator, draws: int) -> Figures:
    """No point moved by less than the margin changes class, and the margin is the most allowed."""
    moves = within = beyond = 0
    for X, y in _separable_sets(random, draws):
        model = qpsvm.solve(X, y)
        inwards = -np.outer(y, model.w * model.margin)
        for directions in (inwards, *_directions(random, (20, *X.shape))):
            moves += len(y)
            within += np.count_nonzero(model.predict(X + 0.999 * model.margin * directions) != y)
        beyond += (model.predict(X + 1.001 * model.margin * inwards) != y).any()
    return {
        "moves of 0.999 margins": moves,
        "misclassified among them": within,
        "sets with an error at 1.001 margins": beyond,
    }


def leave_one_out(random: Generator, draws: int) -> Figures:
    """Leaving out each row in turn makes at most as many errors as there are support vectors."""
    errors, sizes = [], []
    for _ in range(draws):
        X, C = random.normal(size=(40, random.integers(2, 30))), 10 ** random.uniform(-1, 2)
        y = np.where(X[:, 0] + random.uniform() * random.normal(size=40) > 0, 1.0, -1.0)
        refits = (qpsvm.solve(np.delete(X, i, 0), np.delete(y, i), C=C) for i in range(len(y)))
        errors.append(sum(model.predict(X[[i]])[0] != y[i] for i, model in enumerate(refits)))
        sizes.append(len(qpsvm.solve(X, y, C=C).support))
    shares = np.divide(errors, sizes)
    return {
        "sets with more errors than support vectors": np.count_nonzero(shares > 1),
        "most errors, as a share of the support": shares.max(),
        "median errors, as a share of the support": float(np.median(shares)),
    }


def perceptron(random: Generator, draws: int) -> Figures:
    """Each row order gives the perceptron a narrower street, after at most (R/γ)² mistakes."""
    X, y = examples.blobs()
    X = X + np.array([4.0, 3.0])  # Away from the origin, where the bound is easy to misstate.
    model, rows = qpsvm.solve(X, y), _signed_rows(X, y)
    through_origin = qpsvm.solve(rows * y[:, None], y, fit_intercept=False)
    runs = [_run_perceptron(random.permutation(rows)) for _ in range(draws)]
    planes = np.array([v / np.linalg.norm(v[:-1]) for v, _ in runs])
    shares = (planes @ rows.T).min(axis=1) / model.margin
    return {
        "different separators": len(np.unique(planes.round(9), axis=0)),
        "widest margin, as a share of the best": shares.max(),
        "median margin, as a share of the best": float(np.median(shares)),
        "most mistakes": max(mistakes for _, mistakes in runs),
        "bound (R/γ)², through the origin": (rows**2).sum(axis=1).max() / through_origin.margin**2,
        "capacity, which is no such bound": qpsvm.capacity(X, model),
    }


def _run_perceptron(rows: Floats) -> tuple[Floats, int]:
    v, mistakes = np.zeros(rows.shape[1]), 0
    for _ in range(100_000):
        before = mistakes
        for row in rows:
            if row @ v <= 0:
                v, mistakes = v + row, mistakes + 1
        if mistakes == before:
            return v, mistakes
    raise RuntimeError("the perceptron did not stop")


def _separable_sets(random: Generator, count: int) -> Iterator[tuple[Floats, Floats]]:
    """Sets of 6 to 15 points in 2 to 5 dimensions, cut in two by a random hyperplane."""
    for _ in range(count):
        X = random.normal(size=(random.integers(6, 16), random.integers(2, 6)))
        heights = X @ random.normal(size=X.shape[1])
        cut = np.sort(heights)[random.integers(1, len(X) - 2)]
        yield X, np.where(heights > cut, 1.0, -1.0)


def _signed_rows(X: Floats, y: Floats) -> Floats:
    """yᵢ(xᵢ, 1), whose product with (w, b) is the signed score."""
    return np.column_stack([X, np.ones(len(X))]) * y[:, None]


def _directions(random: Generator, shape: tuple[int, ...]) -> Floats:
    vectors = random.normal(size=shape)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _change(model: qpsvm.Model, X: Floats, y: Floats) -> float:
    """The relative distance from the model's (w, b) to that of this data."""
    old, new = (np.append(each.w, each.b) for each in (model, qpsvm.solve(X, y)))
    return float(np.linalg.norm(new - old) / np.linalg.norm(old))


def _widest_with_unit_normal(X: Floats, y: Floats) -> OptimizeResult:
    """Maximise r over (w, b, r), starting from the direction between the class means."""
    G = np.column_stack([_signed_rows(X, y), -np.ones(len(y))])
    w = X[y > 0].mean(axis=0) - X[y < 0].mean(axis=0)
    gradient = -np.eye(G.shape[1])[-1]
    constraints = [
        {"type": "ineq", "fun": lambda v: G @ v, "jac": lambda v: G},
        {"type": "eq", "fun": lambda v: v[:-2] @ v[:-2] - 1, "jac": lambda v: [*2 * v[:-2], 0, 0]},
    ]
    start = np.append(w / np.linalg.norm(w), [0, 0])
    return _slsqp(lambda v: (-v[-1], gradient), start, constraints)


def _slsqp(objective: Objective, start: Floats, constraints: list[dict]) -> OptimizeResult:
    return minimize(
        objective, start, jac=True, method="SLSQP", constraints=constraints, options=_SLSQP
    )


CLAIMS = {
    projection: 20_000,
    unit_normal: 300,
    square: 500,
    support_only: 300,
    robustness: 300,
    leave_one_out: 300,
    perceptron: 200,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    for claim, draws in CLAIMS.items():
        figures = claim(np.random.default_rng(seed), draws)
        print(f"{claim.__doc__} ({draws:,} draws)")
        print(tabulate(figures.items(), floatfmt=".5g"), end="\n\n")


if __name__ == "__main__":
    main()
