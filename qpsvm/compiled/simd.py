"""Vector instructions for kernels.

LLVM's own vectoriser needs long arrays, leaves a scalar tail, and may only reorder a sum if it may
reorder everything. These primitives take eight lanes at a time with a masked tail, so they are fast
on the short rows that dominate small problems, and they round the same way on every run.

Arguments are contiguous 1-D arrays, and the first array sets the length. Inputs may be float32;
arithmetic is float64.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

_LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), _LANES)
_INDEX = ir.IntType(64)


class _Lanes:
    """Eight float64 values. Arithmetic on them emits instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _emit(self, operation: Any, other: "_Lanes") -> "_Lanes":
        # "contract" allows fused multiply-adds and no other rewriting.
        return _Lanes(self.builder, operation(self.value, other.value, flags=("contract",)))

    def __add__(self, other: "_Lanes") -> "_Lanes":
        return self._emit(self.builder.fadd, other)

    def __sub__(self, other: "_Lanes") -> "_Lanes":
        return self._emit(self.builder.fsub, other)

    def __mul__(self, other: "_Lanes") -> "_Lanes":
        return self._emit(self.builder.fmul, other)

    def __abs__(self) -> "_Lanes":
        return _Lanes(self.builder, _call(self.builder, "llvm.fabs.v8f64", _VECTOR, self.value))


def _maximum(a: Any, b: Any) -> Any:
    builder = a.builder
    larger = builder.select(builder.fcmp_ordered(">", a.value, b.value), a.value, b.value)
    return _Lanes(builder, larger)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _broadcast(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, _LANES), None)
    first = builder.insert_element(blank, scalar, _INDEX(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), _LANES)(None))


def _load(builder: Any, data: Any, element: Any, start: Any, mask: Any) -> Any:
    stored = ir.VectorType(element, _LANES)
    address = builder.bitcast(builder.gep(data, [start]), stored.as_pointer())
    name = f"llvm.masked.load.v8{element.intrinsic_name}.p0"
    lanes = _call(builder, name, stored, address, ir.IntType(32)(1), mask, stored(None))
    return lanes if stored == _VECTOR else builder.fpext(lanes, _VECTOR)


def _store(builder: Any, data: Any, start: Any, mask: Any, lanes: Any) -> None:
    address = builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())
    name = "llvm.masked.store.v8f64.p0"
    _call(builder, name, ir.VoidType(), lanes, address, ir.IntType(32)(1), mask)


def _sum_lanes(builder: Any, lanes: Any) -> Any:
    for half in (4, 2, 1):
        halves = (range(half), range(half, 2 * half))
        picks = [ir.VectorType(ir.IntType(32), half)(list(indices)) for indices in halves]
        lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, pick) for pick in picks))
    return builder.extract_element(lanes, _INDEX(0))


def _sweep(formula: Any, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit a loop that applies `formula` to whole vectors, then once to the masked remainder."""
    arrays = {
        position: context.make_array(kind)(context, builder, values[position])
        for position, kind in enumerate(signature.args)
        if isinstance(kind, types.Array)
    }
    total = cgutils.alloca_once_value(builder, _VECTOR(None))

    def operand(position: int, start: Any, mask: Any) -> _Lanes:
        if position not in arrays:
            return _Lanes(builder, _broadcast(builder, values[position]))
        element = context.get_data_type(signature.args[position].dtype)
        return _Lanes(builder, _load(builder, arrays[position].data, element, start, mask))

    def step(start: Any, mask: Any) -> None:
        result = formula(*(operand(position, start, mask) for position in range(len(values))))
        if isinstance(result, _Lanes):
            builder.store((_Lanes(builder, builder.load(total)) + result).value, total)
            return
        for array, lanes in zip(arrays.values(), result, strict=False):
            _store(builder, array.data, start, mask, lanes.value)

    length = next(iter(arrays.values())).nitems
    whole = builder.and_(length, _INDEX(-_LANES))
    with cgutils.for_range_slice(builder, _INDEX(0), whole, _INDEX(_LANES)) as (start, _):
        step(start, ir.VectorType(ir.IntType(1), _LANES)([1] * _LANES))
    remainder = _broadcast(builder, builder.sub(length, whole))
    positions = ir.VectorType(_INDEX, _LANES)(list(range(_LANES)))
    step(whole, builder.icmp_signed("<", positions, remainder))
    return _sum_lanes(builder, builder.load(total))


def _vectorised(formula: Function) -> Function:
    """Turn a formula for one element into a primitive over whole arrays.

    A formula that returns one value is summed, and must give 0 where the arrays hold 0. One that
    returns a tuple overwrites its leading arrays, which must be float64.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = signature.replace(args=signature.args[0].types)
        return _sweep(formula, context, builder, unpacked, cgutils.unpack_tuple(builder, values[0]))

    def infer(typing_context: Any, *operands: Any) -> Any:
        arrays = [kind for kind in operands if isinstance(kind, types.Array)]
        contiguous = all(kind.ndim == 1 and kind.layout == "C" for kind in arrays)
        if not contiguous or any(kind != types.float64 for kind in operands if kind not in arrays):
            return None
        return types.float64(types.StarArgTuple.from_types(operands)), generate

    infer.__name__ = formula.__name__
    return cast(Function, intrinsic(infer))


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
def fill(out: Any, value: Any) -> Any:
    """out = value."""
    return (value,)


@_vectorised
def assign(out: Any, factor: Any, x: Any) -> Any:
    """out = factor · x. `x` may be `out`, or overlap it from a later address."""
    return (factor * x,)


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
def widen(out: Any, x: Any, centre: Any) -> Any:
    """out = max(out, |x − centre|), where `centre` is an array or a number."""
    return (_maximum(out, abs(x - centre)),)


@_vectorised
def rotate(a: Any, b: Any, cosine: Any, sine: Any) -> Any:
    """Apply a Givens rotation to the pair of rows (a, b)."""
    return cosine * a + sine * b, cosine * b - sine * a
