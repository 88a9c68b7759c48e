"""The family of bounded least squares."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import optimize

import qpsvm
from benchmarks.wide import tables
from benchmarks.wide.race import Case, Contest


def _spectrum(rng: Generator, m: int, n: int, condition: float) -> np.ndarray:
    left, _, right = np.linalg.svd(tables.features(rng, max(m, 8), n)[:m], full_matrices=False)
    return left * np.geomspace(1, 1 / condition, len(right)) @ right


def _blur(rng: Generator, m: int, n: int, condition: float) -> np.ndarray:
    """A Gaussian blur, as wide as gives about this condition number."""
    width = np.sqrt(2 * np.log(2 * condition)) / np.pi
    return np.exp(-0.5 * (np.subtract.outer(np.linspace(0, n - 1, m), range(n)) / width) ** 2)


def _contest(kind, stream: list[int], m: int, n: int, condition: float, boxed: bool) -> Contest:
    rng = np.random.default_rng(stream)
    R, truth = kind(rng, m, n, condition), np.clip(rng.normal(0.3, 0.6, n), 0, 1)
    s = R @ truth + 10 ** rng.uniform(-10, -1) * (R @ truth).std() * rng.standard_normal(m)
    ub = 1.0 if boxed else np.inf
    rivals = {} if boxed else {"nnls": lambda: optimize.nnls(R, s, maxiter=50 * n)[0]}
    rivals["lsq_linear"] = lambda: optimize.lsq_linear(R, s, (0, ub), "bvls", 1e-15).x

    def length(x: np.ndarray) -> float:
        return float(np.linalg.norm(R.astype(np.longdouble) @ x - s))

    def error(result) -> float:
        """How much longer its residual is than the shortest that any solver leaves."""
        x = result.x if isinstance(result, qpsvm.Solution) else result
        if (
            getattr(result, "status", "optimal") != "optimal"
            or not -1e-12 < x.min() <= x.max() < ub + 1e-12
        ):
            return np.inf
        return max(length(x) - shortest - 1e-15 * np.linalg.norm(s), 0.0) / max(shortest, 1e-300)

    ours = partial(qpsvm.solve_ls, R, s, lb=0.0, ub=ub if boxed else None)
    shortest = min(length(ours().x), length(next(iter(rivals.values()))().clip(0, ub)))
    return Contest(ours, rivals, error)


def least_squares(seed: int, folder: Path | None) -> Iterator[Case]:
    """Non-negative or in a box, against SciPy's `nnls` and `lsq_linear`."""
    draws = tables.sizes(np.random.default_rng([seed, 8]), 24, (4, 400), (1, 10), (10, 1e12))
    for index, (width, ratio, condition) in enumerate(draws):
        kind, boxed = (_spectrum, _blur)[index % 2], index % 3 == 2
        m, n = round(width * ratio), round(width)
        name = f"{kind.__name__[1:]} {m}x{n} at {condition:.0e}" + " boxed" * boxed
        yield Case(name, partial(_contest, kind, [seed, 8, index], m, n, condition, boxed))
