"""Numba kernels that are compiled once per install and never go stale."""

import hashlib
import logging
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic

from planner.support.files import derived_dir
from planner.support.kernel_cache import keep_on_disk

_CACHE_LINE = 64

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` at its first call, and keep the machine code on disk."""
    return _compile(function, _nrt=True)  # or it would take after a leaf that calls it


def leaf(function: Function) -> Function:
    """A kernel that allocates nothing.

    It skips reference counting, which otherwise costs two atomic operations for every array that it is
    handed, and dominates small functions that take tuples of arrays.
    """
    return _compile(function, _nrt=False)


def vectorised(function: Function) -> Function:
    """A leaf whose sums may be taken in any order."""
    return _compile(function, _nrt=False, fastmath={"reassoc"})


def inner(function: Function) -> Function:
    """A leaf that only kernels can call. It is merged into them, so that wide tuples cost nothing to hand on."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True, forceinline=True)


def inlined(function: Function) -> Function:
    """A small function that is written into its callers. Unlike a leaf, it may return a view of an array."""
    return _compile(function, inline="always")


@intrinsic
def _peek(_: Any, items: Any, index: Any) -> Any:
    """In a kernel, an item of a list whose arrays count no references. The list must keep it meanwhile.

    Only the fields that are used are read, so a kernel that peeks is faster than one that is handed the item.
    """

    def load(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(cgutils.voidptr_t, [cgutils.voidptr_t]), "numba_list_base_ptr"
        )
        first = builder.call(pointer, [context.make_helper(builder, items, arguments[0]).data])
        model = context.data_model_manager[items.item_type]
        at = builder.gep(builder.bitcast(first, model.get_data_type().as_pointer()), [arguments[1]])
        return _without_owners(context, builder, items.item_type, model.load_from_data_pointer(builder, at))

    return items.item_type(items, numba.intp), load


peek = cast(Callable[[list[T], int], T], _peek)
# For constants. Numba would compile a callee anew for each value.
any_int, any_bool = cast(Callable[[Any], int], np.int64), cast(Callable[[Any], bool], np.bool_)


@intrinsic
def _prefetch(_: Any, array: Any) -> Any:
    """In a kernel, asks the processor to load a contiguous array into its cache meanwhile."""

    def request(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        own, word = context.make_array(array)(context, builder, arguments[0]), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        load = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], signature)
        size, first = builder.mul(own.nitems, own.itemsize), builder.bitcast(own.data, cgutils.voidptr_t)
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(_CACHE_LINE)) as (offset, _):
            builder.call(load, [builder.gep(first, [offset]), word(0), word(2), word(1)])

    return numba.void(array), request


prefetch = cast(Callable[[np.ndarray], None], _prefetch)


def _without_owners(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """The LLVM value of a tuple, with its arrays and lists cut off from whatever owns them."""
    if isinstance(kind, numba.types.BaseTuple):
        kinds: Any = kind
        parts = [
            _without_owners(context, builder, part, builder.extract_value(value, at))
            for at, part in enumerate(kinds)
        ]
        return context.make_tuple(builder, kind, parts)
    if isinstance(kind, numba.types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
        return array._getvalue()
    if isinstance(kind, numba.types.ListType):
        items = context.make_helper(builder, kind, value)
        items.meminfo = items.meminfo.type(None)
        return items._getvalue()
    return value


def _compile(function: Function, **options: object) -> Function:
    folder = _kernel_dir()
    previous = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    if folder is not None:
        numba.config.CACHE_DIR = str(folder / _digest(function.__module__))  # type: ignore[attr-defined]
    try:
        compiler: Any = numba.njit
        dispatcher = compiler(error_model="numpy", nogil=True, no_cfunc_wrapper=True, **options)(function)
        if folder is not None and not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            keep_on_disk(dispatcher, folder)
        return cast(Function, dispatcher)
    finally:
        numba.config.CACHE_DIR = previous  # type: ignore[attr-defined]


@cache
def _kernel_dir() -> Path | None:
    return derived_dir("kernels")


@cache
def _digest(module_name: str) -> str:
    """A hash of a module, its constants, the modules whose kernels or tuples it imports, and this one.

    Numba itself watches only the caller's file, and would keep code that inlines an outdated callee.
    """
    module = sys.modules[module_name]
    digest = hashlib.sha256(Path(module.__file__ or "").read_bytes() + Path(__file__).read_bytes())
    for name in sorted({_home(value) for value in vars(module).values()} - {module_name}):
        if name.startswith("planner.") and not name.startswith("planner.support"):
            digest.update(_digest(name).encode())
    constants = {
        k: v for k, v in vars(module).items() if isinstance(v, int | float | tuple | dict) and k.isupper()
    }
    digest.update(repr(constants).encode())
    return digest.hexdigest()[:16]


def _home(value: object) -> str:
    compiled_against = hasattr(value, "py_func") or (isinstance(value, type) and issubclass(value, tuple))
    return value.__module__ if compiled_against else ""


class _CompileNotice(event.Listener):
    """Explains the pause of a first run, once."""

    said = False

    def on_start(self, started: event.Event) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("planner."):
            self.said = True
            when = "once per install" if _kernel_dir() else "on every run, as no folder is writable"
            logging.getLogger(__name__).info("Compiling kernels; this happens %s.", when)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
