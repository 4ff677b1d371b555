"""The environment's kernels. A slot drives one agent of a world: it plans, is scored, and observes."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.typed import List

from planner.envs.action import PLAN_POSES, write_plan
from planner.envs.expert import expert_control
from planner.envs.observation import DEFAULT_SIGHT, OBSERVATION_SIZE, PAST_STEPS, Surroundings, View, observe
from planner.envs.reference_line import AHEAD_M, START
from planner.envs.scenario_data import CHAIN, LINE, PATH, TaskData
from planner.envs.wide_observation import DRIVER, next_light, observe_widely
from planner.scene.frames import wrap
from planner.scene.scene import AX, EGO_COLUMNS, HEADING, STEP_US, VX, VY, Vehicle, X, Y
from planner.scoring.closed_loop import (
    COLLISION,
    METRICS,
    MOVING,
    ON_ROAD,
    PROGRESS,
    SCORE,
    TTC,
    WEIGHTS,
    MetricData,
    MetricState,
    reset_metrics,
    update_metrics,
)
from planner.scoring.collisions import LEAST_TTC_S, TOO_CLOSE_STEPS, blameless_contacts
from planner.scoring.corners import SET_SIZE, linked
from planner.scoring.lanes import follow_center, put_aligned_first
from planner.scoring.progress import Course, progress_step
from planner.scoring.rules import RuleState, light_of, reset_rules, update_rules
from planner.scoring.weights import weighted_score
from planner.simulation.agents import EGO, box_of
from planner.simulation.controller import LQR, REFERENCE_SIZE, Fit, fit_for, fit_plan, write_reference
from planner.simulation.planned_traffic import time_to_meet
from planner.simulation.scenario_data import PLANNED, ScenarioData
from planner.simulation.state import Size, State, objects_in
from planner.simulation.step import reset, show, step
from planner.support.kernels import any_bool, any_int, inlined, inner, kernel, peek, prefetch

# What happened while the latest action held.
_AMOUNTS = "score_gain", "progress_m", "wrong_way_m", "acceleration_change_mps2", "steps_taken"
_FAULTS = "collided", "was_hit", "off_road", "too_close", "uncomfortable", "ran_red_light", "ran_stop_sign"
EVENTS = *_AMOUNTS, *_FAULTS
STATUS = np.dtype(
    [
        ("world", np.int64),
        ("agent", np.int64),
        ("sample", np.int64),  # the steps since its episode began
        ("frame", np.int64),  # of its latest observation; its world may have gone on without it
        ("steps_left", np.int64),
        ("arc_m", np.float64),  # on the reference line
        ("side", np.float64),  # -1 in a mirrored scene
        ("expert_progress_m", np.float64),
        ("expert_mps2", np.float64),
        ("expert_left_m", np.float64),
        ("ahead_m", np.float64),  # of the logged driver
        ("ego", np.float64, EGO_COLUMNS),
        *((name, np.float64) for name in _AMOUNTS),
        *((name, np.bool_) for name in _FAULTS),
        ("is_driving", np.bool_),
        ("terminated", np.bool_),
    ],
    align=True,
)
_LEAST_STEPS = 20  # that must be left, of the scenario and of its log, for a vehicle to be taken over


class Worlds(NamedTuple):
    """Each has a row for each world."""

    scenarios: list[ScenarioData]
    tasks: list[TaskData]
    state: State
    slot_of: np.ndarray  # [worlds, agents], for the controlled ones


class Slots(NamedTuple):
    """Each has a row for each slot."""

    status: np.ndarray  # STATUS
    scores: np.ndarray  # METRICS
    driven: np.ndarray  # the sets of lanes driven along, at even and at odd samples
    running: MetricState
    rules: RuleState
    drivers: np.ndarray  # DRIVER

    @classmethod
    def empty(cls, count: int, size: Size) -> "Slots":
        return cls(
            np.zeros(count, STATUS),
            np.zeros((count, len(METRICS))),
            np.zeros((count, 2, SET_SIZE), np.int32),
            MetricState.empty(size.frames, size.tracks, count),
            RuleState.empty(count),
            np.zeros(count, DRIVER),
        )


# A list of one enters a kernel at once. A tuple is checked and unpacked array by array, at every call.
Boxed = list[tuple[Worlds, Slots]]


class _Planning(NamedTuple):
    """Room for one plan at a time, and for a world's references at each of the coming steps."""

    time_us: np.ndarray
    poses: np.ndarray
    fit: Fit
    references: np.ndarray
    gains: LQR


