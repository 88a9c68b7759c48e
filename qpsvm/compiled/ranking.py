"""Finding the largest of many numbers with vector instructions.

A number is *tagged* by writing its position over its last bits. Tagged numbers sort as before, to
six digits, so a plain maximum also says where it came from.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from qpsvm.compiled.jit import inlined
from qpsvm.compiled.lanes import (
    INDEX,
    SHORT_STRIDE,
    STRIDE,
    Lanes,
    Span,
    Sum,
    broadcast,
    loop,
    primitive,
    spans,
    vector_of,
)

_TAG = (1 << 32) - 1
# Stands in for −∞, which a tag would turn into NaN. Its own tag is 0.
LOWEST = -(2.0**1000)


@inlined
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


def _emit_largest(formula: Any, builder: Any, native: int, *operands: Any) -> Any:
    largest, lowest = Sum(builder, STRIDE), vector_of(STRIDE)([LOWEST] * STRIDE)
    builder.store(lowest, largest.slot)
    for span in spans(builder, INDEX(0), operands[0].nitems, STRIDE):
        tagged = _tagged(span, formula(*map(span.read, operands))).value
        counted = tagged if span.mask is None else builder.select(span.mask, tagged, lowest)
        largest.raise_to(Lanes(builder, counted))
    return largest.lanes.folded(Lanes.maximum)


def maximised(formula: Callable[..., Any]) -> Any:
    """Turn a formula for one element into a primitive that returns its largest value, tagged.

    Arguments are as in simd.py. The result is LOWEST if no finite value is above that.
    """
    return primitive(formula.__name__, partial(_emit_largest, formula))


@maximised
def largest(x: Any) -> Any:
    """The largest entry, tagged."""
    return x


def _emit_tag_excess(builder: Any, native: int, values: Any, floors: Any, ceilings: Any) -> Any:
    largest = Sum(builder, SHORT_STRIDE)
    with loop(builder, INDEX(0), values.nitems, SHORT_STRIDE) as start:
        span = Span(builder, start, SHORT_STRIDE)
        value, lowest = span.load(values.data), span.filled(ir.DoubleType()(LOWEST))
        excess = (span.load(floors.data) - value).maximum(value - span.load(ceilings.data))
        tagged = _tagged(span, excess.maximum(lowest))
        span.store(values.data, tagged)
        largest.raise_to(tagged)
    return largest.lanes.folded(Lanes.maximum)


tag_excess = primitive("tag_excess", _emit_tag_excess)
"""tag_excess(values, floors, ceilings) overwrites each value with how far it is out of its range,
tagged, and returns the largest or 0. The length must be a multiple of eight."""
