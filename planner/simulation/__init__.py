"""The simulator: episodes, the planner protocol, the loop, the ego's controller and reactive traffic."""

from planner.simulation.controller import LQR, Controller
from planner.simulation.episode import Episode
from planner.simulation.loop import Simulation
from planner.simulation.plan import Plan, PlanError
from planner.simulation.protocol import BatchPlanner, Observation, Planner, PlannerFactory
from planner.simulation.run import TIME_LIMIT_S, Driver, run_episodes
from planner.simulation.traffic import Traffic

__all__ = [
    "LQR",
    "TIME_LIMIT_S",
    "BatchPlanner",
    "Controller",
    "Driver",
    "Episode",
    "Observation",
    "Plan",
    "PlanError",
    "Planner",
    "PlannerFactory",
    "Simulation",
    "Traffic",
    "run_episodes",
]
