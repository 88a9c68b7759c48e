"""Counting the rows that passes read, and cutting a long pass short at the time limit."""

import math
from collections.abc import Callable
from time import perf_counter

from qpsvm.blocked.panels import check_deadline

# A pass this short may overrun the time limit, because it certifies the best model so far.
_GRACE_SECONDS = 0.25


class Meter:
    """What a source tells of its passes.

    Attributes
    ----------
    scanned : int
        The rows read so far, in all passes.
    deadline : float
        When to stop, on the `time.perf_counter` clock.
    listener : callable or None
        Called in the solving thread as a long pass advances.
    """

    def __init__(self) -> None:
        self.scanned = 0
        self.deadline = math.inf
        self.listener: Callable[[], None] | None = None
        self._began = 0.0

    def begin_pass(self) -> None:
        """Start the grace period."""
        self._began = perf_counter()

    def advance(self, rows: int) -> None:
        """Count rows that were read. Only the solving thread may call this."""
        self.scanned += rows
        if self.listener is not None:
            self.listener()

    def check_time(self) -> None:
        """Raise OutOfTime if the pass must stop. Any thread may call this."""
        check_deadline(max(self.deadline, self._began + _GRACE_SECONDS))
