"""A soft margin's duality gap from its multipliers and scores, with none of qpsvm's arithmetic."""

import math

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel

import qpsvm


def kernel_times(kernel, X, anchors, weights: np.ndarray) -> np.ndarray:
    """K(X, anchors)·weights, by scikit-learn."""

    def values(rows):
        if isinstance(kernel, qpsvm.RBF):
            return rbf_kernel(rows, anchors, kernel.gamma)
        base = kernel.gamma * linear_kernel(rows, anchors) + kernel.coef0
        return math.prod([base] * kernel.degree)

    step = 1 + 2_000_000 // len(weights)
    return np.concatenate([values(X[i : i + step]) @ weights for i in range(0, X.shape[0], step)])


def gap(model: qpsvm.Model, X, signs: np.ndarray, weights=1.0, intercept: bool = True) -> float:
    """How far its objective can be above the optimum, relative to it. A sign of 0 omits a row."""
    costs, is_hinge = model.C * weights * abs(signs), model.loss == "hinge"
    alpha = np.clip(
        np.asarray(model.alpha), 0, np.where(costs > 0, costs if is_hinge else np.inf, 0)
    )
    if intercept:
        totals = np.where(signs > 0, alpha[signs > 0].sum(), alpha[signs < 0].sum())
        alpha *= totals.min() / totals
    support, used = np.flatnonzero(alpha), np.flatnonzero(costs)
    pull, rows = (alpha * signs)[support], X[used]
    if model.kernel is None:
        centre = 0.0 if sparse.issparse(X) or not intercept else X[support[0]]
        v = (X[support] if sparse.issparse(X) else X[support] - centre).T @ pull
        scores, length, dual_length = rows @ model.w + model.b, model.w @ model.w, v @ v
    else:
        own = model.separator.coefficients
        rows, anchors = (A.toarray() if sparse.issparse(A) else A for A in (rows, X[model.support]))
        both = np.column_stack([own, (alpha * signs)[model.support]])
        products = kernel_times(model.kernel, rows, anchors, both)
        length, dual_length = np.vecdot(both, products[used.searchsorted(model.support)], axis=0)
        scores = products[:, 0] + model.b
    slack = np.maximum(1 - signs[used] * scores, 0)
    primal = length / 2 + costs[used] @ (slack if is_hinge else slack**2)
    ridge = 0.0 if is_hinge else alpha[support] ** 2 @ (0.25 / costs[support])
    return float(abs(primal - (alpha.sum() - dual_length / 2 - ridge)) / primal)


def worst_gap(models: list[qpsvm.Model], X, y: np.ndarray, most: int = 8) -> float:
    """The largest gap among some of a multiclass fit's models."""
    classes, gaps = np.unique(y), []
    for t in np.unique(np.linspace(0, len(models) - 1, most).astype(int)):
        model = models[t]
        if model.classes.dtype == bool:
            signs = np.where(y == classes[t], 1.0, -1.0)
        else:
            signs = 1.0 * (y == model.classes[1]) - (y == model.classes[0])
        gaps.append(gap(model, X, signs))
    return max(gaps)
