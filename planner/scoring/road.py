"""Keeping to the road: the drivable area, speed limits and lane changes."""

from itertools import pairwise

import numpy as np

from planner.scene.lane_map import LAST_DRIVABLE_KIND, OFF_ROAD_M, LaneMap
from planner.scene.shapes import Shapes, candidates_at, polygon_distance
from planner.scoring.ego_track import EgoTrack
from planner.scoring.lanes import AreaShapes, LaneList, in_area, with_successors
from planner.scoring.result import Metric, violation_at
from planner.scoring.rollout import Rollout
from planner.support.kernels import leaf

_DRIVABLE, _CORNERS = "drivable_area_compliance", "corners_in_drivable_area"
_SPEED, _LANE_CHANGE = "speed_limit_compliance", "ego_lane_change"
OVERSPEED_FOR_ZERO_MPS = 2.23
_MOST_FAILED_LANE_CHANGES = 0.3
_CORNER_NAMES = ("front left", "rear left", "rear right", "front right")


def drivable_area(rollout: Rollout, ego_track: EgoTrack) -> tuple[Metric, Metric]:
    """The score, which forgives 0.3 m, and the unscored series that forgives nothing."""
    outside, lanes, areas = (
        ~ego_track.on_lanes,
        rollout.lane_map.lanes.polygons,
        AreaShapes.of(rollout.lane_map),
    )
    outside[outside] = ~in_area(rollout.lane_map, ego_track.corners[outside], 0, LAST_DRIVABLE_KIND)
    violations = []
    for sample, corner in np.argwhere(outside).tolist():
        driven = np.array(ego_track.route[sample], np.int64)
        if not close_to_road(lanes, areas, driven, *ego_track.corners[sample, corner]):
            what = f"left the road with its {_CORNER_NAMES[corner]} corner"
            violations.append(violation_at(_DRIVABLE, rollout.time_us, sample, what))
            break
    score, inside = float(not violations), np.where(outside.any(axis=1), 0.0, 1.0)
    return (
        Metric(_DRIVABLE, score, {_DRIVABLE: score}, None, tuple(violations)),
        Metric(_CORNERS, None, {_CORNERS: float(inside.all())}, inside),
    )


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


def speed_limit(rollout: Rollout, ego_track: EgoTrack) -> Metric:
    time_us = rollout.time_us
    limit_of = {lanes: limit_mps(rollout.lane_map, lanes) for lanes in set(ego_track.route)}
    over_mps = np.maximum(ego_track.speed_mps - [limit_of[lanes] for lanes in ego_track.route], 0.0)
    if not over_mps.any():
        return Metric(_SPEED, 1.0, {_SPEED: True}, over_mps)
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
    loss = float(over_mps.sum()) / max(len(time_us) - 1, 1) / OVERSPEED_FOR_ZERO_MPS
    return Metric(_SPEED, max(0.0, 1 - loss), statistics, over_mps, violations)


def limit_mps(lane_map: LaneMap, lanes: LaneList) -> float:
    """Infinite where there is none. A connector takes its limit from the lanes that it links."""
    if lanes and lane_map.lanes.is_connector[lanes[0]]:
        lanes = tuple(n for lane in lanes for n in (*lane_map.successors(lane), *lane_map.predecessors(lane)))
    limits = [float(lane_map.lanes.speed_limit_mps[lane]) for lane in lanes]
    return max(limits) if limits and all(limit > 0 for limit in limits) else np.inf


def lane_changes(rollout: Rollout, ego_track: EgoTrack) -> Metric:
    """Unscored. A change lasts while the box is astride lanes, and fails unless it ends in another lane."""
    time_us = rollout.time_us
    durations_s, failed = [], 0
    origin, started = None, 0
    for sample, (before, lanes) in enumerate(pairwise(ego_track.shared_lanes), 1):
        if origin is None and lanes is None and before:
            origin, started = before, sample
        if origin is not None and (lanes is not None or sample == len(time_us) - 1):
            durations_s.append(float(time_us[sample] - time_us[started]) * 1e-6)
            failed += not lanes or bool(lanes & with_successors(rollout.lane_map, origin))
            origin = None
    statistics: dict[str, float] = {f"number_of_{_LANE_CHANGE}": len(durations_s)}
    failed_share = failed / max(len(durations_s), 1)
    if durations_s:
        statistics[f"max_{_LANE_CHANGE}_duration"] = max(durations_s)
        statistics[f"avg_{_LANE_CHANGE}_duration"] = sum(durations_s) / len(durations_s)
        statistics[f"ratio_of_failed_{_LANE_CHANGE}"] = failed_share
    statistics[f"{_LANE_CHANGE}_fail_rate_below_threshold"] = failed_share <= _MOST_FAILED_LANE_CHANGES
    return Metric(_LANE_CHANGE, None, statistics)
