"""Progress: along the lanes that the ego drove, and along the expert's route."""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.frames import moved_ahead
from planner.scene.lane_map import LaneMap
from planner.scene.path import measure, pose_at, project
from planner.scene.shapes import Shapes, contains, nearest_edge
from planner.scoring.corners import among, members
from planner.scoring.lanes import driven_lanes
from planner.scoring.result import Metric, Violation, violation_at
from planner.scoring.rollout import Rollout
from planner.support.kernels import inner, kernel, leaf

_DIRECTION = "driving_direction_compliance"
_PROGRESS, _MAKING_PROGRESS = "ego_progress_along_expert_route", "ego_is_making_progress"
_WRONG_WAY_HALF_M, _WRONG_WAY_ZERO_M = 2.0, 6.0
_LEAST_PROGRESS_M = 2.0
LEAST_PROGRESS_RATIO = 0.2
_PATH_STEP_M, _PATH_BEFORE_M, _PATH_BEYOND_M = 1.0, 10.0, 50.0
_BESIDE_PATH_M = 5.0  # takes in the next lane, which a derived block may lack
_BEND_M = 1.0  # more than a bend adds to one step

Centerlines = tuple[Shapes, np.ndarray]  # the `centerlines` and `arc_m` of a map's lanes


@leaf
def _project(centerlines: Centerlines, lane: int, x: float, y: float) -> float:
    lines, arc_m = centerlines
    edge, share, _ = nearest_edge(lines, lane, x, y)
    return arc_m[edge] + share * (arc_m[edge + 1] - arc_m[edge]) if share > 0 else arc_m[edge]


@leaf
def direction_step(
    centerlines: Centerlines, before: int, last_m: float, lane: int, x: float, y: float
) -> tuple[float, float]:
    """The step along a lane from a place on the lane before, and the new place. A place of -1 is unknown."""
    if lane != before:
        return 0.0, -1.0
    along_m = _project(centerlines, lane, x, y)
    return along_m - last_m if last_m >= 0 and along_m != 0 else 0.0, along_m


@leaf
def direction_score(against_m: float) -> float:
    """For the most that was driven against the lane in a second."""
    return 1.0 if against_m < _WRONG_WAY_HALF_M else 0.5 if against_m < _WRONG_WAY_ZERO_M else 0.0


def driving_direction(rollout: Rollout, series: np.ndarray, score: float) -> Metric:
    worst = np.argmin(series)
    against_m = abs(float(series[worst]))
    statistics = {
        f"{_DIRECTION}_score": score,
        "min_progress_along_driving_direction_in_1_second_interval": -against_m,
    }
    what = f"drove {against_m:.1f} m against the lane in a second"
    violation = violation_at(_DIRECTION, rollout.time_us, worst, what)
    return Metric(_DIRECTION, score, statistics, series, (violation,) if score < 1 else ())


@leaf
def _project_vertex(centerlines: Centerlines, lane: int, vertex: int) -> float:
    xy = centerlines[0].xy
    return _project(centerlines, lane, xy[vertex, 0], xy[vertex, 1])


class Course(NamedTuple):
    """What progress is measured along.

    nuPlan's sum of lane lengths holds where lanes are driven from end to end. Those of a map with derived blocks
    overlap and end anywhere, so there it is measured along the expert's own path.
    """

    centerlines: Centerlines
    lane_polygons: Shapes
    block_polygons: Shapes
    chain: np.ndarray  # [links, 2]: a lane that the expert drove, and its block or -1
    path: np.ndarray  # empty where the lanes count

    @classmethod
    def of(cls, lane_map: LaneMap, expert_centers: np.ndarray) -> "Course":
        lanes = lane_map.lanes
        chain = _chain(driven_lanes(lane_map, expert_centers), lanes.block)
        path = _path_of(expert_centers) if lane_map.has_derived_blocks and len(chain) else np.empty((0, 4))
        return cls((lanes.centerlines, lanes.arc_m), lanes.polygons, lane_map.blocks.polygons, chain, path)

    def steps_m(self, centers: np.ndarray) -> np.ndarray:
        steps_m = np.zeros(len(centers))
        _fill_progress_steps(self, centers, steps_m)
        return steps_m


@leaf
def _fill_progress_steps(course: Course, centers: np.ndarray, steps_m: np.ndarray) -> None:
    link, along_m = -1, 0.0
    for i in range(len(centers)):
        steps_m[i], link, along_m = progress_step(course, link, along_m, centers[i, 0], centers[i, 1])


