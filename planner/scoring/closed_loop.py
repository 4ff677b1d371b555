"""The closed-loop metrics, brought up to date a sample at a time. Official scores and rewards both come from here.

They differ only in the lanes that they take the ego to drive along, which the official scores choose with hindsight.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from planner.scene.boxes import Box, ego_box
from planner.scene.frames import moved_ahead
from planner.scene.lane_map import LaneMap
from planner.scene.scene import VX, VY, Objects, Vehicle, X, Y
from planner.scoring.collisions import (
    CONTACT_COLUMNS,
    LEAST_TTC_S,
    TTC_STEPS,
    Ego,
    collision_score,
    reset_contacts,
    scan_frame,
)
from planner.scoring.comfort import SERIES, comfort_filters, update_comfort
from planner.scoring.corners import SET_SIZE, SETS, SHARED, LaneGraph, copy_set, follow_corners, members
from planner.scoring.lanes import INTERSECTION, AreaShapes, driven_lanes, point_in_area
from planner.scoring.progress import (
    LEAST_PROGRESS_RATIO,
    Course,
    direction_score,
    direction_step,
    progress_ratio,
    progress_step,
)
from planner.scoring.road import limit_mps, road_keeping, speed_score
from planner.scoring.rollout import Rollout
from planner.scoring.weights import kernel_weights, metric_weights, weighted_score
from planner.support.kernels import any_int, inner, leaf

METRICS = (*metric_weights("nonreactive"), "score")
COLLISION, ON_ROAD, DIRECTION, MOVING, TTC, PROGRESS, SPEED, COMFORT, SCORE = range(len(METRICS))
WEIGHTS = kernel_weights("nonreactive")

SAMPLE = np.dtype(
    [
        ("ttc_s", float),
        ("along_lane_m", float),  # since the sample before
        ("second_along_lane_m", float),
        ("progress_m", float),
        ("over_limit_mps", float),
        ("threat", np.int32),  # the row of the object that sets `ttc_s`
        ("off_corner", np.int8),
        ("is_inside", bool),
        ("is_astride", bool),
        ("is_comfortable", bool),  # as far as has just become known
    ],
    align=True,
)
_TOTALS = np.dtype(
    [
        ("link", np.int64),  # of the course, and the place on it
        ("on_link_m", float),
        ("lane", np.int64),
        ("on_lane_m", float),
        ("progress_m", float),
        ("over_limit_mps", float),
    ]
)


class MetricData(NamedTuple):
    """What the metrics need of the map and the log, for one drive. It is never written to."""

    graph: LaneGraph
    areas: AreaShapes
    course: Course
    filters: np.ndarray
    step_s: float
    expert_m: float
    vehicle: Vehicle

    @classmethod
    def of(
        cls, lane_map: LaneMap, expert_states: np.ndarray, vehicle: Vehicle, samples: int, step_s: float
    ) -> "MetricData":
        expert = moved_ahead(expert_states, vehicle.rear_axle_to_center_m)
        graph, areas, course = LaneGraph.of(lane_map), AreaShapes.of(lane_map), Course.of(lane_map, expert)
        expert_m, vehicle = float(course.steps_m(expert).sum()), Vehicle(*map(float, vehicle))
        return cls(graph, areas, course, comfort_filters(samples), step_s, expert_m, vehicle)


class MetricState(NamedTuple):
    """What the metrics remember of one drive so far."""

    totals: np.ndarray  # one _TOTALS
    samples: np.ndarray  # a SAMPLE each, for the whole drive
    contacts: np.ndarray
    corner_lanes: np.ndarray
    comfort: np.ndarray
    comfort_known: np.ndarray

    @classmethod
    def empty(cls, samples: int, tracks: int, *drives: int) -> "MetricState":
        """With `drives`, each array has a row for each."""
        return cls(
            np.zeros((*drives, 1), _TOTALS),
            np.zeros((*drives, samples), SAMPLE),
            np.zeros((*drives, tracks + 1, CONTACT_COLUMNS), np.int32),
            np.zeros((*drives, SETS, SET_SIZE), np.int32),
            np.zeros((*drives, SERIES, samples)),
            np.zeros((*drives, SERIES), np.int64),
        )


def measure(rollout: Rollout) -> tuple[MetricData, MetricState, np.ndarray, np.ndarray]:
    """The metrics after a whole drive, their METRICS, and each sample's set of the lanes that hold the whole box."""
    lane_map, vehicle, samples = rollout.lane_map, rollout.vehicle, len(rollout)
    data = MetricData.of(lane_map, rollout.expert.states, vehicle, samples, rollout.mean_step_s)
    running, scores = MetricState.empty(samples, len(rollout.track_ids)), np.empty(len(METRICS))
    driven = driven_lanes(lane_map, moved_ahead(rollout.ego, vehicle.rear_axle_to_center_m))
    shared = np.zeros_like(driven)
    # One array type, so that the kernel is compiled once.
    ego, *columns = (np.require(array, requirements=("C", "W")) for array in (rollout.ego, *rollout.objects))
    _measure(data, running, ego, driven, Objects(*columns), scores, shared)
    return data, running, scores, shared


