"""PIQP, a proximal interior-point solver for dense and sparse QPs."""

from typing import Any

import numpy as np
import piqp

from qpsvm.backends.adapting import INFINITE, accuracy, check_options, iteration_limit, unfinished
from qpsvm.backends.protocol import RawSolution
from qpsvm.errors import InputError
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.sparsity.building import as_csc
from qpsvm.qp.status import Status

_DEFAULT_ITERATIONS = 150
_OPTIONS = dir(piqp.SparseSolver().settings)
_CLAIMS = {"PIQP_SOLVED": Status.optimal, "PIQP_PRIMAL_INFEASIBLE": Status.infeasible}
_CLAIMS["PIQP_DUAL_INFEASIBLE"] = Status.unbounded


class PIQPBackend:
    """Options are PIQP's own settings. It has no warm start, and cannot be stopped part-way.

    It has no proofs either, but its iterates head along a Farkas vector or a ray if there is one.
    """

    def solve(self, qp: QP, settings: Settings, start: RawSolution | None) -> RawSolution:
        """Solve from PIQP's own starting point."""
        solver = piqp.SparseSolver() if qp.is_sparse else piqp.DenseSolver()
        _configure(solver.settings, settings)
        if limit := settings.limit_reached(0):
            return RawSolution(limit, native_status="not started")
        G, h, kept = qp.G, qp.h, np.zeros(0, bool) if qp.h is None else qp.h < INFINITE
        if G is not None and h is not None and not kept.all():  # It would print a warning.
            G, h = G[kept], h[kept]
        form = as_csc if qp.is_sparse else np.asfortranarray
        P, G, A = (None if M is None or not M.shape[0] else form(M) for M in (qp.P, G, qp.A))
        lb, ub = (
            None if bound is None else np.where(side * bound < INFINITE, bound, side * np.inf)
            for bound, side in ((qp.lb, -1), (qp.ub, 1))
        )
        b, h = None if A is None else qp.b, None if G is None else h
        solver.setup(P, qp.q, A, b, G, None, h, lb, ub)
        words, result = solver.solve().name, solver.result
        if words == "PIQP_INVALID_SETTINGS":
            raise InputError(f"piqp refused the options {dict(settings.options)}")
        iterations, z = result.info.iter, np.zeros(len(kept))
        z[kept] = result.z_u
        status = _CLAIMS.get(words) or unfinished(settings, iterations)
        duals = np.array(result.y), z, result.z_bu - result.z_bl
        return RawSolution(status, np.array(result.x), *duals, words, iterations)


def _configure(native: Any, settings: Settings) -> None:
    check_options("piqp", settings.options, _OPTIONS)
    aim = accuracy(settings)
    native.eps_abs = native.eps_duality_gap_abs = aim
    native.eps_rel = native.eps_duality_gap_rel = aim / 10
    native.max_iter = iteration_limit(settings, _DEFAULT_ITERATIONS, least=1)
    for name, value in settings.options.items():
        try:
            setattr(native, name, value)
        except (TypeError, ValueError, OverflowError, AttributeError) as error:
            raise InputError(f"piqp refused the option {name}={value!r}: {error}") from None
