"""The LLVM code of one function, optimised once, when a kernel has linked all that it calls.

numba optimises every function three times and turns it into machine code, each time with all that
it calls. So the innermost function of a kernel would be compiled anew for each level above it.
"""

from graphlib import TopologicalSorter
from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary


class Library(JITCodeLibrary):  # type: ignore[misc]
    """Of a kernel that counts no references, so that there are no counts to prune."""

    def _optimize_functions(self, module: Any) -> None:
        """Only tidy up, which leaves less to copy and to inline."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _NoMachineCode:
    """Stands in for a library's code generator, which would look up an address."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, name: str, environment: Any) -> None:
        """Only code that makes Python objects reads its environment."""


class LinkOnly(Library):
    """Of a function that only kernels call. It holds none of its callees until a kernel asks."""

    _whole: Any = None

    @property
    def codegen(self) -> Any:
        return _NoMachineCode(self._codegen)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _get_module_for_linking(self) -> Any:
        if self._whole is None:
            callees, waiting = {}, [self]
            while waiting:
                if (each := waiting.pop()) not in callees:
                    callees[each] = each._linking_libraries if isinstance(each, LinkOnly) else []
                    waiting += callees[each]
            # The linker leaves out what nothing calls yet, so callers go first.
            _, *others = reversed([*TopologicalSorter(callees).static_order()])
            self._whole = super()._get_module_for_linking().clone()
            for each in others:
                self._whole.link_in(JITCodeLibrary._get_module_for_linking(each), preserve=True)
        return self._whole
