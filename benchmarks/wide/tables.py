"""Seeded data like that which users bring: correlated, heavy-tailed, categorical, or text."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.stats import qmc
from sklearn.preprocessing import scale

from benchmarks import workloads


def sizes(rng: Generator, count: int, *ranges: tuple[float, float]) -> Iterator[list[float]]:
    """Log-uniform draws, stratified so that every seed reaches both ends of each range."""
    low, high = np.log(np.transpose(ranges))
    shares = qmc.LatinHypercube(len(ranges), seed=rng).random(count)
    return iter(np.exp(low + shares * (high - low)).tolist())


def features(rng: Generator, n: int, d: int) -> np.ndarray:
    """Columns that share a few factors. Some are skewed, heavy-tailed, or indicators."""
    rank = int(rng.integers(1, min(d, 8) + 1))
    X = rng.standard_normal((n, d), np.float32).astype(float)
    X += rng.standard_normal((n, rank)) @ (rng.uniform(0, 1.5) * rng.standard_normal((rank, d)))
    X /= X[:2000].std(axis=0)
    skewed, heavy, indicators = np.cumsum(rng.multinomial(d, rng.dirichlet([1, 1, 1, 2]))[:3])
    X[:, :skewed] = np.exp(0.7 * X[:, :skewed])
    X[:, skewed:heavy] /= np.sqrt(rng.chisquare(4, (n, 1)) / 4)
    for first in range(heavy, min(indicators, d - 2), 6):
        group = X[:, first : min(first + 6, indicators, d - 2)]
        group += np.linspace(1, 0, group.shape[1])
        group[:] = group == group.max(axis=1, keepdims=True) if group.shape[1] > 1 else group > 1
    if rng.random() < 0.5:  # Not standardised.
        X *= 10 ** rng.uniform(-0.7, 0.7, d)
        X += rng.uniform(0, 3, d)
    return X


def _heights(rng: Generator, X) -> np.ndarray:
    """Scores of a random hyperplane, with a tenth to a half of them positive, at a spread of 1."""
    spread = 1.0 if sparse.issparse(X) else X[:2000].std(axis=0) + 0.1
    heights = X @ (rng.standard_normal(X.shape[1]) / spread)
    return (heights - np.quantile(heights, rng.uniform(0.5, 0.9))) / heights.std()


def separable(rng: Generator, n: int, d: int):
    """The rows nearest to a hyperplane, up to a fifth of them, are left out."""
    X = features(rng, n + max(int(n * 10 ** rng.uniform(-2, -0.7)), 1), d)
    heights = _heights(rng, X)
    distances = abs(heights)
    distances[[heights.argmin(), heights.argmax()]] = np.inf
    kept = np.sort(np.argpartition(-distances, n)[:n])
    return X[kept], np.where(heights[kept] > 0, 1.0, -1.0)


def overlapping(rng: Generator, n: int, d: int):
    """Labels from a hyperplane, through noise of a tenth to all of the scores' own spread."""
    return _noisy(rng, features(rng, n, d))


def text(rng: Generator, n: int, d: int, noisy: bool = False):
    """Sparse documents of 10 to 100 words."""
    X, _ = workloads.text_like(n, d, int(10 ** rng.uniform(1, 2)), rng)
    return _noisy(rng, X) if noisy else (X, np.where(_heights(rng, X) > 0, 1.0, -1.0))


def _noisy(rng: Generator, X):
    heights = _heights(rng, X) + 10 ** rng.uniform(-1, 0) * rng.standard_normal(X.shape[0])
    heights[[heights.argmin(), heights.argmax()]] = -1, 1
    return X, np.where(heights > 0, 1.0, -1.0)


def flipped(rng: Generator, n: int, d: int):
    """Standardised rows, of whose labels a twentieth to three tenths are wrong."""
    X, y = separable(rng, n, d)
    return scale(X), np.where(rng.random(n) < rng.uniform(0.05, 0.3), -y, y)


def curved(rng: Generator, n: int, d: int, share: float = 0.5, noise: float = 0.02):
    """Standardised rows, with this share of them above a bent and blurred surface."""
    X = scale(features(rng, n, d))
    heights = np.sin(2 * _heights(rng, X)) + abs(_heights(rng, X)) + noise * rng.standard_normal(n)
    return X, np.where(heights > np.quantile(heights, 1 - share), 1.0, -1.0)


def unbalanced(rng: Generator, n: int, d: int):
    """The same with a fiftieth to a tenth of the rows positive, and more blur."""
    return curved(rng, n, d, rng.uniform(0.02, 0.1), 0.5)


def unrelated(rng: Generator, n: int, d: int):
    """3% of the rows are positive, and the features do not say which."""
    return rng.standard_normal((n, d)), np.where(rng.random(n) < 0.03, 1.0, -1.0)


def clusters(rng: Generator, n: int, d: int, k: int):
    """Standardised rows of k equal classes, whose centres are 2 to 8 spreads apart."""
    y, apart = rng.permutation(n) % k, 2 ** rng.uniform(1, 3)
    centres = apart / np.sqrt(2 * d) * rng.standard_normal((k, d))
    return scale(scale(features(rng, n, d)) + centres[y]), y


def topics(rng: Generator, n: int, d: int, k: int):
    """Documents in k classes, by the highest of some noisy linear scores."""
    X, _ = workloads.text_like(n, d, int(10 ** rng.uniform(1.3, 2.2)), rng)
    scores = X @ rng.standard_normal((d, k))
    return X, (scale(scores) + 0.3 * rng.standard_normal((n, k))).argmax(axis=1)


def real_sets(folder: Path | None, separable: bool) -> Iterator[Path]:
    """The files of the separable sets in FOLDER/svm/reference.json, or of its other sets."""
    if folder is not None and (folder / "svm").is_dir():
        for name, facts in json.loads((folder / "svm" / "reference.json").read_text()).items():
            if facts["separable"] == separable:
                yield folder / "svm" / f"{name}.npz"