@kernel
def step_slots(
    boxed: Boxed,
    which: np.ndarray,
    actions: np.ndarray,
    gains: LQR,
    steps: int,
    observations: np.ndarray,
) -> None:
    """In some worlds, makes each action a plan, tracks that for some steps while scoring, and observes."""
    references = np.empty((steps, peek(boxed, 0)[0].slot_of.shape[1], REFERENCE_SIZE))
    time_us, poses = np.empty(PLAN_POSES, np.int64), np.empty((PLAN_POSES, HEADING + 1))
    planning = _Planning(time_us, poses, fit_for(any_int(PLAN_POSES - 1)), references, gains)
    _step_slots(boxed, which, actions, planning, observations)


@inner
def _step_slots(
    boxed: Boxed, which: np.ndarray, actions: np.ndarray, planning: _Planning, observations: np.ndarray
) -> None:
    worlds, slots = peek(boxed, 0)
    for turn, world in enumerate(which):
        _prefetch(worlds, slots, which[min(turn + 1, len(which) - 1)])
        agents, driving = worlds.state.agents[world, : len(peek(worlds.scenarios, world).logged)], 0
        for index in range(len(agents)):
            if agents[index].controlled:
                slot, driving = worlds.slot_of[world, index], driving + 1
                _clear_events(slots.status[slot])
                _plan(worlds, slots.status[slot], actions[slot], planning)
        for repeat, references in enumerate(planning.references):
            if not driving:
                break
            step(worlds.scenarios, worlds.state, world, references, planning.gains, any_bool(False))
            for index in range(len(agents)):
                if agents[index].controlled:
                    slot = worlds.slot_of[world, index]
                    goes_on = _finish_step(worlds, slots, slot)
                    if not goes_on or repeat == len(planning.references) - 1:
                        _observe(worlds, slots, slot, observations[slot])
                    if not goes_on:
                        agents[index].valid = agents[index].controlled = False
                        driving -= 1


@inner
def _prefetch(worlds: Worlds, slots: Slots, world: int) -> None:
    """What the next world reads most. Hundreds of worlds outgrow the processor's cache, and would wait for memory."""
    data, task, frame = (
        peek(worlds.scenarios, world),
        peek(worlds.tasks, world),
        worlds.state.frame[world] + 1,
    )
    objects = data.replayed
    for shown in (frame, max(frame - PAST_STEPS, 0)):
        first, stop = objects.offsets[shown], objects.offsets[shown + 1]
        prefetch(objects.track[first:stop])
        prefetch(objects.heading[first:stop])
        prefetch(objects.velocity[first:stop])
        if shown == frame:
            prefetch(objects.position[first:stop])
            prefetch(objects.size[first:stop])
    prefetch(worlds.state.agents[world, : len(data.agents)])
    prefetch(worlds.state.cars[world, : len(data.cars)])
    for index in range(len(data.logged)):
        if worlds.state.agents[world, index].controlled:
            slot = worlds.slot_of[world, index]
            arc, sample = int(slots.status[slot].arc_m), slots.status[slot].sample
            prefetch(_rows_of(task, task.lines, LINE, index)[max(arc - START, 0) : arc + AHEAD_M])
            prefetch(_course_of(task, index).path)
            prefetch(slots.running.samples[slot, max(sample - 10, 0) : sample + 2])
            for series in slots.running.comfort[slot]:
                prefetch(series[max(sample - 20, 0) : sample + 2])


@inlined
def _state_of(worlds: Worlds, status: Any) -> np.ndarray:
    states = worlds.state.states
    return states[status.world, status.agent, worlds.state.frame[status.world] % states.shape[2]]


