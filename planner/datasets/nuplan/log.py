"""Reads a nuPlan log in a few bulk queries."""

import re
import sqlite3
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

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
_STATUS_CASES = " ".join(f"WHEN '{status.name.lower()}' THEN {status.value}" for status in LightStatus)
_TOKENS_A_QUERY = 900


def read_frames(path: Path) -> Frames:
    with open_database(path, _NOUN) as database:
        log = _OpenLog(path, database)
        query = "SELECT s.token, p.token NOT NULL FROM scene s LEFT JOIN ego_pose p"
        (scenes,), has_goal = log.table(f"{query} ON p.token = goal_ego_pose_token ORDER BY name", 1, 1)
        tags = database.execute(
            "SELECT lidar_pc_token, type FROM scenario_tag WHERE type NOT NULL"
        ).fetchall()
    scene = index_of(scenes, log.scene)
    tagged = index_of(log.token, _as_numbers([row[0] for row in tags]))
    types = np.array([row[1] for row in tags], str)
    return Frames(
        log.map_name,
        log.token,
        log.time_us,
        np.zeros(len(scene), np.int64),
        {name: tagged[(types == name) & (tagged >= 0)] for name in np.unique(types).tolist()},
        np.append(has_goal, 0)[scene] > 0,
        np.minimum(scene, len(scenes) - 1 - scene),
    )


def read_scene(path: Path, name: str, vehicle: Vehicle, frames: np.ndarray | None) -> Scene:
    with open_database(path, _NOUN) as database:
        log = _OpenLog(path, database)
        objects, track_ids = log.objects(frames)
        lights, routes = log.lights(frames), log.routes()
    repairs = dict(+log.repairs)
    return Scene(
        name, log.map_name, STEP_S, log.time_us, log.ego, objects, track_ids, lights, routes, vehicle, repairs
    )


