"""Pass a large state tuple to kernels as one pointer.

numba passes a tuple by value, seven words for each array, in every call between kernels. For a
model of a hundred arrays that takes most of the time to compile, and some of the time to run.
Here the words are written once to a table, and a kernel reads those that it needs.
"""

import struct
from functools import cached_property
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)
from xxhash import xxh3_64_hexdigest

Class = TypeVar("Class", bound=type)

_WORD = ir.IntType(64)


class _ReferenceType(types.Type):  # type: ignore[misc]
    def __init__(self, fields: dict[str, tuple[int, Any]]) -> None:
        self.fields = fields  # each one's first word and its type
        super().__init__(f"Reference({xxh3_64_hexdigest(repr(fields).encode())})")


def _lay_out(state: Any, words: list[int]) -> list[Any]:
    """Append the words of a NamedTuple: for an array its address, size, shape and strides.

    Returns each field's name, its first word, and what decides its type.
    """
    start, fields = len(words), []
    for name, value in zip(state._fields, state, strict=True):
        offset = len(words) - start
        kind: Any = type(value)
        if isinstance(value, tuple):
            kind = _lay_out(value, words)
        elif isinstance(value, np.ndarray):
            kind = value.dtype, value.ndim, value.flags.carray
            words += [value.ctypes.data, value.size, *value.shape, *value.strides]
        elif isinstance(value, float | np.floating):
            words += struct.unpack("q", struct.pack("d", value))
        else:
            words.append(int(value))
        fields.append((name, offset, kind))
    return fields


def _type_of(state: Any, layout: list[Any]) -> _ReferenceType:
    return _ReferenceType(
        {
            name: (offset, _type_of(value, kind) if type(kind) is list else numba.typeof(value))
            for value, (name, offset, kind) in zip(state, layout, strict=True)
        }
    )


class _Referenced:
    """The table lives as long as the tuple, which never changes and keeps its arrays alive."""

    first: tuple[list[Any], _ReferenceType] | None = None  # numba is slow to find a type

    @cached_property
    def table(self) -> tuple[_ReferenceType, Any]:
        words: list[int] = []
        layout, owner = _lay_out(self, words), type(self)
        known, kind = owner.first = owner.first or (layout, _type_of(self, layout))
        if layout != known and _type_of(self, layout) != kind:  # `of_fixed_types` would not notice
            raise TypeError(f"the fields of {owner.__name__} must keep their types")
        return kind, np.array(words, np.int64)

    @cached_property
    def address(self) -> int:
        return int(self.table[1].ctypes.data)


def by_reference(named_tuple: Class) -> Class:
    """Let kernels take this NamedTuple, and those within it, by reference."""
    details = {"__module__": named_tuple.__module__, "__doc__": named_tuple.__doc__}
    return cast(Class, type(named_tuple.__name__, (_Referenced, named_tuple), details))


typeof_impl.register(_Referenced)(lambda value, _context: value.table[0])
register_model(_ReferenceType)(
    lambda owner, kind: models.PrimitiveModel(owner, kind, _WORD.as_pointer())
)


@unbox(_ReferenceType)  # type: ignore[untyped-decorator]
def _unbox(_kind: _ReferenceType, state: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(state, "address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer, is_error=c.pyapi.c_api_error())


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _ReferenceType

    def generic_resolve(self, reference: _ReferenceType, name: str) -> Any:
        return reference.fields.get(name, (0, None))[1]


@lower_getattr_generic(_ReferenceType)  # type: ignore[untyped-decorator]
def _field(context: Any, builder: Any, reference: _ReferenceType, table: Any, name: str) -> Any:
    offset, kind = reference.fields[name]

    def word(index: int, as_type: Any = _WORD) -> Any:
        at = builder.gep(table, [_WORD(offset + index)], inbounds=True)
        value = builder.load(builder.bitcast(at, as_type.as_pointer()))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(kind, _ReferenceType):
        return builder.gep(table, [_WORD(offset)], inbounds=True)
    if isinstance(kind, types.Float):
        return context.cast(builder, word(0, ir.DoubleType()), types.float64, kind)
    if not isinstance(kind, types.Array):
        return context.cast(builder, word(0), types.int64, kind)
    model = context.data_model_manager[kind]
    array = model.get_value_type()(None)  # with no owner, so that nothing counts references
    data = word(0, array.type.elements[model.get_field_position("data")])
    size = _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    shape, strides = (
        cgutils.pack_array(builder, [word(first + axis) for axis in range(kind.ndim)])
        for first in (2, 2 + kind.ndim)
    )
    fields = {"data": data, "nitems": word(1), "itemsize": size, "shape": shape, "strides": strides}
    for field, value in fields.items():
        array = model.set(builder, array, value, field)
    return array
