"""The simulator: episodes, the planner protocol, the loop, the ego's controller and reactive traffic."""

from planner.simulation.controller import LQR, Controller
from planner.simulation.episode import Episode
from planner.simulation.loop import Simulation
from planner.simulation.observation import Observation
from planner.simulation.plan import Plan, PlanError
from planner.simulation.planner import BatchPlanner, Planner, PlannerFactory
from planner.simulation.traffic import Traffic

__all__ = [
    "LQR",
    "BatchPlanner",
    "Controller",
    "Episode",
    "Observation",
    "Plan",
    "PlanError",
    "Planner",
    "PlannerFactory",
    "Simulation",
    "Traffic",
]
