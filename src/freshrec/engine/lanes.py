"""Short vectors of float32 that kernels add and multiply in one instruction.

A loop whose length is a setting spends longer on its preamble than on 32 floats. Rows are therefore
padded to whole vectors, and walked a vector at a time.
"""

import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_EXACT = ("contract",)  # an instruction without flags would be given the kernel's, and reordered


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        self.vector = ir.VectorType(ir.FloatType(), width)
        super().__init__(f"Lanes({width})")


register_model(_LanesType)(lambda owner, kind: models.PrimitiveModel(owner, kind, kind.vector))


def _address(context: Any, builder: Any, kind: Any, arguments: Any) -> Any:
    array = context.make_array(kind)(context, builder, arguments[0])
    return cgutils.get_item_pointer(context, builder, kind, array, arguments[1:3])


def _spread(builder: Any, kind: _LanesType, values: list[Any]) -> Any:
    vector = kind.vector(ir.Undefined)
    for lane in range(kind.width):
        vector = builder.insert_element(vector, values[lane % len(values)], cgutils.int32_t(lane))
    return vector


def _load(_context: Any, array: Any, row: Any, column: Any, width: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral):
        return None
    kind = _LanesType(width.literal_value)

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments)
        return builder.load(builder.bitcast(address, kind.vector.as_pointer()), align=4)

    return kind(array, types.intp, types.intp, width), build


def _store(_context: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments)
        builder.store(arguments[3], builder.bitcast(address, lanes.vector.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, lanes), build


def _four(_context: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    def build(_context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _spread(builder, signature.return_type, arguments)

    return _LanesType(4)(*[types.float32] * 4), build


def _total(_context: Any, lanes: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector, width = arguments[0], lanes.width
        while width := width // 2:
            order = ir.VectorType(cgutils.int32_t, width)
            halves = (order(list(range(start, start + width))) for start in (0, width))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, h) for h in halves))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return types.float32(lanes), build


def _clamped(_context: Any, lanes: Any, limit: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector, high = arguments[0], _spread(builder, lanes, [arguments[1]])
        grain = _spread(builder, lanes, [ir.FloatType()(2.0**-26)])
        vector = builder.fsub(builder.fadd(vector, grain, flags=_EXACT), grain, flags=_EXACT)
        for test, edge in (("<", high), (">", builder.fneg(high))):
            vector = builder.select(builder.fcmp_ordered(test, vector, edge), vector, edge)
        return vector

    return lanes(lanes, types.float32), build


def _define(symbol: Any, instruction: str) -> None:
    """Define `lanes symbol lanes` and `float32 symbol lanes`."""

    def typer(left: Any, right: Any) -> Any:
        return right if isinstance(right, _LanesType) and left in (right, types.float32) else None

    def build(_context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = arguments
        if signature.args[0] == types.float32:
            left = _spread(builder, signature.return_type, [left])
        return getattr(builder, instruction)(left, right, flags=_EXACT)

    type_callable(symbol)(lambda _context: typer)
    lower_builtin(symbol, _LanesType, _LanesType)(build)
    lower_builtin(symbol, types.float32, _LanesType)(build)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")

if TYPE_CHECKING:

    def load(array: Any, row: Any, column: Any, width: int) -> Any:
        """`array[row, column : column + width]`, unchecked. `width` is a constant power of two."""

    def store(array: Any, row: Any, column: Any, lanes: Any) -> None:
        """Write `lanes` from `array[row, column]` on, unchecked."""

    def four(first: Any, second: Any, third: Any, fourth: Any) -> Any:
        """A vector of these numbers."""

    def total(lanes: Any) -> np.float32:
        """The sum of the lanes."""

    def clamped(lanes: Any, limit: Any) -> Any:
        """Each lane held within ±`limit`, and made 0 before it decays into a slow subnormal."""

else:
    load = intrinsic(prefer_literal=True)(_load)
    store, four, total, clamped = map(intrinsic, (_store, _four, _total, _clamped))


def padded(count: int, width: int) -> int:
    """`count`, rounded up to whole vectors."""
    return -(-count // width) * width
