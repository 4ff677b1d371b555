"""Traffic rules, which the official score ignores: red lights and stop signs.

Both are judged where the centre of the ego's box crosses a stop line, a sample at a time and without hindsight. So
runs and the environment agree on them.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from planner.scene.boxes import Box, ego_box, slid
from planner.scene.lane_map import LaneMap, StopLineType
from planner.scene.path import ARC, lane_path, nearest_pose, pose_at
from planner.scene.ragged import owners
from planner.scene.scene import STATE_COLUMNS, VX, VY, Lights, LightStatus, Vehicle
from planner.scene.shapes import Shapes, candidates_at, contains, polygon_distance
from planner.scoring.corners import add, members
from planner.scoring.result import Metric, violation_at
from planner.scoring.rollout import Rollout
from planner.support.kernels import inner, kernel, leaf

RED_LIGHT, STOP_SIGN, EXPERT = "red_light_compliance", "stop_sign_compliance", "expert_"
RULES = RED_LIGHT, EXPERT + RED_LIGHT, STOP_SIGN, EXPERT + STOP_SIGN  # the columns of a closed-loop run

# Where a lane's centreline crosses it, and the direction of the lane there.
STOP_LINE = np.dtype([("x", float), ("y", float), ("cos", float), ("sin", float), ("lane", np.int64)])

HALF_WIDTH_M = 2.5  # of a stop line
SAME_WAY_COS = 0.5  # traffic that heads further off a lane's direction only crosses it
STOPPED_MPS = 0.5
STOP_WITHIN_M = 8.0  # of the line of a stop sign
_LIGHT_MET_M = 15.0  # before its line
_SAME_SIGN_M = 5.0  # lines that follow each other within this are one sign's
_INTO_LANE_M = 1.5  # beyond a light's line, the lane that ends there is left behind
_LEFT_LANE_M = 3.0  # a wide turn strays less from its lane
_SEARCH_STEP_M = 0.25
_RED, _UNKNOWN = int(LightStatus.RED), int(LightStatus.UNKNOWN)

_RED_LANES, _OTHER_LANES = range(2)
_SET_SIZE = 16
_TOTALS = np.dtype(
    [
        ("red_light", float),  # the compliance so far; NaN until one is met
        ("stop_sign", float),
        ("x", float),  # of the centre, at the sample before
        ("y", float),
        ("to_lights_m", float),  # how far it can go before any line can matter
        ("to_signs_m", float),
        ("since_stop_m", float),  # or since the start
        ("since_sign_m", float),
        ("entered_at", np.int64),  # the frame at which it entered a red lane, while that is not judged; or -1
        ("has_stopped", bool),
    ],
    align=True,
)


class RuleData(NamedTuple):
    """What the rules need of the map and of the lights. It is never written to."""

    polygons: Shapes  # of the lanes
    signs: np.ndarray  # STOP_LINE
    lights: np.ndarray  # STOP_LINE, at the start of each lane that has a light at any frame
    light_status: np.ndarray  # int8 [frames, lights]

    @classmethod
    def of(cls, lane_map: LaneMap, lights: Lights) -> "RuleData":
        lanes, centerlines = lane_map.light_lanes(lights.lane_id), lane_map.lanes.centerlines
        on_map = lanes >= 0
        lit, column = np.unique(lanes[on_map], return_inverse=True)
        status = np.full((len(lights.offsets) - 1, len(lit)), _UNKNOWN, np.int8)
        status[owners(lights.offsets)[on_map], column] = lights.status[on_map]
        lines = _stop_lines(centerlines, lit, centerlines.xy[centerlines.offsets[lit]])
        return cls(lane_map.lanes.polygons, sign_lines(lane_map), lines, status)


class RuleState(NamedTuple):
    """What the rules remember of one drive so far."""

    totals: np.ndarray  # one _TOTALS
    lanes: (
        np.ndarray
    )  # two sets: of the lanes that it may have taken at a red light, those red and the others

    @classmethod
    def empty(cls, *drives: int) -> "RuleState":
        """With `drives`, each array has a row for each."""
        return cls(np.zeros((*drives, 1), _TOTALS), np.zeros((*drives, 2, _SET_SIZE), np.int32))


@lru_cache(maxsize=16)
def sign_lines(lane_map: LaneMap) -> np.ndarray:
    """A sign governs the lanes that name it. In nuPlan none does, so it governs those that pass through its area."""
    lanes, areas, governed, points = lane_map.lanes, lane_map.areas, [], []
    for area in np.flatnonzero(areas.stop_line_type == StopLineType.STOP_SIGN).tolist():
        named_by = lanes.stop_lines.owners()[lanes.stop_lines.values == area].tolist()
        left, bottom, right, top = areas.polygons.bounds[area].tolist()
        around = (left + right) / 2, (bottom + top) / 2, math.hypot(right - left, top - bottom) / 2
        for lane in named_by or lane_map.lanes_near(*around):
            x, y, distance_m = _first_nearest(lane_path(lanes.centerlines, lane), areas.polygons, area)
            if named_by or distance_m < _SEARCH_STEP_M:
                governed.append(lane)
                points.append((x, y))
    return _stop_lines(lanes.centerlines, np.array(governed, np.int64), np.reshape(points, (-1, 2)))


@leaf
def _first_nearest(path: np.ndarray, polygons: Shapes, area: int) -> tuple[float, float, float]:
    """The first point of a path that is nearest to an area, and its distance."""
    best = math.nan, math.nan, math.inf
    for step in range(math.ceil(path[-1, ARC] / _SEARCH_STEP_M) + 1):
        x, y, _ = pose_at(path, step * _SEARCH_STEP_M)
        distance_m = polygon_distance(polygons, area, x, y)
        if distance_m < best[2]:
            best = x, y, distance_m
    return best


@kernel
def _stop_lines(centerlines: Shapes, lanes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Across some lanes, each at a point of its centreline."""
    lines: Any = np.empty(len(lanes), STOP_LINE)
    for row, line in enumerate(lines):
        path = lane_path(centerlines, lanes[row])
        line.x, line.y, heading, _ = nearest_pose(path, points[row, 0], points[row, 1])
        line.cos, line.sin, line.lane = math.cos(heading), math.sin(heading), lanes[row]
    return lines


