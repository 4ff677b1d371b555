"""Where another road user is relative to the ego, and whose fault a contact is. For use in kernels."""

import math
from enum import IntEnum

from planner.scene.boxes import FRONT_LEFT, FRONT_RIGHT, Box, box_touches_segment, corner
from planner.support.kernels import leaf

STOPPED_MPS = 0.05
TTC_STOPPED_MPS = 0.005  # an ego this slow has no time to collision
_COS_AHEAD = math.cos(math.radians(30))


class CollisionKind(IntEnum):
    STOPPED_EGO = 0
    STOPPED_TRACK = 1
    ACTIVE_FRONT = 2
    ACTIVE_REAR = 3
    ACTIVE_LATERAL = 4


STOPPED_EGO, STOPPED_TRACK, ACTIVE_FRONT, ACTIVE_REAR, ACTIVE_LATERAL = map(int, CollisionKind)


@leaf
def _cos_bearing(ego: Box, rear_axle_to_center_m: float, x: float, y: float) -> float:
    dx, dy = x - ego.x + rear_axle_to_center_m * ego.cos, y - ego.y + rear_axle_to_center_m * ego.sin
    return (dx * ego.cos + dy * ego.sin) / math.sqrt(dx * dx + dy * dy)


@leaf
def is_ahead(ego: Box, rear_axle_to_center_m: float, x: float, y: float) -> bool:
    """Whether a point is under 30 degrees off the ego's heading, seen from its rear axle."""
    return _cos_bearing(ego, rear_axle_to_center_m, x, y) > _COS_AHEAD


@leaf
def is_behind(ego: Box, rear_axle_to_center_m: float, x: float, y: float) -> bool:
    """Whether a point is over 150 degrees off the ego's heading, seen from its rear axle."""
    return _cos_bearing(ego, rear_axle_to_center_m, x, y) < -_COS_AHEAD


@leaf
def collision_kind(
    ego: Box, rear_axle_to_center_m: float, ego_speed_mps: float, other: Box, other_speed_mps: float
) -> int:
    """The CollisionKind of two boxes that touch. A static object's speed is 0; NaN counts as moving."""
    if ego_speed_mps <= STOPPED_MPS:
        return STOPPED_EGO
    if other_speed_mps <= STOPPED_MPS:
        return STOPPED_TRACK
    if is_behind(ego, rear_axle_to_center_m, other.x, other.y):
        return ACTIVE_REAR
    left_x, left_y = corner(ego, FRONT_LEFT)
    right_x, right_y = corner(ego, FRONT_RIGHT)
    return ACTIVE_FRONT if box_touches_segment(other, left_x, left_y, right_x, right_y) else ACTIVE_LATERAL


@leaf
def is_at_fault(kind: int, in_one_lane: bool) -> bool:
    return not in_one_lane if kind == ACTIVE_LATERAL else STOPPED_TRACK <= kind <= ACTIVE_FRONT