@inlined
def _rows_of(task: TaskData, table: np.ndarray, part: int, agent: int) -> np.ndarray:
    return table[task.offsets[agent, part] : task.offsets[agent + 1, part]]


@inlined
def _course_of(task: TaskData, agent: int) -> Course:
    centerlines, lane_polygons, block_polygons, chain, path = task.metric_data.course
    chain, path = _rows_of(task, chain, CHAIN, agent), _rows_of(task, path, PATH, agent)
    return Course(centerlines, lane_polygons, block_polygons, chain, path)


@inlined
def _running_of(slots: Slots, slot: int, samples: int, tracks: int) -> MetricState:
    totals, series, contacts, corner_lanes, comfort, known = slots.running
    return MetricState(
        totals[slot],
        series[slot, :samples],
        contacts[slot, : tracks + 1],
        corner_lanes[slot],
        comfort[slot],
        known[slot],
    )


@inner
def _vehicle_of(agent: Any) -> Vehicle:
    return Vehicle(agent.length_m, agent.width_m, agent.rear_axle_to_center_m, agent.wheelbase_m)


@inner
def _clear_events(status: Any) -> None:
    status.score_gain = status.progress_m = status.wrong_way_m = status.steps_taken = 0.0
    status.collided = status.was_hit = status.off_road = status.too_close = status.uncomfortable = False
    status.ran_red_light = status.ran_stop_sign = False


@inner
def _plan(worlds: Worlds, status: Any, action: np.ndarray, planning: _Planning) -> None:
    task, (plan_us, poses, fit, references, gains) = peek(worlds.tasks, status.world), planning
    time_us = peek(worlds.scenarios, status.world).time_us[worlds.state.frame[status.world] :]
    line = _rows_of(task, task.lines, LINE, status.agent)
    state, left = _state_of(worlds, status), status.side * action[1]
    write_plan(line, status.arc_m, state, action[0], left, any_bool(False), poses)
    for pose in range(PLAN_POSES):
        plan_us[pose] = time_us[0] + pose * STEP_US
    fit_plan(plan_us, poses, time_us[0], gains, fit)
    for repeat in range(min(len(references), status.steps_left)):
        write_reference(plan_us, poses, time_us[0], fit, time_us[repeat], references[repeat, status.agent])


@inner
def _finish_step(worlds: Worlds, slots: Slots, slot: int) -> bool:
    """Scores the step, and says whether the slot's episode goes on."""
    status: Any = slots.status[slot]
    scores = slots.scores[slot]
    status.sample, status.steps_left = status.sample + 1, status.steps_left - 1
    score_before, collision_before = scores[SCORE], scores[COLLISION]
    _score(worlds, slots, slot)
    has_arrived = not worlds.state.agents[status.world, status.agent].valid
    if has_arrived:
        scores[PROGRESS] = scores[MOVING] = 1.0
        scores[SCORE] = weighted_score(scores, WEIGHTS)
    latest: Any = slots.running.samples[slot, status.sample]
    status.score_gain += scores[SCORE] - score_before
    status.progress_m += latest.progress_m
    status.wrong_way_m -= min(latest.along_lane_m, 0.0)
    status.steps_taken += 1
    status.uncomfortable |= not latest.is_comfortable
    status.collided |= scores[COLLISION] < collision_before
    status.off_road |= latest.off_corner >= 0
    status.too_close |= latest.ttc_s <= LEAST_TTC_S
    # Only a score of 0 is final. After hitting a static object, there is still half of it to lose.
    status.terminated = not (scores[COLLISION] and scores[ON_ROAD])
    status.is_driving = status.steps_left > 0 and not (status.terminated or has_arrived)
    return status.is_driving


