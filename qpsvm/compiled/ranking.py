"""Finding the largest of many numbers with vector instructions.

A number is *tagged* by writing its position over its last bits. Tagged numbers sort as before, to
six digits, so a plain maximum also says where it came from.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from qpsvm.compiled.jit import subkernel
from qpsvm.compiled.lanes import INDEX, Lanes, Span, Sum, broadcast, primitive

_TAG = (1 << 32) - 1
# Stands in for −∞, which a tag would turn into NaN.
LOWEST = -1e300


@subkernel
def untag(tagged: float) -> tuple[float, int]:
    """The number, and its position."""
    bits = np.float64(tagged).view(np.int64)
    return np.int64(bits & ~_TAG).view(np.float64), bits & _TAG  # type: ignore[return-value]


def _tagged(span: Span, lanes: Lanes) -> Lanes:
    builder, integers = span.builder, ir.VectorType(INDEX, span.width)
    positions = builder.add(
        broadcast(builder, span.start, span.width), integers(list(range(span.width)))
    )
    bits = builder.and_(builder.bitcast(lanes.value, integers), integers([~_TAG] * span.width))
    return Lanes(builder, builder.bitcast(builder.or_(bits, positions), lanes.value.type))


def _emit_tag_excess(builder: Any, native: int, values: Any, floors: Any, ceilings: Any) -> Any:
    largest = Sum(builder, native)
    with cgutils.for_range_slice(builder, INDEX(0), values.nitems, INDEX(native)) as (start, _):
        span = Span(builder, start, native)
        value, lowest = span.load(values.data), span.filled(ir.DoubleType()(LOWEST))
        excess = (span.load(floors.data) - value).maximum(value - span.load(ceilings.data))
        tagged = _tagged(span, excess.maximum(lowest))
        span.store(values.data, tagged)
        builder.store(tagged.maximum(largest.lanes).value, largest.slot)
    return largest.lanes.folded(Lanes.maximum)


tag_excess = primitive("tag_excess", _emit_tag_excess)
"""tag_excess(values, floors, ceilings) overwrites each value with how far it is out of its range,
tagged, and returns the largest or 0. The length must be a multiple of eight."""
