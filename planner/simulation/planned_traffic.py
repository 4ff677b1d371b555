"""Traffic that plans drive: when its vehicles enter and leave."""

import math
from typing import Any

import numpy as np

from planner.scene.boxes import box_at, boxes_touch, in_frame_of
from planner.scene.frames import wrap
from planner.scene.scene import HEADING, VX, X, Y
from planner.scoring.collisions import time_to_touch
from planner.simulation.agents import EGO, box_of
from planner.support.kernels import any_int, inner

_ON_LOG_M = 2.0
_ROOM_STEPS = 20  # for which an entering vehicle must not be on course to touch another
# Where the end of its route lies as a vehicle leaves: planners would stop before it, and block the road.
_EXIT_AHEAD_M, _EXIT_ASIDE_M, _EXIT_TURN_RAD = 12.0, 6.0, math.pi / 4


@inner
def enter_and_leave(
    agents: np.ndarray, states: np.ndarray, logged: np.ndarray, frame: int, step_s: float
) -> None:
    """Once the agents have moved to a frame. One that nobody controls leaves with its log."""
    at = frame % states.shape[1]
    for index in range(EGO + 1, len(agents)):
        agent: Any = agents[index]
        state, is_logged = states[index, at], agent.first <= frame < agent.stop
        agent.logged_m -= step_s * state[VX]
        if agent.valid:
            away_m = math.hypot(state[X] - logged[index, frame, X], state[Y] - logged[index, frame, Y])
            has_arrived = _has_arrived(agent, state) or not agent.controlled
            agent.valid = not has_arrived or (is_logged and away_m < _ON_LOG_M)
    for index in range(EGO + 1, len(agents)):
        agent = agents[index]
        if agent.entered_at < 0 and agent.first <= frame < agent.stop:
            has_room = True
            for other in range(len(agents)):
                if has_room and agents[other].valid:
                    seen = states[other, at], logged[other, frame]
                    has_room = _leaves_room(agents[other], seen, agent, logged[index, frame], frame)
            if has_room:
                agent.valid, agent.entered_at = True, frame


@inner
def _has_arrived(agent: Any, state: np.ndarray) -> bool:
    """At the end of its route, or as far on as where the log lost it."""
    axle = box_at(state[X], state[Y], state[HEADING], 0.0, 0.0)
    ahead_m, aside_m = in_frame_of(axle, agent.goal[X], agent.goal[Y])
    agent.has_faced_goal |= ahead_m > 0  # a route round a loop ends behind its start
    is_aligned = abs(wrap(agent.goal[HEADING] - state[HEADING])) < _EXIT_TURN_RAD
    is_at_exit = abs(ahead_m) < _EXIT_AHEAD_M and abs(aside_m) < _EXIT_ASIDE_M and is_aligned
    return (is_at_exit and agent.has_faced_goal) or agent.logged_m < _ON_LOG_M


@inner
def _leaves_room(
    agent: Any, states: tuple[np.ndarray, np.ndarray], entering: Any, entering_state: np.ndarray, frame: int
) -> bool:
    """Enough, or as much as the logged driver found. `states` are the agent's own and its logged one."""
    time_s = time_to_meet(agent, states[0], entering, entering_state)
    is_logged = agent.first <= frame < agent.stop
    return time_s == math.inf or (
        is_logged and time_s >= time_to_meet(agent, states[1], entering, entering_state)
    )


@inner
def time_to_meet(agent: Any, state: np.ndarray, other: Any, other_state: np.ndarray) -> float:
    box, other_box = box_of(agent, state), box_of(other, other_state)
    if boxes_touch(box, other_box):
        return 0.0
    return time_to_touch(box, state[VX], other_box, other_state[VX], any_int(_ROOM_STEPS))
