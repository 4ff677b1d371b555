"""What is wrong with a route, in words."""

from itertools import pairwise

import numpy as np

from planner.scene.lane_map import LaneMap

_FAR_M = 100.0


def route_fault(lane_map: LaneMap, block_ids: np.ndarray, ego: np.ndarray) -> str | None:
    """The end of a sentence that begins "the route", or None for a sound route or a dataset without maps."""
    if len(lane_map.lanes.id) == 0:
        return None
    blocks = lane_map.route_blocks(block_ids)
    if len(blocks) == 0:
        return "is blank"
    if (blocks < 0).any():
        return "names blocks that the map lacks"
    bounds = lane_map.blocks.polygons.bounds[blocks]
    gaps = np.maximum(np.maximum(bounds[:, :2] - ego[:2], ego[:2] - bounds[:, 2:]), 0)
    if np.hypot(*gaps.T).min() > _FAR_M:
        return f"is over {_FAR_M:g} m from the ego"
    successors = lane_map.blocks.successors
    if any(a != b and b not in successors.row(a) for a, b in pairwise(blocks.tolist())):
        return "has a gap or is out of order"
    return None
