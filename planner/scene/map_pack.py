"""Many maps within one file, for those that serve a single log each. A map is found without opening the others."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from planner.scene.lane_map import LaneMap
from planner.support.arrays import Arrays

_ALIGNMENT = 16
_ABOUT = "about"  # a map's other fields, as JSON


def pack_maps(maps: Sequence[LaneMap]) -> tuple[Arrays, list[Any]]:
    """Arrays to store, and for the header the name, type and row shape of each of a map's arrays."""
    parts, places, size, layout = [np.empty(0, np.uint8)], [], 0, []
    for lane_map in maps:
        facts = [lane_map.name, lane_map.repairs, lane_map.has_derived_blocks]
        about = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        arrays, starts = lane_map.arrays() | {_ABOUT: about}, dict[int, int]()
        layout = [(name, array.dtype.str, array.shape[1:]) for name, array in arrays.items()]
        for array in arrays.values():
            if id(array) not in starts:  # outlines mostly are the polygons
                starts[id(array)] = size
                parts += [np.ravel(array).view(np.uint8), np.zeros(-array.nbytes % _ALIGNMENT, np.uint8)]
                size += array.nbytes + len(parts[-1])
            places.append((starts[id(array)], len(array)))
    table = np.array(places, np.int64).reshape(len(maps), len(layout), 2)
    return {"maps.bytes": np.concatenate(parts), "maps.places": table}, layout


def unpack_map(arrays: Arrays, layout: list[Any], index: int) -> LaneMap:
    """Its arrays are views of the stored bytes."""
    data, places = arrays["maps.bytes"], arrays["maps.places"][index].tolist()
    own: Arrays = {
        name: np.ndarray((rows, *shape), dtype, data, start)
        for (name, dtype, shape), (start, rows) in zip(layout, places, strict=True)
    }
    name, *facts = json.loads(own[_ABOUT].tobytes())
    return LaneMap.from_arrays(name, own, *facts)
