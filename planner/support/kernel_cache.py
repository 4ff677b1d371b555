"""Compiled kernels on disk. A damaged file or a full disk costs only the time to compile."""

import pickle
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

from planner.support.locks import file_lock

_PATIENCE_S = 120.0  # the process that compiles may have been suspended


def keep_on_disk(dispatcher: Any, folder: Path) -> None:
    """Gives a kernel its cache in `folder`, which must be Numba's `CACHE_DIR`, if that can be written."""
    try:
        cache = _Cache(dispatcher.py_func)
    except (OSError, RuntimeError):
        return
    if not Path(cache.cache_path).is_relative_to(folder):
        return  # Numba fell back on a folder where the code could go stale
    compile_or_load = dispatcher.compile

    def compile_once(signature: Any) -> Any:
        with global_compiler_lock, cache.turn:
            return compile_or_load(signature)

    dispatcher._cache, dispatcher.compile = cache, compile_once


class _Cache(FunctionCache):
    """Of the processes that miss a kernel, one compiles it, and the others wait and load it."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        name, stamp = self._impl.filename_base, self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, name, stamp)
        self._lock = Path(self.cache_path, f"{name}.lock")
        self.turn = ExitStack()

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (found := super().load_overload(signature, context)) is not None:
            return found
        with suppress(OSError):  # with no lock, each process compiles for itself
            self.turn.enter_context(file_lock(self._lock, _PATIENCE_S, soft=False))
        return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _CheckedFiles(IndexDataCacheFile):
    """Machine code is stored with its checksum and its key, as a new index may point to an old file."""

    def save(self, key: Any, data: Any) -> None:
        code = dumps(data)
        super().save(key, (key, self._source_stamp, zlib.crc32(code), code))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # corrupt bytes surface as many types
            *label, code = super().load(key)
            if label == [key, self._source_stamp, zlib.crc32(code)]:
                return pickle.loads(code)
        return None

    def _load_index(self) -> dict:
        try:
            return super()._load_index()
        except Exception:
            return {}
