"""The families of SVMs."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import qpsvm
from benchmarks import workloads
from benchmarks.svm import peers
from benchmarks.wide import tables
from benchmarks.wide.race import Case, Contest
from qpsvm import measure

UNPOLISHED_TOL = 1e-6
_SWEEP = 10.0 ** np.arange(-2, 3.1, 0.5)


class Recipe(NamedTuple):
    """A name, a maker of (X, y), and C."""

    name: str
    make: Callable[[], tuple[Any, Any]]
    C: float | None = None


class Problem:
    """An SVM, and a bound on its optimum that is recomputed from some model's multipliers."""

    def __init__(self, X, y, C=None, weights=None) -> None:
        self.X, self.y = X, y
        self.costs = C if weights is None or C is None else C * weights
        self.solve = partial(qpsvm.solve, X, y, C=C, sample_weight=weights)
        self.model = self.solve()
        alpha = np.clip(self.model.alpha, 0, self.costs)
        totals = np.where(y > 0, alpha[y > 0].sum(), alpha[y < 0].sum())
        alpha *= totals.min() / totals
        rows = np.flatnonzero(alpha)
        pull = (alpha * y)[rows]
        squared = np.sum((X[rows].T @ pull) ** 2)
        self.bound = squared**0.5 / alpha.sum() if C is None else alpha.sum() - squared / 2

    def error(self, result) -> float:
        """How far the margin or the objective that it achieves is from the bound."""
        answer = measure.answer_of(result) if isinstance(result, qpsvm.Model) else result
        value = measure.achieved(answer, self.X, self.y, self.costs)
        return abs(measure.shortfall(value, self.bound, soft=self.costs is not None))


def _drawn(seed, label, make, count, rows, columns, numbers, costs=None) -> Iterator[Recipe]:
    """`count` recipes, with as many columns as keep them within so many `numbers`."""
    stream = [seed, *label.encode()]
    draws = tables.sizes(np.random.default_rng(stream), count, rows, columns, costs or (1, 1))
    for index, (n, d, C) in enumerate(draws):
        n, d, C = round(n), round(min(d, numbers / n)), costs and float(f"{C:.1g}")
        maker = partial(_seeded, make, [*stream, index], n, d)
        yield Recipe(f"{label} {n}x{d}" + (f" C={C:g}" if C else ""), maker, C)


def _seeded(make, stream, n, d):
    return make(np.random.default_rng(stream), n, d)


def _real(folder: Path | None, separable: bool, largest: float = np.inf) -> Iterator[Recipe]:
    for path in tables.real_sets(folder, separable):
        if path.stat().st_size <= largest:
            yield Recipe(path.stem, partial(workloads.real_set, path), None if separable else 1.0)


def _hard(seed: int) -> Iterator[Recipe]:
    yield from _drawn(seed, "table", tables.separable, 30, (10, 1e6), (2, 600), 3e7)
    yield from _drawn(seed, "wide", tables.separable, 8, (20, 1000), (1000, 20_000), 5e6)
    yield from _drawn(seed, "text", tables.text, 6, (200, 20_000), (2000, 2e5), np.inf)


def _soft(seed: int) -> Iterator[Recipe]:
    noisy, costs = partial(tables.text, noisy=True), (0.01, 100)
    yield from _drawn(seed, "table", tables.overlapping, 22, (20, 2e5), (2, 200), 5e6, costs)
    yield from _drawn(seed, "flipped", tables.flipped, 5, (500, 1e5), (2, 100), 2e6, (0.1, 10))
    yield from _drawn(seed, "wide", tables.overlapping, 4, (20, 1000), (500, 5000), 2e6, costs)
    yield from _drawn(seed, "text", noisy, 4, (200, 10_000), (2000, 1e5), np.inf, (0.1, 10))


def _against_peers(recipe: Recipe) -> Contest:
    problem = Problem(*recipe.make(), recipe.C)
    solvers = peers.contenders(problem.X, recipe.C)
    rivals = {name: partial(peer, problem.X, problem.y, recipe.C) for name, peer in solvers.items()}
    ours = partial(qpsvm.solve, problem.X, problem.y, C=recipe.C)
    is_noisy = recipe.name.startswith("flipped")
    beside = (
        {"LinearSVC": partial(peers.linear_svc, problem.X, problem.y, recipe.C)} if is_noisy else {}
    )
    return Contest(ours, rivals, problem.error, beside=beside)


def hard_margin(seed: int, folder: Path | None) -> Iterator[Case]:
    """Against the fastest of the exact solvers."""
    for recipe in (*_hard(seed), *_real(folder, True)):
        yield Case(recipe.name, partial(_against_peers, recipe))


