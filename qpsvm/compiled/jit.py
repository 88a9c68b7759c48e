"""The decorators that compile functions and cache them on disk."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

import numba
from numba.core import compiler_lock, event, registry

from qpsvm.compiled.cache import Cache
from qpsvm.compiled.interrupts import safe_interrupts
from qpsvm.compiled.pipeline import Part, Whole

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

if numba.config.DISABLE_JIT:
    raise ImportError(
        "qpsvm cannot run with NUMBA_DISABLE_JIT set, because its kernels are vector instructions "
        "that have no Python form; unset it"
    )

# These allocate nothing, so they run without reference counts (`_nrt`), which otherwise cost an
# atomic operation for every slice.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def compiled(function: Function) -> Function:
    """Compile a function that Python calls. It takes and fills arrays, and returns scalars."""
    return cast(Function, _Kernel(function))


class _Kernel(registry.CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        self._twin = numba.njit(pipeline_class=Part, no_cpython_wrapper=True, **_OPTIONS)(function)
        super().__init__(function, {}, _OPTIONS | {"nopython": True}, Whole)
        self._cache, self._aliases = Cache(function), set[Any]()

    @property
    def _numba_type_(self) -> Any:
        """What other kernels call is a twin, which needs no machine code of its own."""
        return self._twin._numba_type_

    def compile(self, signature: Any) -> Any:
        """Read-only arrays share the code of writable ones, unless everything is being checked."""
        shared = signature if numba.config.BOUNDSCHECK else tuple(map(_writable, signature))
        with safe_interrupts(), _without_collection(), compiler_lock.global_compiler_lock:
            entry = super().compile(shared)
            if shared != signature and signature not in self._aliases:
                self._aliases.add(signature)
                self._insert([kind._code for kind in signature], entry, False)
        return entry


def _writable(kind: Any) -> Any:
    if isinstance(kind, numba.types.BaseTuple):
        members = list(map(_writable, kind))
        return numba.types.BaseTuple.from_types(members, getattr(kind, "instance_class", None))
    return kind.copy(readonly=False) if isinstance(kind, numba.types.Array) else kind


@contextmanager
def _without_collection() -> Iterator[None]:
    """The compiler makes millions of objects, and a search for cycles visits them all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def inlined(function: Function) -> Function:
    """Compile a function that only compiled code calls. Calling it from Python crashes."""
    only_inlined = {"no_cpython_wrapper": True, "forceinline": True, "pipeline_class": Part}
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
