"""Reads the track files of one INTERACTION recording."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from planner.datasets.repair import sound_rows
from planner.scene.ragged import owners
from planner.scene.scene import ObjectKind, Objects
from planner.support.errors import InputError
from planner.support.tables import arrow_copy
from planner.support.text import read_text

SHORTEST_EGO_FRAMES = 40
_MOST_FRAMES = 1_000_000
_PEDESTRIAN_SIZE_M = 0.7
_WALKING_MPS = 0.2
_PEDESTRIAN_COLUMNS = ("frame_id", "x", "y", "vx", "vy")
_VEHICLE_COLUMNS = ("frame_id", "x", "y", "psi_rad", "vx", "vy", "length", "width")


@dataclass(frozen=True)
class Recording:
    first_frame_id: int
    objects: Objects
    track_ids: np.ndarray
    egos: dict[int, np.ndarray]  # by track, its rows of `objects` in consecutive frames
    frame_of_row: np.ndarray
    repairs: dict[str, int]

    def track(self, ego: int) -> np.ndarray:
        """[frames, 7]: x, y, heading, vx, vy, length, width."""
        rows, objects = self.egos[ego], self.objects
        return np.column_stack([column[rows] for column in objects[3:]])

    def repairs_for(self, ego: int) -> dict[str, int]:
        lost = int(np.count_nonzero(self.objects.track == ego)) - len(self.egos[ego])
        return self.repairs | ({"frames cut off by a gap in the ego's track": lost} if lost else {})


def read_recording(vehicles: Path, pedestrians: Path | None) -> Recording:
    names, table = _read_table(vehicles, _VEHICLE_COLUMNS)
    track_ids, track = _numbered(names)
    cars = len(track_ids)
    if pedestrians is not None:
        names, walks = _read_table(pedestrians, _PEDESTRIAN_COLUMNS)
        walker_ids, walker = _numbered(names)
        table = np.vstack([table, _with_heading_and_size(walks, walker)])
        track_ids, track = (
            np.append(track_ids, walker_ids),
            np.append(track, np.where(walker < 0, -1, walker + cars)),
        )

    repairs: Counter[str] = Counter()
    frame_id, state = table[:, 0], table[:, 1:].copy()
    timed = (frame_id >= 0) & (frame_id == np.floor(frame_id)) & (track >= 0)
    if frame_id[timed].max(initial=0) > _MOST_FRAMES:
        raise InputError(f"{vehicles}: its recording has a frame_id past the limit of {_MOST_FRAMES:,}.")
    repairs["rows without a track or a frame dropped"] += int((~timed).sum())
    frame = np.where(timed, frame_id, -1).astype(np.int64)
    keep = sound_rows(frame, track, state, repairs)
    if not (track[keep] < cars).any():
        raise InputError(f"{vehicles}: holds no vehicle with a pose and a size.")
    keep = keep[np.argsort(track[keep], kind="stable")]
    first, frames = int(frame[keep].min()), int(np.ptp(frame[keep])) + 1
    kind = np.where(track[keep] < cars, ObjectKind.VEHICLE, ObjectKind.PEDESTRIAN)
    objects = Objects.from_rows(frames, frame[keep] - first, track[keep], kind, state[keep])
    frame_of_row = owners(objects.offsets)
    return Recording(first, objects, track_ids, _egos(objects, frame_of_row), frame_of_row, dict(+repairs))


def _egos(objects: Objects, frame: np.ndarray) -> dict[int, np.ndarray]:
    """Each car's longest unbroken run of frames, if it is long enough."""
    moving = np.isfinite(objects.velocity).all(axis=1)
    rows = np.flatnonzero((objects.kind == ObjectKind.VEHICLE) & moving & (objects.size > 0).all(axis=1))
    rows = rows[np.argsort(objects.track[rows], kind="stable")]
    breaks = np.flatnonzero((np.diff(objects.track[rows]) != 0) | (np.diff(frame[rows]) != 1)) + 1
    runs = sorted((run for run in np.split(rows, breaks) if len(run) >= SHORTEST_EGO_FRAMES), key=len)
    return dict(sorted({int(objects.track[run[0]]): run for run in runs}.items()))


def _numbered(names: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct names, shorter ones first so that numbers are in order, and each row's place or -1."""
    encoded = names.combine_chunks().dictionary_encode()
    found = [name.strip().removesuffix(".0") for name in encoded.dictionary.to_pylist()]
    ordered = sorted(set(found) - {""}, key=lambda name: (len(name), name))
    place = {name: index for index, name in enumerate(ordered)}
    places = np.array([place.get(name, -1) for name in found], np.int64)
    return np.array(ordered, str), places[encoded.indices.to_numpy()]


def _with_heading_and_size(walks: np.ndarray, walker: np.ndarray) -> np.ndarray:
    """A pedestrian faces the way that it last moved."""
    order = np.lexsort((walks[:, 0], walker))
    velocity = np.nan_to_num(walks[order, 3:5])
    known = (np.hypot(*velocity.T) > _WALKING_MPS) | (np.diff(walker[order], prepend=-1) != 0)
    last_known = np.maximum.accumulate(np.where(known, np.arange(len(order)), 0))
    heading = np.empty(len(walks))
    heading[order] = np.arctan2(velocity[:, 1], velocity[:, 0])[last_known]
    return np.column_stack(
        [walks[:, :3], heading, walks[:, 3:], np.full((len(walks), 2), _PEDESTRIAN_SIZE_M)]
    )


def _read_table(path: Path, columns: tuple[str, ...]) -> tuple[pa.ChunkedArray, np.ndarray]:
    """The track ids and the named columns. Title lines, the separator and the case of names are free."""
    text = read_text(path)
    header = re.search(
        r"^.*?track_id[\"' ]*([,;\t|]).*$|^.*([,;\t|])[\"' ]*track_id.*$", text[:4096], re.I | re.M
    )
    if header is None:
        raise InputError(f"{path}: not an INTERACTION track file; it has no column `track_id`.")
    separator = header[1] or header[2]
    names = [name.strip("\"' ").lower() for name in header[0].split(separator)]
    if unclear := [name for name in ("track_id", *columns) if names.count(name) != 1]:
        raise InputError(f"{path}: needs exactly one column `{unclear[0]}`; it has {', '.join(names)}.")
    body = text[header.end() :]
    try:
        table = csv.read_csv(
            arrow_copy(body.encode() + b"\n"),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(
                delimiter=separator, invalid_row_handler=lambda row: "error" if row.text.strip() else "skip"
            ),
            csv.ConvertOptions(
                column_types={"track_id": pa.string()} | dict.fromkeys(columns, pa.float64()),
                include_columns=["track_id", *columns],
                decimal_point="," if separator != "," and re.search(r"\d,\d", body[:4096]) else ".",
            ),
        )
    except pa.ArrowException as error:
        raise InputError(f"{path}: truncated or damaged ({' '.join(str(error).split())[:200]}).") from error
    return table["track_id"], np.column_stack([table[name].to_numpy() for name in columns])
