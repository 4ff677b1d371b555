"""A stretch of lanes to lay a case out on. Places on it are an arc length from its origin, and metres to the left."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from planner.envs.route import lanes_beyond
from planner.scene.frames import to_local, to_world
from planner.scene.lane_map import LaneMap
from planner.scene.path import ARC, lane_path, nearest_pose, project
from planner.scene.scene import HEADING

LEFT, RIGHT = 1, -1
BEHIND_M = 100.0  # the simulator removes cars that are further away

_AHEAD_M = 400.0
_LANE_WIDTH_M = 3.7
_PARALLEL_COS = 0.95
_USUAL_LIMIT_MPS = 10.0  # where the map has none
_SIDEWAYS_MPS2, _BRAKING_MPS2 = 2.0, 1.5
_SHORT_OF_END_M = 6.0


class Neighbour(NamedTuple):
    road: "Road"  # its origin is beside the place that was asked about
    left_m: float
    is_oncoming: bool


@dataclass(frozen=True, eq=False)
class Road:
    """A lane's centre line, with the straightest way to it and on from it. Its arrays have a row a metre."""

    lane_map: LaneMap
    arc_m: np.ndarray
    poses: np.ndarray  # with unwrapped headings
    legs: np.ndarray  # into `chain`
    chain: np.ndarray  # all its lanes, of which a short one may have no row

    @classmethod
    def through(cls, lane_map: LaneMap, lane: int, x: float, y: float) -> "Road":
        """Its origin is the lane's point that is nearest to a given one."""
        before = _lanes_before(lane_map, lane)
        lanes = [*before, lane, *lanes_beyond(lane_map, lane, _AHEAD_M)]
        lines = [lane_map.centerline(one) for one in lanes]
        xy, counts = np.concatenate(lines), [len(line) for line in lines]
        vertex_m = np.append(0, np.hypot(*np.diff(xy, axis=0).T).cumsum())
        vertex_m -= vertex_m[sum(counts[: len(before)])] + project(_path(lane_map, lane), x, y)
        first_m, last_m = max(vertex_m[0], -BEHIND_M), min(vertex_m[-1], _AHEAD_M)
        arc_m = np.arange(math.floor(first_m), max(last_m, 2.0))

        def points(shift_m: float) -> np.ndarray:
            return np.column_stack([np.interp(arc_m + shift_m, vertex_m, axis) for axis in xy.T])

        dx, dy = (points(2.0) - points(-2.0)).T  # wide enough to round off a map's corners
        vertices = (vertex_m.searchsorted(arc_m, "right") - 1).clip(0)
        poses = np.column_stack([points(0.0), np.unwrap(np.arctan2(dy, dx))])
        return cls(lane_map, arc_m, poses, np.arange(len(lanes)).repeat(counts)[vertices], np.array(lanes))

    @cached_property
    def lanes(self) -> np.ndarray:
        return self.chain[self.legs]

    def route_from(self, arc_m: float) -> np.ndarray:
        """Block ids."""
        lanes = self.chain[self.legs[self.rows(arc_m, arc_m).start] : self.legs[-1] + 1]
        blocks = [block for block, _ in groupby(self.lane_map.lanes.block[lanes].tolist()) if block >= 0]
        return self.lane_map.blocks.id[blocks]

    def pose(
        self, arc_m: np.ndarray | Sequence[float] | float, left_m: float = 0.0, turn_rad: float = 0.0
    ) -> np.ndarray:
        on_line = np.stack([np.interp(arc_m, self.arc_m, column) for column in self.poses.T], axis=-1)
        return to_world(np.array([0.0, left_m, turn_rad]), on_line)

    def rows(self, first_m: float, last_m: float) -> slice:
        return slice(*self.arc_m.searchsorted([first_m, last_m]))

    def lane_at(self, arc_m: float) -> int:
        return int(self.lanes[self.rows(arc_m, arc_m).start])

    def covers(self, first_m: float, last_m: float) -> bool:
        return bool(self.arc_m[0] <= first_m and last_m <= self.arc_m[-1])

    def is_open(self, first_m: float, last_m: float) -> bool:
        """Whether a stretch exists, and lies outside junctions."""
        lanes = self.lanes[self.rows(first_m, last_m)]
        return self.covers(first_m, last_m) and not self.lane_map.lanes.is_connector[lanes].any()

    def speeds_mps(self) -> np.ndarray:
        """What the limit and the bends allow, with room to brake for those ahead and for the road's end."""
        limits = self.lane_map.lanes.speed_limit_mps[self.lanes]
        is_known = limits > 0
        limits = np.interp(self.arc_m, self.arc_m[is_known], limits[is_known]) if is_known.any() else None
        bends = np.abs(np.gradient(self.poses[:, HEADING])).clip(1e-6)
        speeds = np.minimum(_USUAL_LIMIT_MPS if limits is None else limits, np.sqrt(_SIDEWAYS_MPS2 / bends))
        speeds[self.arc_m > self.arc_m[-1] - _SHORT_OF_END_M] = 0.0
        braking = 2 * _BRAKING_MPS2 * self.arc_m
        return np.sqrt((np.minimum.accumulate((speeds**2 + braking)[::-1])[::-1] - braking).clip(0))

    def beside(self, side: int, arc_m: float = 0.0) -> Neighbour | None:
        """The next lane, whichever way it runs."""
        here, (x, y, _) = self.pose(arc_m), self.pose(arc_m, side * _LANE_WIDTH_M).tolist()
        for lane in self.lane_map.lanes_near(x, y, _LANE_WIDTH_M / 3):
            nearest = np.array(nearest_pose(_path(self.lane_map, lane), x, y)[:3])
            _, left_m, turn_rad = to_local(nearest, here).tolist()
            if abs(math.cos(turn_rad)) > _PARALLEL_COS:
                return Neighbour(Road.through(self.lane_map, lane, x, y), left_m, math.cos(turn_rad) < 0)
        return None

    def places(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The arc length of some points, and how far to the left they are."""
        dx, dy = points[:, :1] - self.poses[:, 0], points[:, 1:2] - self.poses[:, 1]
        each, rows = np.arange(len(points)), (dx * dx + dy * dy).argmin(axis=1)
        dx, dy, heading = dx[each, rows], dy[each, rows], self.poses[rows, HEADING]
        cos, sin = np.cos(heading), np.sin(heading)
        return self.arc_m[rows] + cos * dx + sin * dy, cos * dy - sin * dx


def _lanes_before(lane_map: LaneMap, lane: int) -> list[int]:
    def turn_rad(one: int) -> float:
        return float(np.ptp(_path(lane_map, one)[:, HEADING]))

    lanes, length_m = [lane], 0.0
    while length_m < BEHIND_M and (options := set(lane_map.predecessors(lanes[0]).tolist()) - set(lanes)):
        lanes.insert(0, min(sorted(options), key=turn_rad))
        length_m += _path(lane_map, lanes[0])[-1, ARC]
    return lanes[:-1]


def _path(lane_map: LaneMap, lane: int) -> np.ndarray:
    return lane_path(lane_map.lanes.centerlines, lane)
