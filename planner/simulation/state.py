"""All that changes as worlds are simulated, in plain arrays. To copy them is to branch the simulation."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from planner.scene.scene import EGO_COLUMNS, Objects
from planner.simulation.agents import AGENT
from planner.simulation.cars import CAR
from planner.simulation.lane_routes import LEG, ROUTE_LEGS
from planner.simulation.scenario_data import LOGGED, ScenarioData
from planner.support.kernels import inlined

Arrays = TypeVar("Arrays")


class Size(NamedTuple):
    """The room that a world needs for a scenario."""

    frames: int = 0
    agents: int = 0
    cars: int = 0
    objects: int = 0  # in a frame
    tracks: int = 0

    @classmethod
    def of(cls, data: ScenarioData, tracks: int = 0) -> "Size":
        return cls(len(data.time_us), len(data.agents), len(data.cars), data.most_objects, tracks)

    @classmethod
    def around(cls, sizes: Iterable["Size"]) -> "Size":
        return cls(*map(max, zip(*sizes, strict=True)))


class State(NamedTuple):
    """Each array has a row for each world."""

    frame: np.ndarray  # the present
    lag: np.ndarray  # the frames for which the replayed objects have waited for the ego
    agents: np.ndarray  # AGENT [worlds, agents], with the masks `valid` and `controlled`
    states: np.ndarray  # [worlds, agents, history, EGO_COLUMNS]; a frame's is at `frame % history`
    cars: np.ndarray  # CAR [worlds, cars]
    routes: np.ndarray  # LEG [worlds, cars, ROUTE_LEGS]
    objects: Objects  # what the agents see, for as many frames as `states` has; unused where all is logged

    @classmethod
    def empty(cls, worlds: int, size: Size, history: int) -> "State":
        rows = worlds, min(2 * history, size.frames) * size.objects
        return cls(
            np.zeros(worlds, np.int64),
            np.zeros(worlds, np.int64),
            np.zeros((worlds, size.agents), AGENT),
            np.zeros((worlds, size.agents, history, EGO_COLUMNS)),
            np.zeros((worlds, size.cars), CAR),
            np.zeros((worlds, size.cars, ROUTE_LEGS), LEG),
            Objects(
                np.zeros((worlds, size.frames + 1), np.int64),
                np.zeros(rows, np.int32),
                np.zeros(rows, np.int8),
                np.zeros((*rows, 2)),
                np.zeros(rows),
                np.zeros((*rows, 2)),
                np.zeros((*rows, 2)),
                np.zeros(rows),
            ),
        )


@inlined
def objects_in(data: ScenarioData, state: State, world: int) -> Objects:
    """The boxes of a world's latest frames. Where plans drive the traffic, the ego's are among them."""
    offsets, track, kind, position, heading, velocity, size, height = state.objects
    own = Objects(
        offsets[world],
        track[world],
        kind[world],
        position[world],
        heading[world],
        velocity[world],
        size[world],
        height[world],
    )
    return data.replayed if data.traffic == LOGGED else own


def moved_into(old: Any, roomier: Arrays) -> Arrays:
    """Copies an array, or a tuple of them, to the start of a roomier one."""
    if isinstance(roomier, tuple):
        for part, target in zip(old, roomier, strict=True):
            moved_into(part, target)
    elif isinstance(roomier, np.ndarray):
        roomier[tuple(map(slice, old.shape))] = old
    return roomier
