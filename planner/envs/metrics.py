"""The official metrics, kept up as a drive goes on. They are computed by the kernels of `scoring`."""

import math
from typing import Any, NamedTuple

import numpy as np

from planner.scene.boxes import Box, corner, ego_box
from planner.scene.lane_map import LAST_DRIVABLE_KIND, AreaKind, LaneMap
from planner.scene.scene import STEP_S, VX, VY, Objects, Vehicle, X, Y
from planner.scene.shapes import Shapes, nearest_edge
from planner.scoring.collisions import CONTACT_COLUMNS, TOO_CLOSE_STEPS, Ego, collision_score, scan_frame
from planner.scoring.comfort import SERIES, Filters, update_comfort
from planner.scoring.corners import (
    SETS_SHAPE,
    SHARED,
    LaneGraph,
    add_containing,
    follow_corners,
    linked,
    look_up,
    members,
)
from planner.scoring.lanes import AreaShapes, point_in_area
from planner.scoring.progress import (
    LEAST_PROGRESS_RATIO,
    Course,
    direction_score,
    progress_ratio,
    progress_step,
)
from planner.scoring.road import OVERSPEED_FOR_ZERO_MPS, close_to_road, limit_mps
from planner.scoring.weights import metric_weights
from planner.support.kernels import kernel, leaf

WEIGHTS = metric_weights("nonreactive")
# The official metrics, in the order of WEIGHTS, and the score that they give.
METRICS = (*WEIGHTS, "score")
COLLISION, ON_ROAD, DIRECTION, MOVING, TTC, PROGRESS, SPEED, COMFORT, SCORE = range(len(METRICS))
_NORMALIZED_WEIGHTS = tuple(
    (weight or 0) / sum(filter(None, WEIGHTS.values())) for weight in WEIGHTS.values()
)
_INTERSECTION = int(AreaKind.INTERSECTION)
_DIRECTION_STEPS = 11  # the official second
_TOTALS = np.dtype([("link", np.int64), ("along_m", float), ("progress_m", float), ("overspeed_mps", float)])


class MetricData(NamedTuple):
    """What the metrics need of a scenario. It is never written to."""

    graph: LaneGraph
    areas: AreaShapes
    limit_mps: np.ndarray  # [lanes]
    course: Course
    expert_m: float
    filters: Filters
    vehicle: Vehicle


class MetricState(NamedTuple):
    """What the metrics remember of one episode so far."""

    totals: np.ndarray  # one _TOTALS
    contacts: np.ndarray
    corner_lanes: np.ndarray
    driven: np.ndarray  # a set of lanes, those that the centre drives along
    forward_m: np.ndarray  # [samples], each step along its lane
    comfort: np.ndarray
    comfort_known: np.ndarray


def lane_limits(lane_map: LaneMap) -> np.ndarray:
    return np.array([limit_mps(lane_map, (lane,)) for lane in range(len(lane_map.lanes.id))], float)


@kernel
def reset_metrics(samples: int, tracks: int, metrics: np.ndarray) -> MetricState:
    totals: Any = np.zeros(1, _TOTALS)
    totals[0].link = -1
    for index in range(len(metrics)):
        metrics[index] = 1.0
    return MetricState(
        totals,
        np.full((tracks, CONTACT_COLUMNS), -1),
        np.zeros(SETS_SHAPE, np.int64),
        np.zeros(SETS_SHAPE[1], np.int64),
        np.zeros(samples),
        np.empty((SERIES, samples)),
        np.zeros(SERIES, np.int64),
    )


@leaf
def update_metrics(
    data: MetricData,
    running: MetricState,
    sample: int,
    state: np.ndarray,
    objects: Objects,
    frame: int,
    metrics: np.ndarray,
) -> None:
    """Brings METRICS up to a sample, as if nothing more were lost or gained after it."""
    vehicle, samples = data.vehicle, len(running.forward_m)
    totals: Any = running.totals[0]
    box, speed = ego_box(state, vehicle), math.hypot(state[VX], state[VY])
    follow_corners(data.graph, box, sample, running.corner_lanes)
    lane, agreement = _follow_center(data.graph, data.course.centerlines[0], box, running.driven)

    in_one_lane = running.corner_lanes[SHARED, 0] > 0
    exposed = not in_one_lane or point_in_area(data.areas, state[X], state[Y], _INTERSECTION, _INTERSECTION)
    ego = Ego(box, vehicle.rear_axle_to_center_m, speed, in_one_lane, exposed)
    ttc_s = scan_frame(ego, objects, frame, running.contacts, TOO_CLOSE_STEPS)[0]
    if ttc_s == 0:
        metrics[COLLISION] = collision_score(running.contacts, objects)
    metrics[TTC] *= ttc_s == math.inf
    for index in range(4):
        x, y = corner(box, index)
        if not (running.corner_lanes[index, 0] or point_in_area(data.areas, x, y, 0, LAST_DRIVABLE_KIND)):
            metrics[ON_ROAD] *= close_to_road(data.graph.polygons, data.areas, members(running.driven), x, y)
    metrics[COMFORT] *= update_comfort(
        state, vehicle.rear_axle_to_center_m, data.filters, running.comfort, running.comfort_known
    )

    if lane >= 0:
        running.forward_m[sample] = state[VX] * STEP_S * agreement
        totals.overspeed_mps += max(speed - data.limit_mps[lane], 0.0)
    metrics[SPEED] = max(1 - totals.overspeed_mps / max(samples - 1, 1) / OVERSPEED_FOR_ZERO_MPS, 0.0)
    against_m = 0.0
    for step_m in running.forward_m[max(sample + 1 - _DIRECTION_STEPS, 0) : sample + 1]:
        against_m -= step_m
    metrics[DIRECTION] = min(metrics[DIRECTION], direction_score(against_m))

    step_m, totals.link, totals.along_m = progress_step(
        data.course, totals.link, totals.along_m, box.x, box.y
    )
    totals.progress_m += step_m
    metrics[PROGRESS] = progress_ratio(totals.progress_m, data.expert_m)
    metrics[MOVING] = sample < samples - 1 or metrics[PROGRESS] >= LEAST_PROGRESS_RATIO

    factor, mean = 1.0, 0.0
    for index in range(SCORE):
        mean += _NORMALIZED_WEIGHTS[index] * metrics[index]
        factor *= 1.0 if _NORMALIZED_WEIGHTS[index] else metrics[index]
    metrics[SCORE] = factor * mean


@leaf
def _follow_center(graph: LaneGraph, lines: Shapes, box: Box, driven: np.ndarray) -> tuple[int, float]:
    """The lane that a box drives along, or -1, and the cosine of its angle to it.

    The official choice among overlapping lanes uses hindsight. This takes the one that best points the box's way.
    """
    before, count = driven[1], driven[0]
    driven[0] = 0
    add_containing(graph.polygons, driven[1 : count + 1], box.x, box.y, driven)
    if not driven[0] and count == 1:
        add_containing(graph.polygons, linked(graph.successors, before), box.x, box.y, driven)
    if not driven[0]:
        look_up(graph, box.x, box.y, driven)
    best, most = -1, -math.inf
    for lane in members(driven):
        edge = nearest_edge(lines, lane, box.x, box.y)[0]
        end = min(edge + 1, lines.offsets[lane + 1] - 1)
        dx, dy = lines.xy[end, 0] - lines.xy[edge, 0], lines.xy[end, 1] - lines.xy[edge, 1]
        agreement = (dx * box.cos + dy * box.sin) / (math.sqrt(dx * dx + dy * dy) + 1e-12)
        if agreement > most:
            best, most = lane, agreement
    return best, most
