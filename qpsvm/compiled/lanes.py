"""Emitting vector instructions as LLVM IR, for the primitives in simd.py and products.py."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

INDEX = ir.IntType(64)
# Sweeps take this many entries at a time on every processor, and so round alike.
STRIDE = 8
# Pricing is quicker with this many, even on processors that have more.
SHORT_STRIDE = 4
_LANE_INDEX = ir.IntType(32)


def vector_of(count: int) -> Any:
    """The type of `count` float64 lanes."""
    return ir.VectorType(ir.DoubleType(), count)


def native_lanes(context: Any) -> int:
    """How many float64 lanes fill one of this processor's vector registers."""
    return 8 if "+avx512f" in context.codegen().magic_tuple()[2] else 4


class Lanes:
    """Some floating-point values. Arithmetic on them emits instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value, self.count = builder, value, value.type.count

    def _emit(self, operation: Any, other: "Lanes | float") -> "Lanes":
        second = other.value if isinstance(other, Lanes) else self.value.type([other] * self.count)
        # "contract" allows fused multiply-adds and no other rewriting.
        return Lanes(self.builder, operation(self.value, second, flags=("contract",)))

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return self._emit(self.builder.fadd, other)

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return self._emit(self.builder.fsub, other)

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return self._emit(self.builder.fmul, other)

    def __truediv__(self, other: "Lanes | float") -> "Lanes":
        return self._emit(self.builder.fdiv, other)

    def __abs__(self) -> "Lanes":
        return self._mapped("fabs")

    def sqrt(self) -> "Lanes":
        """The square root in each lane."""
        return self._mapped("sqrt")

    def fused(self, factor: "Lanes", addend: "Lanes") -> "Lanes":
        """self × factor + addend, rounded once on every processor."""
        return self._mapped("fma", factor.value, addend.value)

    def _mapped(self, function: str, *others: Any) -> "Lanes":
        name = f"llvm.{function}.v{self.count}{self.value.type.element.intrinsic_name}"
        return Lanes(self.builder, _call(self.builder, name, self.value.type, self.value, *others))

    def maximum(self, other: "Lanes") -> "Lanes":
        """The larger in each lane."""
        larger = self.builder.fcmp_ordered(">", self.value, other.value)
        return Lanes(self.builder, self.builder.select(larger, self.value, other.value))

    def where_positive(self, other: "Lanes") -> "Lanes":
        """These values in the lanes where `other` is above 0, and 0 in the rest."""
        zeros = self.value.type(None)
        positive = self.builder.fcmp_ordered(">", other.value, zeros)
        return Lanes(self.builder, self.builder.select(positive, self.value, zeros))

    def unless_under(self, other: "Lanes", floor: float) -> "Lanes":
        """These values, but 0 in the lanes where `other` is under `floor`."""
        under = self.builder.fcmp_ordered("<", other.value, self.value.type([floor] * self.count))
        return Lanes(self.builder, self.builder.select(under, self.value.type(None), self.value))

    def shifted(self, places: int) -> "Lanes":
        """The numbers whose bits are these, moved to the left."""
        builder, integers = self.builder, ir.VectorType(INDEX, self.count)
        bits = builder.shl(builder.bitcast(self.value, integers), integers([places] * self.count))
        return Lanes(builder, builder.bitcast(bits, self.value.type))

    def pick(self, indices: Any, other: "Lanes | None" = None) -> "Lanes":
        """Chosen lanes of this, followed by `other`."""
        indices = list(indices)
        order = ir.VectorType(_LANE_INDEX, len(indices))(indices)
        second = (other or self).value
        return Lanes(self.builder, self.builder.shuffle_vector(self.value, second, order))

    def folded_to(self, count: int, combine: Callable[["Lanes", "Lanes"], "Lanes"]) -> "Lanes":
        """The `count` lanes that are left after combining halves again and again."""
        if self.count == count:
            return self
        low, high = self.pick(range(self.count // 2)), self.pick(range(self.count // 2, self.count))
        return combine(low, high).folded_to(count, combine)

    def folded(self, combine: Callable[["Lanes", "Lanes"], "Lanes"]) -> Any:
        """The IR number that combines all the lanes."""
        return self.builder.extract_element(self.folded_to(1, combine).value, INDEX(0))


class Sum:
    """A running total that survives loops and branches."""

    def __init__(self, builder: Any, count: int) -> None:
        self.builder = builder
        self.slot = cgutils.alloca_once_value(builder, vector_of(count)(None))

    def add(self, term: Lanes) -> None:
        """Add `term` to it."""
        self.builder.store((self.lanes + term).value, self.slot)

    def raise_to(self, floor: Lanes) -> None:
        """Make it a running maximum instead. NaN is passed over."""
        self.builder.store(floor.maximum(self.lanes).value, self.slot)

    @property
    def lanes(self) -> Lanes:
        """Its value here."""
        return Lanes(self.builder, self.builder.load(self.slot))


class Span(NamedTuple):
    """`width` neighbouring entries from `start`, less any that `mask` leaves out."""

    builder: Any
    start: Any
    width: int
    mask: Any = None

    def until(self, stop: Any) -> "Span":
        """The part before `stop`."""
        room = broadcast(self.builder, self.builder.sub(stop, self.start), self.width)
        positions = ir.VectorType(INDEX, self.width)(list(range(self.width)))
        return self._replace(mask=self.builder.icmp_signed("<", positions, room))

    def load(self, data: Any) -> Lanes:
        """These entries of float64 or float32 data. Those left out are 0."""
        builder, element = self.builder, data.type.pointee
        stored = ir.VectorType(element, self.width)
        address = builder.bitcast(builder.gep(data, [self.start]), stored.as_pointer())
        if self.mask is None:
            value = builder.load(address, align=1)
        else:
            name = f"llvm.masked.load.v{self.width}{element.intrinsic_name}.p0"
            value = _call(builder, name, stored, address, _LANE_INDEX(1), self.mask, stored(None))
        wide = vector_of(self.width)
        return Lanes(builder, value if stored == wide else builder.fpext(value, wide))

    def store(self, data: Any, lanes: Lanes) -> None:
        """Overwrite these entries of float64 data. The span must have no mask."""
        builder, value = self.builder, lanes.value
        address = builder.bitcast(builder.gep(data, [self.start]), value.type.as_pointer())
        builder.store(value, address, align=1)

    def prefetch(self, data: Any) -> None:
        """Start bringing the first entry into the cache."""
        address = self.builder.bitcast(self.builder.gep(data, [self.start]), cgutils.voidptr_t)
        for_reading, keep_near, as_data = map(_LANE_INDEX, (0, 3, 1))
        hints = for_reading, keep_near, as_data
        _call(self.builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

    def read(self, operand: Any) -> Lanes:
        """These entries of an array, or a number in every lane."""
        return self.filled(operand) if isinstance(operand, ir.Value) else self.load(operand.data)

    def filled(self, scalar: Any) -> Lanes:
        """A number in every lane."""
        return Lanes(self.builder, broadcast(self.builder, scalar, self.width))


@contextmanager
def loop(builder: Any, start: Any, stop: Any, step: int) -> Iterator[Any]:
    """Emit the caller's body in a loop that LLVM will not unroll, and give its counter.

    Most of these loops run once or twice, and unrolled copies only lengthen the way in.
    """
    with cgutils.for_range_slice(builder, start, stop, INDEX(step), inc=step > 0) as (at, _):
        yield at
        last_block = builder.block
    module = builder.module
    hints = ir.MDValue(module, [], name=str(len(module.metadata)))
    hints.operands = hints, module.add_metadata(["llvm.loop.unroll.disable"])
    last_block.terminator.set_metadata("llvm.loop", hints)


def spans(builder: Any, start: Any, stop: Any, width: int) -> Iterator[Span]:
    """Emit the caller's loop body twice: in a loop over whole spans, and for what is left."""
    whole = builder.add(start, builder.and_(builder.sub(stop, start), INDEX(-width)))
    with loop(builder, start, whole, width) as at:
        yield Span(builder, at, width)
    with builder.if_then(builder.icmp_signed("<", whole, stop)):
        yield Span(builder, whole, width).until(stop)


