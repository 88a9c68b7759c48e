"""Where the rounds begin: at the caller's warm start, or at another solver's answer."""

from typing import NamedTuple

from qpsvm.arrays import Array, Floats
from qpsvm.qp.certificate import quietly
from qpsvm.qp.rows import resized
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import TIGHT


class Start(NamedTuple):
    """An iterate, and a mask of the rows that are expected to bind."""

    x: Floats
    multipliers: Floats
    binding: Array

    def padded(self, count: int) -> "Start":
        """This start once appended rows have brought their number to `count`."""
        return Start(self.x, resized(self.multipliers, count), resized(self.binding, count))

    def select(self, kept: Array) -> "Start":
        """This start once only the rows in the mask `kept` are left."""
        return Start(self.x, self.multipliers[kept], self.binding[kept])


@quietly
def start_near(stack: Stack, x: Floats, multipliers: Floats) -> Start:
    """Expect the rows with a multiplier to bind or, if there are none, those that x makes tight."""
    binding = multipliers != 0
    if not binding.any():
        binding = abs(stack.matrix @ x - stack.rhs) < TIGHT * stack.norms * abs(x).max()
    return Start(x, multipliers, binding)
