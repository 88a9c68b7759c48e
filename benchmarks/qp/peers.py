"""The other solvers, called directly: cold on one problem, and warm on a sequence.

A cold solver maps a problem and an absolute tolerance to (x, y, z, z_box), or to None if it reports
a failure. A warm one maps the first problem to a function that takes the changes and returns x.
"""

from functools import cache, partial

import clarabel
import daqp
import moreau
import numpy as np
import osqp
import piqp
import quadprog
from scipy import sparse

import qpsvm
from qpsvm.backends.adapting import Rows

_DAQP_EQUALITY, _DAQP_INFINITY = 5, 1e30


def _complete(data):
    """All eight arrays, with empty or infinite ones for those that are absent."""
    n = len(data["q"])
    rows, free = np.zeros((0, n)), np.full(n, np.inf)
    absent = {"G": rows, "h": np.zeros(0), "A": rows, "b": np.zeros(0), "lb": -free, "ub": free}
    return absent | data


def _daqp_arguments(data):
    boxed = len(data["q"]) if "lb" in data or "ub" in data else 0
    full = _complete(data)
    p, m = len(full["b"]), len(full["h"])
    upper = np.r_[full["ub"][:boxed], full["b"], full["h"]].clip(max=_DAQP_INFINITY)
    lower = np.r_[full["lb"][:boxed], full["b"], np.full(m, -np.inf)].clip(min=-_DAQP_INFINITY)
    sense = np.repeat(np.int32([0, _DAQP_EQUALITY, 0]), [boxed, p, m])
    rows = np.vstack([full["A"], full["G"]]) if p else full["G"]
    return full["P"], full["q"], rows, upper, lower, sense


def _cold_daqp(data, eps):
    boxed, p = len(data["q"]) if "lb" in data or "ub" in data else 0, len(data.get("b", ()))
    x, _, flag, info = daqp.solve(*_daqp_arguments(data), primal_tol=eps)
    z_box, y, z = np.split(info["lam"], [boxed, boxed + p])
    return (x, y, z, z_box if boxed else 0 * x) if flag > 0 else None


def _cold_piqp(data, eps, form=np.asfortranarray):
    solver = piqp.DenseSolver() if form is np.asfortranarray else piqp.SparseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = eps
    solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 0
    names = {"q": "c", "h": "h_u", "lb": "x_l", "ub": "x_u"}
    solver.setup(**{names.get(k, k): form(v) if v.ndim == 2 else v for k, v in data.items()})
    solved, found = solver.solve() == piqp.PIQP_SOLVED, solver.result
    parts = found.x, found.y, found.z_u, found.z_bu - found.z_bl
    return tuple(map(np.array, parts)) if solved else None


def _osqp(data, eps):
    rows, solver = Rows(qpsvm.QP(**data)), osqp.OSQP()
    lower = np.where(np.arange(len(rows.rhs)) < rows.n_equalities, rows.rhs, -np.inf)
    P = sparse.csc_matrix(np.triu(data["P"]))
    options = {"eps_abs": eps, "eps_rel": 0, "max_iter": 20_000, "verbose": False}
    solver.setup(P, data["q"], rows.matrix, lower, rows.rhs, **options)
    return solver, rows


def _cold_osqp(data, eps):
    try:
        solver, rows = _osqp(data, eps)
    except osqp.OSQPException:
        return None
    found = solver.solve(raise_error=False)
    return (found.x, *rows.split(found.y)) if found.info.status == "solved" else None


def _clarabel(data, eps):
    rows, settings = Rows(qpsvm.QP(**data)), clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_rel = False, 0
    settings.tol_feas = settings.tol_gap_abs = eps
    p, P = rows.n_equalities, sparse.csc_matrix(np.triu(data["P"]))
    cones = [clarabel.ZeroConeT(p), clarabel.NonnegativeConeT(len(rows.rhs) - p)]
    return clarabel.DefaultSolver(P, data["q"], rows.matrix, rows.rhs, cones, settings), rows


def _cold_clarabel(data, eps):
    solver, rows = _clarabel(data, eps)
    found = solver.solve()
    return (np.array(found.x), *rows.split(found.z)) if str(found.status) == "Solved" else None


def _cold_ours(backend):
    def solve(data, eps):
        found = qpsvm.solve_qp(**data, backend=backend, tol=0, atol=eps)
        return (found.x, found.y, found.z, found.z_box) if found.status == "optimal" else None

    return solve


