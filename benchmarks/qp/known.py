"""Families of QPs whose answers are known: in rationals, in closed form, or by planting."""

from itertools import pairwise, product
from math import fsum, perm
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import isotonic_regression

from benchmarks.qp import rational

# Sizes just either side of these change the route.
THRESHOLDS = 16, 48, 80, 96, 180, 200, 240, 500
LARGEST = 5000


class Known(NamedTuple):
    """A QP and its truth. x − `offset` is in `units`, and is unknown if the problem has none.

    `condition` is that of the equilibrated KKT matrix, or a bound on it.
    """

    data: dict
    status: str = "optimal"
    x: np.ndarray | None = None
    objective: float | None = None
    condition: float = 1.0
    offset: np.ndarray | float = 0.0
    units: np.ndarray | float = 1.0


def size(rng):
    """Mostly small, often beside a threshold, and now and then large."""
    share = rng.random()
    if share < 0.002:
        return int(rng.choice([3000, 3001, LARGEST]))
    if share < 0.02:
        return int(np.exp(rng.uniform(np.log(500), np.log(LARGEST))))
    if share < 0.1:
        return int(rng.choice(THRESHOLDS) + rng.integers(-1, 2))
    return int(np.exp(rng.uniform(np.log(3), np.log(60))))


def _offset(rng):
    return float(np.round(10 ** rng.uniform(0, 9.3))) * (rng.random() < 0.6)


def _weights(rng, n):
    """Powers of two up to 1e20: none, one, a few or all."""
    heavy = rng.random(n) < rng.choice([0, 0, 0, 0.1, 1])
    heavy[rng.integers(n)] |= rng.random() < 0.4
    return 2.0 ** (heavy * rng.integers(0, rng.choice([10, 40, 68]), n))


def _stored(rng, data):
    """Dense or sparse at random, while dense is affordable."""
    dense = len(data["q"]) <= 600 and rng.random() < 0.6
    form = (lambda M: sparse.csr_array(M).toarray()) if dense else sparse.csr_array
    return {name: form(value) if name in "PGA" else value for name, value in data.items()}


def _differences(n, order=1):
    matrix = sparse.eye_array(n, format="csr")
    for _ in range(order):
        matrix = matrix[:-1] - matrix[1:]
    return matrix


def in_rationals(data, offset=0.0, units=1.0):
    """The truth of a small problem, or None if its condition number is out of range."""
    P, q, n = data["P"], data["q"], len(data["q"])
    bounds = [
        (sign * np.eye(n), sign * data[k]) for k, sign in (("ub", 1), ("lb", -1)) if k in data
    ]
    parts = [(data[M], data[v]) for M, v in ("Ab", "Gh") if M in data]
    C, d = map(np.concatenate, zip(*parts, *bounds, (np.zeros((0, n)), np.zeros(0)), strict=True))
    C, d = C[d < np.inf], d[d < np.inf]
    found = rational.optimum(P, q, C, d, len(data.get("b", ())), np.zeros(len(d), bool))
    if found is None:
        return None
    x, objective, active = found
    kkt = np.block([[P, C[active].T], [C[active], np.zeros((active.sum(),) * 2)]])
    scales = 1 / np.sqrt(np.where(P.diagonal() > 0, P.diagonal(), 1.0))
    scales = np.append(scales, 1 / abs(C[active] * scales).max(axis=1, initial=0))
    for _ in range(10):
        scales /= np.sqrt(abs(kkt * scales * scales[:, None]).max(axis=1))
    condition = np.linalg.cond(kkt * scales * scales[:, None])
    return Known(data, "optimal", x.astype(float), float(objective), condition, offset, units)


