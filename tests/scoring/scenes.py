"""A straight road along x, and drives on it whose scores can be worked out by hand.

y 4..8    lane 5, westbound
y 0..4    lane 3
y -4..0   lane 1 (x < 100), connector 10 in an intersection, lane 2 (x > 120)
"""

from dataclasses import replace

import numpy as np
import shapely

from planner.scene.lane_map import AreaKind
from planner.scene.map_builder import BlockSpec, LaneSpec, build_map
from planner.scene.scene import Lights, ObjectKind, Objects, Vehicle
from planner.scoring.rollout import Expert, Plans, Rollout
from planner.scoring.score import score_rollout

CAR = Vehicle(length_m=4.0, width_m=2.0, rear_axle_to_center_m=1.0, wheelbase_m=2.5)


def lane(number, start_x, end_x, y, **more):
    line = np.array([[start_x, y], [end_x, y]], float)
    return LaneSpec(number, line, shapely.box(start_x, y - 2, end_x, y + 2), **more)


def road(limits=(20.0, 20.0)):
    lanes = [
        lane(1, -100, 100, -2, block=(1, False), successors=[(10, True)], speed_limit_mps=limits[0]),
        lane(3, -100, 100, 2, block=(1, False)),
        lane(5, 100, -100, 6, block=(5, False)),
        lane(
            10, 100, 120, -2, is_connector=True, block=(10, True), successors=[(2, False)], speed_limit_mps=1
        ),
        lane(2, 120, 300, -2, block=(2, False), speed_limit_mps=limits[1]),
    ]
    blocks = [
        BlockSpec(1, shapely.box(-100, -4, 100, 4)),
        BlockSpec(5, shapely.box(-100, 4, 100, 8)),
        BlockSpec(10, shapely.box(100, -4, 120, 0), is_connector=True),
        BlockSpec(2, shapely.box(120, -4, 300, 0)),
    ]
    areas = [
        (AreaKind.ROAD_SEGMENT, shapely.box(-100, -4, 100, 8)),
        (AreaKind.INTERSECTION, shapely.box(100, -4, 120, 8)),
        (AreaKind.CROSSWALK, shapely.box(-100, -30, 100, -4)),
    ]
    return build_map("road", lanes, blocks, areas)


ROAD = road()


def states(speed, x=0.0, y=-2.0, count=31):
    """An ego heading east whose box's centre starts at (x, y)."""
    ego = np.zeros((count, 11))
    ego[:, 0], ego[:, 1], ego[:, 3] = x - CAR.rear_axle_to_center_m + speed * 0.1 * np.arange(count), y, speed
    return ego


def other(x, y=-2.0, velocity=(0.0, 0.0), kind=ObjectKind.VEHICLE, heading=0.0, size=(4.0, 2.0)):
    return kind, np.array([x, y]), np.array(velocity), heading, size


def rollout(ego, others=(), expert=None, lane_map=ROAD):
    """By default the expert drove as the ego did."""
    count = len(ego)
    time_us = 1_600_000_000_000_000 + 100_000 * np.arange(count + 1)
    expert = (np.vstack([ego, ego[-1:]]) if expert is None else expert)[:, :7]
    rows = [
        (frame, track, kind, *(start + np.nan_to_num(velocity) * frame / 10), heading, *velocity, *size)
        for frame in range(count)
        for track, (kind, start, velocity, heading, size) in enumerate(others)
    ]
    table = np.array(rows).reshape(-1, 10)
    return Rollout(
        scenario="0123456789abcdef",
        log_name="log",
        scenario_type="test",
        planner="scripted",
        mode="nonreactive",
        step_s=0.1,
        time_us=time_us[:-1],
        ego=ego,
        objects=Objects.from_rows(count, *table[:, :3].T, table[:, 3:]),
        track_ids=np.array([f"track {index}" for index in range(len(others))], str),
        lights=Lights.none(count),
        plans=Plans.from_list([time_us[:2]] * count, [np.zeros((2, 4))] * count),
        expert=Expert(time_us, expert, time_us[:0], expert[:0]),
        route=np.array([1, 10, 2]),
        goal=np.full(3, np.nan),
        vehicle=CAR,
        lane_map=lane_map,
        planner_time_s=np.zeros(count),
    )


def open_loop_rollout(error, samples=100, future_s=8, plan_s=8.0):
    """The expert drives east at 5 m/s. `error(sample, seconds ahead)` is added to the planned poses."""
    log = states(5.0, count=samples + 200)
    base = rollout(log[:samples], expert=log[: samples + 1])
    ahead = np.arange(round(plan_s * 10) + 1)
    planned = [log[i + ahead, :4] + [[*error(i, k / 10), 0] for k in ahead] for i in range(samples)]
    plans = Plans.from_list([now + 100_000 * ahead for now in base.time_us], planned)
    future = (samples - 1) // 10 * 10 + 10 * np.arange(1, future_s + 1)
    expert = base.expert._replace(
        future_time_us=base.time_us[0] + 100_000 * future, future_states=log[future, :7]
    )
    return replace(base, mode="open_loop", plans=plans, expert=expert)


def metric(name, *arguments, **settings):
    return score_rollout(rollout(*arguments, **settings)).metrics[name]
