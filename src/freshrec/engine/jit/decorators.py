"""The kinds of compiled function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload

from freshrec.engine.jit import cache, compilers

Function = TypeVar("Function", bound=Callable[..., Any])

declared: list[Any] = []
"""numba's dispatcher of each function so far, whether it has been compiled or not."""

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},  # NaN and infinity keep their meaning
    "no_cfunc_wrapper": True,
}
_INNER = {"_nrt": False, "no_cpython_wrapper": True, "pipeline_class": compilers.Inner}


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing, and so pays for no reference counting.

    A computed index must not be negative: see `lowering`.
    """
    return _compiled(function, _nrt=False, pipeline_class=compilers.Kernel)


def inner(function: Function) -> Function:
    """Compile like `kernel` a function that only kernels call. Python must never call it."""
    return _dispatcher(function, **_INNER)


def inlined(function: Function) -> Function:
    """Compile like `inner` a small function whose call would cost more than its work."""
    return _dispatcher(function, **_INNER, forceinline=True)


def spliced(function: Function) -> Function:
    """Have kernels paste in a function, which may be a closure. It is never compiled alone."""
    return cast(Function, numba.njit(inline="always")(function))


def allocating(function: Function) -> Function:
    """Compile a function that creates arrays."""
    return _compiled(function, _nrt=True, pipeline_class=compilers.Allocating)


def stand_in(function: Function, compiled: Function) -> None:
    """Let compiled code that calls a Python function of one argument run `compiled` instead."""
    overload(function)(lambda argument: lambda argument: compiled(argument))


def of_fixed_types(compiled: Function) -> Function:
    """Let Python call a compiled function without numba looking at the arguments' types.

    That look takes microseconds. The first call fixes the types, so every call must
    pass arrays of the same dtypes and dimensions, and contiguous. Kernels cannot call the result.
    """
    entry: list[Callable[..., Any]] = []

    def call(*arguments: Any) -> Any:
        if not entry:
            entry.append(cast(Any, compiled).compile(tuple(map(numba.typeof, arguments))))
        return entry[0](*arguments)

    return cast(Function, call)


def _compiled(function: Function, **options: Any) -> Function:
    dispatcher = _dispatcher(function, **options)
    cache.keep(dispatcher)
    return dispatcher


def _dispatcher(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    # numba would compile a kernel anew for each constant and integer width that a kernel passes.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, named: template(tuple(map(_general, given)), named)
    declared.append(dispatcher)
    return cast(Function, dispatcher)


def _general(kind: Any) -> Any:
    kind = numba.types.unliteral(kind)
    return numba.int64 if isinstance(kind, numba.types.Integer) and kind.signed else kind
