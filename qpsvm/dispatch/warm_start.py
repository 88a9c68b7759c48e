"""Reading a caller's warm start."""

from typing import Any

import numpy as np

from qpsvm.arrays import Floats
from qpsvm.qp.iterate import Start, start_near
from qpsvm.qp.solution import Solution, binding_duals
from qpsvm.qp.stack import Stack
from qpsvm.qp.validation import as_vector


def as_start(stack: Stack, warm_start: Any) -> Start | None:
    """A start from an x or from a Solution, whose multipliers are used where they still fit."""
    n, p, _, G = stack.layout
    x = warm_start
    duals: tuple[Floats | None, ...] = None, None, None
    if isinstance(warm_start, Solution):
        x, duals = warm_start.x, binding_duals(warm_start)
    if x is None:
        return None
    fitting = (
        part if part is not None and len(part) == length and np.isfinite(part).all() else None
        for part, length in zip(duals, (p, stack.count - G, n), strict=True)
    )
    return start_near(stack, as_vector("warm_start", x, n).copy(), stack.join(*fitting))
