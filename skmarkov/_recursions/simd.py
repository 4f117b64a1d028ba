"""Eight floats that compiled code treats as one number, so that a kernel written for one draw runs eight.

``m = position(i, wide)`` stands for draw i if `wide` is None, and else for draws i to i + 7. `load` and `store` move
that many values, and arithmetic works on either. Sums then stay in registers, which numba does not achieve for a
loop over draws.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _Floats(types.Type):
    """WIDTH floats."""


class _Positions(types.Type):
    """WIDTH neighbouring positions on the last axis of an array."""


_floats, _positions = _Floats("floats"), _Positions("positions")
register_model(_Floats)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
register_model(_Positions)(lambda manager, kind: models.PrimitiveModel(manager, kind, cgutils.intp_t))


def _value_type(position: Any) -> Any:
    return _floats if position == _positions else types.float64


def _widened(builder: Any, value: Any, kind: Any = _VECTOR) -> Any:
    """Repeat a float across a vector, if `kind` is one."""
    if value.type == kind:
        return value
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None)
    first = builder.insert_element(ir.Constant(kind, None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, zeros)


def _pointer(context: Any, builder: Any, kinds: Any, args: Any) -> Any:
    array = context.make_array(kinds[0])(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, cgutils.unpack_tuple(builder, args[1]))
    return builder.bitcast(pointer, context.get_value_type(_value_type(kinds[1][-1])).as_pointer())


@intrinsic
def position(typing: Any, index: Any, wide: Any) -> Any:
    """Return the position of one draw, or of WIDTH of them."""
    kind = types.intp if wide == types.none else _positions
    return kind(types.intp, wide), lambda context, builder, signature, args: args[0]


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Return ``array[index]`` of a C-contiguous array of floats. No index may be negative."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature.args, args), align=8)

    return (_value_type(index[-1])(array, index), emit) if (array.layout, array.dtype) == ("C", types.float64) else None


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Do ``array[index] = value``, on the terms of `load`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature.args, args), align=8)

    is_valid = (array.layout, array.dtype, array.mutable) == ("C", types.float64, True)
    return (types.none(array, index, _value_type(index[-1])), emit) if is_valid else None


@intrinsic
def constant(typing: Any, value: Any, position: Any) -> Any:
    """Return a float as a value for this position."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widened(builder, args[0], context.get_value_type(signature.return_type))

    return _value_type(position)(types.float64, position), emit


@intrinsic
def power_of_two(typing: Any, bits: Any) -> Any:
    """Return 2 ** k for floats whose lowest bits hold the integer k; 0 where k is -1023."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), WIDTH)
        biased = builder.add(builder.bitcast(args[0], integers), integers([1023] * WIDTH))
        return builder.bitcast(builder.shl(biased, integers([52] * WIDTH)), _VECTOR)

    return _floats(_floats), emit


def _binary(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    """Return the compiled function that applies an instruction to two values, of which either may be wide."""

    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = context.get_value_type(signature.return_type)
            return instruction(builder, *(_widened(builder, value, kind) for value in args))

        kinds = [kind if kind == _floats else types.float64 for kind in (a, b)]
        return (_floats if _floats in kinds else types.float64)(*kinds), emit

    return apply


def _operator(instruction: str, *spellings: Any) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for spelling in spellings:
        overload(spelling)(lambda a, b: (lambda a, b: apply(a, b)) if _floats in (a, b) else None)


_operator("fadd", operator.add, operator.iadd)
_operator("fsub", operator.sub)
_operator("fmul", operator.mul)
_operator("fdiv", operator.truediv)

# Each gives b if either is NaN.
smaller = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))

nonzero_or = _binary(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("!=", a, ir.Constant(a.type, None)), a, b)
)
