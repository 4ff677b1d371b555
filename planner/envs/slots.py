"""The kernels that drive many scenarios side by side. Each takes the slots to work on."""

import math
from typing import Any, NamedTuple

import numpy as np

from planner.envs.action import PLAN_POSES, write_plan
from planner.envs.expert import advice
from planner.envs.guide import START
from planner.envs.observation import View, observe
from planner.envs.referee import COLLISION, METRICS, ON_ROAD, SCORE, TTC, Rules, Sheet, judge, new_sheet
from planner.envs.stage import Fleet, Stage
from planner.scene.frames import wrap
from planner.scene.scene import EGO_COLUMNS, HEADING, STEP_US, VX, Objects, X, Y
from planner.scoring.corners import linked
from planner.simulation.cars import Cars, advance_cars, first_frames, with_paths
from planner.simulation.controller import LQR, follow, profiles_of
from planner.support.kernels import kernel, leaf, unowned

STATUS = np.dtype(
    [
        ("scenario", np.int64),
        ("sample", np.int64),
        ("steps_left", np.int64),
        ("place", np.float64),  # on the guide
        ("side", np.float64),  # -1 in a mirrored scene
        ("expert_m", np.float64),
        ("advised_mps2", np.float64),
        ("advised_left_m", np.float64),
        ("ahead_m", np.float64),  # of the logged driver
        ("terminated", np.bool_),
    ],
    align=True,
)


class Slots(NamedTuple):
    """A row a slot."""

    status: np.ndarray  # STATUS
    ego: np.ndarray  # [slots, 2, EGO_COLUMNS]: the present, and room for the next state
    plan_us: np.ndarray
    plans: np.ndarray
    metrics: np.ndarray
    observations: np.ndarray

    @classmethod
    def empty(cls, count: int, observation_size: int) -> "Slots":
        return cls(
            np.zeros(count, STATUS),
            np.zeros((count, 2, EGO_COLUMNS)),
            np.zeros((count, PLAN_POSES), np.int64),
            np.zeros((count, PLAN_POSES, 3)),
            np.zeros((count, len(METRICS))),
            np.zeros((count, observation_size), np.float32),
        )


@kernel
def deal(own: list[Any], pooled: list[Any], which: np.ndarray, places: np.ndarray) -> None:
    for index in range(len(which)):
        own[which[index]] = pooled[places[index]]


@kernel
def lend(own: list[Any], lent: list[Any], which: np.ndarray) -> None:
    """Taking an item from a list counts a reference for each of its arrays, and threads would queue to do that."""
    for slot in which:
        lent[slot] = unowned(own[slot])  # type: ignore[call-arg]


@kernel
def place_cars(stages: list[Stage], fleets: list[Fleet], which: np.ndarray) -> None:
    """Gives slots that were just dealt a scenario their own cars, and a table to show them in."""
    for slot in which:
        start, tracks, time_us, logged, red_lanes, guide, expert, first_state, vehicle = stages[slot]
        (track, size, state, phase, route, paths, vertices), world, rules = fleets[slot]
        cars = Cars(track, size, state.copy(), phase.copy(), route.copy(), paths.copy(), vertices.copy())
        shown = first_frames(cars, world[1], logged, start)
        stages[slot] = Stage(start, tracks, time_us, shown, red_lanes, guide, expert, first_state, vehicle)
        fleets[slot] = Fleet(cars, world, rules)


@kernel
def begin(
    slots: Slots,
    stages: list[Stage],
    rules: list[Rules],
    sheets: list[Sheet],
    which: np.ndarray,
    moves: np.ndarray,
) -> None:
    """Puts each ego at its start, moved ahead, left, round and faster. A move that would break a rule is not made."""
    for index in range(len(which)):
        slot = which[index]
        stage, own, ego, metrics = stages[slot], rules[slot], slots.ego[slot, 0], slots.metrics[slot]
        status: Any = slots.status[slot]
        samples = len(stage.time_us) - 1 - stage.start
        for share in (1.0, 0.0):
            _move(stage.first_state, moves[index], share, ego)
            sheets[slot] = sheet = new_sheet(samples, stage.tracks, metrics)
            judge(own, sheet, 0, ego, stage.objects, stage.start, metrics)
            if metrics[SCORE] and metrics[TTC]:
                break
        status.sample, status.steps_left, status.place = 0, samples - 1, START
        status.expert_m, status.terminated = own.expert_m, False
        _look(slots, slot, stage)


