"""Derivatives of a linear model with respect to its rows and to C."""

import numpy as np

from qpsvm.arrays import Array, Floats
from qpsvm.svm.fitted.model import Model


def margin_gradients(
    model: Model, X: Array, y: Array, dw: Floats, db: float
) -> tuple[Floats, float]:
    """The gradients in X and in C of a loss, from those in w and b. The support is held fixed.

    The free rows keep their scores. So the loss's pull on (w, b) splits into a sum of those rows,
    with weights v, and a remainder (u, u_b) that changes none of their scores.
    """
    X, w, signs = np.asarray(X, np.float64), model.w, np.where(y == model.classes[1], 1.0, -1.0)
    full = model.support[model.support_alpha == model.C]
    free = model.support[model.support_alpha != model.C]
    if len(free):
        first = X[free[0]]
        steps, pull = X[free[1:]] - first, dw - db * first
        others = np.linalg.lstsq(steps.T, pull)[0]
        v = np.append(db - others.sum(), others)
    else:  # b is midway between the two values at which a row would cross the margin.
        pushes, to_margin = signs.copy(), signs - model.decision_function(X)
        pushes[full] *= -1
        free = np.array([np.where(pushes == k, k * to_margin, -np.inf).argmax() for k in (1, -1)])
        first, v = X[free[0]], np.full(2, db / 2)
    u = dw - db * first - v @ (X[free] - first)
    dX = np.outer(model.alpha * signs, u)
    dX[free] -= np.outer(v, w)
    return dX, float(signs[full] @ (X[full] - first) @ u)
