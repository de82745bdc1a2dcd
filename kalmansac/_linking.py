"""Whole-program optimisation for Numba: each entry is optimised once, with its kernels inside.

Left alone, Numba optimises and emits every kernel again at each level of nesting, and keeps them
all public, so that no call can drop the arguments it does not use. The methods overridden here
are private to Numba; were they renamed, it would just go back to that.
"""

from __future__ import annotations

import gc
from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):
    lean = False  # whether to save on compile time, which the filter's large step must

    def _own_functions(self) -> list[Any]:
        functions = self._final_module.functions
        return [f for f in functions if not f.is_declaration and "9kalmansac" in f.name]

    def _passes(self, level: int) -> Any:
        """Without unrolling, for which a step's loops are too short, or pruning of references."""
        options = llvm.create_pipeline_tuning_options(speed_level=level)
        options.loop_vectorization = True
        options.loop_interleaving = options.loop_unrolling = False
        return llvm.create_pass_builder(self._codegen._tm, options)

    def _optimize_functions(self, module: Any) -> None:
        if not self.lean:
            super()._optimize_functions(module)
            return
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes = self._passes(1)
                passes.getFunctionPassManager().run(function, passes)


class _Kernel(_Library):
    """Code that is only ever linked into an entry."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Numba keeps this copy, so the original need emit nothing
        for function in self._own_functions():
            function.linkage = "available_externally"
        super()._finalize_final_module()


class _Entry(_Library):
    def _optimize_final_module(self) -> None:
        for function in self._own_functions():
            if function.linkage.name == "linkonce_odr":
                function.linkage = "internal"
        if self.lean:
            passes = self._passes(3)
            passes.getModulePassManager().run(self._final_module, passes)
        else:
            super()._optimize_final_module()


class KernelCompiler(Compiler):
    library: Any = _Kernel

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.lean = not self.state.flags.nrt and ".filter." in function.__module__
        self.state.library.enable_object_caching()
        collecting = gc.isenabled()
        gc.disable()  # collections would take a seventh of the time, and free little
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class EntryCompiler(KernelCompiler):
    library = _Entry