def conditioned(rng):
    """A dense P with a condition number to 1e14, in mixed units, with offsets and far rows."""
    n, digits = int(rng.integers(2, 9)), rng.uniform(0, 14)
    basis = np.linalg.qr(rng.standard_normal((n, n)))[0]
    P = basis * 10 ** -np.append([0, digits], rng.uniform(0, digits, n - 2)) @ basis.T
    offset, inside = _offset(rng) * (rng.random() < 0.4), rng.standard_normal(n)
    q = -P @ (offset + 3 * rng.standard_normal(n)) + (rng.random() < 0.3) * rng.standard_normal(n)
    G, A = (rng.standard_normal((rows, n)) for rows in (rng.integers(n + 1), rng.integers(n // 2)))
    data = {"G": G, "h": G @ (offset + inside) + rng.random(len(G))}
    data |= {"A": A, "b": A @ (offset + inside)}
    if len(G) and rng.random() < 0.3:  # An outlying row, or one with a stand-in for no bound.
        fill = rng.choice([1e15, 1e20, 9.96921e36])
        G[0], data["h"][0] = G[0] * (fill if rng.random() < 0.5 else 1), data["h"][0] * fill
        data["h"][0] = max(data["h"][0], 2 * abs(G[0] @ (offset + inside)) * (abs(G[0, 0]) < 1e3))
    if rng.random() < 0.5:
        data["lb"] = np.where(rng.random(n) < 0.5, offset + inside - rng.random(n), -np.inf)
    units = 10 ** (rng.uniform(-5, 5, n) * (rng.random() < 0.3))
    data |= {"P": (P + P.T) / 2 / np.outer(units, units), "q": q / units}
    data |= {"G": G / units, "A": A / units} | {k: data[k] * units for k in data.keys() & {"lb"}}
    return in_rationals(data, offset * units, units)


def regression(rng):
    """Normal equations in a polynomial basis far from 0, or with one outlying or heavy row."""
    count, degree = int(rng.integers(8, 200)), int(rng.integers(1, 6))
    t = np.sort(rng.random(count))
    V = np.vander((t + 10 ** rng.uniform(-1, 6.5 / degree)) * 10 ** rng.uniform(0, 3), degree + 1)
    target = np.sin(rng.uniform(1, 6) * t) + 0.1 * rng.standard_normal(count)
    if rng.random() < 0.3:
        V = rng.standard_normal(V.shape)
        V[0] *= 10 ** rng.uniform(0, 7)
    P, units = V.T @ V, 1 / np.linalg.norm(V, axis=0)
    if np.linalg.cond(P * np.outer(units, units)) > 1e14:
        return None
    data, kind = {"P": P, "q": -target @ V}, rng.integers(3)
    if kind == 1:
        data |= {"G": V[rng.choice(count, degree, replace=False)], "h": rng.random(degree) - 0.5}
    elif kind == 2:
        data["lb"] = np.where(rng.random(degree + 1) < 0.5, 0.0, -np.inf)
    return in_rationals(data, units=units)


def trajectory(rng):
    """Polynomial pieces in absolute time with the least acceleration, jerk or snap."""
    order, pieces = int(rng.integers(2, 5)), int(rng.integers(2, 4))
    start = int(10 ** rng.uniform(0, {2: 3.5, 3: 2.1, 4: 1.3}[order]))
    data = spline(start + np.arange(pieces + 1), rng.integers(-3, 4, pieces + 1), order)
    if rng.random() < 0.3:  # One waypoint becomes a ceiling.
        row = np.arange(len(data["b"])) == 1
        A, b = data.pop("A"), data.pop("b")
        data |= {"A": A[~row], "b": b[~row], "G": A[row], "h": b[row]}
    return in_rationals(data, units=np.tile(float(start + 1) ** -np.arange(2 * order), pieces))


def spline(times, points, order):
    """The QP of `trajectory`, which is at rest at both ends."""
    width, times = 2 * order, [int(t) for t in times]
    n = width * (len(times) - 1)
    P, rows = np.zeros((n, n)), []

    def derivative(piece, t, k):
        values = [float(perm(i, k) * t ** max(i - k, 0)) for i in range(width)]
        return np.pad(values, (piece * width, n - (piece + 1) * width))

    for piece, (begin, end) in enumerate(pairwise(times)):
        for i, j in product(range(order, width), repeat=2):
            power = i + j - 2 * order + 1
            integral = perm(i, order) * perm(j, order) * (end**power - begin**power) / power
            P[piece * width + i, piece * width + j] = integral
        rows += [(derivative(piece, times[k], 0), points[k]) for k in (piece, piece + 1)]
        for k in range(1, order):
            before = derivative(piece - 1, begin, k) if piece else 0
            rows.append((derivative(piece, begin, k) - before, 0))
    rows += [(derivative(piece, times[-1], k), 0) for k in range(1, order)]
    A, b = (np.array(part, float) for part in zip(*rows, strict=True))
    return {"P": P, "q": np.zeros(n), "A": A, "b": b}


def isotonic(rng):
    """Weighted monotone regression, perhaps with a floor, by pooling adjacent violators."""
    n, offset = size(rng), _offset(rng)
    weights = _weights(rng, n)
    t = offset + rng.choice([0, 0.01, 0.1, 1]) * np.arange(n) + rng.standard_normal(n)
    data = {"P": sparse.diags_array(weights), "q": -weights * t}
    data |= {"G": _differences(n), "h": np.zeros(n - 1)}
    x = offset + isotonic_regression(t - offset, weights=weights).x
    if rng.random() < 0.3:
        data["lb"], x = np.full(n, offset), np.maximum(x, offset)
    objective = fsum(weights * ((x - t) ** 2 - t**2)) / 2
    return Known(_stored(rng, data), "optimal", x, objective, n**2, offset)


def schedule(rng):
    """Jobs in a window that is a little too short for them, or just long enough."""
    n, offset = size(rng), _offset(rng)
    spare = rng.choice([-20, -1, -(2.0**-7), 0, 2.0**-7, 20])
    starts = offset + 60.0 * np.arange(n)
    wishes = starts + np.round(100 * rng.standard_normal(n)) * (rng.random() < 0.5)
    data = {
        "P": sparse.eye_array(n),
        "q": -wishes,
        "G": _differences(n),
        "h": np.full(n - 1, -60.0),
    }
    data = _stored(rng, data | {"lb": np.full(n, offset), "ub": np.full(n, starts[-1] + spare)})
    if spare < 0:
        return Known(data, "infeasible")
    x = starts + np.clip(isotonic_regression(wishes - starts).x, 0, spare)
    return Known(data, "optimal", x, fsum((x - wishes) ** 2 - wishes**2) / 2, n**2, offset)


def planted(rng):
    """Integer data around a chosen x: a stiff smoother or a dense P, with weights or an offset."""
    n, offset = size(rng), _offset(rng) * (rng.random() < 0.5)
    weights, condition = np.ones(n) if offset else _weights(rng, n), 100.0 * n
    if n <= 250 and rng.random() < 0.5:
        root = rng.integers(-2, 3, (n // 2, n)).astype(float)
        P, G = root.T @ root, rng.integers(-2, 3, (int(n * rng.uniform(0, 2)), n)).astype(float)
    else:
        stiffness, bends = 2.0 ** rng.integers(0, 18 if offset else 42), _differences(n, 2)
        P, condition = stiffness * bends.T @ bends, condition + 16 * stiffness
        G = _differences(n)[rng.random(n - 1) < rng.random()]
    x, m = offset + rng.integers(-4, 5, n) * (weights == 1), G.shape[0]
    tight, at_bound = rng.random(m) < rng.uniform(0, 0.4), rng.random(n) < rng.choice([0, 0.2])
    forces = (tight * rng.integers(0, 4, m)) @ G - at_bound * rng.integers(0, 4, n)
    P = sparse.csr_array(P) + sparse.diags_array(weights)
    data = {"P": P, "q": -(P @ x + forces), "G": G, "h": G @ x + ~tight * rng.integers(1, 4, m)}
    if at_bound.any():
        data["lb"] = np.where(at_bound, x, x - rng.choice([1, np.inf], n))
    slopes = rational.exact(data["q"]) + rational.exact(-forces)
    return Known(
        _stored(rng, data), "optimal", x, float(slopes @ rational.exact(x) / 2), condition, offset
    )


def saddle(rng):
    """A P that curves down slightly, in a box. The least of all faces' KKT points is the truth."""
    n, reach = int(rng.integers(2, 4)), 10 ** rng.uniform(0, 4)
    basis = np.linalg.qr(rng.standard_normal((n, n)))[0]
    P = basis * np.append(-(10 ** rng.uniform(-12, -7)), np.ones(n - 1)) @ basis.T
    P, q = (
        (P + P.T) / 2,
        basis @ (rng.standard_normal(n) * np.append(rng.choice([0, 1e-6]), [1] * (n - 1))),
    )
    if P.diagonal().min() < 0.1:
        return None
    lowest, matrix, slopes = np.inf, rational.exact(P), rational.exact(q)
    for sides in product((-reach, 0.0, reach), repeat=n):
        x, free = rational.exact(np.array(sides)), np.array(sides) == 0
        if free.any():
            x[free] = rational.solve_exactly(matrix[free][:, free], -(slopes + matrix @ x)[free])
        if abs(x).max() <= reach:
            lowest = min(lowest, x @ (matrix @ x / 2 + slopes))
    data = {"P": P, "q": q, "lb": np.full(n, -reach), "ub": np.full(n, reach)}
    return Known(data, "optimal", None, float(lowest), np.inf)


FAMILIES = [conditioned] * 6 + [regression] * 4 + [isotonic, planted] * 3 + [schedule] * 2
FAMILIES += [trajectory, saddle]


def generate(seed, index):
    """A family's name, and one of its problems."""
    rng, family = np.random.default_rng([seed, index, 1]), FAMILIES[index % len(FAMILIES)]
    while (known := family(rng)) is None:
        pass
    return family.__name__, known
