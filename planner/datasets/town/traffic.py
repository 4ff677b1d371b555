"""When each road user gets where: car following along fixed paths, under demand-actuated lights.

A junction serves one approach at a time, or its pedestrians, and waits until it is empty before the
next. So paths never cross, and the only conflicts left are following and merging.
"""

import math
from typing import NamedTuple

import numpy as np

from planner.support.kernels import leaf

PATH_STEP_M = 0.5
WALK_PHASE = 4  # phases 0 to 3 are the approaches
GREEN, YELLOW, RED = 0, 1, 2

ACCELERATION_MPS2 = 1.4
BRAKING_MPS2 = 2.0
HARD_BRAKING_MPS2 = 3.5
STANDSTILL_GAP_M = 2.5
HEADWAY_S = 1.5
PEDAL_LAG_S = 0.35
SIGHT_M = 70.0
MIN_GREEN_S = 4.0
MIN_YELLOW_S = 2.0
EGO_PRIORITY = 3.0  # how much more its waiting counts, so that a log is mostly driving


class Movers(NamedTuple):
    """Road users, the ego first and pedestrians last. Paths and gates are those of `Trip`, end to end."""

    wheeled: int  # how many are not pedestrians
    points: np.ndarray
    speed_cap_mps: np.ndarray
    first_point: np.ndarray  # [movers + 1]
    gates: np.ndarray
    first_gate: np.ndarray  # [movers + 1]
    front_m: np.ndarray  # how far the body reaches ahead of its point on the path
    rear_m: np.ndarray


class Motion(NamedTuple):
    progress_m: np.ndarray  # [frames, movers]
    speed_mps: np.ndarray  # [frames, movers]
    ego_lead: np.ndarray  # [frames], a mover or -1
    ego_gap_m: np.ndarray  # [frames]
    phase: np.ndarray  # [frames, junctions], the one being served; all others see red
    color: np.ndarray  # [frames, junctions]


class _State(NamedTuple):
    position: np.ndarray
    acceleration: np.ndarray
    gate: np.ndarray  # the next one not yet left behind
    committed: np.ndarray  # to passing it
    waited_s: np.ndarray
    phase_age_s: np.ndarray  # [junctions]
    demand_s: np.ndarray  # [junctions, phases]: the longest wait
    hold: np.ndarray  # [junctions]: 2 while a committed mover is before its line, 1 while one is past it


def simulate(movers: Movers, start_m: np.ndarray, junctions: int, step_s: np.ndarray) -> Motion:
    """Everyone starts from rest; the result has one frame more than there are steps."""
    frames, count = len(step_s) + 1, len(start_m)
    motion = Motion(
        progress_m=np.zeros((frames, count)),
        speed_mps=np.zeros((frames, count)),
        ego_lead=np.full(frames, -1),
        ego_gap_m=np.full(frames, np.inf),
        phase=np.zeros((frames, junctions), int),
        color=np.full((frames, junctions), RED),
    )
    motion.progress_m[0] = start_m
    state = _State(
        position=np.zeros(count, complex),
        acceleration=np.zeros(count),
        gate=movers.first_gate[:-1].copy(),
        committed=np.zeros(count, bool),
        waited_s=np.zeros(count),
        phase_age_s=np.zeros(junctions),
        demand_s=np.zeros((junctions, WALK_PHASE + 1)),
        hold=np.zeros(junctions, int),
    )
    for frame, dt in enumerate(step_s):
        _step(movers, motion, state, frame, dt)
    return motion


@leaf
def _step(movers: Movers, motion: Motion, state: _State, frame: int, dt: float) -> None:
    progress, speed = motion.progress_m[frame], motion.speed_mps[frame]
    for i in range(movers.wheeled):
        state.position[i] = movers.points[_index(movers.first_point, i, progress[i])]
    for i in range(len(progress)):
        v = speed[i]
        # Looking ahead makes up for the time that the speed takes to reach its cap.
        here = _index(movers.first_point, i, progress[i])
        soon = _index(movers.first_point, i, progress[i] + v)
        wanted = min(ACCELERATION_MPS2, min(movers.speed_cap_mps[here], movers.speed_cap_mps[soon]) - v)
        wanted = min(wanted, _following(v, 0.0, _gap_to_light(movers, motion, state, frame, i, dt)))
        for j in range(movers.wheeled if i < movers.wheeled else 0):
            apart = state.position[j] - state.position[i]
            if j != i and apart.real * apart.real + apart.imag * apart.imag < SIGHT_M * SIGHT_M:
                gap = _gap_to_mover(movers, i, progress[i], j, progress[j], apart)
                wanted = min(wanted, _following(v, speed[j], gap))
                if i == 0 and gap < motion.ego_gap_m[frame]:
                    motion.ego_lead[frame], motion.ego_gap_m[frame] = j, gap
        state.acceleration[i] += (max(wanted, -HARD_BRAKING_MPS2) - state.acceleration[i]) * dt / PEDAL_LAG_S
        motion.speed_mps[frame + 1, i] = max(0.0, v + state.acceleration[i] * dt)
        motion.progress_m[frame + 1, i] = progress[i] + (v + motion.speed_mps[frame + 1, i]) / 2 * dt
    _switch_lights(motion, state, frame, dt)


