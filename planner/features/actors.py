"""The ego and the agents around it, with their histories and futures."""

import math
from typing import NamedTuple

import numpy as np

from planner.features.lanes import RUN, TIE_M, position_of, run_boxes
from planner.scene.frames import wrap
from planner.scene.scene import AX, FIRST_STATIC_KIND, HEADING, VX, VY, ObjectKind, Objects, Vehicle, X, Y
from planner.support.kernels import kernel, leaf

EGO_KIND = len(ObjectKind)
STATE_WIDTH = 6  # x, y, the heading's cosine and sine, vx, vy
_POSE_WIDTH = 4  # the same without the velocity


class ActorSettings(NamedTuple):
    radius_m: float
    max_agents: int
    max_static: int  # -1 if objects that cannot move count among the agents
    history_step_s: float


@kernel
def chosen_rows(objects: Objects, frame: int, x: float, y: float, settings: ActorSettings) -> np.ndarray:
    """The rows of the objects that a sample holds: the nearest first, but static ones last if they count apart."""
    start, stop = objects.offsets[frame], objects.offsets[frame + 1]
    if settings.max_static < 0:
        return _nearest_rows(objects, (start, stop), (x, y), settings.radius_m, settings.max_agents)
    first_static = start + np.searchsorted(objects.kind[start:stop], FIRST_STATIC_KIND)
    agents = _nearest_rows(objects, (start, first_static), (x, y), settings.radius_m, settings.max_agents)
    static = _nearest_rows(objects, (first_static, stop), (x, y), settings.radius_m, settings.max_static)
    return np.concatenate((agents, static))


@kernel
def _nearest_rows(
    objects: Objects, among: tuple[int, int], point: tuple[float, float], radius_m: float, limit: int
) -> np.ndarray:
    x, y = point
    rows, keys = np.empty(limit + 1, np.int64), np.empty(limit + 1, np.int64)
    count = 0
    for row in range(among[0], among[1]):
        distance = math.sqrt((objects.position[row, 0] - x) ** 2 + (objects.position[row, 1] - y) ** 2)
        if distance <= radius_m + TIE_M:
            key, place = int(distance / TIE_M + 0.5), count
            while place > 0 and keys[place - 1] > key:
                rows[place], keys[place] = rows[place - 1], keys[place - 1]
                place -= 1
            rows[place], keys[place] = row, key
            count = min(count + 1, limit)
    return rows[:count]


@kernel
def count_agents(
    objects: Objects, frames: np.ndarray, points: np.ndarray, settings: ActorSettings
) -> np.ndarray:
    """How many rows `chosen_rows` gives at each frame and point."""
    counts = np.empty(len(frames), np.int32)
    for i, frame in enumerate(frames):
        counts[i] = len(chosen_rows(objects, frame, points[i, 0], points[i, 1], settings))
    return counts


