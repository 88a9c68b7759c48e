"""Published and generated QPs, and the residuals that every solver is scored by."""

import numpy as np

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


def dense(n, kind, seed=0):
    """A strictly convex QP with 2n rows, of which about n/4, 0.9n or nearly n end up active."""
    rng = np.random.default_rng(seed)
    root, G, q = (
        rng.standard_normal((n, n)),
        rng.standard_normal((2 * n, n)),
        rng.standard_normal(n),
    )
    gram, room, identity = root @ root.T, rng.random(2 * n), np.eye(n)
    if kind == "few_active":
        return {"P": gram + identity, "q": q, "G": G, "h": room}
    if kind == "most_active":
        return {"P": gram / n + identity, "q": q, "G": G, "h": G @ rng.standard_normal(n) + room}
    return {"P": gram / n + 0.1 * identity, "q": 10 * q, "G": G, "h": room}


def other_shape(kind):
    """A QP of a kind that has no speed target."""
    rng = np.random.default_rng(0)
    if kind == "portfolio":
        factors, n = rng.standard_normal((1000, 20)), 1000
        P = factors @ factors.T / 20 + np.diag(rng.uniform(0.01, 0.1, n))
        return {
            "P": P,
            "q": -rng.random(n),
            "A": np.ones((1, n)),
            "b": np.ones(1),
            "lb": np.zeros(n),
        }
    n, m, rank, bound = {
        "tiny": (6, 12, 8, 1),
        "tiny_singular": (6, 12, 2, 1),
        "linear": (200, 400, 0, 1),
        "singular": (400, 800, 50, 1),
        "tall": (20, 50_000, 22, 1),
        "box": (1000, 0, 2000, 0.002),
    }[kind]
    root, box = rng.standard_normal((rank, n)), np.full(n, float(bound))
    data = {"P": root.T @ root, "q": 5 * rng.standard_normal(n), "lb": -box, "ub": box}
    return data | ({"G": rng.standard_normal((m, n)), "h": rng.random(m)} if m else {})


def cutting_plane(kind, n=100):
    """P, q, and the function that gives the cut (g, h) at a point."""
    rng = np.random.default_rng(0)
    if kind == "bundle":  # A regularised least-absolute-deviations fit, with an epigraph variable.
        X, target = rng.standard_normal((5000, n - 1)), rng.standard_normal(5000)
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