@leaf
def _index(first_point: np.ndarray, mover: int, progress_m: float) -> int:
    """The nearest point of a mover's path that has another after it."""
    return min(first_point[mover] + int(max(progress_m, 0.0) / PATH_STEP_M + 0.5), first_point[mover + 1] - 2)


@leaf
def _following(speed: float, lead_speed: float, gap_m: float) -> float:
    """The interaction term of the intelligent driver model."""
    closing = (speed - lead_speed) / (2 * math.sqrt(ACCELERATION_MPS2 * BRAKING_MPS2))
    crowding = (STANDSTILL_GAP_M + speed * max(0.0, HEADWAY_S + closing)) / max(gap_m, 0.1)
    return ACCELERATION_MPS2 * (1 - crowding * crowding)


@leaf
def _gap_to_mover(
    movers: Movers, i: int, progress_i: float, j: int, progress_j: float, apart: complex
) -> float:
    """The room that `i` has behind `j`; infinite unless `j` is ahead, and in its lane or soon to be.

    Half of the distance to a merge counts as room, so that neighbours fall into line gradually.
    """
    points, first = movers.points, movers.first_point
    own, other = _index(first, i, progress_i), _index(first, j, progress_j)
    if (apart * (points[own + 1] - points[own]).conjugate()).real <= 0:
        return math.inf
    beside, offset = progress_i + math.sqrt(apart.real * apart.real + apart.imag * apart.imag), 0j
    for _ in range(3):  # project j on the path of i
        own = _index(first, i, beside)
        offset = (points[other] - points[own]) * (points[own + 1] - points[own]).conjugate() / PATH_STEP_M
        beside = (own - first[i]) * PATH_STEP_M + offset.real
    beside += progress_j - (other - first[j]) * PATH_STEP_M
    alignment = (points[other + 1] - points[other]) * (points[own + 1] - points[own]).conjugate()
    if beside <= progress_i or abs(offset.imag) > 9 or alignment.real <= 0:
        return math.inf
    for ahead_m in range(0, int(SIGHT_M), 2):
        shift = ahead_m - movers.rear_m[j]
        apart = points[_index(first, j, progress_j + shift)] - points[_index(first, i, beside + shift)]
        if apart.real * apart.real + apart.imag * apart.imag < 3.2 * 3.2:
            merge_m = max(0.0, shift - movers.front_m[j])
            return beside - movers.rear_m[j] - progress_i - movers.front_m[i] + merge_m / 2
    return math.inf


@leaf
def _gap_to_light(movers: Movers, motion: Motion, state: _State, frame: int, i: int, dt: float) -> float:
    """The room before a light that `i` must stop at, else infinity. Records its wait at the junction."""
    progress, speed = motion.progress_m[frame, i], motion.speed_mps[frame, i]
    gate = state.gate[i]
    if gate == movers.first_gate[i + 1]:
        return math.inf
    if progress - movers.rear_m[i] > movers.gates[gate, 1]:
        state.gate[i], state.committed[i], state.waited_s[i] = gate + 1, False, 0.0
        return math.inf
    junction, phase = int(movers.gates[gate, 2]), int(movers.gates[gate, 3])
    room = movers.gates[gate, 0] - progress - movers.front_m[i]
    green = motion.phase[frame, junction] == phase and motion.color[frame, junction] == GREEN
    too_close = room < 1 + speed * speed / (2 * BRAKING_MPS2)
    state.committed[i] = too_close and (green or state.committed[i])
    if state.committed[i]:
        state.hold[junction] = max(state.hold[junction], 2 if room > 0 else 1)
    if 0 < room < (SIGHT_M if i < movers.wheeled else 3.0):
        state.waited_s[i] += dt * (EGO_PRIORITY if i == 0 else 1.0)
        state.demand_s[junction, phase] = max(state.demand_s[junction, phase], state.waited_s[i])
    return math.inf if green or state.committed[i] else room + 1


@leaf
def _switch_lights(motion: Motion, state: _State, frame: int, dt: float) -> None:
    phase, color = motion.phase, motion.color
    age_s, demand_s, hold = state.phase_age_s, state.demand_s, state.hold
    for junction in range(len(hold)):
        served, shown = phase[frame, junction], color[frame, junction]
        next_phase, longest_s = served, demand_s[junction, served]
        for other in range(WALK_PHASE + 1):
            if demand_s[junction, other] > longest_s:
                next_phase, longest_s = other, demand_s[junction, other]
            demand_s[junction, other] = 0.0
        if shown == GREEN and age_s[junction] > MIN_GREEN_S and next_phase != served:
            shown = YELLOW
        elif shown == YELLOW and age_s[junction] > MIN_YELLOW_S and hold[junction] < 2:
            shown = RED
        elif shown == RED and hold[junction] == 0:
            served, shown = next_phase, GREEN
        age_s[junction] = age_s[junction] + dt if shown == color[frame, junction] else 0.0
        phase[frame + 1, junction], color[frame + 1, junction], hold[junction] = served, shown, 0