@kernel
def track_rows(objects: Objects, rows: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """[rows, frames]: where the track of each row is in each frame, or -1."""
    found = np.full((len(rows), len(frames)), -1, np.int64)
    if len(rows) == 0:
        return found
    # A small table keyed by the track's low bits spares most of the searching.
    tracks, table = np.empty(len(rows), np.int64), np.full(1024, -1, np.int64)
    for agent, row in enumerate(rows):
        tracks[agent], table[objects.track[row] & 1023] = objects.track[row], agent
    for step, frame in enumerate(frames):
        for row in range(objects.offsets[frame], objects.offsets[frame + 1]) if frame >= 0 else range(0):
            agent = table[objects.track[row] & 1023]
            if agent >= 0 and tracks[agent] != objects.track[row]:
                agent = position_of(tracks, objects.track[row])
            if agent >= 0:
                found[agent, step] = row
    return found


@kernel
def rows_in_use(
    objects: Objects, ego: np.ndarray, past: np.ndarray, future: np.ndarray, settings: ActorSettings
) -> np.ndarray:
    """A mask of the rows that `actor_states` reads for any of these samples."""
    used = np.zeros(len(objects.track), np.bool_)
    for sample in range(len(past)):
        present = past[sample, -1]
        rows = chosen_rows(objects, present, ego[present, X], ego[present, Y], settings)
        for frames in (past[sample], future[sample]):
            found = track_rows(objects, rows, frames)
            for agent, row in enumerate(rows):
                used[row] = True
                for step in range(len(frames) if objects.kind[row] < FIRST_STATIC_KIND else 0):
                    if found[agent, step] >= 0:
                        used[found[agent, step]] = True
    return used


@kernel
def rows_of_sample(
    objects: Objects, frames: np.ndarray, present: int, ego: np.ndarray, settings: ActorSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Offsets for the frames, and the rows in them of the tracks that the sample at `present` holds."""
    found = track_rows(objects, np.sort(chosen_rows(objects, present, ego[X], ego[Y], settings)), frames)
    offsets, rows = np.zeros(len(frames) + 1, np.int64), np.empty(found.size, np.int64)
    for step in range(len(frames)):
        count = offsets[step]
        for row in found[:, step]:
            if row >= 0:
                rows[count] = row
                count += 1
        offsets[step + 1] = count
    return offsets, rows[: offsets[-1]]


def track_numbers(track_ids: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    """A positive int64 for each track's id, the same in a cache and in simulation; -1 if ids were not stored."""
    return _hashed(letters_of(track_ids[tracks])) if len(track_ids) else np.full(len(tracks), -1)


def letters_of(ids: np.ndarray) -> np.ndarray:
    """uint32 [ids, letters], padded with 0."""
    texts = ids.astype(str, copy=False)
    return texts.view(np.uint32).reshape(len(ids), texts.itemsize // 4)


@kernel
def _hashed(letters: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(letters), np.int64)
    for row in range(len(letters)):
        hashes[row] = track_number(letters[row])
    return hashes


@leaf
def track_number(letters: np.ndarray) -> np.int64:
    """FNV-1a over an id, less its padding."""
    value = np.uint64(0xCBF29CE484222325)
    for letter in letters:
        value = (value ^ np.uint64(letter)) * np.uint64(0x100000001B3) if letter else value
    return np.int64(value >> np.uint64(1)) | 1


@leaf
def _write_state(out: np.ndarray, state: tuple, turn: tuple[float, float], origin: tuple) -> None:
    """`state` is x, y, vx and vy in the world; `turn` the cosine and sine of the heading as seen from `origin`."""
    (origin_x, origin_y, _, cos, sin), (x, y, vx, vy) = origin, state
    x, y = x - origin_x, y - origin_y
    out[0], out[1], out[2], out[3] = cos * x + sin * y, cos * y - sin * x, turn[0], turn[1]
    if len(out) == STATE_WIDTH and math.isfinite(vx) and math.isfinite(vy):
        out[4], out[5] = cos * vx + sin * vy, cos * vy - sin * vx


@leaf
def _frame_of(pose: np.ndarray) -> tuple[float, float, float, float, float]:
    return pose[X], pose[Y], pose[HEADING], math.cos(pose[HEADING]), math.sin(pose[HEADING])


@kernel
def actor_states(
    objects: Objects, rows: np.ndarray, ego: np.ndarray, frames: np.ndarray, origin: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """States [1 + rows, frames, width] seen from `origin`, the ego's first, and where they are valid.

    An object that cannot move has its present state at every frame. An unknown velocity is 0.
    """
    states = np.zeros((1 + len(rows), len(frames), width), np.float32)
    valid = np.zeros((1 + len(rows), len(frames)), np.bool_)
    _write_states(states, valid, objects, rows, track_rows(objects, rows, frames), ego, frames, origin)
    return states, valid


@leaf
def _write_states(
    states: np.ndarray,
    valid: np.ndarray,
    objects: Objects,
    rows: np.ndarray,
    found: np.ndarray,
    ego: np.ndarray,
    frames: np.ndarray,
    origin: np.ndarray,
) -> None:
    seen_from = _frame_of(origin)
    for step, frame in enumerate(frames):
        if frame >= 0:
            x, y, heading, cos, sin = _frame_of(ego[frame])
            vx, vy = cos * ego[frame, VX] - sin * ego[frame, VY], sin * ego[frame, VX] + cos * ego[frame, VY]
            turn = math.cos(heading - origin[HEADING]), math.sin(heading - origin[HEADING])
            _write_state(states[0, step], (x, y, vx, vy), turn, seen_from)
            valid[0, step] = True
    heading, turn = math.nan, (math.nan, math.nan)
    for agent, present_row in enumerate(rows):
        is_static = objects.kind[present_row] >= FIRST_STATIC_KIND
        for step, frame in enumerate(frames):
            row = present_row if is_static else found[agent, step]
            if frame >= 0 and row >= 0:
                if (
                    objects.heading[row] != heading
                ):  # most of the time goes to these, and what stands keeps them
                    heading = objects.heading[row]
                    turn = math.cos(heading - origin[HEADING]), math.sin(heading - origin[HEADING])
                x, y = objects.position[row, 0], objects.position[row, 1]
                state = x, y, objects.velocity[row, 0], objects.velocity[row, 1]
                _write_state(states[1 + agent, step], state, turn, seen_from)
                valid[1 + agent, step] = True


@kernel
def ego_motion(ego: np.ndarray, past: np.ndarray, step_s: float) -> np.ndarray:
    """[1, 3]: speed and acceleration along the heading, and yaw rate over the last `step_s`."""
    motion = np.zeros((1, 3), np.float32)
    motion[0, 0], motion[0, 1] = ego[past[-1], VX], ego[past[-1], AX]
    if len(past) > 1 and past[-2] >= 0:
        motion[0, 2] = wrap(ego[past[-1], HEADING] - ego[past[-2], HEADING]) / step_s
    return motion


@kernel
def local_poses(poses: np.ndarray, frames: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """[1, frames, 3] seen from `origin`; 0 where a frame is missing."""
    local = np.zeros((1, len(frames), 3), np.float32)
    origin_x, origin_y, heading, cos, sin = _frame_of(origin)
    for step, frame in enumerate(frames):
        if frame >= 0:
            x, y = poses[frame, X] - origin_x, poses[frame, Y] - origin_y
            local[0, step, 0], local[0, step, 1] = cos * x + sin * y, cos * y - sin * x
            local[0, step, 2] = wrap(poses[frame, HEADING] - heading)
    return local


ACTOR_KEYS = (
    "actor_position",
    "actor_history",
    "actor_history_valid",
    "actor_kind",
    "actor_size",
    "actor_track",
    "actor_future",
    "actor_future_valid",
    "ego_motion",
    "ego_center_offset",
    "target",
    "target_valid",
)


@kernel
def actor_arrays(
    objects: Objects,
    ego: np.ndarray,
    past: np.ndarray,
    future: np.ndarray,
    vehicle: Vehicle,
    settings: ActorSettings,
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """The arrays of ACTOR_KEYS. Before them is `actor_track` again, for the caller to put the agents' numbers in.

    Until then it holds their places among the scene's `track_ids`.
    """
    origin = ego[past[-1], : HEADING + 1].copy()
    rows = chosen_rows(objects, past[-1], origin[X], origin[Y], settings)
    history, valid = actor_states(objects, rows, ego, past, origin, STATE_WIDTH)
    ahead, ahead_valid = actor_states(objects, rows, ego, future, origin, _POSE_WIDTH)
    kind, tracks = np.full(len(history), EGO_KIND), np.zeros(len(history), np.int64)
    size = np.empty((len(history), 2), np.float32)
    size[0, 0], size[0, 1] = vehicle.length_m, vehicle.width_m
    for agent, row in enumerate(rows, 1):
        kind[agent], tracks[agent] = objects.kind[row], objects.track[row]
        size[agent, 0], size[agent, 1] = objects.size[row, 0], objects.size[row, 1]
    motion, target = ego_motion(ego, past, settings.history_step_s), local_poses(ego, future, origin)
    position, offset = history[:, -1, :2].copy(), np.full(1, vehicle.rear_axle_to_center_m, np.float32)
    of_actors = position, history, valid, kind, size, tracks, ahead, ahead_valid
    return tracks, (*of_actors, motion, offset, target, ahead_valid[:1].copy())


@kernel
def pairs_within(sources: np.ndarray, destinations: np.ndarray, radii_m: np.ndarray) -> np.ndarray:
    """[2, pairs]: every source within a destination's own radius of it, grouped by destination."""
    pairs, boxes = np.empty((2, len(sources) * len(destinations) + 1), np.int64), run_boxes(sources)
    count, zero = 0, sources.dtype.type(0)
    for destination in range(len(destinations)):
        x, y, limit = destinations[destination, 0], destinations[destination, 1], radii_m[destination] ** 2
        for run in range(len(boxes)):
            gap_x = max(boxes[run, 0] - x, x - boxes[run, 2], zero)
            gap_y = max(boxes[run, 1] - y, y - boxes[run, 3], zero)
            if gap_x**2 + gap_y**2 > limit:
                continue
            for source in range(run * RUN, min((run + 1) * RUN, len(sources))):
                pairs[0, count], pairs[1, count] = source, destination
                count += (sources[source, 0] - x) ** 2 + (sources[source, 1] - y) ** 2 <= limit
    return pairs[:, :count].copy()


@kernel
def actor_pairs(
    actors: np.ndarray, lanes: np.ndarray, actor_m: float, lane_m: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Edges to each actor from the actors and lane nodes in range, all for the ego; and the nodes near each."""
    nodes_near = pairs_within(lanes, actors, np.full(len(actors), lane_m))
    of_ego = np.searchsorted(nodes_near[1], 1)
    of_lanes = np.zeros((2, len(lanes) + nodes_near.shape[1] - of_ego), np.int64)
    for node in range(len(lanes)):
        of_lanes[0, node] = node
    for pair in range(of_ego, nodes_near.shape[1]):
        place = len(lanes) + pair - of_ego
        of_lanes[0, place], of_lanes[1, place] = nodes_near[0, pair], nodes_near[1, pair]
    actor_radii_m = np.full(len(actors), actor_m)
    actor_radii_m[0] = math.inf
    return pairs_within(actors, actors, actor_radii_m), of_lanes, nodes_near
