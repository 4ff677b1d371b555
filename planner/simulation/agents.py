"""The agents of an episode that planners drive: the ego, and on request every vehicle that moves."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from planner.datasets.matching import driven_route
from planner.datasets.tracked_ego import ego_states, vehicle_of
from planner.scene.boxes import Box, box_at, slid
from planner.scene.ragged import owners
from planner.scene.scene import HEADING, ObjectKind, Routes, Vehicle, X, Y
from planner.simulation.episode import Episode
from planner.support.kernels import leaf

Controlled = Literal["ego", "vehicles"]

EGO = 0  # among the agents
EGO_TRACK = -1

AGENT = np.dtype(
    [
        *((name, float) for name in (*Vehicle._fields, "height_m")),
        ("track", np.int32),
        ("valid", bool),  # it is in the world
        ("controlled", bool),  # by plans; or else it follows its log, unless it is a car of IDM's
        ("has_faced_goal", bool),
        ("entered_at", np.int32),  # a frame, or -1
        ("first", np.int32),  # the frames in which the log has it
        ("stop", np.int32),
        ("goal", float, 3),
        ("logged_m", float),  # how much further it gets before the log loses it
    ],
    align=True,
)

_LEAST_TRAVEL_M = 2.0  # the boxes of a parked car wander less


@leaf
def box_of(agent: Any, state: np.ndarray) -> Box:
    at_axle = box_at(state[X], state[Y], state[HEADING], agent.length_m, agent.width_m)
    return slid(at_axle, agent.rear_axle_to_center_m)


class Agent(NamedTuple):
    """What the log says of one. It is never written to."""

    track: int
    vehicle: Vehicle
    routes: Routes  # a single one
    logged: np.ndarray  # [frames, 7] ego states, which go on at an even velocity beyond `frames`
    frames: range  # of the episode's scene, from the first box after the start to the last
    height_m: float = np.nan

    def as_ego_of(self, episode: Episode, start: int) -> Episode:
        """For a planner that reads its vehicle's log, and starts at a frame."""
        scene = replace(episode.scene, ego=self.logged, routes=self.routes, vehicle=self.vehicle)
        return replace(
            episode,
            scenario=replace(episode.scenario, frames=range(start, len(scene))),
            scene=scene,
            start=start,
            log_step_s=scene.step_s,
            log_time_us=scene.time_us[start:],
            log_ego=self.logged[start:],
            dataset=None,
        )


def agents_of(episode: Episode, controlled: Controlled, notes: Counter[str]) -> list[Agent]:
    agents = [ego_of(episode)]
    for agent in moving_vehicles(episode) if controlled == "vehicles" else ():
        if len(agent.routes.block_ids.values):
            agents.append(agent)
        else:
            notes["vehicles that replay their log, as they keep off the lanes"] += 1
    return agents


def ego_of(episode: Episode) -> Agent:
    scene = episode.scene
    return Agent(EGO_TRACK, scene.vehicle, scene.routes, scene.ego, range(episode.start, len(scene)))


def moving_vehicles(episode: Episode) -> Iterator[Agent]:
    """Each has the route that it took after the start, which is empty if it kept off the lanes."""
    scene, boxes = episode.scene, episode.scene.objects
    frame, time_s = owners(boxes.offsets), (scene.time_us - scene.time_us[0]) / 1e6
    is_whole = (
        np.isfinite(boxes.position).all(axis=1) & np.isfinite(boxes.heading) & (boxes.size > 0).all(axis=1)
    )
    is_added = np.isin(scene.track_ids, episode.added)[boxes.track]
    vehicles = np.flatnonzero((boxes.kind == ObjectKind.VEHICLE) & is_whole & ~is_added)
    for track in np.unique(boxes.track[vehicles]).tolist():
        rows = vehicles[boxes.track[vehicles] == track]
        later = rows[frame[rows] >= episode.start]
        if (
            not len(later)
            or np.hypot(*(boxes.position[later[-1]] - boxes.position[later[0]])) < _LEAST_TRAVEL_M
        ):
            continue
        position, seen_s = boxes.position[rows], time_s[frame[rows]]
        velocity = np.where(
            np.isnan(boxes.velocity[rows]), np.gradient(position, seen_s, axis=0), boxes.velocity[rows]
        )
        columns = *position.T, np.unwrap(boxes.heading[rows]), *velocity.T
        motion = np.column_stack([np.interp(time_s, seen_s, column) for column in columns])
        motion[:, :2] += motion[:, 3:] * (time_s - time_s.clip(seen_s[0], seen_s[-1]))[:, None]
        frames = range(frame[later[0]], frame[later[-1]] + 1)
        route = driven_route(episode.lane_map, motion[frames, :3])
        vehicle = vehicle_of(*np.median(boxes.size[rows], axis=0).tolist())
        yield Agent(
            track,
            vehicle,
            route._replace(of_frame=scene.routes.of_frame),
            ego_states(motion, vehicle.rear_axle_to_center_m),
            frames,
            boxes.height[later[0]],
        )
