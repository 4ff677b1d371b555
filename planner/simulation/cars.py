"""The kernels that move reactive cars."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.scene.boxes import Box, box_at, box_distance, ego_box, object_box
from planner.scene.corridor import (
    Bounds,
    Outline,
    box_bounds,
    corridor,
    distance,
    distance_to_box,
    gap,
    merged,
    outline_of,
    polygon_outline,
    touches,
    touches_box,
)
from planner.scene.path import ARC, copy_rows, initial_bend, joined, lane_path, piece, pose_at, thinned
from planner.scene.ragged import Ragged
from planner.scene.scene import HEADING, VX, VY, ObjectKind, Objects, Vehicle, X, Y
from planner.scene.shapes import Shapes
from planner.simulation.idm import IDMParameters, Lead, acceleration, nearer, no_lead, speed_along
from planner.support.kernels import kernel, leaf

_PROGRESS, _SPEED, _TARGET_SPEED = range(HEADING + 1, HEADING + 4)
_PLACED, _DRIVING, _REMOVED = range(3)
_ROUTE_MEMORY = 5  # lanes
_MAX_EXTENSIONS = 100  # in one step, should a loop of lanes have no length
_VEHICLE = int(ObjectKind.VEHICLE)


class Cars(NamedTuple):
    track: np.ndarray  # int32 [cars]
    size: np.ndarray  # float64 [cars, 3]: length, width, height
    state: np.ndarray  # float64 [cars, 6]: the centre's first pose, progress on the path, speed, target speed
    phase: np.ndarray  # int64 [cars]
    route: np.ndarray  # int64 [cars, _ROUTE_MEMORY], the lanes last added to the path, newest first; or -1
    paths: np.ndarray  # float64 [cars, room, 4]
    path_vertices: np.ndarray  # int64 [cars]


class Roads(NamedTuple):
    """What cars need of the map and of the lights."""

    centerlines: Shapes
    successors: Ragged
    has_lights: np.ndarray
    speed_limit_mps: np.ndarray
    stop_lines: Ragged
    areas: Shapes
    red_lanes: Ragged  # a row a frame
    green_lanes: Ragged


# These enter a kernel at every step, which a plain tuple does faster than a named one.
World = tuple[Roads, Objects, Vehicle]  # the roads, the objects that replay the log, and the ego's dimensions
DrivingRules = tuple[IDMParameters, float, float]  # the floats: `minimum_path_length` and `radius` of Traffic


class _Footprint(NamedTuple):
    """A car's box, and the stretch of its path that it keeps as headway."""

    box: Box
    headway: Outline
    bounds: Bounds
    on_path: Box  # as the car is observed; before its first step, `box` is turned a little from this


def new_cars(
    track: np.ndarray, size: np.ndarray, lanes: Sequence[int], paths: Sequence[np.ndarray], state: np.ndarray
) -> Cars:
    route = np.full((len(track), _ROUTE_MEMORY), -1, np.int64)
    route[:, 0] = lanes
    vertices = np.array([len(path) for path in paths], np.int64)
    padded = np.empty((len(track), vertices.max(initial=0), 4))
    for car, path in enumerate(paths):
        padded[car, : len(path)] = path
    return Cars(track, size, state, np.full(len(track), _PLACED), route, padded, vertices)


@kernel
def first_frames(cars: Cars, replayed: Objects, logged: Objects, start: int) -> Objects:
    """The logged past and the frame `start`, with room for the frames to come."""
    past = logged.offsets[start]
    rows = past + len(replayed.track) + len(cars.track) * (len(logged.offsets) - 1 - start)
    shown = Objects(
        logged.offsets.copy(),
        np.zeros(rows, np.int32),
        np.zeros(rows, np.int8),
        np.zeros((rows, 2)),
        np.zeros(rows),
        np.zeros((rows, 2)),
        np.zeros((rows, 2)),
        np.zeros(rows),
    )
    _copy_objects(logged, 0, past, shown, 0)
    _show_cars(cars, replayed, start, shown)
    return shown


@leaf
def _copy_objects(source: Objects, start: int, stop: int, shown: Objects, first: int) -> None:
    copy_rows(source.position[start:stop], shown.position[first:])
    copy_rows(source.velocity[start:stop], shown.velocity[first:])
    copy_rows(source.size[start:stop], shown.size[first:])
    for row in range(start, stop):
        to = first + row - start
        shown.track[to], shown.kind[to] = source.track[row], source.kind[row]
        shown.heading[to], shown.height[to] = source.heading[row], source.height[row]


