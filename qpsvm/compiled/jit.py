"""The decorators that compile functions and cache them on disk."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import numba
from numba.core import codegen, compiler, event

from qpsvm.compiled.interrupts import safe_interrupts

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

# These allocate nothing, so they run without reference counts (`_nrt`), which otherwise cost an
# atomic operation for every slice.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def compiled(function: Function, fused: bool = False) -> Function:
    """Compile a function that Python calls. It takes and fills arrays, and returns scalars.

    `fused` lets it round a product and a sum as one.
    """
    # numba notices edits only to a function's own file, and names cache files by __qualname__.
    function.__qualname__ += "_" + _source_digest(function.__module__)
    dispatcher = numba.njit(**_OPTIONS, fastmath={"contract"} if fused else False)(function)
    with suppress(RuntimeError):  # Nowhere is writable, so each process compiles for itself.
        dispatcher.enable_caching()
    dispatcher.compile = safe_interrupts()(dispatcher.compile)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a function that only compiled code calls. Calling it from Python crashes."""
    only_inlined = {"no_cpython_wrapper": True, "forceinline": True, "pipeline_class": _IROnly}
    return cast(Function, numba.njit(**only_inlined, **_OPTIONS)(function))


def recorded_compiling() -> Any:
    """A context whose `buffer` gains an entry whenever a function is compiled or loaded."""
    return event.install_recorder("numba:compiler_lock")


class MachineCode(Generic[Result]):
    """A compiled function for arguments like `examples`, called with no check of their types.

    Matching many arguments to their types takes longer than a small solve. An example that is
    strided and read-only stands for every array of its dtype and dimensions.
    """

    def __init__(self, function: Callable[..., Result], *examples: Any) -> None:
        self._function, self._examples = function, examples

    @cached_property
    def call(self) -> Callable[..., Result]:
        """The function, which is compiled or loaded on first use."""
        signature = tuple(map(numba.typeof, self._examples))
        return cast(Callable[..., Result], cast(Any, self._function).compile(signature))


class _IROnly(compiler.Compiler):  # type: ignore[misc]
    """Leaves optimising and code generation to the caller that inlines the function.

    numba would do both again at every level of nesting, which doubles the first solve's wait.
    """

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _IRLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()


class _IRLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """Replace numba's step. Should numba rename it, compiling only gets slower."""
        self._shared_module = self._final_module.clone()  # What callers link in.
        linkages = {"linkonce_odr": self._shared_module, "available_externally": self._final_module}
        for linkage, module in linkages.items():
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


@cache
def _source_digest(module_name: str) -> str:
    """Hash a module, the constants, and every module whose compiled functions it imports."""
    module = sys.modules[module_name]
    imported = {
        value.__module__
        for value in vars(module).values()
        if isinstance(value, numba.core.dispatcher.Dispatcher) and value.__module__ != module_name
    }
    here = Path(__file__)
    sources = (
        Path(str(module.__file__)),
        *sorted(here.parent.glob("*.py")),
        here.parents[1] / "tolerances.py",
        here.parents[1] / "tuning.py",
    )
    digest = sha256(b"".join(source.read_bytes() for source in sources))
    for name in sorted(imported):
        digest.update(_source_digest(name).encode())
    return digest.hexdigest()[:10]


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, once, to a person at a terminal."""

    shown = False

    def on_start(self, started: Any) -> None:
        if self.shown or not str(started.data["dispatcher"].__module__).startswith("qpsvm."):
            return
        self.shown = True
        if sys.stderr is not None and sys.stderr.isatty():
            print("qpsvm: compiling the solver; the result is kept for later runs", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        """Say nothing more."""


event.register("numba:compile", _CompileNotice())
