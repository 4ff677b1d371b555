"""Writes a generated log as a nuPlan log database."""

import math
import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from planner.datasets.town.database import insert, new_database
from planner.datasets.town.generated_log import FRAME_US, GeneratedLog
from planner.datasets.town.layout import EPSG, MAP_NAME
from planner.datasets.town.map_file import block_fid, lane_fid
from planner.datasets.town.tags import tag_frames
from planner.scene.frames import wrapped
from planner.scene.scene import LightStatus, ObjectKind

FIRST_LOG = datetime(2021, 1, 1, tzinfo=UTC)
SECOND = 1_000_000 // FRAME_US  # in frames
CATEGORIES = [kind.name.lower() for kind in ObjectKind]
COLORS = np.array([status.name.lower() for status in LightStatus], object)
HEIGHT_M = 1.7  # of every box; nothing reads it

# Besides `token`, each table has these columns by type.
TABLES = {
    "log": {"TEXT": "vehicle_name date logfile location map_version", "INTEGER": "timestamp"},
    "category": {"TEXT": "name description"},
    "lidar": {"BLOB": "log_token translation rotation", "TEXT": "channel model"},
    "camera": {
        "BLOB": "log_token translation rotation intrinsic distortion",
        "TEXT": "channel model",
        "INTEGER": "width height",
    },
    "image": {
        "BLOB": "next_token prev_token ego_pose_token camera_token",
        "TEXT": "filename_jpg",
        "INTEGER": "timestamp",
    },
    "ego_pose": {
        "BLOB": "log_token",
        "INTEGER": "timestamp epsg",
        "FLOAT": "x y z qw qx qy qz vx vy vz acceleration_x acceleration_y acceleration_z "
        "angular_rate_x angular_rate_y angular_rate_z",
    },
    "scene": {"BLOB": "log_token goal_ego_pose_token", "TEXT": "name roadblock_ids"},
    "lidar_pc": {
        "BLOB": "next_token prev_token ego_pose_token lidar_token scene_token",
        "TEXT": "filename",
        "INTEGER": "timestamp",
    },
    "track": {"BLOB": "category_token", "FLOAT": "width length height"},
    "lidar_box": {
        "BLOB": "lidar_pc_token track_token next_token prev_token",
        "FLOAT": "x y z width length height vx vy vz yaw confidence",
    },
    "scenario_tag": {"BLOB": "lidar_pc_token agent_track_token", "TEXT": "type"},
    "traffic_light_status": {"BLOB": "lidar_pc_token", "INTEGER": "lane_connector_id", "TEXT": "status"},
}


def write_log(folder: Path, log: GeneratedLog, seed: int, index: int, rng: np.random.Generator) -> Path:
    start, vehicle = FIRST_LOG + timedelta(hours=index), f"veh-{seed}"
    name = f"{start:%Y.%m.%d.%H.%M.%S}_{vehicle}_00000_{len(log.time_us) // SECOND:05d}"
    time_us = int(start.timestamp()) * 1_000_000 + log.time_us
    log_token, lidar = _tokens(rng, 2)
    frames, poses = _tokens(rng, len(time_us)), _tokens(rng, len(time_us))
    path = folder / f"{name}.db"
    with new_database(path) as database:
        for table, types in TABLES.items():
            columns = ", ".join(
                f"{column} {kind}" for kind, names in types.items() for column in names.split()
            )
            database.execute(f"CREATE TABLE {table} (token BLOB NOT NULL PRIMARY KEY, {columns})")
        about = {"vehicle_name": vehicle, "date": f"{start:%Y-%m-%d}", "timestamp": int(time_us[0])}
        insert(
            database, "log", token=log_token, logfile=name, location=MAP_NAME, map_version=MAP_NAME, **about
        )
        insert(
            database, "lidar", token=lidar, log_token=log_token, channel="MergedPointCloud", model="generated"
        )
        _insert_poses(database, log, poses, log_token, time_us)
        insert(
            database,
            "lidar_pc",
            token=frames,
            next_token=[*frames[1:], None],
            prev_token=[None, *frames[:-1]],
            ego_pose_token=poses,
            lidar_token=lidar,
            scene_token=_insert_scenes(database, log, poses, log_token, rng),
            filename=[f"{name}/MergedPointCloud/{token.hex()}.pcd" for token in frames],
            timestamp=time_us,
        )
        _insert_objects(database, log, frames, rng)
        _insert_lights_and_tags(database, log, frames, rng)
        _index_links(database)
    return path


def _tokens(rng: np.random.Generator, count: int, *, ascending: bool = False) -> np.ndarray:
    """Random 8-byte tokens, as `bytes` objects. Ascending ones are quicker to index."""
    numbers = rng.integers(2**64, size=count, dtype=np.uint64)
    return (np.sort(numbers) if ascending else numbers).astype(">u8").view("V8").astype(object)