@inner
def _score(worlds: Worlds, slots: Slots, slot: int) -> None:
    status: Any = slots.status[slot]
    world, sample, task = status.world, status.sample, peek(worlds.tasks, status.world)
    agent, state = worlds.state.agents[world, status.agent], _state_of(worlds, status)
    graph, areas, _, filters, step_s, _, _ = task.metric_data
    course, box = _course_of(task, status.agent), box_of(agent, state)

    before, driven = slots.driven[slot, (sample + 1) % 2], slots.driven[slot, sample % 2]
    follow_center(graph, areas, course.centerlines[0], box, sample, before, driven)
    if driven[0] > 1 and (driven[0] != before[0] or driven[1] != before[1]):
        put_aligned_first(course.centerlines[0], box, driven)  # in place of the official hindsight

    data = MetricData(graph, areas, course, filters, step_s, status.expert_progress_m, _vehicle_of(agent))
    running = _running_of(slots, slot, sample + status.steps_left + 1, task.tracks)
    objects, frame = objects_in(peek(worlds.scenarios, world), worlds.state, world), worlds.state.frame[world]
    ttc_steps = any_int(TOO_CLOSE_STEPS)
    update_metrics(data, running, sample, state, box, driven, objects, frame, ttc_steps, slots.scores[slot])

    rules = RuleState(slots.rules.totals[slot], slots.rules.lanes[slot])
    if sample == 0:
        reset_rules(rules, box)
    ran_light_at, ran_sign = update_rules(task.rules, rules, frame, box, math.hypot(state[VX], state[VY]))
    status.ran_red_light |= ran_light_at >= 0
    status.ran_stop_sign |= ran_sign


@inlined
def _view_of(data: ScenarioData, task: TaskData, state: State, status: Any) -> View:
    agent, frame = state.agents[status.world, status.agent], status.frame
    return View(
        _rows_of(task, task.lines, LINE, status.agent),
        state.states[status.world, status.agent, frame % state.states.shape[2]],
        _vehicle_of(agent),
        objects_in(data, state, status.world),
        frame,
        linked(data.roads.red_lanes, frame),
        status.side,
        any_int(agent.track),
    )


@inner
def _observe(worlds: Worlds, slots: Slots, slot: int, observation: np.ndarray) -> None:
    status: Any = slots.status[slot]
    data, task = peek(worlds.scenarios, status.world), peek(worlds.tasks, status.world)
    status.frame = worlds.state.frame[status.world]
    contacts, since = slots.running.contacts[slot, : task.tracks + 1], status.frame - int(status.steps_taken)
    status.was_hit = blameless_contacts(contacts, since) > 0
    view = _view_of(data, task, worlds.state, status)
    if len(observation) == OBSERVATION_SIZE:
        status.arc_m = observe(view, status.arc_m, DEFAULT_SIGHT, observation)
    else:
        light = light_of(task.rules, status.frame, next_light(view.line, status.arc_m))
        status.arc_m = observe_widely(view, status.arc_m, light, slots.drivers[slot : slot + 1], observation)
    status.expert_mps2, status.expert_left_m, status.ahead_m = expert_control(
        task.experts[status.agent], status.frame - data.start, status.arc_m, view.ego[VX]
    )
    status.acceleration_change_mps2 = view.ego[AX] - status.ego[AX] if status.steps_taken else 0.0
    for column in range(EGO_COLUMNS):
        status.ego[column] = view.ego[column]


@kernel
def surroundings_of(boxed: Boxed) -> list[Surroundings]:
    """Each slot's, as it last observed them. They outlive this call, so nothing here may peek."""
    worlds, slots = boxed[0]
    batch: Any = List()
    for status in slots.status:
        data, task = worlds.scenarios[status.world], worlds.tasks[status.world]
        view, centerlines = _view_of(data, task, worlds.state, status), task.metric_data.course.centerlines
        batch.append(Surroundings(view, status.arc_m, centerlines, task.rules, status.frame))
    return batch