@leaf
def _measure(
    data: MetricData,
    running: MetricState,
    ego: np.ndarray,
    driven: np.ndarray,
    objects: Objects,
    scores: np.ndarray,
    shared: np.ndarray,
) -> None:
    reset_metrics(running, any_int(-1), scores)
    for sample, state in enumerate(ego):
        box = ego_box(state, data.vehicle)
        update_metrics(
            data, running, sample, state, box, driven[sample], objects, sample, any_int(TTC_STEPS), scores
        )
        copy_set(running.corner_lanes[SHARED], shared[sample])


@inner
def reset_metrics(running: MetricState, own_track: int, scores: np.ndarray) -> None:
    totals: Any = running.totals[0]
    totals.link, totals.on_link_m, totals.lane, totals.on_lane_m = -1, 0.0, -1, -1.0
    totals.progress_m = totals.over_limit_mps = 0.0
    reset_contacts(running.contacts, own_track)
    for index in range(SETS):
        running.corner_lanes[index, 0] = 0
    for index in range(SERIES):
        running.comfort_known[index] = 0
    for index in range(len(scores)):
        scores[index] = 1.0


@inner
def update_metrics(
    data: MetricData,
    running: MetricState,
    sample: int,
    state: np.ndarray,
    box: Box,
    driven: np.ndarray,
    objects: Objects,
    frame: int,
    ttc_steps: int,
    scores: np.ndarray,
) -> None:
    """Brings METRICS up to a sample, as if nothing more were lost or gained after it.

    `driven` is the set of lanes that the ego drives along, and `frame` is the sample's in `objects`.
    """
    graph, areas, samples = data.graph, data.areas, len(running.samples)
    totals: Any = running.totals[0]
    now: Any = running.samples[sample]
    axle_m, speed = data.vehicle.rear_axle_to_center_m, math.hypot(state[VX], state[VY])

    now.is_astride = follow_corners(graph, box, sample, running.corner_lanes)
    in_one_lane = running.corner_lanes[SHARED, 0] > 0
    exposed = not in_one_lane or point_in_area(areas, state[X], state[Y], INTERSECTION, INTERSECTION)
    ego = Ego(box, axle_m, speed, in_one_lane, exposed)
    now.ttc_s, now.threat = scan_frame(ego, objects, frame, running.contacts, ttc_steps)
    if now.ttc_s == 0:
        scores[COLLISION] = collision_score(running.contacts)
    scores[TTC] *= now.ttc_s > LEAST_TTC_S

    now.is_inside, now.off_corner = road_keeping(
        graph.polygons, areas, box, running.corner_lanes, members(driven)
    )
    scores[ON_ROAD] *= now.off_corner < 0

    now.along_lane_m = now.second_along_lane_m = 0.0
    if sample == 0 and driven[0]:
        totals.lane = driven[1]
    if driven[0]:
        now.along_lane_m, totals.on_lane_m = direction_step(
            data.course.centerlines, totals.lane, totals.on_lane_m, driven[1], box.x, box.y
        )
        totals.lane = driven[1]
    for earlier in range(max(sample - int(1 / data.step_s), 0), sample + 1):
        now.second_along_lane_m += running.samples[earlier].along_lane_m
    scores[DIRECTION] = min(scores[DIRECTION], direction_score(-now.second_along_lane_m))

    now.progress_m, totals.link, totals.on_link_m = progress_step(
        data.course, totals.link, totals.on_link_m, box.x, box.y
    )
    totals.progress_m += now.progress_m
    scores[PROGRESS] = progress_ratio(totals.progress_m, data.expert_m)
    scores[MOVING] = sample < samples - 1 or scores[PROGRESS] >= LEAST_PROGRESS_RATIO

    now.over_limit_mps = max(speed - limit_mps(graph, members(driven)), 0.0)
    totals.over_limit_mps += now.over_limit_mps
    scores[SPEED] = speed_score(totals.over_limit_mps, samples)

    now.is_comfortable = update_comfort(
        state, axle_m, data.filters, data.step_s, samples, running.comfort, running.comfort_known
    )
    scores[COMFORT] *= now.is_comfortable
    scores[SCORE] = weighted_score(scores, WEIGHTS)