def _insert_poses(
    database: sqlite3.Connection, log: GeneratedLog, poses: np.ndarray, log_token: bytes, time_us: np.ndarray
) -> None:
    ego, time_s = log.ego, log.time_us / 1e6
    yaw_rate = np.gradient(ego.heading, time_s)
    zeros = ["z", "qx", "qy", "vy", "vz", "acceleration_z", "angular_rate_x", "angular_rate_y"]
    insert(
        database,
        "ego_pose",
        token=poses,
        log_token=log_token,
        timestamp=time_us,
        epsg=EPSG,
        x=ego.position.real,
        y=ego.position.imag,
        qw=np.cos(ego.heading / 2),
        qz=np.sin(ego.heading / 2),
        vx=ego.speed_mps,
        acceleration_x=np.gradient(ego.speed_mps, time_s),
        acceleration_y=ego.speed_mps * yaw_rate,
        angular_rate_z=yaw_rate,
        **dict.fromkeys(zeros, 0.0),
    )


def _insert_scenes(
    database: sqlite3.Connection,
    log: GeneratedLog,
    poses: np.ndarray,
    log_token: bytes,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns each frame's scene. Readers leave out two scenes at each end, so those are short."""
    frames, short = len(poses), 2 * SECOND
    middle = np.linspace(2 * short, frames - 2 * short, math.ceil((frames - 4 * short) / (20 * SECOND)) + 1)
    bounds = np.array([0, short, *middle.astype(int), frames - short, frames])
    # A scenario may begin 3 s before its anchor, and end 20 s after it.
    first, last = np.maximum(bounds[:-1] - 3 * SECOND, 0), np.minimum(bounds[1:] + 20 * SECOND, frames - 1)
    blocks = [str(block_fid(road_id)) for road_id in log.road_ids]
    routes = [blocks[2 * a : 2 * b + 3] for a, b in zip(log.street[first], log.street[last], strict=True)]
    scenes = _tokens(rng, len(routes))
    insert(
        database,
        "scene",
        token=scenes,
        log_token=log_token,
        name=[f"scene-{k + 1:04d}" for k in range(len(scenes))],
        goal_ego_pose_token=poses[last],
        roadblock_ids=[" ".join(route) for route in routes],
    )
    return np.repeat(scenes, np.diff(bounds))


def _insert_objects(
    database: sqlite3.Connection, log: GeneratedLog, frames: np.ndarray, rng: np.random.Generator
) -> None:
    categories = _tokens(rng, len(CATEGORIES))
    insert(database, "category", token=categories, name=CATEGORIES, description="")
    if not log.tracks:
        return
    bodies, *columns = zip(*log.tracks, strict=True)
    tracks = _tokens(rng, len(bodies))
    length, width, height = np.array([(*body[1:], HEIGHT_M) for body in bodies]).T
    category = categories[[body.kind for body in bodies]]
    insert(
        database, "track", token=tracks, category_token=category, length=length, width=width, height=height
    )

    track = np.repeat(np.arange(len(tracks)), [len(sightings) for sightings in columns[0]])
    frame, position, heading, speed = (np.concatenate(column) for column in columns)
    order = np.argsort(frame, kind="stable")  # real logs store boxes frame by frame
    boxes = _tokens(rng, len(order), ascending=True)[np.argsort(order)]
    rows = {
        "token": boxes,
        "lidar_pc_token": frames[frame],
        "track_token": tracks[track],
        "next_token": np.where(np.diff(track, append=-1) == 0, np.roll(boxes, -1), np.array(None)),
        "prev_token": np.where(np.diff(track, prepend=-1) == 0, np.roll(boxes, 1), np.array(None)),
        "x": position.real,
        "y": position.imag,
        "z": height[track] / 2,
        "length": length[track],
        "width": width[track],
        "height": height[track],
        "vx": speed * np.cos(heading),
        "vy": speed * np.sin(heading),
        "yaw": wrapped(heading),
    }
    insert(database, "lidar_box", vz=0.0, confidence=1.0, **{key: rows[key][order] for key in rows})


def _insert_lights_and_tags(
    database: sqlite3.Connection, log: GeneratedLog, frames: np.ndarray, rng: np.random.Generator
) -> None:
    frame, connector, color = log.lights.T
    insert(
        database,
        "traffic_light_status",
        token=_tokens(rng, len(frame), ascending=True),
        lidar_pc_token=frames[frame],
        lane_connector_id=lane_fid(connector),
        status=COLORS[color],
    )
    for name, tagged in tag_frames(log).items():
        tokens = _tokens(rng, tagged.sum())
        insert(database, "scenario_tag", token=tokens, lidar_pc_token=frames[tagged], type=name)


def _index_links(database: sqlite3.Connection) -> None:
    """The indexes of real logs, so that reading costs what it does there."""
    for table, types in TABLES.items():
        for column in types.get("BLOB", "").split():
            if column.endswith("_token") and table != "traffic_light_status":
                database.execute(f"CREATE INDEX ix_{table}_{column} ON {table} ({column})")
    database.execute("CREATE INDEX ix_track_width_length_height ON track (width, length, height)")
    for table in ("camera", "lidar"):
        database.execute(f"CREATE UNIQUE INDEX ix_{table}_log_token_channel ON {table} (log_token, channel)")
