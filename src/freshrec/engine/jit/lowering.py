"""Turn a kernel that counts no references into LLVM code, with every computed index unsigned.

numba tests each signed index for being negative, to count it from the end. Kernels never mean that,
and in loops that scatter and gather the tests are a good part of the work.

numba also copies an array's whole header to the stack to reach one element. LLVM takes that out
again, but writing and reading so much code slows a first start.
"""

from typing import Any

from numba import types
from numba.core import cgutils, ir
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.np.arrayobj import load_item, store_item


def _unsigned(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple) and all(isinstance(k, types.Integer) for k in kind):
        return types.UniTuple(types.uintp, len(kind))
    return types.uintp if isinstance(kind, types.Integer) else kind


class _Lower(Lower):  # type: ignore[misc]
    _may_be_negative = False  # whether the statement has a constant index that counts from the end

    def lower_inst(self, statement: Any) -> None:
        access = statement.value if isinstance(statement, ir.Assign) else statement
        constant = (
            isinstance(access, ir.StaticSetItem) or getattr(access, "op", "") == "static_getitem"
        )
        self._may_be_negative = constant and not (type(access.index) is int and access.index >= 0)
        super().lower_inst(statement)

    def lower_getitem(self, kind: Any, expression: Any, array: Any, index: Any, given: Any) -> Any:
        signature = self._signature(given)
        if (element := self._element(array, index, signature)) is None:
            return super().lower_getitem(kind, expression, array, index, signature)
        value = load_item(self.context, self.builder, signature.args[0], element)
        return self.context.cast(self.builder, value, signature.return_type, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, given: Any) -> None:
        signature = self._signature(given)
        if (element := self._element(array, index, signature)) is None:
            super().lower_setitem(array, index, value, signature)
        else:
            stored = self._load(value, signature.args[0].dtype)
            store_item(self.context, self.builder, signature.args[0], stored, element)

    def delvar(self, name: str) -> None:
        """There is no reference to give up."""

    def _signature(self, given: Any) -> Any:
        target, index, *rest = given.args
        if self._may_be_negative or not isinstance(target, types.Array):
            return given
        return given.replace(args=(target, _unsigned(index), *rest))

    def _element(self, array: Any, index: Any, signature: Any) -> Any:
        """Its address. None for anything but one element of an array, by unsigned indices."""
        kind, index_kind = signature.args[:2]
        many = isinstance(index_kind, types.BaseTuple)
        kinds = tuple(index_kind) if many else (index_kind,)
        if not isinstance(kind, types.Array) or kinds != (types.uintp,) * kind.ndim:
            return None
        context, builder, header = self.context, self.builder, self._load(array, kind)
        model, indices = context.data_model_manager[kind], self._load(index, index_kind)
        data, shape, strides = (model.get(builder, header, n) for n in ("data", "shape", "strides"))
        return cgutils.get_item_pointer2(
            context,
            builder,
            data,
            cgutils.unpack_tuple(builder, shape),
            cgutils.unpack_tuple(builder, strides) if kind.layout == "A" else (),
            kind.layout,
            cgutils.unpack_tuple(builder, indices) if many else [indices],
            boundscheck=context.enable_boundscheck,
        )

    def _load(self, variable: Any, kind: Any) -> Any:
        value = self.loadvar(variable.name)
        return self.context.cast(self.builder, value, self.typeof(variable.name), kind)


@register_pass(mutates_CFG=False, analysis_only=False)
class Lowering(NativeLowering):  # type: ignore[misc]
    _name = "freshrec_lowering"
    lowering_class = _Lower
