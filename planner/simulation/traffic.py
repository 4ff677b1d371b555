"""Reactive traffic: the vehicles of the first iteration follow their lanes by IDM."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from planner.scene.boxes import box_at, boxes_touch, ego_box, object_box
from planner.scene.lane_map import AreaKind, LaneMap
from planner.scene.path import lane_path, nearest_pose, thinned
from planner.scene.scene import VX, VY, ObjectKind
from planner.scoring.lanes import in_intersection
from planner.simulation.cars import Cars, Roads, World, advance_cars, first_frames, new_cars
from planner.simulation.episode import Episode
from planner.simulation.idm import IDMParameters
from planner.support.validation import Positive, check_fields

_NOTABLE_SHIFT_M = 0.5


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """How other vehicles drive in reactive mode. The defaults are the official ones."""

    target_velocity: Positive = 10.0  # where no speed limit is known
    min_gap_to_lead_agent: Positive = 1.0
    headway_time: Positive = 1.5
    accel_max: Positive = 1.0
    decel_max: Positive = 2.0
    minimum_path_length: Positive = 20.0
    radius: Positive = 100.0  # a vehicle further from the ego is removed for good

    def __post_init__(self) -> None:
        check_fields(self, Traffic, "traffic.")


class ReactiveTraffic:
    """Writes the simulated vehicles, frame by frame, into `objects`, after the logged past."""

    def __init__(self, episode: Episode, settings: Traffic) -> None:
        self.episode, self.notes = episode, Counter[str]()
        logged = episode.scene.objects
        self._replays = (logged.kind != ObjectKind.VEHICLE) & (logged.kind != ObjectKind.BICYCLE)
        if episode.added:
            self._replays |= np.isin(episode.scene.track_ids, episode.added)[logged.track]
        self._replayed = logged.where(self._replays)
        self.cars = self._place_cars(settings.target_velocity)
        idm = IDMParameters.of(settings, exponent=4)
        self.rules = (idm, float(settings.minimum_path_length), float(settings.radius))
        self.objects = first_frames(self.cars, self._replayed, logged, episode.start)

    @cached_property
    def world(self) -> World:
        episode, lanes = self.episode, self.episode.lane_map.lanes
        roads = Roads(
            lanes.centerlines,
            lanes.successors,
            lanes.has_lights & episode.scene.waits_for_green,
            lanes.speed_limit_mps,
            lanes.stop_lines,
            episode.lane_map.areas.polygons,
            episode.red_lanes,
            episode.green_lanes,
        )
        return roads, self._replayed, episode.scene.vehicle

    def __getstate__(self) -> dict[str, object]:
        """Copies of the map's arrays would be writable, and the kernels would compile again for them."""
        return {name: value for name, value in vars(self).items() if name != "world"}

    def advance(self, frame: int, ego: np.ndarray) -> None:
        """Makes the frame after `frame`. The cars react to the ego as it was, in the state `ego`."""
        time_us = self.episode.scene.time_us
        paths = advance_cars(self.cars, self.world, self.rules, time_us, frame, ego, self.objects)
        if paths is not self.cars.paths:
            self.cars = self.cars._replace(paths=paths)

    def _place_cars(self, target_speed: float) -> Cars:
        scene, start, lane_map = self.episode.scene, self.episode.start, self.episode.lane_map
        logged, ego, lines = scene.objects, scene.ego[start], lane_map.lanes.centerlines
        replayed = range(*self._replayed.offsets[start : start + 2])
        taken = [ego_box(ego, scene.vehicle), *(object_box(self._replayed, row) for row in replayed)]
        rows, lanes, paths, states = [], [], [], []
        for row in range(*logged.offsets[start : start + 2]):
            if self._replays[row]:
                continue
            if logged.kind[row] == ObjectKind.BICYCLE:
                self.notes["bicycles removed at the start"] += 1
                continue
            x, y = logged.position[row]
            options = {lane: lane_path(lines, lane) for lane in _lanes_under(lane_map, x, y)}
            if not options:
                self.notes["cars removed at the start, as they are on no lane"] += 1
                continue
            poses = {lane: nearest_pose(path, x, y) for lane, path in options.items()}
            # The official comparison of headings is not wrapped.
            _, lane = min((abs(pose[2] - logged.heading[row]), lane) for lane, pose in poses.items())
            box = box_at(*poses[lane][:3], *logged.size[row])
            if any(boxes_touch(box, other) for other in taken):
                self.notes["cars removed at the start, as they overlap something once on their lane"] += 1
                continue
            if math.hypot(box.x - x, box.y - y) > _NOTABLE_SHIFT_M:
                self.notes[f"cars moved over {_NOTABLE_SHIFT_M} m at the start, onto their lane"] += 1
            speed, limit = math.hypot(*logged.velocity[row]), lane_map.lanes.speed_limit_mps[lane]
            speed = speed if math.isfinite(speed) else math.hypot(ego[VX], ego[VY])
            target_speed = limit if limit > 0 else target_speed  # officially, the previous car's
            taken.append(box)
            rows.append(row)
            lanes.append(lane)
            paths.append(thinned(options[lane]))
            states.append((*poses[lane], speed, target_speed))
        size = np.column_stack([logged.size[rows], logged.height[rows]])
        return new_cars(logged.track[rows], size, lanes, paths, np.reshape(states, (-1, 6)))


def _lanes_under(lane_map: LaneMap, x: float, y: float) -> list[int]:
    """The lanes at a point or else, within an intersection, the connectors."""
    found = lane_map.lanes_at(x, y)
    lanes = [lane for lane in found if not lane_map.lanes.is_connector[lane]]
    if lanes or not found:
        return lanes
    has_junctions = (lane_map.areas.kind == AreaKind.INTERSECTION).any()
    return found if not has_junctions or in_intersection(lane_map, np.array([[x, y]]))[0] else []
