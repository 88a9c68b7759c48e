"""Finding a backend by name."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from qpsvm.backends.protocol import Backend
from qpsvm.errors import InputError

_GROUP = "qpsvm.backends"
_BUILT_IN = {
    "active_set": "qpsvm.backends.active_set:ActiveSetBackend",
    "clarabel": "qpsvm.backends.clarabel:ClarabelBackend",
    "cvxpy": "qpsvm.backends.cvxpy:CVXPYBackend",
    "osqp": "qpsvm.backends.osqp:OSQPBackend",
    "piqp": "qpsvm.backends.piqp:PIQPBackend",
}
_loaded: dict[str, Backend] = {}


def register_backend(name: str, backend: Backend) -> None:
    """Make `backend` available as `backend=name`, in place of any earlier one of that name.

    Parameters
    ----------
    name : str
        Anything but "auto" and the names of the built-in backends.
    backend : Backend
        An object with a `solve` method, or a class of such objects that takes no arguments.
    """
    if not isinstance(name, str) or not name:
        raise InputError(f"a backend's name must be a non-empty string, not {name!r}")
    if name == "auto" or name in _BUILT_IN:
        raise InputError(f"the backend name {name!r} is built in; choose another")
    _loaded[name] = _instance(backend)


def available_backends() -> list[str]:
    """The sorted names of the built-in, registered and installed backends. Imports none of them."""
    return sorted({*_BUILT_IN, *_loaded, *_installed()})


def resolve_backend(backend: str | Backend) -> tuple[str, Backend]:
    """The name and the object for either one, importing only that backend."""
    if not isinstance(backend, str):
        instance = _instance(backend)
        return str(getattr(instance, "name", type(instance).__name__)), instance
    if backend not in _loaded:
        target = _BUILT_IN.get(backend) or _installed().get(backend)
        if target is None:
            names = ", ".join(["auto", *available_backends()])
            raise InputError(f"unknown backend {backend!r}; choose from {names}")
        try:
            _loaded[backend] = _instance(EntryPoint(backend, target, _GROUP).load())
        except (ImportError, AttributeError) as error:
            raise InputError(f"the backend {backend!r} could not be loaded: {error}") from error
    return backend, _loaded[backend]


@cache
def _installed() -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=_GROUP) if point.name != "auto"}


def _instance(backend: Backend) -> Backend:
    if not callable(getattr(backend, "solve", None)):
        raise InputError(
            f"backend must be a name or have a solve(qp, settings, start) method, not {backend!r}"
        )
    return backend() if isinstance(backend, type) else backend