def traffic_rules(rollout: Rollout) -> list[Metric]:
    """For the ego, and for the logged driver over the same time."""
    data = RuleData.of(rollout.lane_map, rollout.lights)
    vehicle, metrics = Vehicle(*map(float, rollout.vehicle)), []
    for prefix, states in (("", rollout.ego), (EXPERT, rollout.expert.states[: len(rollout)])):
        state, ran = RuleState.empty(), np.zeros((2, len(states)), bool)
        _follow(data, state, np.array(states[:, :STATE_COLUMNS], order="C"), vehicle, ran)
        totals = state.totals[0]
        for name, score, samples, what in (
            (RED_LIGHT, totals["red_light"], np.flatnonzero(ran[0]), "ran a red light"),
            (STOP_SIGN, totals["stop_sign"], np.flatnonzero(ran[1]), "ran a stop sign"),
        ):
            violations = tuple(violation_at(name, rollout.time_us, at, what) for at in samples if not prefix)
            known = None if math.isnan(score) else float(score)
            metrics.append(Metric(prefix + name, known, {"violations": len(samples)}, None, violations))
    return metrics


@leaf
def _follow(data: RuleData, state: RuleState, states: np.ndarray, vehicle: Vehicle, ran: np.ndarray) -> None:
    """Marks in `ran` the samples at which a light and a sign were run."""
    for sample, now in enumerate(states):
        box = ego_box(now, vehicle)
        if sample == 0:
            reset_rules(state, box)
        entered_at, ran[1, sample] = update_rules(data, state, sample, box, math.hypot(now[VX], now[VY]))
        if entered_at >= 0:
            ran[0, entered_at] = True


@inner
def reset_rules(state: RuleState, box: Box) -> None:
    totals: Any = state.totals[0]
    totals.red_light = totals.stop_sign = math.nan
    totals.x, totals.y = box.x, box.y
    totals.to_lights_m = totals.to_signs_m = totals.since_stop_m = 0.0
    totals.since_sign_m, totals.entered_at, totals.has_stopped = math.inf, -1, False
    state.lanes[_RED_LANES, 0] = 0


@inner
def update_rules(
    data: RuleData, state: RuleState, frame: int, box: Box, speed_mps: float
) -> tuple[int, bool]:
    """Gives the frame at which it ran a red light if that has just become clear, or -1; and whether it ran a sign."""
    totals: Any = state.totals[0]
    moved_m = math.sqrt((box.x - totals.x) ** 2 + (box.y - totals.y) ** 2)
    totals.since_stop_m += moved_m
    totals.since_sign_m += moved_m
    totals.to_lights_m -= moved_m
    totals.to_signs_m -= moved_m
    if speed_mps < STOPPED_MPS:
        totals.since_stop_m, totals.has_stopped = 0.0, True

    if totals.to_lights_m <= 0:
        _pass_lights(data, state, frame, box)
    ran_light_at = _judge_red_lanes(data, state, box) if state.lanes[_RED_LANES, 0] else -1
    ran_sign = totals.to_signs_m <= 0 and _pass_signs(data.signs, totals, box)
    totals.x, totals.y = box.x, box.y
    return ran_light_at, ran_sign


