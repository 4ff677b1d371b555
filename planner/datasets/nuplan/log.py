"""Reads a nuPlan log in a few bulk queries."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from planner.datasets.dataset import Frames
from planner.datasets.nuplan.database import open_database
from planner.datasets.repair import sound_rows
from planner.scene.ragged import Ragged, index_of
from planner.scene.scene import Lights, LightStatus, ObjectKind, Objects, Routes, Scene, Vehicle
from planner.support.errors import InputError

STEP_S = 0.05
_NOUN = "nuPlan log"
_KINDS = {kind.name.lower(): int(kind) for kind in ObjectKind}
_STATUSES = {status.name.lower(): int(status) for status in LightStatus}
_TOKENS_A_QUERY = 900


class _Timeline(NamedTuple):
    """A log's sound frames, in order."""

    rowid: np.ndarray
    token: np.ndarray
    scene: np.ndarray  # the scene's token
    time_us: np.ndarray
    ego: np.ndarray


def read_frames(path: Path) -> Frames:
    with open_database(path, _NOUN) as database:
        timeline = _timeline(path, database, Counter())
        scenes = database.execute(
            "SELECT s.token, p.token IS NOT NULL FROM scene s "
            "LEFT JOIN ego_pose p ON p.token = s.goal_ego_pose_token ORDER BY s.name"
        ).fetchall()
        tags = database.execute("SELECT lidar_pc_token, type FROM scenario_tag WHERE type NOT NULL").fetchall()
        map_name = _map_name(path, database)
    scene = index_of(_tokens(path, (row[0] for row in scenes)), timeline.scene)
    tagged = index_of(timeline.token, _tokens(path, (row[0] for row in tags)))
    types = np.array([row[1] for row in tags], str)
    return Frames(
        map_name,
        timeline.token,
        timeline.time_us,
        np.zeros(len(scene), np.int64),
        {name: tagged[(types == name) & (tagged >= 0)] for name in np.unique(types).tolist()},
        np.array([*(row[1] for row in scenes), False], bool)[scene],
        np.minimum(scene, len(scenes) - 1 - scene),
    )


def read_scene(path: Path, name: str, vehicle: Vehicle, frames: np.ndarray | None) -> Scene:
    repairs: Counter[str] = Counter()
    with open_database(path, _NOUN) as database:
        timeline = _timeline(path, database, repairs)
        objects, track_ids = _objects(path, database, timeline, frames, repairs)
        lights, routes = _lights(path, database, timeline), _routes(path, database, timeline)
        map_name = _map_name(path, database)
    times, ego = timeline.time_us, timeline.ego
    return Scene(name, map_name, STEP_S, times, ego, objects, track_ids, lights, routes, vehicle, dict(+repairs))


def _map_name(path: Path, database: sqlite3.Connection) -> str:
    row = database.execute("SELECT map_version FROM log").fetchone()
    if row is None or not isinstance(row[0], str):
        raise InputError(f"{path}: the table `log` names no map.")
    return row[0].removesuffix(".gpkg")


def _timeline(path: Path, database: sqlite3.Connection, repairs: Counter[str]) -> _Timeline:
    rows = database.execute(
        "SELECT f.token, f.scene_token, f.rowid, f.timestamp, x, y, qw, qx, qy, qz, vx, vy, "
        "acceleration_x, acceleration_y FROM lidar_pc f LEFT JOIN ego_pose p ON p.token = f.ego_pose_token "
        "WHERE +f.lidar_token IN (SELECT token FROM lidar WHERE channel = 'MergedPointCloud')"
    ).fetchall()
    # Microsecond timestamps fit a float64 exactly until the year 2255.
    numbers = _numbers(path, "ego_pose", [row[2:] for row in rows], 12)
    ego = np.column_stack([numbers[:, 2:4], _heading(numbers[:, 4:8]), numbers[:, 8:]])
    posed = np.flatnonzero(np.isfinite(ego[:, :3]).all(axis=1) & np.isfinite(numbers[:, 1]))
    time_us, first = np.unique(numbers[posed, 1].astype(np.int64), return_index=True)
    if len(time_us) == 0:
        raise InputError(f"{path}: holds no frame with an ego pose.")
    keep = posed[first]
    repairs["frames without a finite ego pose dropped"] += len(rows) - len(posed)
    repairs["frames with a repeated timestamp dropped"] += len(posed) - len(keep)
    repairs["ego velocities or accelerations set to 0"] += int((~np.isfinite(ego[keep])).sum())
    token, scene = (_tokens(path, (row[column] for row in rows))[keep] for column in (0, 1))
    ego = np.nan_to_num(ego[keep], posinf=0.0, neginf=0.0)
    return _Timeline(numbers[keep, 0].astype(np.int64), token, scene, time_us, ego)


