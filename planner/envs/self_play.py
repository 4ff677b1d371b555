"""What the driver of self-play sees, and what it is rewarded for."""

from typing import Any

import numpy as np

from planner.envs.observation import AHEAD, GAP, HEADING_ERROR, OFFSET, SPEED_LIMIT, TIME_TO_TOUCH
from planner.envs.views import Arrays, Observer, Views
from planner.envs.way import MUST_WAIT, OFFSET_SCALE_M, PASSING_OFFSET
from planner.envs.wide_observation import CAUTION, GENTLENESS, WANTED_SPEED, WIDE_SIZE
from planner.scene.scene import AX, STEP_S, VX, YAW_RATE

# What each fault costs, in whole scenarios' scores.
_FAULTS = {
    "collided": 1.0,
    "off_road": 1.0,
    "ran_red_light": 0.9,
    "ran_stop_sign": 0.4,
    "was_hit": 0.2,
}
_LASTING_FAULTS = {"too_close": 0.045, "uncomfortable": 0.02}  # for each step
_SCENARIO_S = 15.0
_UNDER_WAY_MPS = 10.0  # so that setting off is worth as much on a fast road as on a slow one
_PER_WRONG_WAY_M = 0.025
_PASSING_M = 0.5  # an offset for which the oncoming lane may be needed


class SelfPlayObserver(Observer):
    """`ego` [16], `route` [40], `agents` [12, 32], `driver` [17] and `way` [25]: see wide_observation.py."""

    _built_in_size = WIDE_SIZE
    ego_temperament = 0.6, -1.0, 1.0  # in `simulate`, where other vehicles draw theirs

    def __call__(self, views: Views) -> Arrays:
        return views._wide()


class EarlySelfPlayObserver(SelfPlayObserver):
    """That of the checkpoints which were stored before there was a `way`."""

    ego_temperament = 0.5, -0.5, 1.0

    def __call__(self, views: Views) -> Arrays:
        return {name: values for name, values in views._wide().items() if name != "way"}


def self_play_reward(views: Views, info: dict[str, Any]) -> np.ndarray:
    """Faults cost the same for all. What a driver loses by being slow, close or abrupt follows its temperament."""
    seen, state = views._wide(), info["ego"]
    ego, agents, driver, speed = seen["ego"], seen["agents"], seen["driver"], state[:, VX]
    haste, care = 0.75 * 0.5 ** driver[:, CAUTION], 2.0 ** driver[:, CAUTION]

    along_mps, wanted_mps = speed * np.cos(ego[:, HEADING_ERROR] / 4), 10 * driver[:, WANTED_SPEED]
    shortfall = np.abs(1 - along_mps / wanted_mps)
    crawling = np.maximum(1 - along_mps / np.minimum(wanted_mps, _UNDER_WAY_MPS), 0)
    passing_m = OFFSET_SCALE_M * seen["way"][:, PASSING_OFFSET]
    is_ahead, is_passing = agents[..., AHEAD] > 0, np.abs(passing_m) > _PASSING_M
    moving = np.minimum(speed / 3, 1)
    rates = (  # each as if it lasted for a whole scenario
        haste * (shortfall + crawling**2) / 2,
        0.25 * np.maximum(speed - 10 * ego[:, SPEED_LIMIT], 0),
        (0.08 + 0.1 * is_passing * moving) * np.abs(ego[:, OFFSET] - passing_m),
        0.03 * 2.0 ** driver[:, GENTLENESS] * info["acceleration_change_mps2"] ** 2,
        0.012 * 3.0 ** driver[:, GENTLENESS] * (state[:, AX] ** 2 + 0.5 * (speed * state[:, YAW_RATE]) ** 2),
        0.25 * care * (agents[..., TIME_TO_TOUCH] * is_ahead).max(axis=1),
        0.3 * care * np.maximum(agents[..., GAP].max(axis=1) - 1.3, 0) * moving,
        2 * np.maximum(seen["way"][:, MUST_WAIT] - 1, 0),  # within 10 m, it could not pull out
    )
    cost = sum(rates) * info["steps_taken"] * STEP_S / _SCENARIO_S
    cost += _PER_WRONG_WAY_M * info["wrong_way_m"] * ~is_passing
    cost += sum(weight * info[name] for name, weight in _FAULTS.items())
    cost += sum(weight * info[name] for name, weight in _LASTING_FAULTS.items()) * info["steps_taken"]
    # A drive that ends in a fault pays for the rest of its time as if it stood, or a crash would be a way out.
    has_crashed = (info["no_ego_at_fault_collisions"] == 0) | info["off_road"]
    return -cost - has_crashed * haste * info["steps_left"] * STEP_S / _SCENARIO_S
