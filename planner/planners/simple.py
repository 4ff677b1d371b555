"""A baseline that looks at nothing but the ego."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from planner.scene.scene import AX, AY, STATE_COLUMNS, STEERING, VX, VY
from planner.simulation import Observation, Plan
from planner.simulation.controller import drive
from planner.support.kernels import kernel
from planner.support.validation import Finite, NonNegative, Positive, check_fields


@dataclass(kw_only=True)
class SimplePlanner:
    """Holds an acceleration and a steering angle, and brakes when above `max_velocity`."""

    self_contained: ClassVar[bool] = True

    horizon_seconds: Positive = 10.0
    sampling_time: Positive = 0.25
    acceleration: Finite = 0.0
    max_velocity: NonNegative = 5.0
    steering_angle: Finite = 0.0

    def __post_init__(self) -> None:
        check_fields(self, SimplePlanner, "planner.")

    def plan(self, observation: Observation) -> Plan:
        start = observation.ego
        start[AX], start[AY], start[STEERING] = self.acceleration, 0.0, self.steering_angle
        steps = int(round(self.horizon_seconds / self.sampling_time, 6))
        wheelbase_m = float(observation.vehicle.wheelbase_m)
        states = _coast(start, steps, float(self.sampling_time), float(self.max_velocity), wheelbase_m)
        return Plan.from_poses(states[:, :STATE_COLUMNS], observation.time_us, self.sampling_time)


@kernel
def _coast(start: np.ndarray, steps: int, step_s: float, max_speed: float, wheelbase_m: float) -> np.ndarray:
    states = np.empty((steps + 1, len(start)))
    for column in range(len(start)):
        states[0, column] = start[column]
    for step in range(steps):
        state, held = states[step], states[step, AX]
        speed = math.hypot(state[VX], state[VY])
        if speed > max_speed:
            state[AX] = max_speed - speed  # later steps inherit it, so the plan keeps slowing
        drive(state, state[AX], 0.0, step_s, wheelbase_m, states[step + 1])
        state[AX] = held
    return states
