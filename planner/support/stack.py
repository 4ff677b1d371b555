"""Room to work in, for kernels that may not allocate. It is apart from kernels.py, whose text marks every cache."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


@intrinsic(prefer_literal=True)
def _on_stack(_: Any, rows: Any, columns: Any) -> Any:
    """In a leaf, an empty float64 table of a constant shape. It lasts until the leaf returns."""
    kind, like = numba.float64[:, ::1], np.empty((rows.literal_value, columns.literal_value))

    def make(context: Any, builder: Any, *_: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        shape, strides = (list(map(cgutils.intp_t, each)) for each in (like.shape, like.strides))
        data = cgutils.alloca_once(builder, ir.DoubleType(), like.size)
        populate_array(array, data, shape, strides, like.itemsize, None)
        return array._getvalue()

    return kind(rows, columns), make


on_stack = cast(Callable[[int, int], np.ndarray], _on_stack)
