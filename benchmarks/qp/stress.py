"""Generated QPs with planted answers, and an independent verdict on each solve.

Data are small integers, and are scaled only by powers of two, so every planted answer is exact.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from scipy import sparse

import qpsvm
from benchmarks.qp.rational import exact, solve_exactly

NAMES = ("P", "q", "G", "h", "A", "b", "lb", "ub")
ACCURACY = 1e-6
# The exponents of two that rows, columns, the objective and x as a whole may be scaled by.
SCALINGS = [(0, 0, 0, 0)] * 4 + [
    (20, 0, 0, 0),
    (0, 10, 0, 0),
    (0, 20, 0, 0),
    (10, 10, 30, 0),
    (0, 0, 300, 0),
    (0, 0, 0, 100),
]


@dataclass
class Case:
    """A QP in plain units, its truth, and the units that the solver gets it in."""

    kind: str
    data: dict
    status: str
    x: np.ndarray | None = None
    unique: bool = False
    scales: dict = field(default_factory=dict)
    warm: bool = False


def run(backend, count, seed):
    """How many cases end "right", "undecided", "wrong" or "crash". Failures are printed."""
    outcomes = Counter()
    for index in range(count):
        case = generate(seed, index)
        outcomes[result := outcome(backend, case)] += 1
        if result != "right":
            print(f"{backend}, seed {seed}, case {index} ({case.kind} QP): {result}")
    return outcomes


def generate(seed, index):
    rng = np.random.default_rng([seed, index])
    makers = [planted] * 4 + [rounded, infeasible, infeasible, unbounded, tiny, tiny]
    maker = makers[index % len(makers)]
    case = large(rng) if index % 200 == 100 else maker(rng)
    spans = SCALINGS[rng.integers(len(SCALINGS))]
    sizes = len(case.data["h"]), len(case.data["b"]), len(case.data["q"])

    def powers(span, size=None):
        return 2.0 ** rng.integers(-span, span + 1, size)

    case.scales = {
        "G": powers(spans[0], sizes[0]),
        "A": powers(spans[0], sizes[1]),
        "x": powers(spans[1], sizes[2]) * powers(spans[3]),
        "objective": powers(spans[2]),
        "sparse": rng.random() < 0.1,
    }
    case.warm = index % 7 == 6
    return case


def posed(case):
    """The arrays as the solver gets them."""
    P, q, G, h, A, b, lb, ub = (case.data[name] for name in NAMES)
    g, a, units, weight, as_sparse = case.scales.values()
    form = sparse.csr_array if as_sparse else np.asarray
    arrays = {"P": form(weight * P * units * units[:, None]), "q": weight * q * units}
    if len(h):
        arrays |= {"G": form(g[:, None] * G * units), "h": g * h}
    if len(b):
        arrays |= {"A": form(a[:, None] * A * units), "b": a * b}
    bounds = {"lb": lb / units, "ub": ub / units}
    return arrays | {name: bound for name, bound in bounds.items() if np.isfinite(bound).any()}


def solved(backend, case):
    """Solve cold, or in a workspace that comes to the problem through three others."""
    arrays = posed(case)
    if not case.warm or "G" not in arrays:
        return qpsvm.solve_qp(**arrays, backend=backend)
    q, G, h = (arrays[name] for name in "qGh")
    cut = max(len(h) - 2, 0)
    workspace = qpsvm.Workspace(
        qpsvm.QP(**arrays | {"q": q / 2, "G": G[:cut], "h": h[:cut]}), backend
    )
    workspace.solve()
    workspace.update(q=q)
    workspace.solve()
    workspace.add_rows(-G[:1], 0.0)
    workspace.solve()
    workspace.add_rows(G[cut:], h[cut:])
    workspace.remove_rows(cut)
    return workspace.solve()


def outcome(backend, case):
    try:
        solution = solved(backend, case)
    except Exception:
        return "crash"
    if solution.status not in ("optimal", "infeasible", "unbounded"):
        return "undecided"
    checks = {"optimal": _is_optimum, "infeasible": _is_farkas, "unbounded": _is_ray}
    right = solution.status == case.status and checks[case.status](case, solution)
    return "right" if right else "wrong"


def _integers(rng, *shape):
    values = rng.integers(-4, 5, shape) * (rng.random(shape) < rng.choice([0.3, 0.7, 1.0]))
    return values.astype(float)


def planted(rng, ray=None, n=None):
    """Choose x and its multipliers, then the data that make them optimal.

    There are ties, repeated and zero rows, dependent equalities, fixed variables and huge bounds.
    With `ray`, every constraint allows that direction, and P is flat along it.
    """
    n = len(ray) if ray is not None else n or int(rng.choice([1, 2, 3, 5, 8, 13, 20, 40]))
    m, p = rng.integers(3 * n + 1), rng.integers(n) * (rng.random() < 0.5)
    unique = ray is None and rng.random() < 0.4
    root, G, A = (_integers(rng, rows, n) for rows in (rng.integers(n + 1), m, p))
    if ray is not None:
        for matrix in (root, A):
            matrix[:, 0] -= matrix @ ray
        G[:, 0] -= np.maximum(G @ ray, 0)
    G = np.vstack([G, G[: rng.integers(3)], 0 * G[: rng.integers(2)]])
    A = np.vstack([A, _integers(rng, rng.integers(3) * (p > 0), p) @ A])
    P = root.T @ root + unique * np.eye(n) * 2.0 ** -rng.choice([0, 0, 10, 20])
    x = _integers(rng, n) * (rng.random() < 0.9)
    tight = rng.random(len(G)) < rng.choice([0.1, 0.5, 0.9])
    room = rng.choice([1, 3, 2.0**40, np.inf], len(G), p=[0.6, 0.3, 0.05, 0.05])
    h = G @ x + np.where(tight, 0, room)
    far = rng.choice([np.inf, np.inf, 2.0**40, 1e20])
    below, above = (rng.choice([0, 2, far], n, p=[0.2, 0.2, 0.6]) for _ in range(2))
    if rng.random() < 0.4:
        below = above = np.full(n, np.inf)
    if ray is not None:
        below, above = np.where(ray < 0, np.inf, below), np.where(ray > 0, np.inf, above)
    z = tight * abs(_integers(rng, len(G)))
    z_box = (above == 0) * abs(_integers(rng, n)) - (below == 0) * abs(_integers(rng, n))
    q = -(P @ x + z @ G + _integers(rng, len(A)) @ A + z_box)
    data = dict(zip(NAMES, (P, q, G, h, A, A @ x, x - below, x + above), strict=True))
    return Case("planted", data, "optimal", x, unique)


def large(rng):
    """Large enough for the active-set solver to begin with a guess."""
    return planted(rng, n=int(rng.choice([90, 190])))


def rounded(rng):
    """Real data, where P's rank, the ties and the equalities hold only up to rounding."""
    n = int(rng.choice([2, 5, 10, 30]))
    rank, m, p = rng.integers(1, 2 * n), rng.integers(3 * n), rng.integers(n)
    root, G, A = (rng.standard_normal((rows, n)) for rows in (rank, m, p))
    root *= 10.0 ** -rng.uniform(0, rng.choice([0, 3, 6]), (rank, 1))
    A = np.vstack([A, rng.standard_normal((2 * (p > 0), p)) @ A])
    x, tight = rng.standard_normal(n), rng.random(m) < 0.5
    P, z = root.T @ root, tight * rng.random(m) * (rng.random(m) < 0.8)
    q = -(P @ x + z @ G + rng.standard_normal(len(A)) @ A)
    arrays = P, q, G, G @ x + ~tight * rng.random(m), A, A @ x, x - 10, x + 10
    return Case("rounded", dict(zip(NAMES, arrays, strict=True)), "optimal", x)


