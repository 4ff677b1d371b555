"""Arrays as rows of numbers, so that one kernel call can read from any number of files.

A record holds the address and the shape of each array in a nested tuple. Nothing checks that an address is still in
use: whoever makes a record must keep its arrays until the kernel has returned.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from planner.support.kernels import inlined


class Record(NamedTuple):
    numbers: np.ndarray  # int64
    arrays: list[np.ndarray]  # those that it points to


def arrays_in(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, tuple):
        for part in value:
            yield from arrays_in(part)
    else:
        yield value


def record_of(value: tuple, like: tuple) -> Record:
    """`like` is the tuple that `viewed` will be given. An array of another type than its own is converted."""
    arrays, numbers = [], list[int]()
    for given, model in zip(arrays_in(value), arrays_in(like), strict=True):
        if given.ndim != model.ndim:
            raise ValueError(f"an array of shape {given.shape} should have {model.ndim} axes")
        arrays.append(array := np.ascontiguousarray(given, model.dtype))
        numbers += array.ctypes.data, *array.shape
    return Record(np.array(numbers, np.int64), arrays)


@inlined
def viewed(numbers: np.ndarray, like: Any) -> Any:
    """In a kernel, the arrays of a record, in a tuple of the same type as `like`. They count no references."""
    return _viewed(numbers, like)  # type: ignore[call-arg]


@intrinsic
def _viewed(_: Any, numbers_type: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        numbers = context.make_array(numbers_type)(context, builder, arguments[0]).data
        places = count()

        def number() -> Any:
            return builder.load(builder.gep(numbers, [context.get_constant(numba.intp, next(places))]))

        def view(kind: Any) -> Any:
            if isinstance(kind, numba.types.BaseTuple):
                parts: Any = kind
                return context.make_tuple(builder, kind, [view(part) for part in parts])
            array = context.make_array(kind)(context, builder)
            data, shape = builder.inttoptr(number(), array.data.type), [number() for _ in range(kind.ndim)]
            itemsize = context.get_abi_sizeof(context.get_data_type(kind.dtype))
            strides = [context.get_constant(numba.intp, itemsize)]
            for length in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], length))
            populate_array(array, data, shape, strides, itemsize=strides[-1], meminfo=None)
            return array._getvalue()

        return view(kind)

    return kind(numbers_type, kind), generate