@inner
def _distance_m(line: Any, box: Box) -> float:
    return math.sqrt((box.x - line.x) ** 2 + (box.y - line.y) ** 2)


@inner
def _before_m(line: Any, x: float, y: float) -> float:
    return (line.x - x) * line.cos + (line.y - y) * line.sin


@inner
def _applies_to(line: Any, box: Box) -> bool:
    """Whether a box is in line with it, and heads its way."""
    aside_m = (box.y - line.y) * line.cos - (box.x - line.x) * line.sin
    return abs(aside_m) < HALF_WIDTH_M and box.cos * line.cos + box.sin * line.sin > SAME_WAY_COS


@inner
def _pass_signs(signs: np.ndarray, totals: Any, box: Box) -> bool:
    """A drive that starts just before a line may have stopped already, so it is not judged there."""
    nearest_m, is_crossing, is_waiting = math.inf, False, False
    for line in signs:
        nearest_m = min(nearest_m, _distance_m(line, box))
        if _applies_to(line, box):
            before_m = _before_m(line, box.x, box.y)
            is_crossing |= before_m <= 0 < _before_m(line, totals.x, totals.y)
            is_waiting |= 0 < before_m < STOP_WITHIN_M and totals.since_stop_m == 0
    totals.to_signs_m = nearest_m - STOP_WITHIN_M - HALF_WIDTH_M

    is_run = is_crossing and totals.since_stop_m > STOP_WITHIN_M and totals.since_sign_m > _SAME_SIGN_M
    if is_crossing:
        totals.since_sign_m = 0.0
    if is_run:
        totals.stop_sign = 0.0
    elif (is_crossing or is_waiting) and totals.has_stopped and math.isnan(totals.stop_sign):
        totals.stop_sign = 1.0
    return is_run


@inner
def _pass_lights(data: RuleData, state: RuleState, frame: int, box: Box) -> None:
    totals: Any = state.totals[0]
    nearest_m, crosses_red = math.inf, False
    for index, line in enumerate(data.lights):
        nearest_m = min(nearest_m, _distance_m(line, box))
        if _applies_to(line, box) and _before_m(line, totals.x, totals.y) > 0:
            before_m, status = _before_m(line, box.x, box.y), data.light_status[frame, index]
            crosses_red |= before_m <= 0 and status == _RED
            if before_m < _LIGHT_MET_M and status != _UNKNOWN and math.isnan(totals.red_light):
                totals.red_light = 1.0
    totals.to_lights_m = nearest_m - _LIGHT_MET_M - HALF_WIDTH_M
    if crosses_red and not state.lanes[_RED_LANES, 0]:
        totals.entered_at = frame
        _note_lanes(data, state, frame, slid(box, _INTO_LANE_M))


@inner
def _note_lanes(data: RuleData, state: RuleState, frame: int, box: Box) -> None:
    """Several lanes may start at one line, each with its own light."""
    state.lanes[_OTHER_LANES, 0] = 0
    first, stop = candidates_at(data.polygons, box.x, box.y)
    for lane in data.polygons.cells.values[first:stop]:
        if contains(data.polygons, lane, box.x, box.y):
            is_red = light_of(data, frame, lane) == _RED
            add(state.lanes[_RED_LANES if is_red else _OTHER_LANES], lane)


@inner
def light_of(data: RuleData, frame: int, lane: int) -> int:
    """A lane's LightStatus."""
    status = _UNKNOWN
    for index, line in enumerate(data.lights):
        if line.lane == lane:
            status = data.light_status[frame, index]
    return status


@inner
def _judge_red_lanes(data: RuleData, state: RuleState, box: Box) -> int:
    """The light was run once the only lanes that the ego may be following are those that were red."""
    totals: Any = state.totals[0]
    for lanes in state.lanes:
        noted, lanes[0] = members(lanes), 0
        for lane in noted:
            if polygon_distance(data.polygons, lane, box.x, box.y) < _LEFT_LANE_M:
                add(lanes, lane)
    entered_at = totals.entered_at
    if entered_at < 0 or state.lanes[_OTHER_LANES, 0] or not state.lanes[_RED_LANES, 0]:
        return -1
    totals.red_light, totals.entered_at = 0.0, -1
    return entered_at