def infeasible(rng):
    """Add a row that contradicts a combination of others, by as little as 2⁻¹⁴."""
    case = unbounded(rng) if rng.random() < 0.2 else planted(rng)
    data = case.data
    usable = abs(data["h"]) < 1e6
    z, y = usable * abs(_integers(rng, len(usable))), _integers(rng, len(data["b"]))
    row, limit = z @ data["G"] + y @ data["A"], z[usable] @ data["h"][usable] + y @ data["b"]
    # Short of 2⁻¹⁴ for a large sum, so that no point is feasible to within the tolerance.
    margin = 2.0 ** -rng.choice([0, 7, 14]) * 2.0 ** np.ceil(np.log2(1 + abs(row).sum()))
    data["G"], data["h"] = np.vstack([data["G"], -row]), np.append(data["h"], -limit - margin)
    return Case("infeasible", data, "infeasible")


def unbounded(rng):
    ray = rng.integers(-2, 3, rng.choice([1, 2, 3, 5, 8, 20])).astype(float)
    ray[0] = 1
    data = planted(rng, ray).data
    data["q"][0] -= data["q"] @ ray + 2.0 ** -rng.choice([0, 7])
    if rng.random() < 0.3:  # A P that is flat along the ray only up to rounding.
        root = rng.standard_normal((rng.integers(1, 2 * len(ray)), len(ray)))
        root[:, 0] -= root @ ray
        data["P"] = P = root.T @ root * (len(ray) > 1)
        while exact(ray) @ exact(P) @ exact(ray) > 0:  # A definite P would have an optimum.
            P[np.diag_indices(len(P))] = np.nextafter(P.diagonal(), 0)
    return Case("unbounded", data, "unbounded")