@kernel
def with_paths(cars: Cars, paths: np.ndarray) -> Cars:
    return Cars(cars.track, cars.size, cars.state, cars.phase, cars.route, paths, cars.path_vertices)


@leaf
def _show_cars(cars: Cars, replayed: Objects, frame: int, shown: Objects) -> None:
    """Appends a frame to `shown`: the cars, then the objects that replay the log."""
    row = shown.offsets[frame]
    for car in range(len(cars.track)):
        if cars.phase[car] != _REMOVED:
            x, y, heading = pose_at(cars.paths[car, : cars.path_vertices[car]], cars.state[car, _PROGRESS])
            speed = cars.state[car, _SPEED]
            shown.track[row], shown.kind[row], shown.heading[row] = cars.track[car], _VEHICLE, heading
            shown.position[row, 0], shown.position[row, 1] = x, y
            shown.velocity[row, 0] = speed * math.cos(heading)
            shown.velocity[row, 1] = speed * math.sin(heading)
            shown.size[row, 0], shown.size[row, 1] = cars.size[car, 0], cars.size[car, 1]
            shown.height[row] = cars.size[car, 2]
            row += 1
    start, stop = replayed.offsets[frame], replayed.offsets[frame + 1]
    _copy_objects(replayed, start, stop, shown, row)
    shown.offsets[frame + 1] = row + stop - start


@kernel
def advance_cars(
    cars: Cars,
    world: World,
    rules: DrivingRules,
    time_us: np.ndarray,
    now: int,
    ego_state: np.ndarray,
    shown: Objects,
) -> np.ndarray:
    """Moves the cars on from a frame, one by one, and appends the next frame to `shown`.

    Returns `cars.paths`, or a roomier array to replace it.
    """
    (roads, replayed, vehicle), (idm, min_path_m, radius_m), frame = world, rules, now + 1
    step_s = time_us[frame] * 1e-6 - time_us[now] * 1e-6  # rounded as it officially is
    ego, ego_speed, paths = ego_box(ego_state, vehicle), math.hypot(ego_state[VX], ego_state[VY]), cars.paths
    boxes = [object_box(replayed, row) for row in range(replayed.offsets[frame], replayed.offsets[frame + 1])]
    footprints = [_footprint(cars, paths, car, idm) for car in range(len(paths))]
    for car in range(len(paths)):
        if math.hypot(footprints[car].on_path.x - ego.x, footprints[car].on_path.y - ego.y) > radius_m:
            cars.phase[car] = _REMOVED

    for car in range(len(paths)):
        if cars.phase[car] == _REMOVED:
            continue
        state, own = cars.state[car], footprints[car]
        paths = _extended(cars, paths, car, roads, frame, min_path_m + state[_TARGET_SPEED] * idm.headway_s)
        path = paths[car, : cars.path_vertices[car]]
        ahead = corridor(piece(path, state[_PROGRESS], math.inf), own.box.half_width, 0.0)
        lead = _stop_line(own, ahead, cars.route[car], roads, frame)
        lead = _nearer_box(lead, own, ahead, ego, ego_speed)
        for box in boxes:
            if gap(ahead.bounds, box_bounds(box)) <= 0:
                lead = _nearer_box(lead, own, ahead, box, 0.0)
        for other in range(len(paths)):
            is_present = other != car and cars.phase[other] != _REMOVED
            if is_present and gap(ahead.bounds, footprints[other].bounds) <= 0:
                lead = _nearer_car(lead, own, ahead, footprints[other], cars.state[other, _SPEED])
        if roads.speed_limit_mps[cars.route[car, 0]] > 0:
            state[_TARGET_SPEED] = roads.speed_limit_mps[cars.route[car, 0]]
        _follow(lead, path, state, cars.size[car, 0], idm, step_s)
        cars.phase[car] = _DRIVING
        footprints[car] = _footprint(cars, paths, car, idm)
    _show_cars(with_paths(cars, paths), replayed, frame, shown)
    return paths


@kernel
def _extended(
    cars: Cars, paths: np.ndarray, car: int, roads: Roads, frame: int, wanted_m: float
) -> np.ndarray:
    """Adds lanes to a car's path while it is short and the lights allow. Returns the paths."""
    state, route = cars.state[car], cars.route[car]
    for _ in range(_MAX_EXTENSIONS):
        path = paths[car, : cars.path_vertices[car]]
        lane = _next_lane(roads, route[0], frame) if path[-1, ARC] - state[_PROGRESS] < wanted_m else -1
        if lane < 0:
            break
        path = thinned(joined(piece(path, state[_PROGRESS], math.inf), lane_path(roads.centerlines, lane)))
        if len(path) > paths.shape[1]:
            cramped, paths = paths, np.empty((len(paths), 2 * len(path), 4))
            for other in range(len(paths)):
                copy_rows(cramped[other], paths[other])
        copy_rows(path, paths[car])
        cars.path_vertices[car], state[_PROGRESS] = len(path), 0.0
        for slot in range(_ROUTE_MEMORY - 1, -1, -1):
            route[slot] = route[slot - 1] if slot else lane
    return paths


