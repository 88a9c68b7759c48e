"""Problems and an independent KKT check for the QP tests."""

import numpy as np
from scipy import sparse

BACKENDS = ["active_set", "piqp", "clarabel", "osqp", "cvxpy"]


def random_qp(seed, n=6, m=10, p=2, rank=None, bounds=True):
    """A feasible QP. It is bounded if it has bounds or full rank."""
    rng = np.random.default_rng(seed)
    root = rng.standard_normal((n + 2 if rank is None else rank, n))
    inside, G, A = rng.uniform(-0.5, 0.5, n), *(rng.standard_normal((k, n)) for k in (m, p))
    data = {"P": root.T @ root, "q": 5 * rng.standard_normal(n)}
    if m:
        data |= {"G": G, "h": G @ inside + rng.random(m)}
    if p:
        data |= {"A": A, "b": A @ inside}
    return data | ({"lb": np.full(n, -0.8), "ub": np.full(n, 0.8)} if bounds else {})


def chain_qp(n):
    """A sparse smoothing problem whose steps are limited."""
    steps = sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(n - 1, n))
    q = np.random.default_rng(0).standard_normal(n)
    P = sparse.eye_array(n) + 10 * steps.T @ steps
    return {"P": P, "q": q, "G": steps, "h": np.full(n - 1, 0.01)}


def kkt_error(data, solution):
    """The largest absolute residual: primal, dual, of a sign, or of complementarity."""
    x, y, z, z_box = solution.x, solution.y, solution.z, solution.z_box
    gradient, errors = data["P"] @ x + data["q"] + z_box, []
    if "G" in data:
        room = data["h"] - data["G"] @ x
        gradient = gradient + z @ data["G"]
        errors += [-room, -z, z * np.where(z != 0, room, 0)]
    if "A" in data:
        gradient = gradient + y @ data["A"]
        errors += [abs(data["A"] @ x - data["b"])]
    below, above = x - data.get("lb", -np.inf), data.get("ub", np.inf) - x
    errors += [-below, -above, abs(z_box) * np.select([z_box < 0, z_box > 0], [below, above])]
    return np.concatenate([abs(gradient), *errors]).max()
