"""numba's pipeline, less the work that these kernels do not need."""

from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that is linked, flattened and then optimised, once each.

    numba does all three at every level of nesting, and again to prune reference counts.
    """

    _linking_libraries: list[Any]

    def add_linking_library(self, library: Any) -> None:
        """Callers come before their callees, or the linker would drop those as unused."""
        added = [library, *library._linking_libraries * isinstance(library, _IRLibrary)]
        self._linking_libraries = [x for x in self._linking_libraries if x not in added] + added

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        self._run(module, "sroa", "instruction_combine", "simplify_cfg")

    def _optimize_final_module(self) -> None:
        self._run(self._final_module, "always_inliner", "global_dead_code_eliminate")
        # Most loops are short, and unrolled copies only lengthen the way in.
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_interleaving = False
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)

    def _run(self, module: Any, *names: str) -> None:
        passes = binding.create_new_module_pass_manager()
        for name in names:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, self._codegen._pass_builder())


class _IRLibrary(_Library):
    """Leaves all that to the caller at the top."""

    def finalize(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"
        self._shared_module, self._finalized = self._final_module, True


class Whole(compiler.Compiler):  # type: ignore[misc]
    """Compiles a function to machine code."""

    def define_pipelines(self) -> Any:
        state = self.state
        kind = _IRLibrary if state.flags.no_compile else _Library
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()


class Part(Whole):
    """Compiles a function only as far as its callers need."""

    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = True
        # A function is known by its entry point, which must be a built-in that is its alone.
        result, key = super().compile_extra(function), object().__dir__
        result.target_context.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)
