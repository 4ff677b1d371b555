"""Lists of tuples of arrays, for kernels. Python's own access to such a list compiles anew in every process."""

from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import intp
from numba.core.cgutils import get_or_insert_function, voidptr_t
from numba.extending import intrinsic
from numba.typed import List

from planner.support.kernels import kernel, without_owners

T = TypeVar("T")


@kernel
def repeated(item: T, count: int) -> list[T]:
    items: Any = List()
    for _ in range(count):
        items.append(item)
    return items


@kernel
def put(items: list[T], index: int, item: T) -> None:
    items[index] = item


@kernel
def assign(items: list[T], indices: Any, source: list[T], source_indices: Any) -> None:
    for at, index in enumerate(indices):
        items[index] = source[source_indices[at]]


@kernel
def item_at(items: list[T], index: int) -> T:
    return items[index]


@kernel
def copied(items: list[T]) -> list[T]:
    return items.copy()


@kernel
def blank(like: list[T], count: int) -> list[T]:
    """A list of the same type, whose items are yet to be assigned."""
    return repeated(like[0], count)


@intrinsic
def _peek(_: Any, items: Any, index: Any) -> Any:
    """In a kernel, an item of a list whose arrays count no references. The list must keep it meanwhile.

    Only the fields that are used are read, so a kernel that peeks is faster than one that is handed the item.
    """

    def load(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = get_or_insert_function(
            builder.module, ir.FunctionType(voidptr_t, [voidptr_t]), "numba_list_base_ptr"
        )
        first = builder.call(pointer, [context.make_helper(builder, items, arguments[0]).data])
        model = context.data_model_manager[items.item_type]
        at = builder.gep(builder.bitcast(first, model.get_data_type().as_pointer()), [arguments[1]])
        return without_owners(context, builder, items.item_type, model.load_from_data_pointer(builder, at))

    return items.item_type(items, intp), load


peek: Callable[[list[T], int], T] = _peek
