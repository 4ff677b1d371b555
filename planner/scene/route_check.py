"""What is wrong with a route, in words."""

from itertools import pairwise

import numpy as np

from planner.scene.lane_map import LaneMap
from planner.scene.shapes import polygon_distance

_FAR_M = 50.0


def route_faults(lane_map: LaneMap, block_ids: np.ndarray, ego: np.ndarray) -> dict[str, int]:
    """Each fault of a route as logged, and how often it has it."""
    listed = lane_map.route_blocks(block_ids)
    route, blocks = listed[listed >= 0].tolist(), lane_map.blocks
    near = any(polygon_distance(blocks.polygons, block, ego[0], ego[1]) < _FAR_M for block in route)
    faults = {
        "route is blank": len(listed) == 0,
        "route names blocks that the map lacks": len(listed) - len(route),
        "route has gaps or is out of order": route_gaps(lane_map, block_ids),
        f"route is over {_FAR_M:.0f} m from the ego": bool(route) and not near,
    }
    return {fault: int(count) for fault, count in faults.items() if count}


def route_gaps(lane_map: LaneMap, block_ids: np.ndarray) -> int:
    """How often a block does not lead to the next, among those that the map has."""
    listed, successors = lane_map.route_blocks(block_ids), lane_map.blocks.successors
    return sum(a != b and b not in successors.row(a) for a, b in pairwise(listed[listed >= 0].tolist()))
