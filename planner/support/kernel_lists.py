"""Lists of tuples of arrays, for kernels. Python's own access to such a list compiles anew in every process."""

from typing import Any, TypeVar

from numba.typed import List

from planner.support.kernels import kernel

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
