"""Small made-up scenes of chosen sizes, for exporting a model without a dataset."""

from typing import NamedTuple

import numpy as np
import shapely

from planner.features.feature_set import FeatureSet, Sample
from planner.scene.lane_map import AreaKind, LaneMap
from planner.scene.map_builder import BlockSpec, LaneSpec, build_map
from planner.scene.scene import (
    STATE_COLUMNS,
    STEP_S,
    STEP_US,
    VX,
    Lights,
    LightStatus,
    ObjectKind,
    Objects,
    Routes,
    Scene,
    X,
)

_LANE_WIDTH_M, _BLOCK_M = 3.5, 17.0


class Size(NamedTuple):
    """A road of `blocks` in a row, each `lanes` wide, with the ego in the first."""

    objects: int
    lanes: int
    blocks: int


def example_sample(features: FeatureSet, size: Size) -> Sample:
    past, future = features.offsets(STEP_S)
    random = np.random.default_rng(size)
    scene = _scene(size, np.arange(past[0], future[-1] + 1) * STEP_S, random)
    return features.build(scene, _road(size, random), -int(past[0]))


def _scene(size: Size, times_s: np.ndarray, random: np.random.Generator) -> Scene:
    frames, count = len(times_s), size.objects
    ego = np.zeros((frames, STATE_COLUMNS))
    ego[:, VX] = random.uniform(2, 8)
    ego[:, X] = ego[:, VX] * times_s

    frame, track = np.divmod(np.arange(frames * count), max(count, 1))
    kind = np.resize([ObjectKind.VEHICLE, *ObjectKind], count)
    state = random.uniform([-8, -4, -0.3, 0, -1, 1, 1], [20, 8, 0.3, 6, 1, 5, 2], (count, 7))[track]
    state[:, :2] += state[:, 3:5] * times_s[frame, None]
    objects = Objects.from_rows(frames, frame, track, kind[track], state)

    lit = [_lane_id(size, block, lane) for block in range(1, size.blocks, 2) for lane in range(size.lanes)]
    status = np.resize(list(LightStatus), len(lit))
    lights = Lights.from_rows(
        frames, np.arange(frames).repeat(len(lit)), np.tile(lit, frames), np.tile(status, frames)
    )
    goal = [size.blocks * _BLOCK_M, 0, 0] if size.blocks else [np.nan] * 3
    routes = Routes.single(frames, np.arange(size.blocks), np.array(goal))
    time_us, ids = np.arange(frames) * STEP_US, np.arange(count).astype(str)
    return Scene("example", "example", STEP_S, time_us, ego, objects, ids, lights, routes)


def _road(size: Size, random: np.random.Generator) -> LaneMap:
    """Every second block is an intersection with lights. Uneven lengths keep distances from tying."""
    edges = (np.arange(size.blocks + 1) - random.uniform(0.3, 0.6, size.blocks + 1)) * _BLOCK_M
    lanes, blocks, areas = [], [], []
    for block in range(size.blocks):
        start, end, is_connector = edges[block], edges[block + 1], block % 2 == 1
        ahead = [block + 1] if block + 1 < size.blocks else []
        right, left = -_LANE_WIDTH_M / 2, (size.lanes - 0.5) * _LANE_WIDTH_M
        outline = shapely.box(start, right, end, left)
        blocks.append(BlockSpec(block, outline, is_connector, [(one, not is_connector) for one in ahead]))
        areas.append((AreaKind.INTERSECTION if is_connector else AreaKind.ROAD_SEGMENT, outline))
        if is_connector:
            others = [kind for kind in AreaKind if kind > AreaKind.INTERSECTION]
            areas += [(kind, shapely.box(start - 2, right, start, left)) for kind in others]
        for lane in range(size.lanes):
            x = np.linspace(start, end, 5 + block + lane)
            line = np.column_stack([x, lane * _LANE_WIDTH_M + 0.3 * np.sin(x / 9)])
            own = _lane_id(size, block, lane)
            lanes.append(
                LaneSpec(
                    own,
                    line,
                    shapely.LineString(line).buffer(_LANE_WIDTH_M / 2, cap_style="flat"),
                    is_connector,
                    block=(block, is_connector),
                    successors=[(_lane_id(size, one, lane), not is_connector) for one in ahead],
                    left=(own + 1, is_connector) if lane + 1 < size.lanes else None,
                    right=(own - 1, is_connector) if lane else None,
                    speed_limit_mps=np.nan if is_connector else 12.0,
                    has_lights=is_connector,
                )
            )
    return build_map("example", lanes, blocks, areas)


def _lane_id(size: Size, block: int, lane: int) -> int:
    return size.blocks + block * size.lanes + lane