@leaf
def _follow(
    lead: Lead, path: np.ndarray, state: np.ndarray, length_m: float, idm: IDMParameters, step_s: float
) -> None:
    """With nothing to follow, a car halts at the end of its path; that is how it waits for a green light."""
    gap_m = lead.gap_m if lead.gap_m < math.inf else path[-1, ARC] - state[_PROGRESS] - length_m / 2
    speed = state[_SPEED]
    state[_PROGRESS] += speed * step_s
    change = acceleration(idm, speed, state[_TARGET_SPEED], gap_m, lead.speed)
    state[_SPEED] = max(speed + step_s * change, 0.0)


@leaf
def _listed(lanes: Ragged, frame: int, lane: int) -> bool:
    found = False
    for slot in range(lanes.offsets[frame], lanes.offsets[frame + 1]):
        found |= lanes.values[slot] == lane
    return found


@kernel
def _next_lane(roads: Roads, lane: int, frame: int) -> int:
    """The straightest successor that the lights allow, or -1."""
    best, least = -1, math.inf
    for slot in range(roads.successors.offsets[lane], roads.successors.offsets[lane + 1]):
        option = roads.successors.values[slot]
        is_green, is_red = _listed(roads.green_lanes, frame, option), _listed(roads.red_lanes, frame, option)
        if is_green if roads.has_lights[option] else not is_red:
            bend = initial_bend(lane_path(roads.centerlines, option))
            if bend < least:
                best, least = option, bend
    return best


@kernel
def _footprint(cars: Cars, paths: np.ndarray, car: int, idm: IDMParameters) -> _Footprint:
    path, state = paths[car, : cars.path_vertices[car]], cars.state[car]
    length_m, width_m, progress = cars.size[car, 0], cars.size[car, 1], state[_PROGRESS]
    x, y, heading = pose_at(path, progress)
    box = on_path = box_at(x, y, heading, length_m, width_m)
    if cars.phase[car] == _DRIVING:
        front_m = progress + length_m / 2 + state[_SPEED] * idm.headway_s
        headway = corridor(piece(path, progress - length_m / 2, front_m), width_m / 2, 0.0)
    else:
        box = box_at(state[X], state[Y], state[HEADING], length_m, width_m)
        headway = outline_of(np.empty((0, 2)))
    return _Footprint(box, headway, merged(box_bounds(box), headway.bounds), on_path)


@kernel
def _stop_line(own: _Footprint, ahead: Outline, route: np.ndarray, roads: Roads, frame: int) -> Lead:
    """The nearest line across a car's corridor that belongs to a red light on its route."""
    lead = no_lead()
    for lane in route:
        if _listed(roads.red_lanes, frame, lane):
            for slot in range(roads.stop_lines.offsets[lane], roads.stop_lines.offsets[lane + 1]):
                line = polygon_outline(roads.areas, roads.stop_lines.values[slot])
                if touches(ahead, line):
                    lead = nearer(lead, _gap_to_outline(own, line, math.inf), line.bounds, 0.0)
    return lead


@leaf
def _gap_to_box(own: _Footprint, box: Box) -> float:
    return distance_to_box(own.headway, box, box_distance(own.box, box))


@leaf
def _gap_to_outline(own: _Footprint, outline: Outline, limit_m: float) -> float:
    return distance_to_box(outline, own.box, distance(own.headway, outline, limit_m))


@leaf
def _nearer_box(lead: Lead, own: _Footprint, ahead: Outline, box: Box, speed: float) -> Lead:
    bounds = box_bounds(box)
    if gap(own.bounds, bounds) > lead.gap_m or not touches_box(ahead, box):
        return lead
    return nearer(lead, _gap_to_box(own, box), bounds, speed_along(own.on_path, box, speed))


@leaf
def _nearer_car(lead: Lead, own: _Footprint, ahead: Outline, other: _Footprint, speed: float) -> Lead:
    if gap(own.bounds, other.bounds) > lead.gap_m:
        return lead
    if not (touches_box(ahead, other.box) or touches(ahead, other.headway)):
        return lead
    gap_m = _gap_to_outline(own, other.headway, _gap_to_box(own, other.box))
    return nearer(lead, gap_m, other.bounds, speed_along(own.on_path, other.on_path, speed))
