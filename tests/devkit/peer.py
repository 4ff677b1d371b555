"""nuplan-devkit's own maps, scenarios and loop, to compare with. Import it only in tests marked `devkit`."""

import numpy as np
from nuplan.common.actor_state.vehicle_parameters import get_pacifica_parameters
from nuplan.planning.scenario_builder.nuplan_db.nuplan_scenario import NuPlanScenario
from nuplan.planning.scenario_builder.nuplan_db.nuplan_scenario_utils import ScenarioExtractionInfo
from nuplan.planning.simulation.controller.motion_model.kinematic_bicycle import KinematicBicycleModel
from nuplan.planning.simulation.controller.tracker import lqr
from nuplan.planning.simulation.controller.tracker.lqr import LQRTracker
from nuplan.planning.simulation.controller.two_stage_controller import TwoStageController
from nuplan.planning.simulation.observation.idm_agents import IDMAgents
from nuplan.planning.simulation.observation.tracks_observation import TracksObservation
from nuplan.planning.simulation.runner.simulations_runner import SimulationRunner
from nuplan.planning.simulation.simulation import Simulation
from nuplan.planning.simulation.simulation_setup import SimulationSetup
from nuplan.planning.simulation.simulation_time_controller.step_simulation_time_controller import (
    StepSimulationTimeController,
)

lqr.float = lambda value: float(np.ravel(value)[0])  # NumPy 2.4 no longer takes an array for a number


def scenario_of(episode, maps):
    ours = episode.scenario
    anchor_us = int(episode.dataset.frames(ours.log).time_us[ours.anchor])
    where = str(ours.log.path.parent), str(ours.log.path), ours.token, anchor_us, ours.type
    window = ScenarioExtractionInfo(ours.type, 15.0, -3.0, 0.5)
    return NuPlanScenario(
        *where, str(maps), "nuplan-maps-v1.0", episode.lane_map.name, window, get_pacifica_parameters()
    )


def drive(planner, scenario, mode):
    """The rear axle's poses."""
    tracker = LQRTracker([10.0], [1.0], [1.0, 10.0, 0.0], [1.0], 0.1, 10, 1e-4, 1e-2, 0.5, 0.2)
    controller = TwoStageController(scenario, tracker, KinematicBicycleModel(get_pacifica_parameters()))
    replayed = ["PEDESTRIAN", "BARRIER", "CZONE_SIGN", "TRAFFIC_CONE", "GENERIC_OBJECT"]
    others = (
        IDMAgents(10, 1.0, 1.5, 1.0, 2.0, replayed, scenario)
        if mode == "reactive"
        else TracksObservation(scenario)
    )
    simulation = Simulation(
        SimulationSetup(StepSimulationTimeController(scenario), others, controller, scenario)
    )
    SimulationRunner(simulation, planner).run()
    return [list(sample.ego_state.rear_axle) for sample in simulation.history.data]
