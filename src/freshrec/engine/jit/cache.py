"""Where compiled kernels are kept.

numba checks only a kernel's own file before it reuses cached code. Here each module's cache lives
in a folder named after its source and that of every freshrec module it imports, so kernels may
call across files.

The name also covers the CPU and numba's version. numba's index tells CPUs apart, but it numbers
its files without a lock, so two machines that compile at once on a shared volume would both
write file 1, and one would later run the other's instructions.

It covers neither the source's path nor its time, and a cache that cannot be written is still read.
"""

import inspect
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core.caching import CompileResultCacheImpl, FunctionCache, UserProvidedCacheLocator
from numba.core.registry import cpu_target
from xxhash import xxh3_64_hexdigest

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"^ *from freshrec\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)

# LLVM's names for families of CPUs, the fastest first, each with what it needs.
_AVX2 = "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"
_FAMILIES = {
    "x86-64-v4": (*_AVX2, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"),
    "x86-64-v3": _AVX2,
    "generic": (),
}


def root() -> Path:
    """Raises RuntimeError for a user without a home, unless a variable names the folder."""
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "freshrec")


def families() -> list[str]:
    """Those whose code this machine can run, the fastest first."""
    features = llvm.get_host_cpu_features()
    return [name for name, needs in _FAMILIES.items() if all(map(features.get, needs))]


def variables_for(family: str) -> dict[str, str]:
    """The environment in which numba compiles for a family, and not for this machine's CPU."""
    return {"NUMBA_CPU_NAME": family, "NUMBA_CPU_FEATURES": ""}


def mark_of(family: str) -> Path:
    """A file that says that the cache has every kernel for this family."""
    return root() / f"{family}.family"


def _choose_family() -> None:
    """A cache that was filled on another machine is of use only if numba targets what that did."""
    with suppress(OSError, RuntimeError):
        marked = [each for each in _FAMILIES if mark_of(each).exists() and each in families()]
        if marked and not numba.config.CPU_NAME:
            os.environ.update(variables_for(marked[0]))
            numba.config.reload_config()


_choose_family()


class _Locator(UserProvidedCacheLocator):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self._py_file, self._lineno = inspect.getfile(function), function.__code__.co_firstlineno
        version = _version(Path(self._py_file), bool(numba.config.BOUNDSCHECK))
        self._cache_path = str(root() / version / function.__module__)


class _Files(CompileResultCacheImpl):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        """numba would look for a folder that it can write, and take one that lacks our versions."""
        self._locator, self._lineno = _Locator(function), function.__code__.co_firstlineno
        self._filename_base = self.get_filename_base(function.__qualname__, "")


class _Cache(FunctionCache):  # type: ignore[misc]
    _impl_class = _Files

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            _warn(f"{root()}: {error.strerror}")


def keep(dispatcher: Any) -> None:
    """Have it load what an earlier process compiled, and save what it compiles."""
    try:
        dispatcher._cache = _Cache(dispatcher.py_func)
    except RuntimeError as error:
        _warn(str(error).rstrip("."))


@cache
def _warn(cause: str) -> None:
    logging.getLogger("freshrec").warning(
        "The compiled engine cannot be kept, so each start compiles it: %s. Set "
        "NUMBA_CACHE_DIR to a folder that this user can write.",
        cause,
    )


@cache
def _version(source: Path, checked: bool) -> str:
    reached = {source, Path(__file__).with_name("decorators.py")}
    waiting = list(reached)
    while waiting:
        found = _imports(waiting.pop()) - reached
        reached |= found
        waiting += found
    target = repr((cpu_target.target_context.codegen().magic_tuple(), numba.__version__, checked))
    return xxh3_64_hexdigest(b"".join([target.encode(), *map(Path.read_bytes, sorted(reached))]))


@cache
def _imports(source: Path) -> frozenset[Path]:
    """The modules that `source` imports, but for settings, which reach kernels as arguments."""
    paths = set()
    for module, names in _IMPORT.findall(source.read_text(encoding="utf-8")):
        if not module.startswith("settings"):
            path = _PACKAGE.joinpath(*module.split("."))
            paths |= {path, *(path / name for name in re.findall(r"\w+", names))}
    return frozenset(file for path in paths if (file := path.with_suffix(".py")).is_file())
