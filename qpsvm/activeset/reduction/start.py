"""Where the rounds begin: at another solver's answer, or at a quick guess for a large cold QP."""

from typing import NamedTuple

from qpsvm.arrays import Array, Floats
from qpsvm.qp.certificate import quietly
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import TIGHT


class Start(NamedTuple):
    """An iterate, and a mask of the rows that are expected to bind."""

    x: Floats
    multipliers: Floats
    binding: Array


@quietly
def start_near(stack: Stack, x: Floats, multipliers: Floats) -> Start:
    """Expect the rows with a multiplier to bind or, if there are none, those that x makes tight."""
    binding = multipliers != 0
    if not binding.any():
        binding = abs(stack.matrix @ x - stack.rhs) < TIGHT * stack.norms * abs(x).max()
    return Start(x, multipliers, binding)
