"""Benchmark data, seeded or read from a file. Labels are −1.0 and +1.0."""

from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from qpsvm.arrays import Array, Floats, Matrix
from qpsvm.threads import blocks

PUSH = 0.05
SHIFT = 1.0
_BLOCK_VALUES = 1 << 17


def separable(n: int, d: int, seed: int = 0, dtype: DTypeLike = np.float64) -> tuple[Array, Floats]:
    """Standard normal rows, labelled by a random hyperplane, pushed off it, then shifted.

    X is filled a block at a time, and every dtype holds the same points, rounded.
    """
    rng = np.random.default_rng(seed)
    normal = _unit_vector(rng, d)
    X, y = np.empty((n, d), dtype), np.empty(n)
    for block in blocks(n, _BLOCK_VALUES // d):
        rows = rng.standard_normal(X[block].shape)
        y[block] = np.where(rows @ normal > 0, 1.0, -1.0)
        X[block] = rows + np.outer(PUSH * y[block], normal) + SHIFT
    return X, y


def _unit_vector(rng: np.random.Generator, d: int) -> Floats:
    normal = rng.standard_normal(d)
    return normal / np.linalg.norm(normal)


def variant(kind: str, n: int, d: int) -> tuple[Array, Floats]:
    """`separable(n, d)` in one of the awkward forms that real data takes."""
    X, y = separable(n, d, dtype=np.float32 if kind == "float32" else np.float64)
    normal = _unit_vector(np.random.default_rng(0), d)
    heights = X @ normal - SHIFT * normal.sum()
    orders = {"by_class": y, "nearest_first": abs(heights), "nearest_last": -abs(heights)}
    if kind in orders:
        order = np.argsort(orders[kind], kind="stable")
        return X[order], y[order]
    if kind == "imbalanced":
        y = np.where(heights > np.quantile(heights, 1000 / 1001), 1.0, -1.0)
        X[y > 0] += 2 * PUSH * normal
    elif kind == "correlated":
        X = X @ np.linalg.cholesky(0.05 * np.eye(d) + 0.95).T
    elif kind == "badly_scaled":
        X *= np.logspace(-3, 3, d)
    elif kind == "fortran":
        X = np.asfortranarray(X)
    elif kind == "flipped":
        # A row at a typical distance from the boundary, and at no special position.
        y[np.argsort(abs(heights))[n // 2]] *= -1
    elif kind != "float32":
        raise ValueError(f"unknown variant {kind!r}")
    return X, y


def overlapping(n: int, d: int, seed: int = 0) -> tuple[Floats, Floats]:
    """Two unit Gaussians 2.5 apart, so that about a tenth of the rows cross the best boundary."""
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((n, d)), rng.choice([-1.0, 1.0], n)
    for column, step in zip(X.T, 1.25 * _unit_vector(rng, d), strict=True):
        column += step * y + SHIFT
    return X, y


def text_like(n: int, d: int, per_row: int = 50, seed: int = 0) -> tuple[Matrix, Floats]:
    """Unit rows of words with Zipf frequencies and tf-idf weights, split by a random hyperplane."""
    rng = np.random.default_rng(seed)
    ranks = np.sort((d - per_row) ** rng.random((n, per_row)), axis=1).astype(np.int32)
    words = ranks + np.arange(per_row, dtype=np.int32)  # No word comes twice in a row.
    values = rng.geometric(0.7, words.shape) * np.log1p(words)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    starts = per_row * np.arange(n + 1, dtype=np.int32)
    X = sparse.csr_array((values.ravel(), words.ravel(), starts), (n, d))
    heights = X @ rng.standard_normal(d)
    return X, np.where(heights > np.median(heights), 1.0, -1.0)


def batch(count: int, n: int, d: int) -> tuple[Floats, Floats]:
    """A stack of problems. Every fourth has its labels shuffled, and is seldom separable then."""
    X, y = map(np.stack, zip(*(separable(n, d, seed) for seed in range(count)), strict=True))
    y[::4] = np.random.default_rng(0).permuted(y[::4], axis=1)
    return X, y


def real_set(path: Path, standardise: bool = False) -> tuple[Matrix, Floats]:
    """An .npz file with y and either X or the CSR arrays data, indices, indptr and shape."""
    with np.load(path) as file:
        if "X" in file:
            X = np.ascontiguousarray(file["X"], np.float64)
        else:
            structure = file["indices"].astype(np.int32), file["indptr"].astype(np.int32)
            X = sparse.csr_array((file["data"], *structure), tuple(file["shape"]), np.float64)
        return (X - X.mean(0)) / X.std(0) if standardise else X, _labels(file["y"])


def _labels(y: Array) -> Floats:
    """Two classes as −1 and +1, and more by their number."""
    classes, codes = np.unique(y, return_inverse=True)
    return 2.0 * codes - 1 if len(classes) == 2 else 1.0 * codes
