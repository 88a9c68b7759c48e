"""Packs of float32 numbers, which kernels add and multiply as if they were single ones.

The lanes may hold neighbouring entries of a row, or one entry from each of several problems.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model
from numba.np.arrayobj import populate_array

from qpsvm.arrays import Array
from qpsvm.compiled.lanes import INDEX, Lanes, broadcast
from qpsvm.memory import aligned

PACK = 32
_VECTOR, _BYTES = ir.VectorType(ir.FloatType(), PACK), 4 * PACK

# For annotations: one pack, and an array of them.
Pack: TypeAlias = Any
Packs: TypeAlias = Any


class _PackType(types.Type):  # type: ignore[misc]
    pass


_PACK_TYPE = _PackType("qpsvm.pack")


@register_model(_PackType)
class _PackModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def empty_packs(*shape: int) -> Array:
    """A float32 array with a last axis of lanes, aligned as `as_packs` needs."""
    return aligned(math.prod(shape) * PACK, np.float32).reshape(*shape, PACK)


@intrinsic  # type: ignore[untyped-decorator]
def as_packs(typing_context: Any, floats: Any) -> Any:
    """View the result of `empty_packs` as a matrix of packs."""
    kind = types.Array(_PACK_TYPE, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(floats)(context, builder, values[0])
        shape, strides = (
            [builder.extract_value(sizes, axis) for axis in range(2)]
            for sizes in (source.shape, source.strides)
        )
        data, view = builder.bitcast(source.data, _VECTOR.as_pointer()), context.make_array(kind)
        packs = populate_array(view(context, builder), data, shape, strides, INDEX(_BYTES), None)
        return packs._getvalue()

    return kind(floats), generate


@intrinsic  # type: ignore[untyped-decorator]
def lane_sum(typing_context: Any, kind: Any) -> Any:
    """The float32 sum of a pack's lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Lanes(builder, values[0]).folded(Lanes.__add__)

    return types.float32(_PACK_TYPE), generate


def _lanewise(formula: Callable[..., Lanes]) -> Any:
    """A function for kernels on packs and numbers. A number stands for itself in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = []
        for position, kind in enumerate(signature.args[0]):
            value = builder.extract_value(values[0], position)
            if kind != _PACK_TYPE:
                value = broadcast(builder, context.cast(builder, value, kind, types.float32), PACK)
            operands.append(Lanes(builder, value))
        return formula(*operands).value

    def infer(typing_context: Any, *operands: Any) -> Any:
        return _PACK_TYPE(types.StarArgTuple.from_types(operands)), generate

    return intrinsic(infer)


def _define(formula: Callable[..., Any], *symbols: Any) -> None:
    function = _lanewise(formula)
    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True})(
            lambda a, b: (lambda a, b: function(a, b)) if _PACK_TYPE in (a, b) else None
        )


_define(operator.add, operator.add, operator.iadd)
_define(operator.sub, operator.sub, operator.isub)
_define(operator.mul, operator.mul, operator.imul)
_define(operator.truediv, operator.truediv)

pack = _lanewise(lambda number: number)
"""pack(number) has that number in every lane."""

larger = _lanewise(Lanes.maximum)
"""larger(a, b) is the maximum in each lane, and b where either is NaN."""

root = _lanewise(Lanes.sqrt)
"""root(a) is the square root in each lane."""

where_positive = _lanewise(Lanes.where_positive)
"""where_positive(a, b) is a in the lanes where b is above 0, and 0 in the rest."""
