"""A planner that draws, and can fail. Commands name this file."""

import numpy as np

from planner import Plan


class Thinker:
    def __init__(self, fails_at: int = -1, speed_mps: float = 3.0, seed: int = 0):
        self.fails_at, self.speed_mps = fails_at, speed_mps + seed

    def plan(self, observation):
        x, y, heading = observation.ego[:3]
        ahead_m = self.speed_mps * np.arange(9)[:, None]
        poses = np.array([x, y, heading]) + ahead_m * [np.cos(heading), np.sin(heading), 0]
        observation.draw.boxes("doubt", [x, y, heading], (14, 8))
        observation.draw.text("words", [x, y], f"<b>step</b> {observation.step}")
        observation.draw.value("worry", observation.step / 10)
        if observation.step == self.fails_at:
            give_up(observation.step)
        return Plan.from_poses(poses, observation.time_us, 1.0)


def give_up(step):
    raise FileNotFoundError(2, f"no way on at step {step}", "<weights>")