def _heading(quaternions: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        w, x, y, z = (quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)).T
    # The minus is pyquaternion's, which the official scores were made with; the usual formula has a plus.
    return np.arctan2(2 * (w * z - x * y), 1 - 2 * (y * y + z * z))


def _objects(
    path: Path, database: sqlite3.Connection, timeline: _Timeline, frames: np.ndarray | None, repairs: Counter
) -> tuple[Objects, np.ndarray]:
    tracks = database.execute(
        "SELECT t.token, c.name FROM track t JOIN category c ON c.token = t.category_token"
    ).fetchall()
    if unknown := {name for _, name in tracks} - set(_KINDS):
        raise InputError(f"{path}: unknown object category {unknown.pop()!r}; known are {', '.join(_KINDS)}.")
    rows = _box_rows(database, timeline.token if frames is None else timeline.token[frames], frames is None)
    frame = index_of(timeline.token, _tokens(path, (row[0] for row in rows)))
    track = index_of(_tokens(path, (row[0] for row in tracks)), _tokens(path, (row[1] for row in rows)))
    state = _numbers(path, "lidar_box", [row[2:] for row in rows], 7)
    repairs["boxes of an unknown track dropped"] += int((track < 0).sum())
    keep = sound_rows(frame, track, state, repairs)
    kind = np.array([_KINDS[name] for _, name in tracks], np.int8)[track[keep]]
    objects = Objects.from_rows(len(timeline.token), frame[keep], track[keep], kind, state[keep])
    return objects, np.array([token.hex() for token, _ in tracks], "U16")


def _box_rows(database: sqlite3.Connection, frame_tokens: np.ndarray, everything: bool) -> list[tuple]:
    # Boxes keep the file's order within a frame, which decides who moves first in reactive traffic.
    query = "SELECT lidar_pc_token, track_token, x, y, yaw, vx, vy, length, width FROM lidar_box"
    if everything:
        return database.execute(query).fetchall()
    tokens = [token.to_bytes(8) for token in np.unique(frame_tokens).tolist()]
    rows: list[tuple] = []
    for start in range(0, len(tokens), _TOKENS_A_QUERY):
        some = tokens[start : start + _TOKENS_A_QUERY]
        rows += database.execute(f"{query} WHERE lidar_pc_token IN ({','.join('?' * len(some))})", some)
    return rows


def _lights(path: Path, database: sqlite3.Connection, timeline: _Timeline) -> Lights:
    status = " ".join(f"WHEN '{name}' THEN {value}" for name, value in _STATUSES.items())
    rows = database.execute(
        f"SELECT lidar_pc_token, lane_connector_id, CASE status {status} ELSE {int(LightStatus.UNKNOWN)} END "
        "FROM traffic_light_status WHERE typeof(lane_connector_id) = 'integer'"
    ).fetchall()
    frame = index_of(timeline.token, _tokens(path, (row[0] for row in rows)))
    lane_id, statuses = (np.fromiter((row[column] for row in rows), np.int64) for column in (1, 2))
    known = frame >= 0
    return Lights.from_rows(len(timeline.token), frame[known], lane_id[known], statuses[known])


def _routes(path: Path, database: sqlite3.Connection, timeline: _Timeline) -> Routes:
    rows = database.execute(
        "SELECT s.token, s.roadblock_ids, x, y, qw, qx, qy, qz FROM scene s "
        "LEFT JOIN ego_pose p ON p.token = s.goal_ego_pose_token"
    ).fetchall()
    rows.append((None, "", *[None] * 6))  # for frames whose scene is missing
    goals = _numbers(path, "ego_pose", [row[2:] for row in rows], 6)
    block_ids = [[int(block) for block in re.findall(r"\d{1,18}", str(row[1]))] for row in rows]
    scene = index_of(_tokens(path, (row[0] for row in rows[:-1])), timeline.scene)
    goal = np.column_stack([goals[:, :2], _heading(goals[:, 2:])])
    return Routes(scene % len(rows), Ragged.from_rows(block_ids), goal)


def _tokens(path: Path, blobs: Iterable[bytes | None]) -> np.ndarray:
    listed = [blob or bytes(8) for blob in blobs]
    try:
        return np.frombuffer(b"".join(listed), ">u8").astype(np.uint64).reshape(len(listed))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: not a {_NOUN}; its tokens are not 8-byte blobs.") from error


def _numbers(path: Path, table: str, rows: list[tuple], columns: int) -> np.ndarray:
    """NULL, which is how SQLite stores NaN, becomes NaN."""
    try:
        return np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * columns).reshape(-1, columns)
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: the table `{table}` holds text where a number belongs ({error}).") from error
