"""What the adapters of external solvers share."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats
from qpsvm.backends.protocol import RawSolution
from qpsvm.errors import InputError
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.tolerances import BACKEND_AIM, BACKEND_FLOOR

# The libraries take a bound this large for infinite, each in its own way.
INFINITE = 1e20


class Rows:
    """The constraints as rows of a fresh CSC `matrix`: rows·x = rhs, then rows·x ≤ rhs."""

    def __init__(self, qp: QP) -> None:
        self._stack = stack = Stack.of(qp, dense=False)
        self.n_equalities = stack.layout.ub
        self._kept = stack.rhs < INFINITE
        self._kept[: self.n_equalities] = True
        self.matrix = sparse.csc_matrix(
            stack.matrix if self._kept.all() else stack.matrix[self._kept]
        )
        self.rhs: Floats = stack.rhs[self._kept]

    def split(self, duals: Floats) -> tuple[Floats, Floats, Floats]:
        """The rows' multipliers as y, z and z_box."""
        padded = np.zeros(len(self._kept))
        padded[self._kept] = duals
        return self._stack.layout.split(padded)

    def join(self, start: RawSolution) -> Floats:
        """The rows' multipliers in `start`, with zeros for those that it lacks."""
        return self._stack.join(start.y, start.z, start.z_box)[self._kept]


def accuracy(settings: Settings) -> float:
    """The tolerance to hand to a library, so that its answer passes at the caller's."""
    return max(BACKEND_AIM * max(settings.tol, settings.atol), BACKEND_FLOOR)


def iteration_limit(settings: Settings, default: int, least: int) -> int:
    """`max_iter` or the default, within the range that a library accepts."""
    return min(max(default if settings.max_iter is None else settings.max_iter, least), 2**31 - 1)


def unfinished(settings: Settings, iterations: int) -> Status:
    """Why a solve ended without a verdict. The libraries' own statuses blur this."""
    return settings.limit_reached(iterations) or Status.inaccurate


def check_options(backend: str, options: Iterable[str], known: Iterable[str]) -> None:
    """Refuse an option that is not among the `known` names."""
    names = sorted(name for name in known if not name.startswith("_"))
    for option in options:
        if option not in names:
            choices = ", ".join(names) or "none"
            raise InputError(f"unknown {backend} option {option!r}; its options are: {choices}")
