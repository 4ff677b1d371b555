"""Making hard cases on the roads of logged scenarios, and keeping those that the scripted driver solves."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from planner.evaluation.hard_cases.driver import Script, ScriptedDriver
from planner.evaluation.hard_cases.kinds import EXPERT_MPS2, KINDS, Layout
from planner.evaluation.hard_cases.road import Road
from planner.evaluation.run_planner import LoopSettings, run_episodes
from planner.scene import edits
from planner.scene.scene import AX, STATE_COLUMNS, VX, Lights, LightStatus, Routes, Scene
from planner.scoring.rollout import Case, Expert
from planner.scoring.score import score_rollout
from planner.simulation import Episode
from planner.support.hashing import short_hash

PER_KIND = 12
SOLVED = 0.9  # the least score of the scripted driver

_PLACES, _LAYOUTS = 5000, 4 * PER_KIND  # the most that are tried for a kind
_NEAR_M = 50.0  # how far from the logged drive a case may lie
_APART_M = 5.0  # between the places of one kind


class Solved(NamedTuple):
    episode: Episode
    script: Script


def make_cases(
    logged: Sequence[Episode], seed: int, per_kind: int = PER_KIND, kinds: Sequence[str] = tuple(KINDS)
) -> tuple[list[Solved], dict[str, int]]:
    """Up to `per_kind` of each kind, and by kind how many more were dropped as unsolved."""
    cases, dropped = list[Solved](), dict.fromkeys(kinds, 0)
    for kind in kinds:
        random, kept = np.random.default_rng([seed, list(KINDS).index(kind)]), list[Solved]()
        for source, layout in islice(_layouts(logged, kind, random), _LAYOUTS):
            is_cautious = len(kept) % 2 == 1 and any(one.drives for one in layout.objects)
            episode = _episode(source, layout, kind, replace(layout.case, is_cautious=is_cautious))
            if script := next((one for one in layout.scripts if _solves(one, episode)), None):
                kept.append(Solved(episode, script))
            else:
                dropped[kind] += 1
            if len(kept) == per_kind:
                break
        cases += kept
    return cases, dropped


def _layouts(logged: Sequence[Episode], kind: str, random: Generator) -> Iterator[tuple[Episode, Layout]]:
    used: list[tuple[str, np.ndarray]] = []
    for index in islice(cycle(random.permutation(len(logged))), _PLACES):
        source = logged[index]
        if not (road := _road_near(source, random)):
            continue
        name, place = source.lane_map.name, road.pose(0.0)[:2]
        if any(name == other and np.hypot(*(place - at)) < _APART_M for other, at in used):
            continue
        if layout := KINDS[kind](road, source.scene.vehicle, random):
            used.append((name, place))
            yield source, layout


def _road_near(source: Episode, random: Generator) -> Road | None:
    lane_map = source.lane_map
    x, y = random.choice(source.expert.states[:, :2]) + random.uniform(-_NEAR_M, _NEAR_M, 2)
    lanes = [lane for lane in lane_map.lanes_near(x, y, 15.0) if not lane_map.lanes.is_connector[lane]]
    return Road.through(lane_map, int(random.choice(lanes)), x, y) if lanes else None


def _solves(script: Script, episode: Episode) -> bool:
    driver, settings = partial(ScriptedDriver, script), LoopSettings(time_limit_s=None)
    (rollout,) = run_episodes([episode], driver, "reactive", settings)
    if isinstance(rollout, Exception):
        raise rollout
    return score_rollout(rollout).score >= SOLVED


def _episode(source: Episode, layout: Layout, kind: str, case: Case) -> Episode:
    """Of the log, it keeps only the map, the ego's size and the clock."""
    start, time_us = source.start, source.scene.time_us[source.start :]
    expert = _expert(layout, np.diff(time_us) / 1e6)
    scene = _empty_scene(source.scene, layout, np.vstack([np.tile(expert[0], (start, 1)), expert]))
    scene = edits.with_ego(scene, start, layout.road.pose(layout.start_m, layout.left_m), layout.speed_mps)
    standing = []
    for number, one in enumerate(layout.objects, 1):
        name = f"added-{number}"
        scene = edits.with_object(
            scene, start, name, one.kind, one.pose, one.speed_mps, one.start_s, one.size
        )
        standing += [] if one.drives else [name]
    poses = [one.pose.tolist() for one in layout.objects]
    token = short_hash(source.scenario.token, kind, astuple(case), expert[0].tolist(), poses)
    return replace(
        source,
        scenario=replace(
            source.scenario, token=token, type=kind, anchor=start, frames=range(start, len(scene))
        ),
        scene=scene,
        expert=Expert(time_us, expert, time_us[:0], expert[:0]),
        log_step_s=scene.step_s,
        log_time_us=time_us,
        log_ego=expert,
        dataset=None,
        added=tuple(standing),
        case=case,
    )


def _expert(layout: Layout, steps_s: np.ndarray) -> np.ndarray:
    """The states of a drive along the route's centre line, as if the road were empty."""
    road, allowed = layout.road, layout.road.speeds_mps()
    arcs_m, speeds = [layout.start_m], [layout.speed_mps]
    for step_s in steps_s.tolist():
        arcs_m.append(arcs_m[-1] + speeds[-1] * step_s)
        speeds.append(min(speeds[-1] + EXPERT_MPS2 * step_s, np.interp(arcs_m[-1], road.arc_m, allowed)))
    states = np.zeros((len(arcs_m), STATE_COLUMNS))
    states[:, :3], states[:, VX] = road.pose(arcs_m), speeds
    states[1:, AX] = np.diff(speeds) / steps_s
    return states


def _empty_scene(logged: Scene, layout: Layout, ego: np.ndarray) -> Scene:
    """The route's lights are green, and no car waits at another."""
    road, frames = layout.road, len(logged)
    lane_map, route = road.lane_map, road.route_from(layout.start_m)
    on_route = np.unique(lane_map.route_lanes(route))
    lit = lane_map.lanes.id[on_route[lane_map.lanes.has_lights[on_route]]]
    green = np.full(frames * len(lit), LightStatus.GREEN)
    return replace(
        logged,
        ego=ego,
        objects=logged.objects.where(np.zeros(len(logged.objects.track), bool)),
        track_ids=logged.track_ids[:0],
        lights=Lights.from_rows(frames, np.arange(frames).repeat(len(lit)), np.tile(lit, frames), green),
        routes=Routes.single(frames, route, road.pose(road.arc_m[-1])),
        repairs={},
        waits_for_green=False,
    )
