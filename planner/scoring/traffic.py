"""How well planned traffic drives: which of its vehicles collide, and which leave the road."""

import numpy as np

from planner.scene.boxes import Box, boxes_touch, corner, object_box
from planner.scene.lane_map import LaneMap
from planner.scene.scene import Objects
from planner.scene.shapes import Shapes
from planner.scoring.lanes import AreaShapes, is_road
from planner.scoring.road import close_to_road
from planner.support.kernels import kernel, leaf

FAULTS = "collided", "off_road"


def traffic_faults(objects: Objects, is_driven: np.ndarray, lane_map: LaneMap) -> np.ndarray:
    """bool [tracks, FAULTS], for the tracks of a mask. A fault that a vehicle enters with is the log's."""
    faults = np.zeros((len(is_driven), len(FAULTS)), bool)
    _find_faults(objects, is_driven, lane_map.lanes.polygons, AreaShapes.of(lane_map), faults)
    return faults


@kernel
def _find_faults(
    objects: Objects, is_driven: np.ndarray, lanes: Shapes, areas: AreaShapes, faults: np.ndarray
) -> None:
    was_clear, no_lanes = np.zeros_like(faults), np.empty(0, np.int32)
    for frame in range(len(objects.offsets) - 1):
        first, stop = objects.offsets[frame], objects.offsets[frame + 1]
        boxes = [object_box(objects, row) for row in range(first, stop)]
        for own, track in enumerate(objects.track[first:stop]):
            if track < 0 or not is_driven[track]:
                continue
            touches = False
            for other in range(len(boxes)):
                touches = touches or (other != own and boxes_touch(boxes[own], boxes[other]))
            for fault, is_now in enumerate((touches, _is_off_road(boxes[own], lanes, areas, no_lanes))):
                faults[track, fault] |= is_now and was_clear[track, fault]
                was_clear[track, fault] = not is_now


@leaf
def _is_off_road(box: Box, lanes: Shapes, areas: AreaShapes, no_lanes: np.ndarray) -> bool:
    is_off = False
    for index in range(4):
        x, y = corner(box, index)
        is_off = is_off or not (is_road(lanes, areas, x, y) or close_to_road(lanes, areas, no_lanes, x, y))
    return is_off
