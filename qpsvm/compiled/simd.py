"""Vector instructions for kernels, an entry at a time.

LLVM's own vectoriser needs long arrays, and may only reorder a sum if it may reorder everything.
These primitives are fast on the short rows that dominate small problems, and they round the same
way on every run.

Arguments are floats or contiguous 1-D arrays, and the first sets the length. Inputs may be float32;
arithmetic is float64.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba.core import cgutils

from qpsvm.compiled.lanes import INDEX, Lanes, Span, Sum, primitive

Function = TypeVar("Function", bound=Callable[..., Any])

_STRIDE = 8


def _sweep(formula: Any, builder: Any, native: int, *operands: Any) -> Any:
    """Emit a loop that applies `formula` to whole vectors, and then code for what is left."""
    total, length = Sum(builder, _STRIDE), operands[0].nitems

    def step(span: Span) -> bool:
        result = formula(
            *(span.filled(x) if isinstance(x, ir.Value) else span.load(x.data) for x in operands)
        )
        if isinstance(result, Lanes):
            total.add(result)
            return True
        for array, lanes in zip(operands, result, strict=False):
            span.store(array.data, lanes)
        return False

    whole = builder.and_(length, INDEX(-_STRIDE))
    with cgutils.for_range_slice(builder, INDEX(0), whole, INDEX(_STRIDE)) as (start, _):
        sums = step(Span(builder, start, _STRIDE))
    if sums or native == _STRIDE:
        step(Span(builder, whole, _STRIDE).until(length))
    else:
        for count in (4, 2, 1):
            with builder.if_then(cgutils.as_bool_bit(builder, builder.and_(length, INDEX(count)))):
                step(Span(builder, builder.and_(length, INDEX(-2 * count)), count))
    return total.lanes.folded(Lanes.__add__)


def _vectorised(formula: Function) -> Function:
    """Turn a formula for one element into a primitive over whole arrays.

    A formula that returns one value is summed, and must give 0 where the arrays hold 0. One that
    returns a tuple overwrites its leading arrays, which must be float64.
    """
    return cast(Function, primitive(formula.__name__, partial(_sweep, formula)))


def _emit_prefetch(builder: Any, native: int, array: Any) -> None:
    per_line = builder.udiv(INDEX(64), array.itemsize)
    with cgutils.for_range_slice(builder, INDEX(0), array.nitems, per_line) as (start, _):
        Span(builder, start, 1).prefetch(array.data)


prefetch = primitive("prefetch", _emit_prefetch)
"""prefetch(array) starts bringing it into the cache."""


@_vectorised
def dot(a: Any, b: Any) -> Any:
    """Σ aᵢbᵢ."""
    return a * b


@_vectorised
def abs_dot(a: Any, b: Any) -> Any:
    """Σ |aᵢbᵢ|, the scale of the rounding in `dot`."""
    return abs(a * b)


@_vectorised
def abs_sum(a: Any) -> Any:
    """Σ |aᵢ|."""
    return abs(a)


@_vectorised
def centred_dot(x: Any, centre: Any, w: Any) -> Any:
    """Σ (xᵢ − centreᵢ) wᵢ."""
    return (x - centre) * w


@_vectorised
def squared_distance(x: Any, centre: Any) -> Any:
    """Σ (xᵢ − centreᵢ)²."""
    return (x - centre) * (x - centre)


@_vectorised
def fill(out: Any, value: Any) -> Any:
    """out = value."""
    return (value,)


@_vectorised
def assign(out: Any, factor: Any, x: Any) -> Any:
    """out = factor · x. `x` may be `out`, or overlap it from a later address."""
    return (factor * x,)


@_vectorised
def assign_centred(out: Any, factor: Any, x: Any, centre: Any) -> Any:
    """out = factor · (x − centre)."""
    return (factor * (x - centre),)


@_vectorised
def add(out: Any, factor: Any, x: Any) -> Any:
    """out += factor · x."""
    return (out + factor * x,)


@_vectorised
def add_four(out: Any, p: Any, a: Any, q: Any, b: Any, r: Any, c: Any, s: Any, d: Any) -> Any:
    """out += p·a + q·b + r·c + s·d. One `add` must wait for the last to reach memory."""
    return (out + ((p * a + q * b) + (r * c + s * d)),)


@_vectorised
def add_abs(out: Any, factor: Any, x: Any) -> Any:
    """out += |factor · x|, the scale of the rounding in `add`."""
    return (out + abs(factor * x),)


@_vectorised
def add_centred(out: Any, factor: Any, x: Any, centre: Any) -> Any:
    """out += factor · (x − centre), where `centre` is an array or a number."""
    return (out + factor * (x - centre),)


@_vectorised
def add_and_widen(total: Any, reach: Any, factor: Any, x: Any, centre: Any) -> Any:
    """total += factor · (x − centre), and reach = max(reach, |x − centre|)."""
    return total + factor * (x - centre), reach.maximum(abs(x - centre))


@_vectorised
def widen(out: Any, x: Any) -> Any:
    """out = max(out, |x|)."""
    return (out.maximum(abs(x)),)


@_vectorised
def keep_larger(out: Any, x: Any) -> Any:
    """out = max(out, x)."""
    return (out.maximum(x),)


@_vectorised
def rotate(a: Any, b: Any, cosine: Any, sine: Any) -> Any:
    """Apply a Givens rotation to the pair of rows (a, b)."""
    return cosine * a + sine * b, cosine * b - sine * a
