"""The filter's conditions on what happens in a scenario, which need its log or its map."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.tokens import clean_tokens, read_list, token_numbers
from planner.scene.frames import moved_ahead
from planner.scene.lane_map import LaneMap
from planner.scene.lane_query import clipped_centerlines
from planner.scene.scene import VX, VY, Scene

# Takes a log, its frames' tokens and the frames of a scenario in it.
Condition = Callable[[Scene, np.ndarray, range], bool]


def conditions(
    wanted: ScenarioFilter, lane_map: Callable[[Scene], LaneMap]
) -> Iterator[tuple[str, Condition]]:
    """The conditions that a filter turns on, each with its key."""
    noise = 0.1 if wanted.speed_noise_tolerance is None else wanted.speed_noise_tolerance
    if (minimum_m := wanted.ego_displacement_minimum_m) is not None:
        yield "ego_displacement_minimum_m", lambda scene, _, frames: _driven_m(scene, frames) >= minimum_m
    if (start := wanted.ego_start_speed_threshold) is not None:
        yield "ego_start_speed_threshold", lambda scene, _, at: "start" in _events(scene, at, start, noise)
    if (stop := wanted.ego_stop_speed_threshold) is not None:
        yield "ego_stop_speed_threshold", lambda scene, _, at: "stop" in _events(scene, at, stop, noise)
    if wanted.token_set_path is not None and (share := wanted.fraction_in_token_set_threshold) is not None:
        path = Path(wanted.token_set_path)
        listed = set(token_numbers(clean_tokens(read_list(path), path)).tolist())
        yield "token_set_path", lambda _, tokens, at: _in_set(set(tokens[at].tolist()), listed, share)
    if (radius_m := wanted.ego_route_radius) is not None:
        yield "ego_route_radius", lambda scene, _, at: _near_route(scene, lane_map(scene), at, radius_m)


def _ahead(scene: Scene, frames: range) -> np.ndarray:
    """The ego's states after the first frame, sampled as the devkit samples a future of that duration."""
    duration_s = (scene.time_us[frames[-1]] - scene.time_us[frames[0]]) / 1e6
    count = int(duration_s / (frames.step * scene.step_s))
    stride = (int(duration_s / scene.step_s) + 1) // max(count, 1)
    return scene.ego[frames[0] + stride :: max(stride, 1)][:count]


def _driven_m(scene: Scene, frames: range) -> float:
    centers = moved_ahead(_ahead(scene, frames), scene.vehicle.rear_axle_to_center_m)[:, :2]
    return float(np.linalg.norm(np.diff(centers, axis=0), axis=1).sum())


def _events(scene: Scene, frames: range, threshold: float, noise: float) -> Iterator[str]:
    low = high = float(np.hypot(*scene.ego[frames[0], VX : VY + 1]))
    for speed in np.hypot(*_ahead(scene, frames)[:, VX : VY + 1].T).tolist():
        if low <= speed <= high:
            continue
        low, high = min(low, speed), max(high, speed)
        if high > threshold >= low and high - low > noise:
            yield "start" if speed == high else "stop"
            low = high = speed


def _in_set(tokens: set[int], listed: set[int], share: float) -> bool:
    return tokens == listed if share == 1 else len(tokens & listed) / len(tokens) > share


def _near_route(scene: Scene, lane_map: LaneMap, frames: range, radius_m: float) -> bool:
    x, y = scene.ego[frames[0], :2]
    lanes = clipped_centerlines(lane_map.lanes, x, y, float(radius_m))[:, 0]
    return bool(np.isin(lanes, lane_map.route_lanes(scene.route(frames[0]))).any())
