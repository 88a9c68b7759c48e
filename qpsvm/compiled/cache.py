"""Compiled code on disk, where whatever is missing, stale or damaged costs only a compilation.

numba's own cache reads only folders that it can write, numbers its files without a lock, and misses
edits to a callee. Here each signature has a file of its own, which begins with a seal.
"""

import os
import pickle
import secrets
import sys
import tempfile
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir

_PACKAGE = Path(__file__).resolve().parents[1]
_SEAL_BYTES = sha256().digest_size


class Cache(caching.NullCache):  # type: ignore[misc]
    """The files of one function."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled function, or None."""
        context.refresh()
        name, key = self._name_and_key(signature, context.codegen())
        for folder in folders():
            with suppress(OSError):
                content = (folder / name).read_bytes()
                seal, payload = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
                if seal == sha256(key + payload).digest():
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Keep it in the first folder that takes it, if any does."""
        name, key = self._name_and_key(signature, result.codegen)
        payload = serialize.dumps(result._reduce())
        for folder in folders():
            draft = folder / f"{secrets.token_hex(8)}.tmp"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(sha256(key + payload).digest() + payload)
                return os.replace(draft, folder / name)
            except OSError:
                with suppress(OSError):
                    draft.unlink()

    def _name_and_key(self, signature: Any, codegen: Any) -> tuple[str, bytes]:
        """An edit keeps the name, so that stale files are replaced, and changes the key."""
        module, name = self._function.__module__, self._function.__name__
        settings = sys.implementation.cache_tag, numba.config.BOUNDSCHECK, numba.config.OPT
        variant = repr((signature, codegen.magic_tuple(), settings))
        key = f"{module} {name} {variant} {numba.__version__} {_source_digest(module)}"
        return f"{module}.{name}.{_short_hash(variant)}.nbc", key.encode()


def folders() -> list[Path]:
    """Where compiled code is kept, in order."""
    own = f"qpsvm-{_short_hash(str(_PACKAGE))}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, own)]
    return [_PACKAGE / "__pycache__", Path(user_cache_dir("numba", False), own)]


def writable_folder() -> Path:
    """The folder that new code goes to. Raises OSError if there is none."""
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    raise OSError(f"cannot write to {' or '.join(map(str, folders()))}; set NUMBA_CACHE_DIR")


def _short_hash(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()[:16]


@cache
def _source_digest(module_name: str) -> str:
    """Hash a module, its constants, this folder, and the modules whose kernels it imports."""
    module = sys.modules[module_name]
    names = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    parts = [_folder_digest(), Path(str(module.__file__)).read_text("utf-8")]
    for name, value in sorted(names.items()):
        if isinstance(value, int | float):
            parts.append(f"{name}={value!r}")
        elif isinstance(value, type) and hasattr(value, "_fields"):
            parts.append(f"{name}={value._fields}")
        elif isinstance(value, numba.core.dispatcher.Dispatcher):
            home = value.__module__
            parts.append("" if home == module_name else _source_digest(home))
    return _short_hash("".join(parts))


@cache
def _folder_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return _short_hash("".join(source.read_text("utf-8") for source in sources))
