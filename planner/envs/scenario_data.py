"""A scenario made ready for kernels, and the lists that hold many of them."""

from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numba.typed import List

from planner.envs.expert import expert_along
from planner.envs.metrics import MetricData, lane_limits
from planner.envs.reference_line import reference_line
from planner.scene.frames import moved_ahead
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import Ragged
from planner.scene.scene import EGO_COLUMNS, STATE_COLUMNS, Objects, Vehicle
from planner.scoring.comfort import comfort_filters
from planner.scoring.corners import LaneGraph
from planner.scoring.lanes import AreaShapes
from planner.scoring.progress import Course
from planner.simulation import Episode, Traffic
from planner.simulation.cars import Cars, DrivingRules, World
from planner.simulation.traffic import ReactiveTraffic
from planner.support.errors import InputError
from planner.support.kernels import kernel

T = TypeVar("T")

_LIMITS: WeakKeyDictionary[LaneMap, np.ndarray] = WeakKeyDictionary()


class ScenarioData(NamedTuple):
    """The ego's surroundings. Frames are those of the episode's scene."""

    start: int
    tracks: int
    time_us: np.ndarray
    objects: Objects
    red_lanes: Ragged
    line: np.ndarray  # the reference line
    expert: np.ndarray  # see `expert_along`
    first_state: np.ndarray
    vehicle: Vehicle


class TrafficState(NamedTuple):
    """The cars of reactive mode."""

    cars: Cars
    world: World
    rules: DrivingRules


class PreparedScenario(NamedTuple):
    data: ScenarioData
    metric_data: MetricData
    traffic: TrafficState | None  # at the start

    @classmethod
    def of(cls, episode: Episode, traffic: Traffic | None) -> "PreparedScenario":
        """With `traffic`, it can be driven in reactive mode too."""
        scene, lane_map, start = episode.scene, episode.lane_map, episode.start
        if episode.steps < 2:
            raise InputError(
                f"scenario {episode.scenario.token}: too short to drive, with {episode.steps} step."
            )
        state, vehicle = np.zeros(EGO_COLUMNS), Vehicle(*map(float, scene.vehicle))
        state[:STATE_COLUMNS] = scene.ego[start]
        objects = Objects(*(np.require(column, requirements=("C", "W")) for column in scene.objects))
        line, time_us = reference_line(lane_map, scene.route(0), state), np.array(scene.time_us)
        expert_track = expert_along(line, np.array(episode.expert.states))
        data = ScenarioData(
            start,
            len(scene.track_ids),
            time_us,
            objects,
            episode.red_lanes,
            line,
            expert_track,
            state,
            vehicle,
        )

        if lane_map not in _LIMITS:
            _LIMITS[lane_map] = lane_limits(lane_map)
        expert = moved_ahead(episode.expert.states, vehicle.rear_axle_to_center_m)
        course = Course.of(lane_map, expert)
        step_s = float(time_us[-2] - time_us[start]) / (episode.steps - 1) / 1e6
        metric_data = MetricData(
            LaneGraph.of(lane_map),
            AreaShapes.of(lane_map),
            _LIMITS[lane_map],
            course,
            float(course.steps_m(expert).sum()),
            comfort_filters(episode.steps, step_s),
            vehicle,
        )
        cars = ReactiveTraffic(episode, traffic) if traffic else None
        return cls(data, metric_data, TrafficState(cars.cars, cars.world, cars.rules) if cars else None)


# Python's own access to a typed list compiles anew in every process, so these kernels are used instead.
@kernel
def repeated(item: T, count: int) -> list[T]:
    items: Any = List()
    for _ in range(count):
        items.append(item)
    return items


@kernel
def put(items: list[T], index: int, item: T) -> None:
    items[index] = item


@kernel
def item_at(items: list[T], index: int) -> T:
    return items[index]


@kernel
def copied(items: list[T]) -> list[T]:
    return items.copy()


@kernel
def blank(like: list[T], count: int) -> list[T]:
    """A list of the same type, whose items are yet to be assigned."""
    return repeated(like[0], count)
