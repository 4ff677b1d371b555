"""The official reactive traffic: cars that follow their lanes by IDM, moved one after another."""

import math
from typing import Any, NamedTuple

import numpy as np

from planner.scene.boxes import Box, box_at, box_distance, boxes_touch, in_frame_of, object_box, slid
from planner.scene.corridor import NOWHERE, Room, box_bounds, gap, polygon_outline, room_for, stretch
from planner.scene.path import ARC, pose_at
from planner.scene.scene import HEADING, VX, VY, Objects, X, Y
from planner.scoring.corners import linked
from planner.simulation.agents import EGO, box_of
from planner.simulation.idm import IDMParameters, Lead, acceleration, no_lead
from planner.simulation.lane_routes import (
    Roads,
    extend_route,
    is_red_at,
    legs_from,
    route_end,
    start_route,
    write_path,
)
from planner.simulation.leads import (
    Obstacle,
    Rooms,
    hull_of,
    nearer_line,
    nearer_obstacle,
    plain_obstacle,
)
from planner.support.kernels import any_bool, any_int, inner, kernel

CAR = np.dtype(
    [
        ("progress_m", float),  # on its path
        ("cut_m", float),  # where the path was last cut
        ("target_speed", float),
        ("headway_m", float, 2),  # the stretch of its path that others keep clear of
        ("hull", float, len(Box._fields)),  # around that stretch and its box
        ("rows", np.int64, 2),  # of its path, during a step
        ("first_lane", np.int64),
        ("first_state", float, VX + 1),  # of the centre
        ("first_pose", float, 3),  # of its box, as the other cars see that before it moves
    ]
)
_MAX_EXTENSIONS = 100  # in one step, should a loop of lanes have no length
_LIGHT_MEMORY = 5  # lanes of its route whose lights a car heeds
_FORESIGHT_S = 3.0  # of a cautious driver

Cars = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # a world's agents, states, cars and routes


class DrivingRules(NamedTuple):
    idm: IDMParameters
    min_path_m: float
    radius_m: float
    is_cautious: bool

    @classmethod
    def of(cls, traffic: Any, is_cautious: bool) -> "DrivingRules":
        idm = IDMParameters.of(traffic, exponent=4)
        return cls(idm, float(traffic.minimum_path_length), float(traffic.radius), is_cautious)


@inner
def start_cars(world: Cars, placed: np.ndarray, roads: Roads, frame: int) -> None:
    _, states, cars, routes = world
    for index, car in enumerate(placed):
        cars[index] = car
        start_route(routes[index], roads, car.first_lane)
        state = states[1 + index, frame % states.shape[1]]
        for column in range(len(state)):
            state[column] = car.first_state[column] if column <= VX else 0.0


@kernel
def drive_cars(
    world: Cars,
    roads: Roads,
    rules: DrivingRules,
    replayed: Objects,
    replayed_at: int,
    time_us: np.ndarray,
    now: int,
    have_moved: bool,
) -> None:
    """Writes the cars' states at the frame after `now`. They react to the ego as it is at `now`."""
    (agents, states, cars, routes), frame = world, now + 1
    then = frame % states.shape[1]
    step_s = time_us[frame] * 1e-6 - time_us[now] * 1e-6  # rounded as it officially is
    paths, longest = _lay_paths(world, roads, rules, now)
    if not longest:
        return
    rooms = Rooms(room_for(longest), room_for(longest), room_for(longest))

    obstacles = _obstacles(world, replayed, replayed_at, now, have_moved)
    ego, candidates, gaps_m = obstacles[EGO], np.empty(len(obstacles), np.int64), np.empty(len(obstacles))
    for index in range(1, len(agents)):
        if not agents[index].valid:
            continue
        agent, car, route, state = agents[index], cars[index - 1], routes[index - 1], states[index, then]
        own, path = obstacles[index], paths[car.rows[0] : car.rows[1]]
        lead, from_m = no_lead(), _on_path(car, route, roads, car.progress_m)
        for leg in route[:_LIGHT_MEMORY]:
            if leg.lane >= 0 and is_red_at(roads, any_int(leg.lane), frame):
                for area in linked(roads.stop_lines, leg.lane):
                    line = polygon_outline(roads.areas, area)
                    lead = nearer_line(lead, own, path, from_m, line, paths, rooms)

        if rules.is_cautious:
            obstacles[EGO] = _foreseen(ego, own.box)
        reach, count = hull_of(own.box, path), 0
        bounds = box_bounds(reach)
        for other, obstacle in enumerate(obstacles):
            if gap(bounds, obstacle.bounds) <= 0 and other != index and boxes_touch(reach, obstacle.hull):
                candidates[count], gaps_m[count] = other, box_distance(own.hull, obstacle.hull)
                count += 1
        for _ in range(count):  # the nearest first, as those further than the lead need no test
            nearest = gaps_m[:count].argmin()
            if gaps_m[nearest] > lead.gap_m:
                break
            lead = nearer_obstacle(lead, own, path, from_m, obstacles[candidates[nearest]], paths, rooms)
            gaps_m[nearest] = math.inf

        if roads.speed_limit_mps[route[0].lane] > 0:
            car.target_speed = roads.speed_limit_mps[route[0].lane]
        _follow(lead, agent, car, path, own.speed, rules.idm, step_s, state)
        _keep_headway(agent, car, route, roads, state, rules.idm, path, rooms.own)
        obstacles[index] = _obstacle(agent, car, state, any_bool(True))


