"""numba's compiler, for each kind of kernel, without the work that it would repeat."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba import types
from numba.core.compiler import Compiler
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NativeLowering

from freshrec.engine.jit.libraries import Library, LinkOnly
from freshrec.engine.jit.lowering import Lowering

_GC_THRESHOLDS = 50_000, 20, 1000

_resolve = types.Function.get_call_type
_resolved: dict[object, tuple[Any, Any]] = {}


def _resolve_once(function: Any, context: Any, arguments: Any, named: Any) -> Any:
    """numba tries every overload of an operator at each use, in each round of type inference."""
    flags = ConfigStack.top_or_none()
    if named or flags is None:
        return _resolve(function, context, arguments, named)
    key = (
        function,
        *arguments,
        flags.nrt,
        flags.forceinline,
        flags.error_model,
        bool(flags.fastmath),
    )
    if (found := _resolved.get(key)) is None:
        signature = _resolve(function, context, arguments, named)
        found = _resolved[key] = signature, function.get_impl_key(signature)
    signature, function._impl_keys[found[0].args] = found
    return signature


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Most of what a compiler allocates is kept, so a collection would find little to free."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*_GC_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class Allocating(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        """It runs under numba's lock, so a program's own compiled functions meet none of this."""
        resolve, types.Function.get_call_type = types.Function.get_call_type, _resolve_once
        try:
            with collecting_seldom():
                return super().compile_extra(function)
        finally:
            types.Function.get_call_type = resolve


class Kernel(Allocating):
    library: type[Library] = Library

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (Lowering if step is NativeLowering else step, text) for step, text in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


class Inner(Kernel):
    library = LinkOnly
