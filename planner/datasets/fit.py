"""Whether a drive fits its map, and if not, why. Where it does not, every planner would score 0."""

import numpy as np

from planner.scene.frames import box_corners, moved_ahead
from planner.scene.lane_map import LAST_DRIVABLE_KIND, OFF_ROAD_M, LaneMap
from planner.scene.route_check import route_gaps
from planner.scene.scene import Scene
from planner.scene.shapes import Shapes, near, polygon_distance

_POSES = 25  # of a drive, that are looked at
_BESIDE_M = 1.0


def drive_fault(lane_map: LaneMap, scene: Scene, has_derived_route: bool) -> str:
    """What is wrong with the map, going by most of one drive. Empty if nothing is."""
    if not len(lane_map.lanes.id):
        return "it has no lanes"
    frames = np.linspace(0, len(scene) - 1, _POSES).astype(np.int64)
    centers = moved_ahead(scene.ego[frames], scene.vehicle.rear_axle_to_center_m)[:, :2]
    lanes = [_within(lane_map.lanes.polygons, center, _BESIDE_M) for center in centers]
    if has_derived_route:
        if not _mostly([len(found) > 0 for found in lanes]):
            return "they lie off its lanes. Check its origin, axes and units"
        route = lane_map.route_lanes(scene.route(0))
        if not _mostly([np.isin(found, route).any() for found in lanes]):
            return "its lanes do not run their way. Give centrelines in driving direction"
        return "" if _is_linked(lane_map, scene.route(0)) else "its lanes lack the successors to route them"
    # Gaps in a logged route, and a route that is blank or far away, are ordinary.
    if not _mostly(
        [len(found) or _in_area(lane_map, xy, _BESIDE_M) for found, xy in zip(lanes, centers, strict=True)]
    ):
        return "they lie off its roads, so it may be another place's"
    listed = lane_map.route_blocks(np.unique(scene.routes.block_ids.values))
    return "" if _mostly(listed >= 0) else "it lacks the blocks of their routes, so it may be another version"


def start_fault(lane_map: LaneMap, scene: Scene, frame: int) -> str:
    """Why no planner could drive the ego from a frame. Empty if one could."""
    center = moved_ahead(scene.ego[frame : frame + 1], scene.vehicle.rear_axle_to_center_m)
    polygons = lane_map.lanes.polygons
    own = _within(polygons, center[0], 0.0)
    for corner in box_corners(center[:, :2], center[:, 2], np.array([scene.vehicle[:2]]))[0]:
        on_lane = _within(polygons, corner, 0.0) or set(own) & set(_within(polygons, corner, OFF_ROAD_M))
        if not (on_lane or _in_area(lane_map, corner, OFF_ROAD_M)):
            return "starts off the mapped road"
    return "" if len(scene.route(frame)) and _is_linked(lane_map, scene.route(frame)) else "has no route"


def _is_linked(lane_map: LaneMap, block_ids: np.ndarray) -> bool:
    """A turn that the map lacks leaves a gap in a route. Gaps at most of its joints leave none."""
    return 2 * route_gaps(lane_map, block_ids) <= len(block_ids) - 1


def _mostly(holds: list | np.ndarray) -> bool:
    return bool(2 * np.count_nonzero(holds) >= len(holds))


def _within(polygons: Shapes, point: np.ndarray, reach_m: float) -> list[int]:
    x, y = point[:2].tolist()
    close = near(polygons, x, y, reach_m).tolist()
    return [index for index in close if polygon_distance(polygons, index, x, y) <= reach_m]


def _in_area(lane_map: LaneMap, point: np.ndarray, reach_m: float) -> bool:
    kinds = lane_map.areas.kind[_within(lane_map.areas.polygons, point, reach_m)]
    return bool((kinds <= LAST_DRIVABLE_KIND).any())