def broadcast(builder: Any, scalar: Any, count: int) -> Any:
    """An IR vector of `count` copies."""
    first = builder.insert_element(ir.VectorType(scalar.type, count)(None), scalar, INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_LANE_INDEX, count)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def primitive(name: str, emit: Callable[..., Any]) -> Any:
    """A function for compiled code, whose code is `emit(builder, native lanes, *arguments)`.

    It takes C-ordered arrays, numbers and None, and returns the float64 that `emit` does, or 0.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args[0].types, cgutils.unpack_tuple(builder, values[0]), strict=True)
        arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else (None if kind is types.none else value)
            for kind, value in pairs
        ]
        return emit(builder, native_lanes(context), *arguments) or ir.DoubleType()(0)

    def infer(typing_context: Any, *operands: Any) -> Any:
        if any(getattr(kind, "layout", "C") != "C" for kind in operands):
            return None
        return types.float64(types.StarArgTuple.from_types(operands)), generate

    infer.__name__ = name
    return intrinsic(infer)


@intrinsic  # type: ignore[untyped-decorator]
def packed(typing_context: Any, array: Any) -> Any:
    """An array of any layout as a C-ordered one, which the caller must have seen that it is."""
    return array.copy(layout="C")(array), lambda context, builder, signature, values: values[0]


@intrinsic  # type: ignore[untyped-decorator]
def fused(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c for three floats, rounded once."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, _, values: builder.fma(*values)