@leaf
def _move(state: np.ndarray, move: np.ndarray, share: float, moved: np.ndarray) -> None:
    for column in range(len(state)):
        moved[column] = state[column]
    if share and (move[0] or move[1] or move[2] or move[3]):
        cos, sin = math.cos(state[HEADING]), math.sin(state[HEADING])
        moved[X] += move[0] * cos - move[1] * sin
        moved[Y] += move[0] * sin + move[1] * cos
        moved[HEADING], moved[VX] = wrap(state[HEADING] + move[2]), max(state[VX] + move[3], 0.0)


@kernel
def drive(
    slots: Slots,
    stages: list[Stage],
    rules: list[Rules],
    sheets: list[Sheet],
    fleets: list[Fleet] | None,
    which: np.ndarray,
    actions: np.ndarray,
    gains: LQR,
    steps: int,
) -> None:
    """Makes each action a plan, follows that for some steps, each one judged, and observes."""
    for slot in which:
        stage, own, sheet = stages[slot], rules[slot], sheets[slot]
        plan_us, plan, ego = slots.plan_us[slot], slots.plans[slot], slots.ego[slot]
        status: Any = slots.status[slot]
        _plan(slots, slot, stage, actions[slot, 0], actions[slot, 1])
        profiles = profiles_of(plan_us, plan, plan_us[0], gains)
        for _ in range(min(steps, status.steps_left)):
            if not status.terminated:
                frame = stage.start + status.sample
                if fleets is not None:
                    _move_cars(fleets, slot, stage.time_us, frame, ego[0], stage.objects)
                span_us = stage.time_us[frame], stage.time_us[frame + 1]
                follow(plan_us, plan, profiles, span_us, ego, gains, stage.vehicle.wheelbase_m)
                _arrive(slots, slot, stage, own, sheet)
        _look(slots, slot, stage)


@leaf
def _plan(slots: Slots, slot: int, stage: Stage, accelerate: float, left: float) -> None:
    status: Any = slots.status[slot]
    write_plan(
        stage.guide, status.place, slots.ego[slot, 0], accelerate, status.side * left, slots.plans[slot]
    )
    for pose in range(PLAN_POSES):
        slots.plan_us[slot, pose] = stage.time_us[stage.start + status.sample] + pose * STEP_US


@kernel
def _move_cars(
    fleets: list[Fleet], slot: int, time_us: np.ndarray, frame: int, ego: np.ndarray, shown: Objects
) -> None:
    cars, world, rules = fleets[slot]
    paths = advance_cars(cars, world, rules, time_us, frame, ego, shown)
    if paths.shape[1] > cars.paths.shape[1]:
        fleets[slot] = Fleet(with_paths(cars, paths), world, rules)


@leaf
def _arrive(slots: Slots, slot: int, stage: Stage, rules: Rules, sheet: Sheet) -> None:
    status: Any = slots.status[slot]
    ego, metrics = slots.ego[slot], slots.metrics[slot]
    for column in range(EGO_COLUMNS):
        ego[0, column] = ego[1, column]
    status.sample, status.steps_left = status.sample + 1, status.steps_left - 1
    judge(rules, sheet, status.sample, ego[0], stage.objects, stage.start + status.sample, metrics)
    # Only a score of 0 is final. After hitting a static object, there is still half of it to lose.
    status.terminated = not (metrics[COLLISION] and metrics[ON_ROAD])


@leaf
def _look(slots: Slots, slot: int, stage: Stage) -> None:
    status: Any = slots.status[slot]
    frame, ego = stage.start + status.sample, slots.ego[slot, 0]
    red_lanes = linked(stage.red_lanes, frame)
    view = View(stage.guide, ego, stage.vehicle, stage.objects, frame, red_lanes, status.side)
    status.place = observe(view, status.place, slots.observations[slot])
    status.advised_mps2, status.advised_left_m, status.ahead_m = advice(
        stage.expert, status.sample, status.place, ego[VX]
    )
