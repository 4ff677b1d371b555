"""A small hand-made road, and episodes on it."""

from functools import cache
from pathlib import Path

import numpy as np
import shapely

from planner.datasets.dataset import HISTORY_S, Log, Scenario
from planner.evaluation import run_planner
from planner.scene.lane_map import AreaKind
from planner.scene.map_builder import BlockSpec, LaneSpec, build_map
from planner.scene.ragged import owners
from planner.scene.scene import Lights, ObjectKind, Objects, Routes, Scene, Vehicle
from planner.simulation import Episode, Plan

LANE_WIDTH_M = 3.5
ROUTE = (1, 2, 3)
JUNCTION = (20, 21)  # the ids of its connectors, from x = 100 to 120
START_US = 1_600_000_000_000_000


@cache
def road(speed_limit_mps=10.0):
    """Two lanes east along y = 0 and 3.5: block 1 from x = -100, junction 2, and block 3 to x = 400."""
    lanes, blocks = [], []
    for block, (start, stop) in zip(ROUTE, ((-100, 100), (100, 120), (120, 400)), strict=True):
        is_connector, following = block == 2, [] if block == 3 else [block + 1]
        polygon = shapely.box(start, -1.75, stop, 5.25)
        blocks.append(BlockSpec(block, polygon, is_connector, [(b, b == 2) for b in following]))
        for side in (0, 1):
            x, y = np.arange(start, stop + 0.1, 0.5), side * LANE_WIDTH_M
            lanes.append(
                LaneSpec(
                    10 * block + side,
                    np.column_stack([x, np.full(len(x), y)]),
                    shapely.box(start, y - 1.75, stop, y + 1.75),
                    is_connector,
                    (block, is_connector),
                    [(10 * b + side, b == 2) for b in following],
                    speed_limit_mps=speed_limit_mps,
                    has_lights=is_connector,
                    stop_lines=[0] if is_connector else [],
                )
            )
    areas = [
        (AreaKind.STOP_LINE, shapely.box(99, -1.75, 100, 5.25)),
        (AreaKind.INTERSECTION, shapely.box(100, -1.75, 120, 5.25)),
        (AreaKind.ROAD_SEGMENT, shapely.box(-100, -1.75, 400, 5.25)),
    ]
    return build_map("road", lanes, blocks, areas)


def thing(x, y=0.0, speed=0.0, kind=ObjectKind.VEHICLE, size=(4.0, 2.0)):
    """An object that is at (x, y) at iteration 0, heading east."""
    return x, y, speed, kind, size


def episode(
    things=(),
    *,
    at=(0.0, 0.0),
    speed=8.0,
    route=ROUTE,
    light=None,
    lane_map=None,
    steps=60,
    past=30,
    future=90,
    vehicle=None,
    jitter_us=0,
    history_s=HISTORY_S,
    token="0",
):
    """From a 10 Hz log whose expert drives east at a constant speed, and is `at` a point at iteration 0."""
    frames = past + steps + 1 + future
    time_s = (np.arange(frames) - past) / 10
    jitter = np.random.default_rng(0).integers(-jitter_us, jitter_us + 1, frames)
    ego = np.zeros((frames, 7))
    ego[:, 0], ego[:, 1], ego[:, 3] = at[0] + speed * time_s, at[1], speed
    rows = [
        (frame, track, kind, x + np.nan_to_num(v) * time_s[frame], y, 0, v, 0, *size)
        for frame in range(frames)
        for track, (x, y, v, kind, size) in enumerate(things)
    ]
    rows = np.reshape(rows, (-1, 10))
    lit = np.repeat(np.arange(0 if light is None else frames), 2)
    scene = Scene(
        "log",
        "road",
        0.1,
        START_US + 100_000 * np.arange(frames) + jitter,
        ego,
        Objects.from_rows(frames, rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3:]),
        np.array([f"track{track}" for track in range(len(things))], str),
        Lights.from_rows(frames, lit, np.resize(JUNCTION, len(lit)), np.full(len(lit), light or 0)),
        Routes.single(frames, np.array(route, np.int64), np.full(3, np.nan)),
        vehicle or Vehicle(),
    )
    scenario = Scenario(Log("log", Path("log")), 0, token, "unknown", past, range(past, past + steps + 1))
    return Episode.cut(scene, lane_map or road(), scenario, history_s)


def straight_on(observation, speed=None):
    x, y, heading, vx = observation.ego[:4]
    ahead = (vx if speed is None else speed) * np.arange(17) / 2
    poses = np.column_stack([x + ahead * np.cos(heading), y + ahead * np.sin(heading), np.full(17, heading)])
    return Plan.from_poses(poses, observation.time_us, 0.5)


class StraightOn:
    def plan(self, observation):
        return straight_on(observation)


def run_episodes(episodes, planner, mode="nonreactive", **settings):
    return list(run_planner.run_episodes(episodes, planner, mode, run_planner.LoopSettings(**settings)))


def path_of(rollout, name):
    """The samples that show a track, and where."""
    own = rollout.track_ids[rollout.objects.track] == name
    return owners(rollout.objects.offsets)[own], rollout.objects.position[own]
