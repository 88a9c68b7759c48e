"""What a backend must provide."""

from typing import NamedTuple, Protocol

from qpsvm.arrays import Floats
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status


class RawSolution(NamedTuple):
    """A backend's unverified answer, with signs such that Px + q + Gᵀz + Aᵀy + z_box = 0.

    Attributes
    ----------
    status : Status
        The backend's claim. With `infeasible` the duals hold its Farkas vector, and with
        `unbounded` x holds its ray.
    x, y, z, z_box : array or None
        None where the backend has nothing usable.
    native_status : str
        The claim in the backend's own words.
    iterations : int
    """

    status: Status
    x: Floats | None = None
    y: Floats | None = None
    z: Floats | None = None
    z_box: Floats | None = None
    native_status: str = ""
    iterations: int = 0


class Backend(Protocol):
    """A QP solver. qpsvm conditions what goes in, and polishes and judges what comes out."""

    def solve(self, qp: QP, settings: Settings, start: RawSolution | None) -> RawSolution:
        """Solve `qp` without changing it. `start` is a hint that may be ignored."""
        ...