def tiny(rng):
    """A strictly convex lattice problem with nothing planted, solved in exact rationals."""
    n, m = rng.integers(1, 4), rng.integers(1, 7)
    root, q, G, h = _integers(rng, n, n), _integers(rng, n), _integers(rng, m, n), _integers(rng, m)
    P, free = root.T @ root + np.eye(n), np.full(n, np.inf)
    x = exact_optimum(P, q, G, h)
    data = dict(zip(NAMES, (P, q, G, h, np.zeros((0, n)), np.zeros(0), -free, free), strict=True))
    return Case("tiny", data, "infeasible" if x is None else "optimal", x, unique=True)


def exact_optimum(P, q, G, h):
    """Try every active set in exact arithmetic. None means that the rows are infeasible."""
    P, q, G, h = map(exact, (P, q, G, h))
    n = len(q)
    for size in range(n + 1):
        for rows in map(list, combinations(range(len(h)), size)):
            kkt = np.block([[P, G[rows].T], [G[rows], np.zeros((size, size), int)]])
            found = solve_exactly(kkt, np.concatenate([-q, h[rows]]))
            if found is not None and (found[n:] >= 0).all() and (G @ found[:n] <= h).all():
                return found[:n].astype(float)
    return None


def _violation(data, x):
    """The worst breach of a constraint, relative to the size of x."""
    breaches = data["G"] @ x - data["h"], abs(data["A"] @ x - data["b"]), data["lb"] - x
    return np.concatenate([*breaches, x - data["ub"]]).max() / (1 + abs(x).max())


def _plain_duals(case, solution):
    g, a, units, weight, _ = case.scales.values()
    return solution.y * a / weight, solution.z * g / weight, solution.z_box / units / weight


def _is_optimum(case, solution):
    P, q, G, _, A, *_ = (case.data[name] for name in NAMES)
    x, (y, z, z_box) = solution.x * case.scales["x"], _plain_duals(case, solution)
    size = 1 + abs(case.x) @ abs(P) @ abs(case.x) + abs(q) @ abs(case.x)
    surplus = (x - case.x) @ (P @ (x + case.x) / 2 + q)
    parts, allowed = (P, x, q, z, G, y, A, z_box), ACCURACY * (1 + (abs(P) @ abs(x) + abs(q)).max())
    return (
        _violation(case.data, x) <= ACCURACY
        and abs(surplus) <= ACCURACY * size
        # Multipliers that are not unique may be so large that only rationals can sum them.
        and (_residual(*parts) <= allowed or _residual(*map(exact, parts)) <= allowed)
        and (z >= 0).all()
        and (not case.unique or abs(x - case.x).max() <= ACCURACY * (1 + abs(case.x).max()))
    )


def _residual(P, x, q, z, G, y, A, z_box):
    return abs(P @ x + q + z @ G + y @ A + z_box).max()


def _is_farkas(case, solution):
    _, _, G, h, A, b, lb, ub = (case.data[name] for name in NAMES)
    y, z, z_box = _plain_duals(case, solution)
    bounds = np.where(z_box > 0, ub, np.where(z_box < 0, lb, 0))
    value = z @ np.where(z > 0, h, 0) + y @ b + z_box @ bounds
    return (z >= 0).all() and abs(z @ G + y @ A + z_box).sum() < -ACCURACY * value


def _is_ray(case, solution):
    data, ray = case.data, solution.ray * case.scales["x"]
    ray = ray / abs(ray).max()
    cone = {
        name: np.where(np.isfinite(data[name]), 0, data[name]) for name in ("h", "b", "lb", "ub")
    }
    breach = max(_violation(data | cone, ray), abs(data["P"] @ ray).max())
    feasible = _violation(data, solution.x * case.scales["x"]) <= ACCURACY
    return feasible and breach < -ACCURACY * (data["q"] @ ray)
