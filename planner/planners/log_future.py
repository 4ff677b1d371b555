"""The expert's logged trajectory, as a planner."""

from dataclasses import dataclass
from typing import ClassVar

from planner.simulation import Episode, Observation, Plan
from planner.support.validation import Positive, PositiveInt, check_fields


@dataclass(kw_only=True)
class LogFuturePlanner:
    """Plans what the logged driver did next, wherever the simulated ego is."""

    sees_future: ClassVar[bool] = True
    self_contained: ClassVar[bool] = True

    num_poses: PositiveInt = 16
    future_time_horizon: Positive = 8.0

    def __post_init__(self) -> None:
        check_fields(self, LogFuturePlanner, "planner.")

    def _read_log(self, episode: Episode) -> None:
        self._time_us, self._ego = episode.log_time_us, episode.log_ego
        self._frames_a_step = episode.scenario.frames.step
        self._stride = max((int(self.future_time_horizon / episode.log_step_s) + 1) // self.num_poses, 1)

    def plan(self, observation: Observation) -> Plan:
        now = observation.step * self._frames_a_step
        stride = min(self._stride, len(self._time_us) - 1 - now)  # shorter just before the log ends
        frames = slice(now, now + self.num_poses * stride + 1, stride)
        return Plan(self._time_us[frames], self._ego[frames])
