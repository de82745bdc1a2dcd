"""Whole-program optimisation for Numba: each entry is optimised once, with its kernels inside.

Left alone, Numba optimises and emits every kernel again at each level of nesting, and keeps them
all public, so that no call can drop the arguments it does not use. The methods overridden here
are private to Numba; were they renamed, it would just go back to that.
"""

from __future__ import annotations

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


def _own_functions(module: Any) -> list[Any]:
    return [f for f in module.functions if not f.is_declaration and "9kalmansac" in f.name]


class _Kernel(JITCodeLibrary):
    """Code that is only ever linked into an entry."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Numba keeps this copy, so the original need emit nothing
        for function in _own_functions(self._final_module):
            function.linkage = "available_externally"
        super()._finalize_final_module()


class _Entry(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        for function in _own_functions(self._final_module):
            if function.linkage.name == "linkonce_odr":
                function.linkage = "internal"
        super()._optimize_final_module()


class KernelCompiler(Compiler):
    library: Any = _Kernel

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class EntryCompiler(KernelCompiler):
    library = _Entry