def soft_margin(seed: int, folder: Path | None) -> Iterator[Case]:
    """The same for the linear soft margin."""
    for recipe in (*_soft(seed), *_real(folder, False)):
        yield Case(recipe.name, partial(_against_peers, recipe))


def tall(seed: int, folder: Path | None) -> Iterator[Case]:
    """Against one X @ w, which is the least that reading the data can cost."""

    def build(recipe: Recipe) -> Contest:
        problem = Problem(*recipe.make())
        product = partial(np.matmul, problem.X, problem.model.w)

        def error(result) -> float:
            return problem.error(result) if isinstance(result, qpsvm.Model) else 0.0

        return Contest(problem.solve, {"X @ w": product}, error)

    for recipe in _drawn(seed, "tall", tables.separable, 4, (1e6, 2e6), (10, 50), 6e7):
        yield Case(recipe.name, partial(build, recipe))


def backend(name: str, polish: bool, seed: int, folder: Path | None) -> Iterator[Case]:
    """A backend through `solve`, against its library on the plain QP."""

    def build(recipe: Recipe) -> Contest:
        problem = Problem(*recipe.make(), recipe.C)
        options = {} if polish else {"polish": False, "tol": UNPOLISHED_TOL}
        ours = partial(qpsvm.solve, problem.X, problem.y, name, C=recipe.C, **options)
        library, direct = peers.LIBRARIES[name]
        rivals = {library: partial(direct, problem.X, problem.y, recipe.C)}
        # A certificate allows `tol` to the gap and again to the violation.
        return Contest(ours, rivals, problem.error, 2 * options.get("tol", 5e-9), all_count=True)

    for recipe in (
        *_drawn(seed, "table", tables.separable, 9, (10, 1e5), (2, 60), 1e6),
        *_drawn(seed, "noisy", tables.overlapping, 3, (20, 2e4), (2, 40), 2e5, (0.1, 10)),
        *_drawn(seed, "wide", tables.separable, 1, (20, 200), (300, 3000), 1e6),
        *_real(folder, True, largest=80_000),
    ):
        yield Case(recipe.name, partial(build, recipe))


def options(seed: int, folder: Path | None) -> Iterator[Case]:
    """Weights, limits and a warm start from the answer, against the plain solve."""

    def build(recipe: Recipe, option: str) -> Contest:
        X, y = recipe.make()
        plain = Problem(X, y, recipe.C)
        weights = np.random.default_rng(0).uniform(0.5, 1.5, len(y))
        weighted = Problem(X, y, recipe.C, weights=weights) if option == "sample_weight" else plain
        values = {"max_iter": 10**7, "time_limit": 60.0, "warm_start": plain.model}
        solve = partial(qpsvm.solve, X, y, C=recipe.C)
        ours = partial(solve, **{option: values.get(option, weights)})
        return Contest(ours, {"plain": solve}, weighted.error, all_count=True)

    for recipe in (
        *_drawn(seed, "table", tables.separable, 7, (10, 5e5), (2, 200), 5e6),
        *_drawn(seed, "noisy", tables.overlapping, 5, (20, 5e4), (2, 100), 1e6, (0.1, 10)),
        *_drawn(seed, "wide", tables.separable, 2, (20, 500), (500, 5000), 1e6),
        *_drawn(seed, "text", tables.text, 1, (200, 5000), (2000, 1e5), np.inf),
    ):
        for option in "sample_weight", "max_iter", "time_limit", "warm_start":
            yield Case(f"{recipe.name} {option}", partial(build, recipe, option))


def sweeps(seed: int, folder: Path | None) -> Iterator[Case]:
    """Eleven values of C, each started from the last, against the same from cold."""

    def build(recipe: Recipe) -> Contest:
        X, y = recipe.make()
        problems = [Problem(X, y, C) for C in _SWEEP.tolist()]

        def sweep(warm: bool) -> list[qpsvm.Model]:
            models = [None]
            for C in _SWEEP.tolist():
                models.append(qpsvm.solve(X, y, C=C, warm_start=models[-1] if warm else None))
            return models[1:]

        def error(models: list[qpsvm.Model]) -> float:
            return max(map(Problem.error, problems, models))

        return Contest(partial(sweep, True), {"cold": partial(sweep, False)}, error)

    drawn = _drawn(seed, "table", tables.overlapping, 6, (50, 2e4), (2, 60), 4e5)
    for recipe in (*drawn, *_real(folder, False, largest=200_000)):
        yield Case(recipe.name, partial(build, recipe))
