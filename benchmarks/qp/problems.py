"""Published and generated QPs, and the residuals that every solver is scored by."""

import numpy as np
from scipy import sparse

NAMES = ("P", "q", "G", "h", "A", "b", "lb", "ub")
# Maros–Mészáros problems where one unit of rounding in the gap exceeds 1e-9.
LARGE_VALUED = {
    *("QCAPRI", "QFORPLAN", "QGROW7", "QGROW15", "QISRAEL", "QPCBOEI1"),
    *("QPCBOEI2", "QPCSTAIR", "QSCAGR7", "QSCAGR25", "QSCFXM1", "QSTAIR"),
}


def load(path):
    """A problem's arrays, and its published optimum less the constant term, or None."""
    with np.load(path) as stored:
        data = {name: stored[name] for name in NAMES if name in stored}
        for name in (name for name in "PGA" if f"{name}_data" in stored):
            *parts, shape = (stored[f"{name}_{k}"] for k in ("data", "indices", "indptr", "shape"))
            data[name] = sparse.csc_matrix(tuple(parts), tuple(shape))
        return data, float(stored["objective"] - stored["r"]) if "objective" in stored else None


def residuals(data, x, y, z, z_box):
    """The absolute primal residual, dual residual and duality gap."""
    gradient = data["P"] @ x + data["q"]
    primal, gap = [0.0], x @ gradient
    if "G" in data:
        primal.append((data["G"] @ x - data["h"]).max())
        gradient, gap = gradient + z @ data["G"], gap + z @ np.where(z != 0, data["h"], 0)
    if "A" in data:
        primal.append(abs(data["A"] @ x - data["b"]).max())
        gradient, gap = gradient + y @ data["A"], gap + y @ data["b"]
    for name, sign in (("lb", -1), ("ub", 1)):
        if name in data:
            primal.append((sign * (x - data[name])).max())
            gap += z_box @ np.where((sign * z_box > 0) & np.isfinite(data[name]), data[name], 0)
    return float(max(primal)), float(abs(gradient + z_box).max()), float(abs(gap))


def cutting_plane(kind, n, rng):
    """P, q, and the function that gives the cut (g, h) at a point."""
    if kind == "bundle":  # A regularised least-absolute-deviations fit, with an epigraph variable.
        X, target = rng.standard_normal((50 * n, n - 1)), rng.standard_normal(50 * n)
        target += X @ rng.standard_normal(n - 1)

        def subgradient(x):
            errors = X @ x[:-1] - target
            slope = np.sign(errors) @ X / len(X)
            return np.append(slope, -1), slope @ x[:-1] - abs(errors).mean()

        return np.diag(np.arange(n) < n - 1) * 1.0, 100 * np.eye(n)[-1], subgradient
    root, shape = rng.standard_normal((2, n, n)) / np.sqrt(n)

    def tangent(x):  # To the ellipsoid ‖shape·x‖ ≤ 1.
        return shape @ x @ shape / np.linalg.norm(shape @ x), 1.0

    P = np.eye(n) if kind == "projection" else root @ root.T + 0.1 * np.eye(n)
    return P, 10 * rng.standard_normal(n), tangent
