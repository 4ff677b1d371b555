"""Reads a nuPlan log in bulk."""

import re
import sqlite3
from collections import Counter
from pathlib import Path

import numpy as np

from planner.datasets.dataset import Frames
from planner.datasets.nuplan.database import open_database
from planner.datasets.nuplan.tables import Tables, as_keys
from planner.datasets.repair import known_rates, plausible, sound_rows
from planner.scene.ragged import Ragged, index_of
from planner.scene.scene import Lights, LightStatus, ObjectKind, Objects, Routes, Scene, Vehicle
from planner.support.errors import InputError

FRAME_STEP_S = 0.05
_NOUN = "nuPlan log"
_KINDS = {kind.name.lower(): int(kind) for kind in ObjectKind}
_STATUS_KEYS = as_keys([status.name.lower() for status in LightStatus])
_EXACT = 2**53  # a float64 holds whole numbers up to this: microseconds until the year 2255


class LogFile:
    """A log's sound frames in order, its tracks and its routes. Boxes and lights are read when asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.repairs: Counter[str] = Counter()
        with open_database(path, _NOUN) as database:
            row = database.execute("SELECT map_version FROM log").fetchone()
            if row is None or not isinstance(row[0], str):
                raise InputError(f"{path}: the table `log` names no map.")
            self.map_name: str = row[0].removesuffix(".gpkg")
            tables = Tables(path, database)
            self._read_frames(tables)
            self._read_tracks(tables)
            self._read_scenes(database)

    def frames(self) -> Frames:
        with open_database(self.path, _NOUN) as database:
            query = "SELECT lidar_pc_token, type FROM scenario_tag WHERE typeof(type) = 'text'"
            tags = database.execute(query).fetchall()
        tagged = index_of(self.token, as_keys([row[0] for row in tags]))
        types = np.array([row[1] for row in tags], str)
        scene, scenes = self.routes.of_frame, len(self.routes.goal) - 1
        return Frames(
            self.map_name,
            self.token,
            self.time_us,
            np.zeros(len(scene), np.int64),
            {name: tagged[(types == name) & (tagged >= 0)] for name in np.unique(types).tolist()},
            np.isfinite(self.routes.goal[scene, 0]),
            np.minimum(scene, scenes - 1 - scene).clip(0),
        )

    def read(self, name: str, vehicle: Vehicle, frames: np.ndarray | None) -> Scene:
        repairs = self.repairs.copy()
        wanted = None if frames is None else self.token[frames[frames < len(self.token)]]
        with open_database(self.path, _NOUN) as database:
            tables = Tables(self.path, database)
            objects, lights = self._objects(tables, wanted, repairs), self._lights(tables, wanted, repairs)
        return Scene(
            name,
            self.map_name,
            FRAME_STEP_S,
            self.time_us.copy(),
            self.ego.copy(),
            objects,
            self.track_ids,
            lights,
            self.routes,
            vehicle,
            dict(+repairs),
        )

    def _read_frames(self, tables: Tables) -> None:
        lidars = tables.database.execute("SELECT token FROM lidar WHERE channel = 'MergedPointCloud'")
        keys = "lidar_token token scene_token next_token ego_pose_token"
        links, times = tables.read("lidar_pc", keys, "timestamp")
        if np.count_nonzero(links[1] == 0) > 1:
            raise InputError(f"{self.path}: not a {_NOUN}; its tokens are not 8-byte blobs.")
        merged = np.isin(links[0], as_keys([row[0] for row in lidars]))
        (token, scene, following, pose_token), time_us = links[1:, merged], times[merged, 0]
        columns = "x y qw qx qy qz vx vy acceleration_x acceleration_y"
        (pose_tokens,), numbers = tables.read("ego_pose", "token", columns, pose_token)
        numbers = np.vstack([numbers, np.full(numbers.shape[1], np.nan)])[index_of(pose_tokens, pose_token)]
        poses = _poses(numbers)
        posed = np.flatnonzero(plausible(poses).all(axis=1) & (np.abs(time_us) < _EXACT))
        self.time_us, first = np.unique(time_us[posed].astype(np.int64), return_index=True)
        if len(first) == 0:
            raise InputError(f"{self.path}: holds no frame with an ego pose.")
        keep = posed[first]
        self.token, self.scene = token[keep], scene[keep]
        self.dropped = np.delete(token, keep)
        self.ego = np.column_stack([poses[keep], known_rates(numbers[keep, 6:], self.repairs)])
        self.repairs["frames without a finite ego pose dropped"] += len(token) - len(posed)
        self.repairs["frames with a repeated timestamp dropped"] += len(posed) - len(keep)
        reordered = _links_back(self.token, following[keep])
        self.repairs["frames put in the order of their timestamps"] += reordered

    def _read_tracks(self, tables: Tables) -> None:
        categories = tables.database.execute("SELECT token, name FROM category").fetchall()
        (token, category), _ = tables.read("track", "token category_token")
        category = index_of(as_keys([row[0] for row in categories]), category)
        self.track_token, category = token[category >= 0], category[category >= 0]
        kinds = np.array([_KINDS.get(name, -1) for _, name in categories], np.int8)
        self.track_kind = kinds[category]
        if (self.track_kind < 0).any():
            name = categories[category[self.track_kind.argmin()]][1]
            raise InputError(f"{self.path}: the object category {name!r} is none of {', '.join(_KINDS)}.")
        digits = self.track_token.astype(">u8").tobytes().hex()
        self.track_ids = np.frombuffer(digits.encode("utf-32-le"), "<U16")

    def _read_scenes(self, database: sqlite3.Connection) -> None:
        rows = database.execute(
            "SELECT s.token, roadblock_ids, x, y, qw, qx, qy, qz FROM scene s "
            "LEFT JOIN ego_pose p ON p.token = s.goal_ego_pose_token ORDER BY name"
        ).fetchall()
        scene = index_of(as_keys([row[0] for row in rows]), self.scene)
        self.repairs["frames of an unknown scene left without a route"] += int((scene < 0).sum())
        rows.append((None, "", *[None] * 6))
        goals = np.array([[n if isinstance(n, int | float) else np.nan for n in row[2:]] for row in rows])
        block_ids = [[int(block) for block in re.findall(r"\d{1,18}", str(row[1]))] for row in rows]
        self.routes = Routes(scene % len(rows), Ragged.from_rows(block_ids), _poses(goals))

    def _objects(self, tables: Tables, wanted: np.ndarray | None, repairs: Counter[str]) -> Objects:
        # Boxes keep the file's order within a frame, which decides who moves first in reactive traffic.
        keys, columns = "lidar_pc_token track_token", "x y yaw vx vy length width height"
        (frame_token, track_token), numbers = tables.read("lidar_box", keys, columns, wanted)
        state, height = numbers[:, :-1].copy(), numbers[:, -1]
        frame, track = self._frames_of(frame_token), index_of(self.track_token, track_token)
        repairs["boxes of an unknown track dropped"] += int((track < 0).sum())
        repairs["boxes of an unknown frame dropped"] += self._strays(frame_token[(frame < 0) & (track >= 0)])
        keep = sound_rows(frame, track, state, repairs)
        frame, track, height = frame[keep], track[keep], height[keep]
        impossible = (height < 0) | ~(plausible(height) | np.isnan(height))
        repairs["impossible box heights set to unknown"] += int(impossible.sum())
        height[impossible] = np.nan
        return Objects.from_rows(len(self.token), frame, track, self.track_kind[track], state[keep], height)

    def _lights(self, tables: Tables, wanted: np.ndarray | None, repairs: Counter[str]) -> Lights:
        keys, numbers = tables.read(
            "traffic_light_status", "lidar_pc_token status", "lane_connector_id", wanted
        )
        frame, status, lane = self._frames_of(keys[0]), index_of(_STATUS_KEYS, keys[1]), numbers[:, 0]
        known = (frame >= 0) & (np.abs(lane) < _EXACT)
        repairs["lights of an unknown frame dropped"] += self._strays(keys[0][frame < 0])
        repairs["lights without a lane dropped"] += int(((frame >= 0) & ~known).sum())
        repairs["lights of a foreign status set to unknown"] += int((known & (status < 0)).sum())
        status[status < 0] = LightStatus.UNKNOWN
        return Lights.from_rows(len(self.token), frame[known], lane[known], status[known])

    def _strays(self, frame_tokens: np.ndarray) -> int:
        """How many rows without a frame there are, beside those of the frames that are counted as dropped."""
        return int(np.isin(frame_tokens, self.dropped, invert=True).sum())

    def _frames_of(self, tokens: np.ndarray) -> np.ndarray:
        """Looks each run of equal tokens up once."""
        starts = np.flatnonzero(np.diff(tokens, prepend=~tokens[:1]))
        return np.repeat(index_of(self.token, tokens[starts]), np.diff(starts, append=len(tokens)))


def _links_back(token: np.ndarray, following: np.ndarray) -> int:
    """How many frames name an earlier one as their next."""
    odd = np.flatnonzero(following != np.append(token[1:], np.uint64(0)))
    linked = index_of(token, following[odd]) if len(odd) else odd
    return int(((linked >= 0) & (linked < odd)).sum())


def _poses(numbers: np.ndarray) -> np.ndarray:
    """x, y and heading, from rows that begin with x, y and a quaternion."""
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        w, x, y, z = (numbers[:, 2:6] / np.linalg.norm(numbers[:, 2:6], axis=1, keepdims=True)).T
        # The minus is pyquaternion's, which the official scores were made with; the usual formula has a plus.
        heading = np.arctan2(2 * (w * z - x * y), 1 - 2 * (y * y + z * z))
    return np.column_stack([numbers[:, :2], heading])
