"""Recognising data that is not in memory, and refusing whatever would load it whole."""

import sys
from typing import Any

import numpy as np

from qpsvm.errors import InputError

# Smaller maps count as arrays in memory, because joblib hands those to its workers as maps.
LARGE_MAP_BYTES = 1 << 28

_READERS = {"zarr": "dask.array.from_zarr", "h5py": "dask.array.from_array"}


def is_dask_array(value: Any) -> bool:
    """Whether it is a Dask array. None can exist before its module is imported."""
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(value, getattr(module, "Array", ()))


def is_beyond_memory(X: Any) -> bool:
    """Whether X is a Dask array or a large map. A copy of a map has no mode."""
    is_map = isinstance(X, np.memmap) and X.mode is not None
    return X.nbytes > LARGE_MAP_BYTES if is_map else is_dask_array(X)


def refuse_out_of_memory(X: Any, **wanted: Any) -> None:
    """Raise InputError if X is beyond memory, naming what is wanted and not None."""
    what, instead = f"a memory map of over {LARGE_MAP_BYTES >> 20} MiB", "np.asarray(X)"
    if is_dask_array(X):
        what, instead = "a Dask array", "X.compute()"
    for name, value in wanted.items():
        if value is not None and is_beyond_memory(X):
            raise InputError(
                f"{name} is not supported out of memory, and X is {what}: only linear fits and "
                f"predictions are. If X fits in memory, pass {instead}"
            )


def refuse_unloaded(name: str, value: Any) -> None:
    """Raise InputError for a lazy or stored collection, which NumPy would load whole."""
    library = type(value).__module__.partition(".")[0]
    if library in _READERS:
        raise InputError(
            f"{name} is stored by {library}, and would be loaded whole; "
            f"pass {_READERS[library]}({name}), or {name}[:] if it fits in memory"
        )
    if type(value).__name__ == "LazyFrame":
        raise InputError(
            f"{name} is a lazy frame, which holds no values yet; pass {name}.collect()"
        )
    if not hasattr(type(value), "__dask_graph__") or value.__dask_graph__() is None:
        return
    if is_dask_array(value):
        raise InputError(
            f"{name} is a Dask array, which only solve, solve_multiclass, is_separable and "
            f"their models take; if it fits in memory, pass {name}.compute()"
        )
    instead = f"{name}.to_dask_array()" if hasattr(value, "to_dask_array") else "a Dask array"
    raise InputError(
        f"{name} is a Dask-backed {type(value).__name__}, and would be loaded whole; pass {instead}"
    )
