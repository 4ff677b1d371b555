"""Drives an `AbstractPlanner` as nuplan-devkit's simulation does."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from nuplan.common.actor_state.state_representation import TimePoint
from nuplan.planning.simulation.history.simulation_history_buffer import SimulationHistoryBuffer
from nuplan.planning.simulation.observation.observation_type import DetectionsTracks
from nuplan.planning.simulation.planner.abstract_planner import PlannerInitialization, PlannerInput
from nuplan.planning.simulation.simulation_time_controller.simulation_iteration import SimulationIteration
from shapely import constructive
from shapely.algorithms._oriented_envelope import _oriented_envelope_min_area_vectorized
from shapely.geometry.base import BaseGeometry

from planner.devkit.planners import class_behind, states
from planner.devkit.planners.map_api import MapApi
from planner.devkit.planners.scenario import LoggedScenario
from planner.simulation import Episode, Observation, Plan
from planner.simulation.scenario_data import IDM
from planner.support.errors import InputError
from planner.support.fingerprint import reachable

_BUFFER_FRAMES = 22

# Shapely 2.1 starts a minimum rotated rectangle at another corner, and runs round it the other way. planTF and its
# successors read crosswalks from those corners, so their weights need the order of Shapely 2.0.
_OLD_SHAPELY = {
    (constructive, "_oriented_envelope_geos"): _oriented_envelope_min_area_vectorized,
    (BaseGeometry, "minimum_rotated_rectangle"): property(_oriented_envelope_min_area_vectorized),
    (BaseGeometry, "oriented_envelope"): property(_oriented_envelope_min_area_vectorized),
}


@contextmanager
def _as_in_old_shapely() -> Iterator[None]:
    with ExitStack() as undo:
        for (owner, name), old in _OLD_SHAPELY.items():
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, old)
        yield


class DevkitAdapter:
    """One scenario's planner. One that requires the scenario is built only when that is known."""

    def __init__(self, factory: Callable[..., Any], seed: int) -> None:
        self._factory, self._seed, kind = factory, seed, class_behind(factory)
        self._planner: Any = None
        if getattr(kind, "requires_scenario", False):
            inspect.signature(factory).bind(scenario=None)
            self._own_name, self.sees_future = kind.__name__, True
            with suppress(Exception):  # few names depend on what a planner is built with
                self._own_name = str(kind.name(kind.__new__(kind)))
        else:
            self._planner = planner = self._build()
            # A function may have built it with a scenario of its own.
            self._own_name, self.sees_future = str(planner.name()), bool(planner.requires_scenario)

    @cached_property
    def device(self) -> str:
        """Planners pick `cuda` by themselves. Workers for one that has a network each get a GPU, if there are any."""
        if (torch := sys.modules.get("torch")) is None:
            return "cpu"
        # Its code counts too, since some planners build their network only in `initialize`.
        kinds = {
            part if isinstance(part, type) else type(part) for part in reachable(self._factory, self._planner)
        }
        return "auto" if any(issubclass(kind, torch.nn.Module | torch.device) for kind in kinds) else "cpu"

    def _build(self, **scenario: LoggedScenario) -> Any:
        """Every scenario starts from the same random state, so its result depends on no other."""
        random.seed(self._seed)
        np.random.seed(self._seed % 2**32)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            torch.manual_seed(self._seed)
        planner = self._factory(**scenario)
        if (wanted := planner.observation_type()) is not DetectionsTracks:
            raise InputError(
                f"planner={type(planner).__name__}: observes {getattr(wanted, '__name__', wanted)}, "
                "and only tracked boxes (DetectionsTracks) are served, no sensors."
            )
        return planner

    @_as_in_old_shapely()
    def _read_log(self, episode: Episode) -> None:
        scene, map_api = episode.scene, MapApi(episode.lane_map)
        if self._planner is None:
            self._planner = self._build(scenario=LoggedScenario(episode, map_api))
        self._vehicle = states.vehicle_parameters(scene.vehicle)
        route, goal = states.route_ids(scene.route(0)), states.mission_goal(scene.goal(0))
        self._planner.initialize(PlannerInitialization(route, goal, map_api))

    @_as_in_old_shapely()
    def plan(self, observation: Observation) -> Plan:
        history = observation.history
        now = len(history) - 1
        present = (
            states.ego_state(observation.ego, observation.time_us, self._vehicle),
            states.detections(history, now),
        )
        if observation._drive.data.traffic == IDM:
            states.put_in_reactive_order(present[1])
        if observation.step == 0:
            past = range(now)[1 - _BUFFER_FRAMES :]
            self._buffer = SimulationHistoryBuffer.initialize_from_list(
                _BUFFER_FRAMES,
                [
                    *(states.ego_state(history.ego[i], history.time_us[i], self._vehicle) for i in past),
                    present[0],
                ],
                [*(states.detections(history, i) for i in past), present[1]],
                history.step_s,
            )
        else:
            self._buffer.append(*present)
        iteration = SimulationIteration(TimePoint(observation.time_us), observation.step)
        inputs = PlannerInput(iteration, self._buffer, states.traffic_lights(history, now))
        return states.as_plan(self._planner.compute_trajectory(inputs))

    def _finish(self) -> None:
        self._planner.generate_planner_report()  # some planners save their videos in it
