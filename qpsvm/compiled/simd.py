"""Vector instructions for compiled code, an entry at a time.

LLVM's own vectoriser needs long arrays, and may only reorder a sum if it may reorder everything.
These primitives are fast on the short rows that dominate small problems, and they round the same
way on every run.

Arguments are floats or contiguous 1-D arrays, and the first sets the length. Inputs may be float32;
arithmetic is float64.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from numba.core import cgutils

from qpsvm.compiled.lanes import INDEX, STRIDE, Lanes, Span, Sum, loop, primitive

Function = TypeVar("Function", bound=Callable[..., Any])


def _sweep(formula: Any, combine: Any, builder: Any, native: int, *operands: Any) -> Any:
    """Emit a loop that applies `formula` to whole vectors, and then code for what is left."""
    total, length = Sum(builder, STRIDE), operands[0].nitems

    def step(span: Span) -> None:
        result = formula(*map(span.read, operands))
        if isinstance(result, Lanes):
            zeros = Lanes(builder, result.value.type(None))
            whole = result.pick([min(k, result.count) for k in range(STRIDE)], zeros)
            builder.store(combine(whole, total.lanes).value, total.slot)
        else:
            for array, lanes in zip(operands, result, strict=False):
                span.store(array.data, lanes)

    with loop(builder, INDEX(0), builder.and_(length, INDEX(-STRIDE)), STRIDE) as start:
        step(Span(builder, start, STRIDE))
    # With masks, a load would have to wait until the store before it had reached the cache.
    for count in (4, 2, 1):
        with builder.if_then(cgutils.as_bool_bit(builder, builder.and_(length, INDEX(count)))):
            step(Span(builder, builder.and_(length, INDEX(-2 * count)), count))
    return total.lanes.folded(combine)


def vectorised(formula: Function) -> Function:
    """Turn a formula for one element into a primitive over whole arrays.

    A formula that returns one value is summed. One that returns a tuple overwrites its leading
    arrays, which must be float64.
    """
    return cast(Function, primitive(formula.__name__, partial(_sweep, formula, Lanes.__add__)))


def greatest(formula: Function) -> Function:
    """Like `vectorised`, but for the largest of 0 and the formula's values. NaN is passed over."""
    return cast(Function, primitive(formula.__name__, partial(_sweep, formula, Lanes.maximum)))


@greatest
def abs_max(a: Any) -> Any:
    """max |aᵢ|."""
    return abs(a)


@vectorised
def dot(a: Any, b: Any) -> Any:
    """Σ aᵢbᵢ."""
    return a * b


@vectorised
def abs_dot(a: Any, b: Any) -> Any:
    """Σ |aᵢbᵢ|, the scale of the rounding in `dot`."""
    return abs(a * b)


@vectorised
def abs_sum(a: Any) -> Any:
    """Σ |aᵢ|."""
    return abs(a)


@vectorised
def abs_centred_dot(x: Any, centre: Any, w: Any) -> Any:
    """Σ |(xᵢ − centreᵢ) wᵢ|, the scale of the rounding in a score."""
    return abs((x - centre) * w)


@vectorised
def squared_distance(x: Any, centre: Any) -> Any:
    """Σ (xᵢ − centreᵢ)²."""
    return (x - centre) * (x - centre)


@vectorised
def fill(out: Any, value: Any) -> Any:
    """out = value."""
    return (value,)


@vectorised
def assign(out: Any, factor: Any, x: Any) -> Any:
    """out = factor · x. `x` may be `out`, or overlap it from a later address."""
    return (factor * x,)


@vectorised
def multiply(out: Any, a: Any, b: Any) -> Any:
    """outᵢ = aᵢbᵢ."""
    return (a * b,)


@vectorised
def assign_centred(out: Any, factor: Any, x: Any, centre: Any) -> Any:
    """out = factor · (x − centre)."""
    return (factor * (x - centre),)


@vectorised
def add(out: Any, factor: Any, x: Any) -> Any:
    """out += factor · x."""
    return (out + factor * x,)


@vectorised
def add_four(out: Any, p: Any, a: Any, q: Any, b: Any, r: Any, c: Any, s: Any, d: Any) -> Any:
    """out += p·a + q·b + r·c + s·d. One `add` must wait for the last to reach memory."""
    return (out + ((p * a + q * b) + (r * c + s * d)),)


@vectorised
def add_with_terms(out: Any, terms: Any, factor: Any, x: Any) -> Any:
    """`add`, and terms += |factor · x|, the scale of its rounding."""
    return out + factor * x, terms + abs(factor * x)


@vectorised
def add_centred(out: Any, factor: Any, x: Any, centre: Any) -> Any:
    """out += factor · (x − centre), where `centre` is an array or a number."""
    return (out + factor * (x - centre),)


@vectorised
def add_four_with_terms(total: Any, sizes: Any, centre: Any, *terms: Any) -> Any:
    """total += factor · (x − centre), and sizes += its magnitude, for four (factor, x)."""
    a, b, c, d = (factor * (x - centre) for factor, x in zip(terms[::2], terms[1::2], strict=True))
    return total + ((a + b) + (c + d)), sizes + ((abs(a) + abs(b)) + (abs(c) + abs(d)))


@vectorised
def widen(out: Any, x: Any) -> Any:
    """out = max(out, |x|)."""
    return (out.maximum(abs(x)),)


@vectorised
def keep_larger(out: Any, x: Any) -> Any:
    """out = max(out, x)."""
    return (out.maximum(x),)


@vectorised
def rotate(a: Any, b: Any, cosine: Any, sine: Any) -> Any:
    """Apply a Givens rotation to the pair of rows (a, b)."""
    return cosine * a + sine * b, cosine * b - sine * a