COLD = {
    "auto": _cold_ours("auto"),
    "active_set": _cold_ours("active_set"),
    "DAQP": _cold_daqp,
    "PIQP": _cold_piqp,
    "PIQP.sparse": lambda data, eps: _cold_piqp(data, eps, sparse.csc_matrix),
    "OSQP": _cold_osqp,
    "Clarabel": _cold_clarabel,
}


def _steps_ours(data):
    workspace = qpsvm.Workspace(qpsvm.QP(**data))

    def step(q, h):
        workspace.update(q=q, h=h)
        return workspace.solve().x

    return step


def _steps_daqp(data):
    model = daqp.Model()
    model.setup(data["P"], data["q"], data["G"], data["h"])

    def step(q, h):
        model.update(f=q, bupper=h)
        return model.solve()[0]

    return step


def _steps_piqp(data):
    solver = piqp.DenseSolver()
    P, G = map(np.asfortranarray, (data["P"], data["G"]))
    solver.setup(P, data["q"], G=G, h_u=data["h"])

    def step(q, h):
        solver.update(c=q, h_u=h)
        solver.solve()
        return solver.result.x.copy()

    return step


# Each step takes a new q and h.
STEPS = {"qpsvm": _steps_ours, "DAQP": _steps_daqp, "PIQP": _steps_piqp}


def _cuts_ours(P, q, G, h):
    workspace = qpsvm.Workspace(qpsvm.QP(P, q))
    for row, limit in zip(G, h, strict=True):
        workspace.add_rows(row, limit)
        x = workspace.solve().x
    return x


def _cuts_daqp(P, q, G, h):
    multipliers = np.zeros(0)
    for count in range(1, len(h) + 1):
        x, *_, info = daqp.solve(P, q, G[:count], h[:count], dual_start=np.append(multipliers, 0))
        multipliers = info["lam"]
    return x


def _cuts_daqp_model(P, q, G, h):
    """A model cannot grow, so it begins with a blank row for every cut to come."""
    model, rows, limits = daqp.Model(), np.zeros_like(G), np.full(len(h), _DAQP_INFINITY)
    model.setup(P, q, rows, limits)
    for i in range(len(h)):
        rows[i], limits[i] = G[i], h[i]
        model.update(A=rows, bupper=limits)
        x = model.solve()[0]
    return x


# Each solves after every row of G and h in turn, and returns the last x.
CUTS = {"qpsvm": _cuts_ours, "DAQP": _cuts_daqp, "DAQP model": _cuts_daqp_model}


def _as_rows(data):
    """All the constraints as the rows of a matrix, with the equalities first, and their number."""
    identity, leading = np.eye(data["q"].shape[-1]), data["q"].shape[:-1]
    pairs = [(data[M], data[v]) for M, v in ("Ab", "Gh") if M in data]
    pairs += [(k * identity, k * data[v]) for k, v in ((-1, "lb"), (1, "ub")) if v in data]
    outer = np.broadcast_shapes(*(M.shape[:-2] for M, _ in pairs))
    matrix = np.concatenate([np.broadcast_to(M, outer + M.shape[-2:]) for M, _ in pairs], -2)
    rhs = np.concatenate([np.broadcast_to(v, leading + v.shape[-1:]) for _, v in pairs], -1)
    return matrix, rhs, data["b"].shape[-1] if "b" in data else 0


def _ready_daqp(steps):
    arguments = [_daqp_arguments(data) for data in steps]
    return lambda: [daqp.solve(P, q, A, u, v, sense)[0] for P, q, A, u, v, sense in arguments]


def _ready_daqp_model(steps):
    arguments, model = [_daqp_arguments(data) for data in steps], daqp.Model()
    model.setup(*arguments[-1])

    def step(P, q, A, upper, lower, _):
        model.update(H=P, f=q, A=A, bupper=upper, blower=lower)
        return model.solve()[0]

    return lambda: [step(*each) for each in arguments]


def _ready_quadprog(steps):
    rows = map(_as_rows, steps)
    arguments = [(d["P"], -d["q"], -C.T, -v, p) for d, (C, v, p) in zip(steps, rows, strict=True)]
    return lambda: [quadprog.solve_qp(*each)[0] for each in arguments]


