"""Single instructions and bit tricks that numba does not offer."""

from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from freshrec.engine.jit.decorators import inlined

CACHE_LINE = 64


def _prefetch(_context: Any, array: Any, row: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0])
        stride = builder.extract_value(data.strides, 0)
        distance = builder.add(builder.mul(arguments[1], stride), arguments[2])
        address = builder.gep(builder.bitcast(data.data, cgutils.voidptr_t), [distance])
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp), build


def _float_bits(_context: Any, value: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], cgutils.int32_t)

    return types.int32(types.float32), build


def _count_bits(_context: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda _c, builder, _s, arguments: builder.ctpop(arguments[0])


def _lowest_bit(_context: Any, value: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), build


def _word_at(_context: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.gep(data, [arguments[1]])
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(array, types.intp), build


if TYPE_CHECKING:

    def prefetch(array: Any, row: Any, offset: Any) -> None:
        """Start loading the cache line `offset` bytes into `array[row]`. Any address is safe."""

    def float_bits(value: Any) -> np.int32:
        """The bits of a float32."""

    def word_at(array: Any, offset: int) -> np.uint64:
        """The eight bytes from `offset` on, in a contiguous array of bytes. Nothing is checked."""

    def lowest_bit(value: Any) -> int:
        """The place of the lowest bit that is set, or 64."""

    def count_bits(value: Any) -> int: ...

else:
    count_bits, lowest_bit = intrinsic(_count_bits), intrinsic(_lowest_bit)
    prefetch = intrinsic(_prefetch)
    float_bits, word_at = intrinsic(_float_bits), intrinsic(_word_at)


@inlined
def prefetch_row(array: Any, row: Any) -> None:
    for offset in range(0, array.strides[0], CACHE_LINE):
        prefetch(array, row, offset)
    prefetch(array, row, array.strides[0] - 1)  # a row may begin within a line


@inlined
def mix(value: Any) -> np.uint64:
    """Scramble 64 bits, with the finaliser of SplitMix64."""
    bits = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def below(bits: np.uint64, limit: int) -> int:
    """Map scrambled bits evenly to 0..limit − 1, for a limit of up to 2³²."""
    return int(np.int64(((bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32)))


@inlined
def rough_log2(value: Any) -> np.float32:
    """log₂ within 0.09: exact at powers of two, straight between them, and vectorisable."""
    return np.float32(float_bits(value) - np.int32(127 << 23)) * np.float32(2.0**-23)


@inlined
def upper_half(value: Any) -> np.uint16:
    """A float32 rounded to bfloat16, which is within 0.4% of it."""
    return np.uint16((float_bits(value) + 0x8000) >> 16)
