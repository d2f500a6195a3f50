"""Four numbers that a kernel adds and multiplies in one instruction.

numba vectorises only long loops, and those over an atom's radial functions or a frame's motions are short.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload, register_model

from sigmelt.numerics.jit import numba, whole_vectors

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)


def padded(count: int) -> int:
    """Return the least multiple of `LANES` that holds so many numbers."""
    return whole_vectors(count, LANES)


class _Lanes(types.Type):
    pass


_TYPE = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: numba.extending.models.PrimitiveModel(manager, kind, _VECTOR))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    indices = zip(numba.core.cgutils.unpack_tuple(builder, arguments[1]), index_types, strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in indices]
    first = numba.core.cgutils.get_item_pointer(context, builder, array_type, array, index, wraparound=False)
    return builder.bitcast(first, _VECTOR.as_pointer())


def _is_plain(array: Any) -> bool:
    return bool(array.layout == "C" and array.dtype == types.float64)


def _load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=8)

    return (_TYPE(array, index), generate) if _is_plain(array) else None


def _store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=8)

    return (types.void(array, index, _TYPE), generate) if _is_plain(array) else None


def _add_to(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, signature, arguments)
        builder.store(builder.fadd(builder.load(pointer, align=8), arguments[2]), pointer, align=8)

    return (types.void(array, index, _TYPE), generate) if _is_plain(array) else None


def _spread(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if value == _TYPE:
            return arguments[0]
        number = context.cast(builder, arguments[0], value, types.float64)
        one = builder.insert_element(_VECTOR(ir.Undefined), number, _INDEX(0))
        return builder.shuffle_vector(one, one, ir.VectorType(_INDEX, LANES)(None))

    return _TYPE(value), generate


def _total(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = (builder.extract_element(arguments[0], _INDEX(n)) for n in range(LANES))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(_TYPE), generate


# In a kernel, load(array, (i, j)) is array[i, j : j + LANES], and store and add_to write there. No index is
# checked, and none may be negative.
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
add_to: Any = intrinsic(_add_to)
# spread(number) puts it in every lane, and total(lanes) sums them.
spread: Any = intrinsic(_spread)
total: Any = intrinsic(_total)


def _define(instruction: str, *operators: Any) -> None:
    def typed(_: Any, left: Any, right: Any) -> Any:
        return _TYPE(_TYPE, _TYPE), lambda _, builder, __, pair: getattr(builder, instruction)(*pair)

    combine: Any = intrinsic(typed)

    def choose(left: Any, right: Any) -> Any:
        return (lambda left, right: combine(spread(left), spread(right))) if _TYPE in (left, right) else None

    for one in operators:
        overload(one, strict=False)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub)
_define("fmul", operator.mul)
