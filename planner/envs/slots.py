"""The kernels that drive many scenarios side by side. Each takes the slots to work on."""

import math
from typing import Any, NamedTuple

import numpy as np

from planner.envs.action import PLAN_POSES, write_plan
from planner.envs.expert import expert_control
from planner.envs.metrics import (
    COLLISION,
    METRICS,
    ON_ROAD,
    SCORE,
    TTC,
    MetricData,
    MetricState,
    reset_metrics,
    update_metrics,
)
from planner.envs.observation import View, observe
from planner.envs.reference_line import START
from planner.envs.scenario_data import ScenarioData, TrafficState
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
        ("arc_m", np.float64),  # on the reference line
        ("side", np.float64),  # -1 in a mirrored scene
        ("expert_progress_m", np.float64),
        ("expert_mps2", np.float64),
        ("expert_left_m", np.float64),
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
def assign(own: list[Any], pooled: list[Any], which: np.ndarray, entries: np.ndarray) -> None:
    for index in range(len(which)):
        own[which[index]] = pooled[entries[index]]


@kernel
def borrow(own: list[Any], borrowed: list[Any], which: np.ndarray) -> None:
    """Taking an item from a list counts a reference for each of its arrays, and threads would queue to do that."""
    for slot in which:
        borrowed[slot] = unowned(own[slot])  # type: ignore[call-arg]


@kernel
def reset_traffic(scenarios: list[ScenarioData], traffic: list[TrafficState], which: np.ndarray) -> None:
    """Gives slots with a new scenario their own cars, and a table to show them in."""
    for slot in which:
        start, tracks, time_us, logged, red_lanes, line, expert, first_state, vehicle = scenarios[slot]
        (track, size, state, phase, route, paths, vertices), world, rules = traffic[slot]
        cars = Cars(track, size, state.copy(), phase.copy(), route.copy(), paths.copy(), vertices.copy())
        shown = first_frames(cars, world[1], logged, start)
        scenarios[slot] = ScenarioData(
            start, tracks, time_us, shown, red_lanes, line, expert, first_state, vehicle
        )
        traffic[slot] = TrafficState(cars, world, rules)


@kernel
def reset_slots(
    slots: Slots,
    scenarios: list[ScenarioData],
    metric_data: list[MetricData],
    metric_states: list[MetricState],
    which: np.ndarray,
    perturbations: np.ndarray,
) -> None:
    """Puts each ego at its start, shifted ahead, left, in heading and in speed, unless that would break a rule."""
    for index in range(len(which)):
        slot = which[index]
        scenario, data = scenarios[slot], metric_data[slot]
        ego, metrics = slots.ego[slot, 0], slots.metrics[slot]
        status: Any = slots.status[slot]
        samples = len(scenario.time_us) - 1 - scenario.start
        for share in (1.0, 0.0):
            _perturb(scenario.first_state, perturbations[index], share, ego)
            metric_states[slot] = metric_state = reset_metrics(samples, scenario.tracks, metrics)
            update_metrics(data, metric_state, 0, ego, scenario.objects, scenario.start, metrics)
            if metrics[SCORE] and metrics[TTC]:
                break
        status.sample, status.steps_left, status.arc_m = 0, samples - 1, START
        status.expert_progress_m, status.terminated = data.expert_m, False
        _observe(slots, slot, scenario)


@leaf
def _perturb(state: np.ndarray, shift: np.ndarray, share: float, moved: np.ndarray) -> None:
    for column in range(len(state)):
        moved[column] = state[column]
    if share and (shift[0] or shift[1] or shift[2] or shift[3]):
        cos, sin = math.cos(state[HEADING]), math.sin(state[HEADING])
        moved[X] += shift[0] * cos - shift[1] * sin
        moved[Y] += shift[0] * sin + shift[1] * cos
        moved[HEADING], moved[VX] = wrap(state[HEADING] + shift[2]), max(state[VX] + shift[3], 0.0)


@kernel
def step_slots(
    slots: Slots,
    scenarios: list[ScenarioData],
    metric_data: list[MetricData],
    metric_states: list[MetricState],
    traffic: list[TrafficState] | None,
    which: np.ndarray,
    actions: np.ndarray,
    gains: LQR,
    steps: int,
) -> None:
    """Makes each action a plan, tracks that for some steps while updating the metrics, and observes."""
    for slot in which:
        scenario, data, metric_state = scenarios[slot], metric_data[slot], metric_states[slot]
        plan_us, plan, ego = slots.plan_us[slot], slots.plans[slot], slots.ego[slot]
        status: Any = slots.status[slot]
        _plan(slots, slot, scenario, actions[slot, 0], actions[slot, 1])
        profiles = profiles_of(plan_us, plan, plan_us[0], gains)
        for _ in range(min(steps, status.steps_left)):
            if not status.terminated:
                frame = scenario.start + status.sample
                if traffic is not None:
                    _step_traffic(traffic, slot, scenario.time_us, frame, ego[0], scenario.objects)
                span_us = scenario.time_us[frame], scenario.time_us[frame + 1]
                follow(plan_us, plan, profiles, span_us, ego, gains, scenario.vehicle.wheelbase_m)
                _finish_step(slots, slot, scenario, data, metric_state)
        _observe(slots, slot, scenario)


@leaf
def _plan(slots: Slots, slot: int, scenario: ScenarioData, accelerate: float, left: float) -> None:
    status: Any = slots.status[slot]
    write_plan(
        scenario.line, status.arc_m, slots.ego[slot, 0], accelerate, status.side * left, slots.plans[slot]
    )
    for pose in range(PLAN_POSES):
        slots.plan_us[slot, pose] = scenario.time_us[scenario.start + status.sample] + pose * STEP_US


@kernel
def _step_traffic(
    traffic: list[TrafficState], slot: int, time_us: np.ndarray, frame: int, ego: np.ndarray, shown: Objects
) -> None:
    cars, world, rules = traffic[slot]
    paths = advance_cars(cars, world, rules, time_us, frame, ego, shown)
    if paths.shape[1] > cars.paths.shape[1]:
        traffic[slot] = TrafficState(with_paths(cars, paths), world, rules)


@leaf
def _finish_step(
    slots: Slots, slot: int, scenario: ScenarioData, metric_data: MetricData, metric_state: MetricState
) -> None:
    status: Any = slots.status[slot]
    ego, metrics = slots.ego[slot], slots.metrics[slot]
    for column in range(EGO_COLUMNS):
        ego[0, column] = ego[1, column]
    status.sample, status.steps_left = status.sample + 1, status.steps_left - 1
    frame = scenario.start + status.sample
    update_metrics(metric_data, metric_state, status.sample, ego[0], scenario.objects, frame, metrics)
    # Only a score of 0 is final. After hitting a static object, there is still half of it to lose.
    status.terminated = not (metrics[COLLISION] and metrics[ON_ROAD])


@leaf
def _observe(slots: Slots, slot: int, scenario: ScenarioData) -> None:
    status: Any = slots.status[slot]
    frame, ego = scenario.start + status.sample, slots.ego[slot, 0]
    red_lanes = linked(scenario.red_lanes, frame)
    view = View(scenario.line, ego, scenario.vehicle, scenario.objects, frame, red_lanes, status.side)
    status.arc_m = observe(view, status.arc_m, slots.observations[slot])
    status.expert_mps2, status.expert_left_m, status.ahead_m = expert_control(
        scenario.expert, status.sample, status.arc_m, ego[VX]
    )
