"""The record of one simulated scenario: enough to score it and to show it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np

from planner.scene.lane_map import LaneMap
from planner.scene.ragged import offsets_of
from planner.scene.scene import Lights, Objects, Vehicle
from planner.scoring.drawings import Drawings

Mode = Literal["open_loop", "nonreactive", "reactive"]
MODES: tuple[Mode, ...] = get_args(Mode)

OPEN_LOOP_HORIZON_S = 8


class Plans(NamedTuple):
    """What the planner returned: sample i's plan is the rows `offsets[i]:offsets[i + 1]`."""

    offsets: np.ndarray  # int64 [samples + 1]
    time_us: np.ndarray  # int64 [rows], increasing within a plan
    states: np.ndarray  # float64 [rows, 4]: the rear axle's x, y, heading and vx

    def at(self, sample: int) -> tuple[np.ndarray, np.ndarray]:
        """The times and states of one plan."""
        rows = slice(self.offsets[sample], self.offsets[sample + 1])
        return self.time_us[rows], self.states[rows]

    @classmethod
    def from_list(cls, times_us: Sequence[np.ndarray], states: Sequence[np.ndarray]) -> "Plans":
        """From each sample's times and [poses, 4] states."""
        return cls(offsets_of([len(t) for t in times_us]), np.concatenate(times_us), np.concatenate(states))


class Expert(NamedTuple):
    """What the logged driver did. States have the columns X to AY."""

    time_us: np.ndarray  # int64 [iterations], one more than the samples
    states: np.ndarray  # float64 [iterations, 7]
    future_time_us: np.ndarray  # int64 [0 to 8], at the frames of `future_frames`; only open loop reads them
    future_states: np.ndarray  # float64 [0 to 8, 7]


@dataclass(frozen=True, kw_only=True)
class Case:
    """What a hard case asks of the ego. Its expert keeps to the centre of the goal's lane."""

    lanes_to_goal: int = 0
    obstacle_m: float | None = None  # the progress that takes it past the furthest obstacle
    is_blocked: bool = False  # by something that stands in its lane
    is_cautious: bool = False  # the other drivers yield to where the ego is heading
    cue_m: float | None = None  # its pedestrian waits until the ego's rear axle is this near


def future_frames(iterations: range, frame_step_s: float, log_frames: int) -> np.ndarray:
    """The log's frames 1 s to 8 s after the last sample that open loop evaluates, as far as the log goes."""
    frames_a_second = round(1 / frame_step_s)
    last_evaluated = iterations[: -1 : frames_a_second // iterations.step][-1]
    frames = last_evaluated + frames_a_second * np.arange(1, OPEN_LOOP_HORIZON_S + 1)
    return frames[frames < log_frames]


@dataclass(frozen=True, eq=False, kw_only=True)
class Rollout:
    """A scenario of N iterations has N - 1 samples: the last iteration is never reached."""

    scenario: str  # its token
    log_name: str
    scenario_type: str
    planner: str
    mode: Mode
    step_s: float  # the nominal time between samples
    time_us: np.ndarray  # int64 [samples]
    ego: np.ndarray  # float64 [samples, EGO_COLUMNS]
    objects: Objects  # a frame a sample, as the simulation had them
    track_ids: np.ndarray  # str [tracks]; it may name tracks that no sample shows
    lights: Lights  # a frame a sample
    plans: Plans
    expert: Expert
    route: np.ndarray  # int64, the block ids that the planner was given
    goal: np.ndarray  # float64 [3]: x, y, heading; NaN without a goal
    vehicle: Vehicle
    lane_map: LaneMap
    planner_time_s: np.ndarray  # float64 [samples]; a batch's time is shared among its scenarios
    notes: dict[str, int] = field(default_factory=dict)  # what was repaired, moved or removed, and how often
    drawings: Drawings = field(default_factory=Drawings.none)
    # Where planners drove the traffic, the ids of the tracks that were `driven`, that `collided` and went `off_road`.
    traffic: dict[str, list[str]] = field(default_factory=dict)
    case: Case | None = None  # a hard case has a score of its own

    def __len__(self) -> int:
        return len(self.time_us)

    @property
    def mean_step_s(self) -> float:
        """The actual time between samples, which jitter moves off `step_s`."""
        steps = len(self) - 1
        return float(self.time_us[-1] - self.time_us[0]) / steps / 1e6 if steps else self.step_s
