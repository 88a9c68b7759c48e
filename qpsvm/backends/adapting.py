"""What the adapters of external solvers share."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats
from qpsvm.backends.protocol import RawSolution
from qpsvm.errors import InputError
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.tolerances import BACKEND_AIM, BACKEND_FLOOR

# The libraries take a bound this large for infinite, each in its own way.
_INFINITE = 1e20


class Stack:
    """Every constraint as a row of a fresh CSC `matrix`: rows·x = rhs, then rows·x ≤ rhs."""

    def __init__(self, qp: QP) -> None:
        n, m, self.n_equalities = qp.shape
        identity, absent = sparse.eye_array(n, format="csr"), np.full(n, np.inf)
        blocks = [sparse.csr_array(M) for M in (qp.A, qp.G) if M is not None]
        sides = [v for v in (qp.b, qp.h) if v is not None]
        sides += [absent if qp.ub is None else qp.ub, absent if qp.lb is None else -qp.lb]
        rhs = np.concatenate(sides)
        self._kept = rhs < _INFINITE
        self._kept[: self.n_equalities] = True
        self._splits = np.cumsum([self.n_equalities, m, n])
        rows = sparse.vstack([*blocks, identity, -identity], format="csr")
        self.matrix = sparse.csc_matrix(rows[self._kept])
        self.rhs: Floats = rhs[self._kept]

    def split(self, duals: Floats) -> tuple[Floats, Floats, Floats]:
        """The rows' multipliers as y, z and z_box."""
        padded = np.zeros(len(self._kept))
        padded[self._kept] = duals
        y, z, upper, lower = np.split(padded, self._splits)
        return y, z, upper - lower

    def join(self, start: RawSolution) -> Floats:
        """The rows' multipliers in `start`, with zeros for those that it lacks."""
        padded = np.zeros(len(self._kept))
        y, z, upper, lower = np.split(padded, self._splits)
        for part, given in ((y, start.y), (z, start.z), (upper, start.z_box)):
            part[:] = 0.0 if given is None else given
        lower[:], upper[:] = np.maximum(-upper, 0), np.maximum(upper, 0)
        return padded[self._kept]


def accuracy(settings: Settings) -> float:
    """The tolerance to hand to a library, so that its answer passes at the caller's."""
    return max(BACKEND_AIM * max(settings.tol, settings.atol), BACKEND_FLOOR)


def unfinished(settings: Settings, iterations: int) -> Status:
    """Why a solve ended without a verdict. The libraries' own statuses blur this."""
    if settings.max_iter is not None and iterations >= settings.max_iter:
        return Status.iteration_limit
    return Status.time_limit if settings.seconds_left == 0 else Status.inaccurate


def check_options(backend: str, options: Iterable[str], known: Iterable[str]) -> None:
    """Refuse an option that is not among the `known` names."""
    names = sorted(name for name in known if not name.startswith("_"))
    for option in options:
        if option not in names:
            choices = ", ".join(names) or "none"
            raise InputError(f"unknown {backend} option {option!r}; its options are: {choices}")
