"""Short float32 vectors for kernels. They live in registers, and take + − × / with scalars too.

A loop whose length is a setting spends longer on its preamble than on 32 floats, so rows are padded
to whole vectors and walked a vector at a time. LLVM maps vectors to whatever instructions the
processor has. Loads and stores are not bounds-checked, even under NUMBA_BOUNDSCHECK.
"""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16
Lanes = Any

_FLOAT = ir.FloatType()


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        self.vector = ir.VectorType(_FLOAT, width)
        super().__init__(f"Vector({width})")


register_model(_VectorType)(lambda owner, kind: models.PrimitiveModel(owner, kind, kind.vector))


def _filled(vector: Any, value: float) -> Any:
    return ir.Constant(vector, [value] * vector.count)


def _integers(vector: Any) -> Any:
    return ir.VectorType(cgutils.int32_t, vector.count)


def _call(builder: Any, name: str, result: Any, *arguments: Any, flags: Any = ()) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    suffix = f"v{arguments[-1].type.count}f32"
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.{suffix}")
    return builder.call(function, arguments, fastmath=flags)


def _address(context: Any, builder: Any, kind: Any, arguments: Any, lanes: _VectorType) -> Any:
    array = context.make_array(kind)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, arguments[1:3])
    return builder.bitcast(first, lanes.vector.as_pointer())


def _loading(array: Any, width: int, *more: Any) -> Any:
    lanes = _VectorType(width)

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments, lanes)
        if array.dtype != types.uint16:
            return builder.load(address, align=4)
        halves, whole = ir.VectorType(ir.IntType(16), width), _integers(lanes.vector)
        bits = builder.load(builder.bitcast(address, halves.as_pointer()), align=2)
        bits = builder.shl(builder.zext(bits, whole), _filled(whole, 16))
        return builder.bitcast(bits, lanes.vector)

    return lanes(array, types.intp, types.intp, *more), build


def _load(_context: Any, array: Any, row: Any, column: Any, width: Any) -> Any:
    if isinstance(width, types.IntegerLiteral):
        return _loading(array, width.literal_value, width)
    return None


def _store(_context: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _address(context, builder, array, arguments, lanes), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, lanes), build


def _four(_context: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _joined(builder, arguments)

    return _VectorType(4)(*[types.float32] * 4), build


def _joined(builder: Any, values: list[Any]) -> Any:
    vector = ir.VectorType(_FLOAT, len(values))(ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
    return vector


def _lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _VectorType)), None)


def _builder(emit: Callable[..., Any]) -> Any:
    """Calls `emit` on the arguments, with each scalar spread over all lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, vectors = _lanes_among(*signature.args), []
        for value, kind in zip(arguments, signature.args, strict=True):
            if kind != lanes:
                first = _joined(builder, [context.cast(builder, value, kind, types.float32)])
                value = builder.shuffle_vector(first, first, _integers(lanes.vector)(None))
            vectors.append(value)
        return emit(builder, *vectors)

    return build


def _binary(emit: Callable[..., Any], result: Any = None) -> Any:
    return intrinsic(lambda _, a, b: ((result or _lanes_among(a, b))(a, b), _builder(emit)))


def _unary(emit: Callable[..., Any], result: Any = None) -> Any:
    return intrinsic(lambda _, a: ((result or a)(a), _builder(emit)))


def _arithmetic(symbols: tuple[Any, Any], instruction: str) -> None:
    build = _builder(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for symbol in symbols:
        type_callable(symbol)(lambda _context: lambda a, b: _lanes_among(a, b))
        for scalar in (types.Number, types.Boolean):
            lower_builtin(symbol, _VectorType, scalar)(build)
            lower_builtin(symbol, scalar, _VectorType)(build)
        lower_builtin(symbol, _VectorType, _VectorType)(build)


_arithmetic((operator.add, operator.iadd), "fadd")
_arithmetic((operator.sub, operator.isub), "fsub")
_arithmetic((operator.mul, operator.imul), "fmul")
_arithmetic((operator.truediv, operator.itruediv), "fdiv")


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _clamped(builder: Any, a: Any, limit: Any) -> Any:
    capped = builder.select(builder.fcmp_ordered("<", a, limit), a, limit)
    return _larger(builder, capped, builder.fneg(limit))


def _where_positive(builder: Any, test: Any, value: Any) -> Any:
    zero = _filled(test.type, 0.0)
    return builder.select(builder.fcmp_ordered(">", test, zero), value, zero)


def _mask(comparison: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(comparison, a, b), ir.IntType(a.type.count))
        return builder.zext(bits, cgutils.intp_t)

    return emit


def _first_equal(builder: Any, a: Any, b: Any) -> Any:
    stop = builder.or_(_mask("==")(builder, a, b), cgutils.intp_t(1 << a.type.count))
    return builder.cttz(stop, cgutils.true_bit)


def _choose(_context: Any, _bits: Any, chosen: Any, other: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def emit(builder: Any, a: Any, b: Any) -> Any:
            bits = builder.trunc(arguments[0], ir.IntType(a.type.count))
            flags = builder.bitcast(bits, ir.VectorType(cgutils.bool_t, a.type.count))
            return builder.select(flags, a, b)

        lanes = signature.replace(args=signature.args[1:])
        return _builder(emit)(context, builder, lanes, arguments[1:])

    return _lanes_among(chosen, other)(types.intp, chosen, other), build


def _shifted(builder: Any, a: Any) -> Any:
    return builder.shuffle_vector(a, a, _integers(a.type)([0, *range(a.type.count - 1)]))


def _total(builder: Any, a: Any) -> Any:
    width = a.type.count
    while width := width // 2:
        order = ir.VectorType(cgutils.int32_t, width)
        halves = (order(list(range(start, start + width))) for start in (0, width))
        a = builder.fadd(*(builder.shuffle_vector(a, a, half) for half in halves))
    return builder.extract_element(a, cgutils.int32_t(0))


def _least(builder: Any, a: Any) -> Any:
    return _call(builder, "vector.reduce.fmin", _FLOAT, a, flags=["nnan"])


def _polynomial(builder: Any, x: Any, coefficients: tuple[float, ...]) -> Any:
    value = _filled(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = _call(builder, "fmuladd", x.type, value, x, _filled(x.type, coefficient))
    return value


def _log2(builder: Any, a: Any) -> Any:
    """The exponent, plus a parabola through both ends of the mantissa's range."""
    whole = _integers(a.type)
    bits = builder.bitcast(a, whole)
    exponent = builder.sub(builder.ashr(bits, _filled(whole, 23)), _filled(whole, 127))
    mantissa = builder.sitofp(builder.and_(bits, _filled(whole, (1 << 23) - 1)), a.type)
    curve = _polynomial(builder, mantissa, (0.0, 1.34375 * 2.0**-23, -0.34375 * 2.0**-46))
    return builder.fadd(builder.sitofp(exponent, a.type), curve)


