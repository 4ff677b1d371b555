"""Keeping to the road: the drivable area, speed limits and lane changes."""

import math

import numpy as np

from planner.scene.boxes import Box, corner
from planner.scene.lane_map import LAST_DRIVABLE_KIND, OFF_ROAD_M
from planner.scene.shapes import Shapes, candidates_at, polygon_distance
from planner.scoring.corners import LaneGraph, linked
from planner.scoring.lanes import AreaShapes, point_in_area
from planner.scoring.result import Metric, violation_at
from planner.scoring.rollout import Rollout
from planner.support.kernels import leaf

_DRIVABLE, _CORNERS = "drivable_area_compliance", "corners_in_drivable_area"
_SPEED, _LANE_CHANGE = "speed_limit_compliance", "ego_lane_change"
_OVERSPEED_FOR_ZERO_MPS = 2.23
_MOST_FAILED_LANE_CHANGES = 0.3
_CORNER_NAMES = ("front left", "rear left", "rear right", "front right")


def drivable_area(
    rollout: Rollout, is_inside: np.ndarray, off_corner: np.ndarray, score: float
) -> tuple[Metric, Metric]:
    """The score, which forgives 0.3 m, and the unscored series that forgives nothing."""
    violations = []
    for sample in np.flatnonzero(off_corner >= 0)[:1]:
        what = f"left the road with its {_CORNER_NAMES[off_corner[sample]]} corner"
        violations.append(violation_at(_DRIVABLE, rollout.time_us, sample, what))
    return (
        Metric(_DRIVABLE, score, {_DRIVABLE: score}, None, tuple(violations)),
        Metric(_CORNERS, None, {_CORNERS: float(is_inside.all())}, is_inside.astype(float)),
    )


@leaf
def road_keeping(
    lanes: Shapes, areas: AreaShapes, box: Box, corner_lanes: np.ndarray, driven: np.ndarray
) -> tuple[bool, int]:
    """Whether all corners are on the road, and the first that is beyond its margin, or -1."""
    is_inside = True
    for index in range(4):
        x, y = corner(box, index)
        if not (corner_lanes[index, 0] or point_in_area(areas, x, y, 0, LAST_DRIVABLE_KIND)):
            is_inside = False
            if not close_to_road(lanes, areas, driven, x, y):
                return False, index
    return is_inside, -1


@leaf
def close_to_road(lanes: Shapes, areas: AreaShapes, driven: np.ndarray, x: float, y: float) -> bool:
    """Whether a point is within the margin of a lane that the ego drives along, or of the drivable area."""
    close = False
    for lane in driven:
        close = close or polygon_distance(lanes, lane, x, y) < OFF_ROAD_M
    for dx in (-OFF_ROAD_M, OFF_ROAD_M):
        for dy in (-OFF_ROAD_M, OFF_ROAD_M):  # every cell of the index that the margin reaches
            first, stop = candidates_at(areas.polygons, x + dx, y + dy)
            for area in areas.polygons.cells.values[first:stop]:
                if not close and areas.kind[area] <= LAST_DRIVABLE_KIND:
                    close = polygon_distance(areas.polygons, area, x, y) < OFF_ROAD_M
    return close


def speed_limit(rollout: Rollout, over_mps: np.ndarray, score: float) -> Metric:
    time_us = rollout.time_us
    if not over_mps.any():
        return Metric(_SPEED, score, {_SPEED: True}, over_mps)
    starts, stops = np.flatnonzero(np.diff(over_mps > 0, prepend=False, append=False)).reshape(-1, 2).T
    spells = [over_mps[start:stop] for start, stop in zip(starts, stops, strict=True)]
    durations_us = time_us[np.minimum(stops, len(time_us) - 1)] - time_us[starts]
    peaks = [float(spell.max()) for spell in spells]
    weights = durations_us if durations_us.any() else None
    mean = np.average([spell.mean() for spell in spells], weights=weights)
    statistics = {
        f"number_of_violations_of_{_SPEED}": len(spells),
        f"max_violation_of_{_SPEED}": max(peaks),
        f"min_violation_of_{_SPEED}": min(peaks),
        f"mean_violation_of_{_SPEED}": float(mean),
        _SPEED: False,
    }
    violations = tuple(
        violation_at(_SPEED, time_us, start + spell.argmax(), f"was {peak:.2f} m/s over the speed limit")
        for start, spell, peak in zip(starts, spells, peaks, strict=True)
    )
    return Metric(_SPEED, score, statistics, over_mps, violations)


@leaf
def speed_score(over_mps: float, samples: int) -> float:
    """For the sum of the samples' speeds over the limit."""
    return max(1 - over_mps / max(samples - 1, 1) / _OVERSPEED_FOR_ZERO_MPS, 0.0)


@leaf
def limit_mps(graph: LaneGraph, lanes: np.ndarray) -> float:
    """Infinite where there is none. A connector takes its limit from the lanes that it links."""
    limit = 0.0
    for lane in lanes:
        if graph.is_connector[lanes[0]]:
            limit = _highest(graph.speed_limit_mps, linked(graph.successors, lane), limit)
            limit = _highest(graph.speed_limit_mps, linked(graph.predecessors, lane), limit)
        else:
            limit = max(limit, _known(graph.speed_limit_mps[lane]))
    return _known(limit)


@leaf
def _highest(limits_mps: np.ndarray, lanes: np.ndarray, limit: float) -> float:
    for lane in lanes:
        limit = max(limit, _known(limits_mps[lane]))
    return limit


@leaf
def _known(limit: float) -> float:
    return limit if limit > 0 else math.inf


def lane_changes(rollout: Rollout, is_astride: np.ndarray, shared: np.ndarray) -> Metric:
    """Unscored. A change lasts while the box is astride lanes, and fails unless it ends in another lane.

    `shared` has each sample's set of the lanes that hold the whole box.
    """
    time_us, durations_s, failed = rollout.time_us, [], 0
    for start in 1 + np.flatnonzero(is_astride[1:] & (shared[:-1, 0] > 0)):
        end = start + np.append(is_astride[start:-1], False).argmin()
        origin, reached = (set(lanes[1 : lanes[0] + 1].tolist()) for lanes in shared[[start - 1, end]])
        onward = origin.union(*(rollout.lane_map.successors(lane).tolist() for lane in origin))
        durations_s.append(float(time_us[end] - time_us[start]) * 1e-6)
        failed += not reached or not reached.isdisjoint(onward)
    statistics: dict[str, float] = {f"number_of_{_LANE_CHANGE}": len(durations_s)}
    failed_share = failed / max(len(durations_s), 1)
    if durations_s:
        statistics[f"max_{_LANE_CHANGE}_duration"] = max(durations_s)
        statistics[f"avg_{_LANE_CHANGE}_duration"] = sum(durations_s) / len(durations_s)
        statistics[f"ratio_of_failed_{_LANE_CHANGE}"] = failed_share
    statistics[f"{_LANE_CHANGE}_fail_rate_below_threshold"] = failed_share <= _MOST_FAILED_LANE_CHANGES
    return Metric(_LANE_CHANGE, None, statistics)