class _OpenLog:
    """A log's sound frames in order, and the queries for what they hold."""

    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self.path, self.database = path, database
        self.repairs: Counter[str] = Counter()
        row = database.execute("SELECT map_version FROM log").fetchone()
        if row is None or not isinstance(row[0], str):
            raise InputError(f"{path}: the table `log` names no map.")
        self.map_name: str = row[0].removesuffix(".gpkg")
        if database.execute(
            "SELECT 1 FROM lidar_pc WHERE typeof(token) != 'blob' OR length(token) != 8"
        ).fetchone():
            raise InputError(f"{path}: not a {_NOUN}; its tokens are not 8-byte blobs.")

        # Microsecond timestamps fit a float64 exactly until the year 2255.
        (token, scene), numbers = self.table(
            "SELECT f.token, scene_token, f.timestamp, x, y, qw, qx, qy, qz, vx, vy, acceleration_x, "
            "acceleration_y FROM lidar_pc f LEFT JOIN ego_pose p ON p.token = f.ego_pose_token "
            "WHERE +lidar_token IN (SELECT token FROM lidar WHERE channel = 'MergedPointCloud')",
            tokens=2,
            numbers=11,
        )
        ego = np.column_stack([numbers[:, 1:3], _heading(numbers[:, 3:7]), numbers[:, 7:]])
        posed = np.flatnonzero(np.isfinite(ego[:, :3]).all(axis=1) & np.isfinite(numbers[:, 0]))
        self.time_us, first = np.unique(numbers[posed, 0].astype(np.int64), return_index=True)
        if len(first) == 0:
            raise InputError(f"{path}: holds no frame with an ego pose.")
        keep = posed[first]
        self.repairs["frames without a finite ego pose dropped"] += len(token) - len(posed)
        self.repairs["frames with a repeated timestamp dropped"] += len(posed) - len(keep)
        self.repairs["missing ego velocities or accelerations set to 0"] += int(
            (~np.isfinite(ego[keep])).sum()
        )
        self.token, self.scene = token[keep], scene[keep]
        self.ego = np.nan_to_num(ego[keep], posinf=0.0, neginf=0.0)

    def table(
        self, query: str, tokens: int, numbers: int, frames: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A query's leading token columns [tokens, rows] and the rest [rows, numbers], with NULL as NaN.

        With `frames`, only their rows are read.
        """
        kind = np.dtype([("", "S8")] * tokens + [("", "f8")] * numbers)
        queries: list[tuple[str, Sequence[bytes]]] = [(query, ())]
        if frames is not None:
            wanted = [
                token.to_bytes(8)
                for token in np.unique(self.token[frames[frames < len(self.token)]]).tolist()
            ]
            groups = [wanted[at : at + _TOKENS_A_QUERY] for at in range(0, len(wanted), _TOKENS_A_QUERY)]
            queries = [(f"{query} WHERE lidar_pc_token IN ({','.join('?' * len(g))})", g) for g in groups]
        try:
            parts = [np.fromiter(self.database.execute(*arguments), kind) for arguments in queries]
        except ValueError as error:
            raise InputError(f"{self.path}: holds text where a number belongs ({error}).") from error
        cells = np.concatenate([np.empty(0, np.float64), *(part.view(np.float64) for part in parts)])
        cells = cells.reshape(-1, tokens + numbers)
        return cells.view(">u8")[:, :tokens].T.astype(np.uint64), cells[:, tokens:]

    def objects(self, frames: np.ndarray | None) -> tuple[Objects, np.ndarray]:
        query = "SELECT t.token, c.name FROM track t JOIN category c ON c.token = t.category_token"
        tracks = self.database.execute(query).fetchall()
        if unknown := {name for _, name in tracks} - set(_KINDS):
            raise InputError(
                f"{self.path}: the object category {unknown.pop()!r} is none of {', '.join(_KINDS)}."
            )
        # Boxes keep the file's order within a frame, which decides who moves first in reactive traffic.
        query = "SELECT lidar_pc_token, track_token, x, y, yaw, vx, vy, length, width FROM lidar_box"
        (frame_token, track_token), state = self.table(query, 2, 7, frames)
        frame = index_of(self.token, frame_token)
        track = index_of(_as_numbers([token for token, _ in tracks]), track_token)
        self.repairs["boxes of an unknown track dropped"] += int((track < 0).sum())
        keep = sound_rows(frame, track, state, self.repairs)
        kind = np.array([_KINDS[name] for _, name in tracks], np.int8)[track[keep]]
        objects = Objects.from_rows(len(self.token), frame[keep], track[keep], kind, state[keep])
        return objects, np.array([token.hex() for token, _ in tracks], "U16")

    def lights(self, frames: np.ndarray | None) -> Lights:
        status = f"CASE status {_STATUS_CASES} ELSE {LightStatus.UNKNOWN.value} END"
        query = f"SELECT lidar_pc_token, lane_connector_id, {status} FROM traffic_light_status"
        (frame_token,), numbers = self.table(query, 1, 2, frames)
        frame = index_of(self.token, frame_token)
        known = (frame >= 0) & np.isfinite(numbers[:, 0])
        return Lights.from_rows(len(self.token), frame[known], numbers[known, 0], numbers[known, 1])

    def routes(self) -> Routes:
        rows = self.database.execute(
            "SELECT s.token, roadblock_ids, x, y, qw, qx, qy, qz FROM scene s "
            "LEFT JOIN ego_pose p ON p.token = s.goal_ego_pose_token"
        ).fetchall()
        scene = index_of(_as_numbers([row[0] for row in rows]), self.scene)
        rows.append((None, "", *[None] * 6))  # for frames whose scene is missing
        goals = np.array([row[2:] for row in rows], np.float64)
        block_ids = [[int(block) for block in re.findall(r"\d{1,18}", str(row[1]))] for row in rows]
        goal = np.column_stack([goals[:, :2], _heading(goals[:, 2:])])
        return Routes(scene % len(rows), Ragged.from_rows(block_ids), goal)


def _heading(quaternions: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        w, x, y, z = (quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)).T
    # The minus is pyquaternion's, which the official scores were made with; the usual formula has a plus.
    return np.arctan2(2 * (w * z - x * y), 1 - 2 * (y * y + z * z))


def _as_numbers(tokens: list[bytes | None]) -> np.ndarray:
    return np.array(tokens, "S8").view(">u8").astype(np.uint64)
