"""Arrays cut from one block of memory, since a step needs hundreds and malloc is slow."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numba.np.arrayobj import make_array, populate_array

from kalmansac._arrays import Floats, Ints
from kalmansac._jit import kernel


class Arena(NamedTuple):
    words: Floats
    used: Ints  # one element


def take(arena: Arena, shape: tuple[int, ...], dtype: Any) -> Any:
    """The arena's next array, with whatever it holds. Raises MemoryError if there is no room."""
    start, size = arena.used[0], math.prod(shape) * np.dtype(dtype).itemsize
    if (end := start + -(-size // 8)) > len(arena.words):
        raise MemoryError("the arena is full")
    arena.used[0] = end
    return np.ndarray(shape, dtype, arena.words[start:end])


def zeros(arena: Arena, shape: tuple[int, ...], dtype: Any) -> Any:
    """As `take`, but filled with zeros."""
    array = take(arena, shape, dtype)
    array[...] = 0
    return array


def copy_row(source: Any, k: int, target: Any, place: int) -> None:
    """target[place] = source[k], for contiguous arrays, as one move of memory."""
    target[place] = source[k]


@type_callable(copy_row)
def _type_copy(context: Any) -> Any:
    return lambda source, k, target, place: types.none


@lower_builtin(copy_row, types.Array, types.Integer, types.Array, types.Integer)
def _lower_copy(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    rows = []
    for kind, value, index in zip(signature.args[::2], args[::2], args[1::2], strict=True):
        array = make_array(kind)(context, builder, value)
        size = builder.extract_value(array.strides, 0)
        rows.append(cgutils.pointer_add(builder, array.data, builder.mul(size, index)))
    cgutils.raw_memcpy(builder, rows[1], rows[0], size, 1)
    return context.get_dummy_value()


@kernel
def rewind(arena: Arena, used: int) -> None:
    """Give back all that was taken since `arena.used[0]` had this value."""
    arena.used[0] = used


def _compile(function: Any) -> None:
    """Numba cannot return a bare array from uncounted code, so these are emitted in line."""

    @type_callable(function)
    def typing(context: Any) -> Any:
        return lambda arena, shape, dtype: types.Array(dtype.dtype, len(shape), "C")

    @lower_builtin(function, types.BaseNamedTuple, types.BaseTuple, types.Any)
    def lowering(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words, used = (
            make_array(kind)(context, builder, value)
            for kind, value in zip(
                signature.args[0], cgutils.unpack_tuple(builder, args[0]), strict=True
            )
        )
        shape = cgutils.unpack_tuple(builder, args[1])
        element = context.get_data_type(signature.return_type.dtype)
        sizes = [cgutils.intp_t(context.get_abi_sizeof(element))]
        for length in reversed(shape):
            sizes.insert(0, builder.mul(sizes[0], length))
        size, *strides = sizes
        start = builder.load(used.data)
        end = builder.add(start, builder.udiv(builder.add(size, size.type(7)), size.type(8)))
        with builder.if_then(builder.icmp_unsigned(">", end, words.nitems), likely=False):
            context.call_conv.return_user_exc(builder, MemoryError, ("the arena is full",))
        builder.store(end, used.data)
        data = builder.gep(words.data, [start])
        if function is zeros:
            cgutils.memset(builder, data, size, 0)
        array = make_array(signature.return_type)(context, builder)
        data = builder.bitcast(data, element.as_pointer())
        populate_array(array, data, shape, strides, sizes[-1], meminfo=None)
        return array._getvalue()


_compile(take)
_compile(zeros)
