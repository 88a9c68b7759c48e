"""Loading optional dependencies."""

from importlib import import_module
from types import ModuleType


def require_extra(module_name: str, extra: str) -> ModuleType:
    """Import a module that comes with one of qpsvm's extras.

    Raises
    ------
    ImportError
        With the command that installs the extra.
    """
    try:
        return import_module(module_name)
    except ImportError as error:
        raise ImportError(
            f"this needs {module_name}, which could not be imported ({error}). "
            f'Install it from qpsvm\'s source folder with: pip install ".[{extra}]"',
            name=module_name,
        ) from error
