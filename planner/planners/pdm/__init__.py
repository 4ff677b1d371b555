"""PDM-Closed, in parts that also work on other candidate trajectories and other forecasts."""

from planner.planners.pdm.brake import emergency_brake
from planner.planners.pdm.closed import Decision, PDMClosedPlanner
from planner.planners.pdm.course import Course
from planner.planners.pdm.forecast import Forecast, Forecaster
from planner.planners.pdm.proposals import Proposals, Proposer
from planner.planners.pdm.rollout import roll_out
from planner.planners.pdm.route import repair_route
from planner.planners.pdm.scorer import Scores, score_rollouts

__all__ = [
    "Course",
    "Decision",
    "Forecast",
    "Forecaster",
    "PDMClosedPlanner",
    "Proposals",
    "Proposer",
    "Scores",
    "emergency_brake",
    "repair_route",
    "roll_out",
    "score_rollouts",
]
