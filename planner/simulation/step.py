"""The one step of the simulator. `Simulation` and `DrivingEnv` both run it, for one world after another."""

import math
from typing import Any

import numpy as np

from planner.scene.scene import HEADING, STATE_COLUMNS, VX, VY, ObjectKind, Objects, X, Y
from planner.simulation.agents import EGO
from planner.simulation.cars import Cars, drive_cars, start_cars
from planner.simulation.controller import LQR, track
from planner.simulation.planned_traffic import enter_and_leave
from planner.simulation.scenario_data import IDM, LOGGED, PLANNED, ScenarioData
from planner.simulation.state import State, objects_in
from planner.support.kernels import inner, kernel, peek

NOBODY = -1

_VEHICLE = int(ObjectKind.VEHICLE)


@inner
def reset(scenarios: list[ScenarioData], state: State, world: int) -> None:
    """Puts a world at its scenario's start, with no agent controlled."""
    data = peek(scenarios, world)
    agents, states, history = state.agents[world], state.states[world], state.states.shape[2]
    drivable, count, first = len(data.logged), len(data.agents), max(data.start + 1 - history, 0)
    for agent in range(count):
        agents[agent] = data.agents[agent]
    start_cars((agents, states, state.cars[world], state.routes[world]), data.cars, data.roads, data.start)
    state.objects.offsets[world, first] = state.lag[world] = 0
    for frame in range(first, data.start + 1):
        for agent in range(drivable):
            _set_state(data.logged[agent, frame], states[agent, frame % history])
        state.frame[world] = frame
        show(scenarios, state, world)


@inner
def step(
    scenarios: list[ScenarioData],
    state: State,
    world: int,
    references: np.ndarray,
    gains: LQR,
    is_perfect: bool,
) -> int:
    """Moves a world on by a frame. Each controlled agent follows its row of `references`, and others their driver.

    Returns NOBODY, or an agent whose reference cannot be tracked. The world then stays at its frame.
    """
    data = peek(scenarios, world)
    agents, states, history = state.agents[world], state.states[world], state.states.shape[2]
    drivable, count, frame = len(data.logged), len(data.agents), state.frame[world]
    now, then = frame % history, (frame + 1) % history
    step_s = (data.time_us[frame + 1] - data.time_us[frame]) * 1e-6
    for index in range(drivable):
        agent: Any = agents[index]
        before, after = states[index, now], states[index, then]
        if not (agent.valid and agent.controlled):
            _set_state(data.logged[index, frame + 1], after)
        elif is_perfect:
            _set_state(references[index], after)
        elif not track(before, references[index], gains, step_s, agent.wheelbase_m, after):
            return index
    if frame - state.lag[world] == data.start:
        (x, y, radius_m), ego = data.cue, states[EGO, now]
        state.lag[world] += math.hypot(x - ego[X], y - ego[Y]) > radius_m
    if data.traffic == IDM:
        cars = agents[:count], states, state.cars[world], state.routes[world]
        _drive_cars(scenarios, world, cars, frame, frame + 1 - state.lag[world])
    elif data.traffic == PLANNED:
        enter_and_leave(agents[:count], states, data.logged, frame + 1, step_s)
    state.frame[world] = frame + 1
    if data.traffic != LOGGED:
        show(scenarios, state, world)
    return NOBODY


@inner
def _drive_cars(scenarios: list[ScenarioData], world: int, cars: Cars, frame: int, replayed_at: int) -> None:
    data = peek(scenarios, world)
    drive_cars(
        cars, data.roads, data.rules, data.replayed, replayed_at, data.time_us, frame, frame > data.start
    )


@kernel
def reset_worlds(scenarios: list[ScenarioData], state: State) -> None:
    for world in range(len(state.frame)):
        reset(scenarios, state, world)


@kernel
def step_worlds(
    scenarios: list[ScenarioData],
    state: State,
    worlds: np.ndarray,
    references: np.ndarray,
    gains: LQR,
    is_perfect: bool,
) -> None:
    """Replaces each of `worlds` by what `step` returns for it."""
    for at, world in enumerate(worlds):
        worlds[at] = step(scenarios, state, world, references[world], gains, is_perfect)


@inner
def _set_state(logged: np.ndarray, state: np.ndarray) -> None:
    for column in range(len(state)):
        state[column] = logged[column] if column < STATE_COLUMNS else 0.0


@inner
def show(scenarios: list[ScenarioData], state: State, world: int) -> None:
    """Writes the present frame's boxes: the agents, and then what replays the log."""
    data = peek(scenarios, world)
    if data.traffic == LOGGED:
        return
    frame, history, shown = state.frame[world], state.states.shape[2], objects_in(data, state, world)
    replayed_at = frame - state.lag[world]
    first, stop = data.replayed.offsets[replayed_at], data.replayed.offsets[replayed_at + 1]
    if shown.offsets[frame] + len(data.agents) + stop - first > len(shown.track):
        _forget(shown, frame + 1 - history, frame)
    row = shown.offsets[frame]
    for index in range(EGO + (data.traffic == IDM), len(data.agents) if frame >= data.start else EGO + 1):
        agent: Any = state.agents[world, index]
        if agent.valid:
            _write_box(agent, state.states[world, index, frame % history], shown, row)
            row += 1
    _copy_objects(data.replayed, first, stop, shown, row)
    shown.offsets[frame + 1] = row + stop - first


@inner
def _forget(shown: Objects, oldest: int, frame: int) -> None:
    """Makes room for a frame, by moving those from `oldest` on to the front."""
    first = shown.offsets[oldest]
    _copy_objects(shown, first, shown.offsets[frame], shown, 0)
    for kept in range(oldest, frame + 1):
        shown.offsets[kept] -= first


@inner
def _write_box(agent: Any, state: np.ndarray, shown: Objects, row: int) -> None:
    cos, sin, ahead_m = math.cos(state[HEADING]), math.sin(state[HEADING]), agent.rear_axle_to_center_m
    shown.track[row], shown.kind[row], shown.heading[row] = agent.track, _VEHICLE, state[HEADING]
    shown.position[row, 0], shown.position[row, 1] = state[X] + ahead_m * cos, state[Y] + ahead_m * sin
    shown.velocity[row, 0] = cos * state[VX] - sin * state[VY]
    shown.velocity[row, 1] = sin * state[VX] + cos * state[VY]
    shown.size[row, 0], shown.size[row, 1], shown.height[row] = agent.length_m, agent.width_m, agent.height_m


@inner
def _copy_objects(source: Objects, start: int, stop: int, shown: Objects, first: int) -> None:
    for row in range(start, stop):
        to = first + row - start
        shown.track[to], shown.kind[to] = source.track[row], source.kind[row]
        shown.heading[to], shown.height[to] = source.heading[row], source.height[row]
        for axis in range(2):
            shown.position[to, axis] = source.position[row, axis]
            shown.velocity[to, axis] = source.velocity[row, axis]
            shown.size[to, axis] = source.size[row, axis]