# Each converts some problems ahead of time, and returns a call that gives all their x.
READY = {
    "DAQP": _ready_daqp,
    "DAQP model": _ready_daqp_model,
    "quadprog": _ready_quadprog,
    "PIQP": lambda steps: lambda: [_cold_piqp(data, 1e-8)[0] for data in steps],
}


def _moreau_form(data):
    """The arguments of a batch's solver, and the values of P and A, q and b."""
    matrix, rhs, p = _as_rows(data)
    (count, n), m = data["q"].shape, rhs.shape[1]
    arguments, values = {"n": n, "m": m}, []
    for name, array in ("P", data["P"]), ("A", matrix):
        pattern = sparse.csr_array(mask := array.reshape(-1, *array.shape[-2:]).any(axis=0))
        arguments |= {f"{name}_row_offsets": pattern.indptr, f"{name}_col_indices": pattern.indices}
        values.append(np.ascontiguousarray(array[..., mask]))
    arguments["cones"] = moreau.Cones(num_zero_cones=p, num_nonneg_cones=m - p)
    settings = {"device": "cpu", "solver": "active_set", "batch_size": count}
    return arguments, settings, [*values, data["q"], np.ascontiguousarray(rhs)]


def moreau_batch(data):
    """A call that solves a batch. The solver is built once, in the process that calls it."""
    arguments, settings, (P, A, q, b) = _moreau_form(data)
    build = cache(lambda: moreau.CompiledSolver(**arguments, settings=moreau.Settings(**settings)))

    def solve():
        build().setup(P, A)
        return build().solve(q, b).x

    return solve


def moreau_layer(data):
    """The same through PyTorch, forward and backward."""
    import torch
    from moreau.torch import Solver

    arguments, settings, values = _moreau_form(data)
    build = cache(lambda: Solver(**arguments, settings=moreau.Settings(**settings)))
    leaves = [torch.tensor(array, requires_grad=True) for array in values]

    def solve():
        x = build().solve(*leaves).x
        torch.autograd.grad(x.sum(), leaves)
        return x.detach().numpy()

    return solve


def sparse_piqp(data, multistage=False):
    """PIQP at its defaults, set up."""
    solver, names = piqp.SparseSolver(), {"q": "c", "h": "h_u", "lb": "x_l", "ub": "x_u"}
    if multistage:
        solver.settings.kkt_solver = piqp.KKTSolver.sparse_multistage
    solver.setup(**{names.get(name, name): array for name, array in data.items()})
    return solver


def _sparse_steps_ours(data):
    workspace = qpsvm.Workspace(qpsvm.QP(**data))
    return lambda change: workspace.update(**change) or workspace.solve().x


def _sparse_steps_piqp(multistage, data):
    solver = sparse_piqp(data, multistage)

    def step(change):
        solver.update(**change)
        solver.solve()
        return solver.result.x.copy()

    return step


def _sparse_steps_osqp(data):
    bounded = np.isfinite(data["lb"]) | np.isfinite(data["ub"])
    h = data.get("h", np.zeros(0))
    others = [sparse.eye_array(len(bounded), format="csr")[bounded], *[data.get("G")][: len(h)]]
    lower = np.r_[data["b"], data["lb"][bounded], np.full(len(h), -np.inf)]
    upper, solver = np.r_[data["b"], data["ub"][bounded], h], osqp.OSQP()
    rows = sparse.csc_matrix(sparse.vstack([data["A"], *others]))
    options = {"eps_abs": 1e-6, "eps_rel": 1e-6, "max_iter": 20_000, "verbose": False}
    solver.setup(data["P"], data["q"], rows, lower, upper, **options)
    places = np.flatnonzero(rows.indices < len(data["b"]))

    def step(change):
        lower[: len(data["b"])] = upper[: len(data["b"])] = change["b"]
        solver.update(l=lower, u=upper)
        if "A" in change:
            solver.update(Ax=change["A"].data, Ax_idx=places)
        return solver.solve(raise_error=False).x.copy()

    return step


# Each step takes a new b, and perhaps new values of A.
SPARSE_STEPS = {
    "qpsvm": _sparse_steps_ours,
    "PIQP multistage": partial(_sparse_steps_piqp, True),
    "PIQP": partial(_sparse_steps_piqp, False),
    "OSQP": _sparse_steps_osqp,
}