@inner
def _foreseen(ego: Obstacle, own: Box) -> Obstacle:
    """The strip that the ego is about to sweep, unless the ego is behind the car."""
    box = ego.box
    if in_frame_of(own, box.x, box.y)[0] < 0:
        return ego
    half_m = ego.speed * _FORESIGHT_S / 2
    strip = slid(Box(box.x, box.y, box.cos, box.sin, box.half_length + half_m, box.half_width), half_m)
    return plain_obstacle(strip, box, ego.speed)


@kernel
def _obstacles(
    world: Cars, replayed: Objects, replayed_at: int, now: int, have_moved: bool
) -> list[Obstacle]:
    """The agents as they are now, and then the replayed objects of a frame."""
    (agents, states, cars, _), at = world, now % world[1].shape[1]
    first, stop = replayed.offsets[replayed_at], replayed.offsets[replayed_at + 1]
    ego, speed = box_of(agents[EGO], states[EGO, at]), math.hypot(states[EGO, at, VX], states[EGO, at, VY])
    obstacles = [plain_obstacle(ego, ego, speed)] * (len(agents) + stop - first)
    for index in range(1, len(agents)):
        obstacles[index] = _obstacle(agents[index], cars[index - 1], states[index, at], have_moved)
    for row in range(first, stop):
        box = object_box(replayed, row)
        obstacles[len(agents) + row - first] = plain_obstacle(box, box, 0.0)
    return obstacles


@kernel
def _lay_paths(world: Cars, roads: Roads, rules: DrivingRules, now: int) -> tuple[np.ndarray, int]:
    """Removes the cars that are far away, and extends the others' routes. Returns all paths, and the most vertices."""
    (agents, states, cars, routes), at = world, now % world[1].shape[1]
    ego, needed_from_m, total = box_of(agents[EGO], states[EGO, at]), np.empty(len(agents)), 0
    for index in range(1, len(agents)):
        agent, car, route, state = agents[index], cars[index - 1], routes[index - 1], states[index, at]
        agent.valid = agent.valid and not math.hypot(state[X] - ego.x, state[Y] - ego.y) > rules.radius_m
        if not agent.valid:
            continue
        needed_from_m[index] = min(car.headway_m[0], route_end(route, roads)[0])
        wanted_m = rules.min_path_m + car.target_speed * rules.idm.headway_s
        for _ in range(_MAX_EXTENSIONS):
            is_short = route_end(route, roads)[1] - car.progress_m < wanted_m
            if not (is_short and len(linked(roads.successors, route[0].lane))):
                break
            cut_m = _on_path(car, route, roads, car.progress_m)
            if not extend_route(route, roads, now + 1, cut_m, needed_from_m[index]):
                break
            car.cut_m = car.progress_m = cut_m
        total += legs_from(route, roads, needed_from_m[index])[1]

    paths, row, longest = np.empty((total, 4)), 0, 0
    for index in range(1, len(agents)):
        if agents[index].valid:
            vertices = write_path(routes[index - 1], roads, needed_from_m[index], paths[row:])
            cars[index - 1].rows[0], cars[index - 1].rows[1] = row, row + vertices
            row, longest = row + vertices, max(longest, vertices)
    return paths, longest


@inner
def _on_path(car: Any, route: np.ndarray, roads: Roads, arc_m: float) -> float:
    """Where a stretch starts that should start at an arc length. Past the path's end, it is the last edge."""
    last_edge_m, end_m = route_end(route, roads)
    return max(arc_m if arc_m < end_m else last_edge_m, car.cut_m)


@inner
def _keep_headway(
    agent: Any,
    car: Any,
    route: np.ndarray,
    roads: Roads,
    state: np.ndarray,
    idm: IDMParameters,
    path: np.ndarray,
    room: Room,
) -> None:
    back_m = _on_path(car, route, roads, car.progress_m - agent.length_m / 2)
    front_m = min(car.progress_m + agent.length_m / 2 + state[VX] * idm.headway_s, path[-1, ARC])
    car.headway_m[0], car.headway_m[1] = back_m, front_m
    for index, value in enumerate(hull_of(box_of(agent, state), stretch(room, path, back_m, front_m))):
        car.hull[index] = value


@inner
def _obstacle(agent: Any, car: Any, state: np.ndarray, has_moved: bool) -> Obstacle:
    box, values = box_of(agent, state), car.hull
    hull = Box(values[0], values[1], values[2], values[3], values[4], values[5])
    if not agent.valid:
        return Obstacle(box, box, 0.0, hull, NOWHERE, (0, 0), (0.0, 0.0))
    if has_moved:
        rows, headway_m = (car.rows[0], car.rows[1]), (car.headway_m[0], car.headway_m[1])
        return Obstacle(box, box, state[VX], hull, box_bounds(hull), rows, headway_m)
    pose = car.first_pose
    return plain_obstacle(
        box_at(pose[X], pose[Y], pose[HEADING], agent.length_m, agent.width_m), box, state[VX]
    )


@inner
def _follow(
    lead: Lead,
    agent: Any,
    car: Any,
    path: np.ndarray,
    speed: float,
    idm: IDMParameters,
    step_s: float,
    state: np.ndarray,
) -> None:
    """With nothing to follow, a car halts at the end of its path; that is how it waits for a green light."""
    gap_m = lead.gap_m if lead.gap_m < math.inf else path[-1, ARC] - car.progress_m - agent.length_m / 2
    change = acceleration(idm, speed, car.target_speed, gap_m, lead.speed)
    car.progress_m += speed * step_s
    state[X], state[Y], state[HEADING] = pose_at(path, car.progress_m)
    state[VX], state[VY] = max(speed + step_s * change, 0.0), 0.0