@inner
def progress_step(
    course: Course, current: int, last_m: float, x: float, y: float
) -> tuple[float, int, float]:
    """The progress to a point from a place on a link, and the new link and place. The link starts as -1."""
    centerlines, lane_polygons, block_polygons, chain, path = course
    if len(path):
        return _step_along_path(course, current, last_m, x, y)
    lines, arc_m = centerlines
    if current < 0:
        return 0.0, 0, _project(centerlines, chain[0, 0], x, y) if len(chain) else 0.0
    for link in range(current, len(chain)):
        lane, block = chain[link, 0], chain[link, 1]
        if not (contains(block_polygons, block, x, y) if block >= 0 else contains(lane_polygons, lane, x, y)):
            continue
        along_m = _project(centerlines, lane, x, y)
        step_m = along_m - last_m
        if link > current:
            end = lines.offsets[chain[current, 0] + 1] - 1
            step_m += arc_m[end] - _project_vertex(centerlines, lane, end)
        for skipped in range(current + 1, link):
            entry = lines.offsets[chain[skipped - 1, 0] + 1] - 1
            leaving = lines.offsets[chain[skipped + 1, 0]]
            step_m += _project_vertex(centerlines, chain[skipped, 0], leaving)
            step_m -= _project_vertex(centerlines, chain[skipped, 0], entry)
        return step_m, link, along_m
    return 0.0, current, last_m


@inner
def _step_along_path(
    course: Course, current: int, last_m: float, x: float, y: float
) -> tuple[float, int, float]:
    along_m = project(course.path, x, y)
    if current < 0:
        return 0.0, 0, along_m
    to_x, to_y, _ = pose_at(course.path, along_m)
    on_course = math.hypot(x - to_x, y - to_y) < _BESIDE_PATH_M
    for block in course.chain[:, 1]:
        on_course = on_course or (block >= 0 and contains(course.block_polygons, block, x, y))
    if not on_course:
        return 0.0, 0, last_m
    # A short cut, as across a U-turn, gains only its own length.
    from_x, from_y, _ = pose_at(course.path, last_m)
    step_m, direct_m = along_m - last_m, math.hypot(to_x - from_x, to_y - from_y)
    return step_m if abs(step_m) < direct_m + _BEND_M else math.copysign(direct_m, step_m), 0, along_m


def _path_of(centers: np.ndarray) -> np.ndarray:
    """Where some poses went forwards, and straight on at both ends."""
    poses = centers[:1].tolist()
    for x, y, heading in centers.tolist():
        if (x - poses[-1][0]) * math.cos(heading) + (y - poses[-1][1]) * math.sin(heading) > _PATH_STEP_M:
            poses.append([x, y, heading])
    path = np.zeros((len(poses) + 2, 4))
    path[:, :3] = (
        moved_ahead(centers[0], -_PATH_BEFORE_M),
        *poses,
        moved_ahead(np.array(poses[-1]), _PATH_BEYOND_M),
    )
    measure(path)
    return path


@leaf
def progress_ratio(ego_m: float, expert_m: float) -> float:
    if ego_m < -_LEAST_PROGRESS_M:
        return 0.0
    return min(1.0, max(ego_m, _LEAST_PROGRESS_M) / max(expert_m, _LEAST_PROGRESS_M))


@kernel
def _chain(driven: np.ndarray, block_of: np.ndarray) -> np.ndarray:
    """The lane by which a drive entered each of its blocks, with that block."""
    chain, links, kept = np.empty((len(driven), 2), np.int64), 0, driven[0, :0]
    for lanes in driven:
        is_new = lanes[0] > 0
        for lane in members(lanes):
            is_new &= not among(kept, lane)
        if is_new:
            kept, block = members(lanes), block_of[lanes[1]]
            if not links or block < 0 or block != chain[links - 1, 1]:
                chain[links, 0], chain[links, 1] = lanes[1], block
                links += 1
    return chain[:links].copy()


def progress(
    rollout: Rollout, series: np.ndarray | None, expert_m: float, ratio: float, moving: bool
) -> tuple[Metric, Metric]:
    """Whether the ego made any progress, and how much of the expert's it made. There is no series off all lanes."""
    ego_m = 0.0 if series is None else float(series.sum())
    statistics = {"expert_total_progress_along_route": expert_m}
    if series is not None:
        statistics["ego_total_progress_along_route"] = ego_m
    statistics["ego_expert_progress_along_route_ratio"] = ratio

    def lost(metric: str, score: float, what: str) -> tuple[Violation, ...]:
        return (violation_at(metric, rollout.time_us, len(rollout) - 1, what),) if score < 1 else ()

    stuck = lost(_MAKING_PROGRESS, moving, "had made under a fifth of the expert's progress")
    behind = lost(_PROGRESS, ratio, f"had covered {ego_m:.1f} m of the expert's {expert_m:.1f} m")
    return (
        Metric(_MAKING_PROGRESS, float(moving), {_MAKING_PROGRESS: moving}, None, stuck),
        Metric(_PROGRESS, ratio, statistics, series, behind),
    )