@kernel
def start_slots(
    boxed: Boxed,
    which: np.ndarray,
    are_new: bool,
    free: np.ndarray,
    shifts: np.ndarray,
    observations: np.ndarray,
) -> int:
    """Gives the vehicles that nobody drives in some worlds to the first of the `free` slots, and counts those.

    Worlds that are new are reset first, and their vehicles are shifted ahead, left, in heading and in speed.
    """
    (worlds, slots), taken = peek(boxed, 0), 0
    for world in which:
        if are_new:
            reset(worlds.scenarios, worlds.state, world)
        data, frame, first = peek(worlds.scenarios, world), worlds.state.frame[world], taken
        for index, agent in enumerate(worlds.state.agents[world, : len(data.logged)]):
            is_due = index == EGO or frame + _LEAST_STEPS < min(agent.stop, len(data.time_us) - 1)
            if taken < len(free) and agent.valid and not agent.controlled and is_due:
                status: Any = slots.status[free[taken]]
                status.world, status.agent = world, index
                if _start(worlds, slots, free[taken], shifts[taken], 1.0 if are_new else 0.0) or index == EGO:
                    agent.controlled, status.is_driving, worlds.slot_of[world, index] = (
                        True,
                        True,
                        free[taken],
                    )
                    taken += 1
        for slot in free[first:taken]:
            _observe(worlds, slots, slot, observations[slot])
    return taken


@inner
def _start(worlds: Worlds, slots: Slots, slot: int, shift: np.ndarray, share: float) -> bool:
    """Starts an episode, shifted unless that would break a rule. Says whether the vehicle has any score to lose."""
    status: Any = slots.status[slot]
    world, index, scores, state = status.world, status.agent, slots.scores[slot], _state_of(worlds, status)
    data, task, frame = peek(worlds.scenarios, world), peek(worlds.tasks, world), worlds.state.frame[world]
    agent, course = worlds.state.agents[world, index], _course_of(task, index)
    status.sample, status.steps_left, status.terminated = 0, len(data.time_us) - 2 - frame, False
    _clear_events(status)
    status.arc_m = task.experts[index, frame - data.start, 0] if frame > agent.first else START
    driver: Any = slots.drivers[slot]
    driver.stood_at_m, driver.leaves = status.arc_m, index != EGO
    for track in range(len(driver.has_moved)):
        driver.has_moved[track] = False
    running = _running_of(slots, slot, status.steps_left + 1, task.tracks)
    while True:
        _shift(data.logged[index, frame], shift, share, state)
        reset_metrics(running, any_int(agent.track), scores)
        slots.driven[slot, 1, 0], status.expert_progress_m = 0, task.expert_m[index]
        totals: Any = running.totals[0]
        for past in data.logged[index, agent.first : frame]:  # what it has driven by its log
            box = box_of(agent, past)
            step_m, totals.link, totals.on_link_m = progress_step(
                course, totals.link, totals.on_link_m, box.x, box.y
            )
            status.expert_progress_m -= step_m
        _score(worlds, slots, slot)
        if not share or (scores[SCORE] and scores[TTC] and not _endangers_others(worlds, status)):
            break
        share = 0.0
    if share and data.traffic == PLANNED:
        show(worlds.scenarios, worlds.state, world)
    return scores[SCORE] > 0


@inner
def _endangers_others(worlds: Worlds, status: Any) -> bool:
    """Whether a shifted vehicle would meet another that a slot may drive sooner than the logged one would."""
    data, frame = peek(worlds.scenarios, status.world), worlds.state.frame[status.world]
    agents, states = worlds.state.agents[status.world], worlds.state.states[status.world]
    own, shifted, logged = agents[status.agent], _state_of(worlds, status), data.logged[status.agent, frame]
    endangers = False
    for index in range(len(data.logged)):
        if index != status.agent and agents[index].valid:
            other, state = agents[index], states[index, frame % states.shape[1]]
            endangers |= time_to_meet(other, state, own, shifted) < time_to_meet(other, state, own, logged)
    return endangers


@inner
def _shift(logged: np.ndarray, shift: np.ndarray, share: float, state: np.ndarray) -> None:
    for column in range(len(logged)):
        state[column] = logged[column]
    if share and (shift[0] or shift[1] or shift[2] or shift[3]):
        cos, sin = math.cos(logged[HEADING]), math.sin(logged[HEADING])
        state[X] += shift[0] * cos - shift[1] * sin
        state[Y] += shift[0] * sin + shift[1] * cos
        state[HEADING], state[VX] = wrap(logged[HEADING] + shift[2]), max(logged[VX] + shift[3], 0.0)
