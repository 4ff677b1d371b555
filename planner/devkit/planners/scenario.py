"""A scenario's log behind nuplan-devkit's scenario interface, for planners that set `requires_scenario`."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from nuplan.common.actor_state.ego_state import EgoState
from nuplan.common.actor_state.state_representation import StateSE2, TimePoint
from nuplan.common.actor_state.tracked_objects import TrackedObjects
from nuplan.common.actor_state.vehicle_parameters import VehicleParameters
from nuplan.common.maps.maps_datatypes import TrafficLightStatusData, TrafficLightStatuses
from nuplan.planning.scenario_builder.abstract_scenario import AbstractScenario
from nuplan.planning.scenario_builder.scenario_utils import sample_indices_with_time_horizon
from nuplan.planning.simulation.observation.observation_type import DetectionsTracks

from planner.devkit.planners import states
from planner.devkit.planners.map_api import MapApi
from planner.scene.scene import Scene
from planner.simulation.episode import Episode
from planner.support.errors import InputError


class LoggedScenario(AbstractScenario):
    """The log is read when it is first asked for, and its objects only if they are."""

    def __init__(self, episode: Episode, map_api: MapApi) -> None:
        if episode.dataset is None:
            raise InputError(
                "a planner that is given the scenario reads the ego's log, so it drives only the ego."
            )
        if episode.added or episode.is_ego_moved:
            raise InputError(
                "a planner that is given the scenario reads the log, so it would miss your edits."
            )
        self._episode, self._map_api, self._frames = episode, map_api, episode.scenario.frames

    def _read(self, frames: np.ndarray | None) -> Scene:
        scenario, dataset = self._episode.scenario, self._episode.dataset
        assert dataset is not None
        return dataset.read(scenario.log, scenario.ego, frames)

    @cached_property
    def _drive(self) -> Scene:
        return self._read(np.array(self._frames[:1]))

    @cached_property
    def _log(self) -> Scene:
        return self._read(None)

    @property
    def token(self) -> str:
        return self._episode.scenario.token

    scenario_name = token

    @property
    def log_name(self) -> str:
        return self._episode.scenario.log.name

    @property
    def scenario_type(self) -> str:
        return self._episode.scenario.type

    @cached_property
    def ego_vehicle_parameters(self) -> VehicleParameters:
        return states.vehicle_parameters(self._episode.scene.vehicle)

    @property
    def map_api(self) -> MapApi:
        return self._map_api

    @property
    def database_interval(self) -> float:
        return self._episode.scene.step_s

    def get_number_of_iterations(self) -> int:
        return len(self._frames)

    def get_mission_goal(self) -> StateSE2 | None:
        return states.mission_goal(self._episode.scene.goal(0))

    def get_route_roadblock_ids(self) -> list[str]:
        return states.route_ids(self._episode.scene.route(0))

    def get_expert_goal_state(self) -> StateSE2:
        return self.get_ego_state_at_iteration(-1).rear_axle

    def get_time_point(self, iteration: int) -> TimePoint:
        return self._time(self._frames[iteration])

    def get_ego_state_at_iteration(self, iteration: int) -> EgoState:
        return self._ego(self._frames[iteration])

    def get_tracked_objects_at_iteration(
        self, iteration: int, future_trajectory_sampling: Any = None
    ) -> DetectionsTracks:
        _refuse_forecasts(future_trajectory_sampling)
        return states.detections(self._log, self._frames[iteration])

    def get_tracked_objects_within_time_window_at_iteration(
        self,
        iteration: int,
        past_time_horizon: float,
        future_time_horizon: float,
        filter_track_tokens: Collection[str] | None = None,
        future_trajectory_sampling: Any = None,
    ) -> DetectionsTracks:
        _refuse_forecasts(future_trajectory_sampling)
        from_now_us = self._log.time_us - self._log.time_us[self._frames[iteration]]
        within = (from_now_us >= -past_time_horizon * 1e6) & (from_now_us <= future_time_horizon * 1e6)
        found = [
            box
            for frame in np.flatnonzero(within).tolist()
            for box in states.tracked_objects(self._log, frame)
        ]
        wanted = [
            box for box in found if filter_track_tokens is None or box.track_token in filter_track_tokens
        ]
        wanted.sort(key=lambda box: (box.metadata.timestamp_us, box.track_token))
        return DetectionsTracks(TrackedObjects(wanted))

    def get_traffic_light_status_at_iteration(self, iteration: int) -> Iterator[TrafficLightStatusData]:
        return iter(states.traffic_lights(self._log, self._frames[iteration]))

    def get_past_timestamps(
        self, iteration: int, time_horizon: float, num_samples: int | None = None
    ) -> Iterator[TimePoint]:
        return map(self._time, self._sampled(iteration, time_horizon, num_samples, -1))

    def get_future_timestamps(
        self, iteration: int, time_horizon: float, num_samples: int | None = None
    ) -> Iterator[TimePoint]:
        return map(self._time, self._sampled(iteration, time_horizon, num_samples, 1))

    def get_ego_past_trajectory(
        self, iteration: int, time_horizon: float, num_samples: int | None = None
    ) -> Iterator[EgoState]:
        return map(self._ego, self._sampled(iteration, time_horizon, num_samples, -1))

    def get_ego_future_trajectory(
        self, iteration: int, time_horizon: float, num_samples: int | None = None
    ) -> Iterator[EgoState]:
        return map(self._ego, self._sampled(iteration, time_horizon, num_samples, 1))

    def get_past_tracked_objects(
        self,
        iteration: int,
        time_horizon: float,
        num_samples: int | None = None,
        future_trajectory_sampling: Any = None,
    ) -> Iterator[DetectionsTracks]:
        _refuse_forecasts(future_trajectory_sampling)
        return (
            states.detections(self._log, f) for f in self._sampled(iteration, time_horizon, num_samples, -1)
        )

    def get_future_tracked_objects(
        self,
        iteration: int,
        time_horizon: float,
        num_samples: int | None = None,
        future_trajectory_sampling: Any = None,
    ) -> Iterator[DetectionsTracks]:
        _refuse_forecasts(future_trajectory_sampling)
        return (
            states.detections(self._log, f) for f in self._sampled(iteration, time_horizon, num_samples, 1)
        )

    def get_past_traffic_light_status_history(
        self, iteration: int, time_horizon: float, num_samples: int | None = None
    ) -> Iterator[TrafficLightStatuses]:
        return map(self._lights, self._sampled(iteration, time_horizon, num_samples, -1))

    def get_future_traffic_light_status_history(
        self, iteration: int, time_horizon: float, num_samples: int | None = None
    ) -> Iterator[TrafficLightStatuses]:
        return map(self._lights, self._sampled(iteration, time_horizon, num_samples, 1))

    def _no_sensors(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("the planner asked the scenario for sensor data, and only tracked boxes are served")

    get_sensors_at_iteration = get_past_sensors = get_lidar_to_ego_transform = _no_sensors

    def _sampled(self, iteration: int, horizon_s: float, count: int | None, direction: int) -> list[int]:
        """Frames before or after an iteration's, in the order of time, as far as the log has them."""
        count = count or int(horizon_s / self.database_interval)
        offsets = sample_indices_with_time_horizon(count, horizon_s, self._episode.log_step_s)
        frames = sorted(self._frames[iteration] + direction * offset for offset in offsets)
        return [frame for frame in frames if 0 <= frame < len(self._drive)]

    def _time(self, frame: int) -> TimePoint:
        return TimePoint(int(self._drive.time_us[frame]))

    def _ego(self, frame: int) -> EgoState:
        return states.ego_state(
            self._drive.ego[frame], self._drive.time_us[frame], self.ego_vehicle_parameters
        )

    def _lights(self, frame: int) -> TrafficLightStatuses:
        return TrafficLightStatuses(states.traffic_lights(self._log, frame))


def _refuse_forecasts(sampling: Any) -> None:
    if sampling is not None:
        raise InputError(
            "the planner asked the scenario for boxes with a future_trajectory_sampling, which is not served; "
            "get_future_tracked_objects gives their futures"
        )