def _exp2(builder: Any, a: Any) -> Any:
    """A power of two from the nearest integer, times a Taylor series of the rest."""
    whole = _integers(a.type)
    a = _larger(builder, a, _filled(a.type, -40.0))  # keeps products clear of subnormal numbers
    nearest = _call(builder, "rint", a.type, a)
    exponent = builder.add(builder.fptosi(nearest, whole), _filled(whole, 127))
    power = builder.bitcast(builder.shl(exponent, _filled(whole, 23)), a.type)
    series = (1.0, 0.69314718, 0.24022651, 0.05550411, 0.00961813)
    return builder.fmul(power, _polynomial(builder, builder.fsub(a, nearest), series))


if TYPE_CHECKING:

    def load(array: Any, row: Any, column: Any, width: int) -> Lanes:
        """`array[row, column : column + width]`. `width` is a constant power of two.

        An array of uint16 holds the upper halves of float32s, as `upper_half` gives them.
        """

    def load16(array: Any, row: Any, column: Any) -> Lanes: ...
    def load8(array: Any, row: Any, column: Any) -> Lanes: ...
    def store(array: Any, row: Any, column: Any, lanes: Lanes) -> None: ...
    def four(first: Any, second: Any, third: Any, fourth: Any) -> Lanes: ...
    def larger(a: Lanes, b: Lanes) -> Lanes: ...
    def clamped(lanes: Lanes, limit: Any) -> Lanes:
        """Each lane held within ±`limit`."""

    def where_positive(test: Lanes, value: Lanes) -> Lanes: ...
    def first_equal(lanes: Lanes, value: Any) -> int:
        """The first lane that holds `value`, or the width."""

    def mask_above(lanes: Lanes, value: Any) -> int:
        """A bit for each lane that is above `value`."""

    def mask_equal(lanes: Lanes, value: Any) -> int: ...
    def choose(mask: int, chosen: Lanes, other: Lanes) -> Lanes:
        """`chosen` in the lanes whose bit is set, and `other` in the rest."""

    def shifted(lanes: Lanes) -> Lanes:
        """Each lane but the first takes the value of the one before it."""

    def total(lanes: Lanes) -> np.float32: ...
    def least(lanes: Lanes) -> np.float32: ...
    def sqrt(lanes: Lanes) -> Lanes: ...
    def log2(lanes: Lanes) -> Lanes:
        """Of positive values, within 0.01."""

    def exp2(lanes: Lanes) -> Lanes:
        """Of values up to 127, within 0.01%, and never below 2⁻⁴⁰."""

else:
    load = intrinsic(prefer_literal=True)(_load)
    load16 = intrinsic(lambda _, array, row, column: _loading(array, 16))
    load8 = intrinsic(lambda _, array, row, column: _loading(array, 8))
    store, four = intrinsic(_store), intrinsic(_four)
    larger, clamped, where_positive = map(_binary, (_larger, _clamped, _where_positive))
    first_equal, mask_above, mask_equal = (
        _binary(emit, types.intp) for emit in (_first_equal, _mask(">"), _mask("=="))
    )
    choose, shifted = intrinsic(_choose), _unary(_shifted)
    total, least = _unary(_total, types.float32), _unary(_least, types.float32)
    sqrt = _unary(lambda builder, a: _call(builder, "sqrt", a.type, a))
    log2, exp2 = _unary(_log2), _unary(_exp2)


def padded(count: int, width: int) -> int:
    """`count`, rounded up to whole vectors."""
    return -(-count // width) * width
