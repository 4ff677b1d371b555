"""PDM-Closed, of Dauner et al., "Parting with Misconceptions about Learning-based Vehicle Motion Planning"."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from planner.planners.pdm.brake import emergency_brake
from planner.planners.pdm.course import Course
from planner.planners.pdm.forecast import Forecast, Forecaster
from planner.planners.pdm.proposals import Proposals, Proposer
from planner.planners.pdm.rollout import roll_out
from planner.planners.pdm.scorer import Scores, score_rollouts
from planner.planners.pdm.sketches import draw_forecast, draw_proposals, proposal_names
from planner.scene.scene import HEADING, STATE_COLUMNS, STEP_S
from planner.simulation import Observation, Plan
from planner.simulation.idm import IDMParameters
from planner.support.validation import Finite, Positive, PositiveInt, check_fields, require


class Decision(NamedTuple):
    """Each stage of one call."""

    course: Course
    forecast: Forecast
    proposals: Proposals
    rollouts: np.ndarray
    scores: Scores
    braked: bool
    poses: np.ndarray  # float64 [trajectory_steps + 1, 3]


@dataclass(kw_only=True)
class PDMClosedPlanner:
    """Drives IDM proposals on a copy of the controller, scores them, and takes the best. Steps are 0.1 s."""

    self_contained: ClassVar[bool] = True

    trajectory_steps: PositiveInt = 80
    proposal_steps: PositiveInt = 40
    lateral_offsets: Sequence[Finite] = (-1.0, 1.0)
    speed_limit_fraction: Sequence[Positive] = (0.2, 0.4, 0.6, 0.8, 1.0)
    fallback_target_velocity: Positive = 15.0
    min_gap_to_lead_agent: Positive = 1.0
    headway_time: Positive = 1.5
    accel_max: Positive = 1.5
    decel_max: Positive = 3.0
    map_radius: Positive = 50.0

    def __post_init__(self) -> None:
        check_fields(self, PDMClosedPlanner, "planner.")
        fractions, steps = self.speed_limit_fraction, self.proposal_steps
        require(len(fractions) > 0, "planner.speed_limit_fraction", fractions, "needs at least one value")
        in_range = 2 <= steps <= self.trajectory_steps
        require(in_range, "planner.proposal_steps", steps, "must be from 2 to planner.trajectory_steps")
        self._idm = IDMParameters.of(self, exponent=10)
        self._fractions = np.array(fractions, np.float64)
        forecast_steps = max(self.trajectory_steps, self.proposal_steps + 10) + 1
        self._forecaster = Forecaster(forecast_steps, self.map_radius)
        self._started = False

    def plan(self, observation: Observation) -> Plan:
        states = np.zeros((self.trajectory_steps + 1, STATE_COLUMNS))
        decision = self.decide(observation)
        states[:, : HEADING + 1] = decision.poses
        if observation.draw:
            names = proposal_names(decision.proposals, self.lateral_offsets)
            draw_forecast(observation, decision.forecast, self.proposal_steps)
            draw_proposals(observation, decision.rollouts, names, decision.scores, decision.braked)
            observation.draw.value("emergency brake", decision.braked)
        return Plan.from_poses(states, observation.time_us, STEP_S)

    def decide(self, observation: Observation) -> Decision:
        """What `plan` does, with its reasons."""
        ego, vehicle = observation.ego, observation.vehicle
        forecast = self.forecast(observation)
        proposals = self.propose(observation, forecast)
        rollouts = roll_out(proposals.poses, ego, vehicle)
        scores = score_rollouts(rollouts, observation, self.course, forecast, self.map_radius)
        winner = int(scores.total.argmax())
        brake = emergency_brake(ego, vehicle, scores.collision_time_s[winner], self.trajectory_steps)
        poses = self.extend(observation, forecast, proposals, winner) if brake is None else brake
        return Decision(self.course, forecast, proposals, rollouts, scores, brake is not None, poses)

    def forecast(self, observation: Observation) -> Forecast:
        """The first stage of each call. At the first call it also settles `course`."""
        if not self._started:
            self.course, self._started = Course.of(observation), True
            steps = self.proposal_steps, self.trajectory_steps
            self._proposer = Proposer(self.course.centerline, self._idm, self.lateral_offsets, *steps)
        forecast, self.forecast_rows = self._forecaster(observation, self.course.on_route)
        return forecast

    def propose(self, observation: Observation, forecast: Forecast) -> Proposals:
        limit = self.course.speed_limit_mps(observation) or self.fallback_target_velocity
        return self._proposer.propose(observation, forecast, self._fractions * limit)

    def extend(
        self, observation: Observation, forecast: Forecast, proposals: Proposals, index: int
    ) -> np.ndarray:
        """One proposal's poses, continued to the plan's length."""
        return self._proposer.extend(observation, forecast, proposals, index)
