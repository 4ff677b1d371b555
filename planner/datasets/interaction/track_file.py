"""The track files of INTERACTION, as recordings. One of version 1.2 holds many short ones, called cases."""

import re
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from planner.datasets.recording import Recording, tracked_egos
from planner.datasets.repair import mend_flips_in_frames, sound_rows
from planner.scene.scene import STEP_US, ObjectKind, Objects
from planner.support.errors import InputError
from planner.support.hashing import Stamp, file_stamp
from planner.support.tables import arrow_copy, numbered
from planner.support.text import read_text

_HEAD = 4096  # the header lies within this much of a file
_LABELS = ("track_id", "case_id", "agent_type")
_PEDESTRIAN_COLUMNS = ("frame_id", "x", "y", "vx", "vy")
_COLUMNS = ("frame_id", "x", "y", "psi_rad", "vx", "vy", "length", "width")
_MOST_FRAMES = 1_000_000
_PEDESTRIAN_SIZE_M = 0.7
_WALKING_MPS = 0.2


class Rows(NamedTuple):
    track_id: np.ndarray  # str [rows]; empty without one
    on_foot: np.ndarray  # bool [rows]: a pedestrian or a cyclist
    numbers: np.ndarray  # float64 [rows, 8]: frame_id, x, y, heading, vx, vy, length, width; NaN if not given


def read_rows(path: Path, *, pedestrians: bool = False) -> Rows:
    table = _read_table(path, _PEDESTRIAN_COLUMNS if pedestrians else _COLUMNS)
    return _rows(table, pedestrians)


def has_cases(path: Path) -> bool:
    """Told from the header's bytes, so that finding logs reads no more of the others."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD).replace(b"\0", b"").lower()
    except OSError:
        return False
    return any(b"case_id" in line and b"track_id" in line for line in head.splitlines())


def read_cases(path: Path) -> dict[str, Rows]:
    """By case, of which the empty one has the rows without any. The last file read is kept."""
    return _cases(path, file_stamp(path))


@lru_cache(maxsize=1)
def _cases(path: Path, stamp: Stamp) -> dict[str, Rows]:
    table = _read_table(path, _COLUMNS, "case_id")
    names, case = np.unique(_labels(table["case_id"]), return_inverse=True)
    order, edges = np.argsort(case, kind="stable"), np.cumsum(np.bincount(case))[:-1]
    parts = zip(*(np.split(column[order], edges) for column in _rows(table, False)), strict=True)
    return {name: Rows(*part) for name, part in zip(names.tolist(), parts, strict=False)}


def _rows(table: pa.Table, pedestrians: bool) -> Rows:
    on_foot, blank = np.full(len(table), pedestrians), np.full(len(table), np.nan)
    if "agent_type" in table.column_names:
        types, of_row = numbered(table["agent_type"])
        on_foot |= np.array(["pedestrian" in name.lower() for name in types], bool)[of_row]
    numbers = [table[name].to_numpy() if name in table.column_names else blank for name in _COLUMNS]
    return Rows(_labels(table["track_id"]), on_foot, np.column_stack(numbers))


def _labels(column: pa.ChunkedArray) -> np.ndarray:
    names, of_row = numbered(column)
    return np.array([name.strip().removesuffix(".0") for name in names], str)[of_row]


def _read_table(path: Path, columns: tuple[str, ...], *needed: str) -> pa.Table:
    """The labels that it has, and the named numbers. Title lines, the separator and the case of names are free."""
    text = read_text(path)
    header = re.search(
        r"^.*?track_id[\"' ]*([,;\t|]).*$|^.*([,;\t|])[\"' ]*track_id.*$", text[:_HEAD], re.I | re.M
    )
    if header is None:
        raise InputError(f"{path}: not an INTERACTION track file; it has no column `track_id`.")
    separator = header[1] or header[2]
    names = [name.strip("\"' ").lower() for name in header[0].split(separator)]
    if unclear := [name for name in ("track_id", *needed, *columns) if names.count(name) != 1]:
        raise InputError(f"{path}: needs exactly one column `{unclear[0]}`; it has {', '.join(names)}.")
    labels = [name for name in _LABELS if name in names]
    body = text[header.end() :]
    try:
        return csv.read_csv(
            arrow_copy(body.encode() + b"\n"),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(
                delimiter=separator, invalid_row_handler=lambda row: "error" if row.text.strip() else "skip"
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(labels, pa.string()) | dict.fromkeys(columns, pa.float64()),
                include_columns=[*labels, *columns],
                decimal_point="," if separator != "," and re.search(r"\d,\d", body[:_HEAD]) else ".",
            ),
        )
    except pa.ArrowException as error:
        raise InputError(f"{path}: truncated or damaged ({' '.join(str(error).split())[:200]}).") from error


def read_recording(vehicles: Path, pedestrians: Path | None) -> Recording:
    rows = read_rows(vehicles)
    if pedestrians is not None:
        rows = Rows(*map(np.concatenate, zip(rows, read_rows(pedestrians, pedestrians=True), strict=True)))
    return _recording(str(vehicles), rows, Counter())


def read_case(path: Path, case: str) -> Recording:
    cases = read_cases(path)
    if not case or case not in cases:
        raise InputError(f"{path}: holds no row with {f'the case_id {case}' if case else 'a case_id'}.")
    repairs = Counter(
        {"rows of the file without a case dropped": len(cases[""].numbers) if "" in cases else 0}
    )
    return _recording(f"{path}, case {case}", cases[case], repairs)


def _recording(source: str, rows: Rows, repairs: Counter[str]) -> Recording:
    car_ids, car = _track_numbers(rows.track_id[~rows.on_foot])
    walker_ids, walker = _track_numbers(rows.track_id[rows.on_foot])
    cars, track_ids = len(car_ids), np.append(car_ids, walker_ids)
    track = np.append(car, np.where(walker < 0, -1, walker + cars))
    table = np.vstack(
        [rows.numbers[~rows.on_foot], _with_heading_and_size(rows.numbers[rows.on_foot], walker)]
    )

    frame_id, state = table[:, 0], table[:, 1:].copy()
    timed = (frame_id >= 0) & (frame_id == np.floor(frame_id)) & (track >= 0)
    if frame_id[timed].max(initial=0) > _MOST_FRAMES:
        raise InputError(f"{source}: its recording has a frame_id past the limit of {_MOST_FRAMES:,}.")
    repairs["rows without a track or a frame dropped"] += int((~timed).sum())
    frame = np.where(timed, frame_id, -1).astype(np.int64)
    keep = sound_rows(frame, track, state, repairs)
    if not (track[keep] < cars).any():
        raise InputError(f"{source}: holds no vehicle with a pose and a size.")
    keep = keep[np.argsort(track[keep], kind="stable")]
    first, frames = int(frame[keep].min()), int(np.ptp(frame[keep])) + 1
    kind = np.where(track < cars, ObjectKind.VEHICLE, ObjectKind.PEDESTRIAN)
    mend_flips_in_frames(state, kind, keep, frame, track, repairs)
    objects = Objects.from_rows(frames, frame[keep] - first, track[keep], kind[keep], state[keep])
    time_us = (first + np.arange(frames)) * STEP_US
    return Recording(time_us, objects, track_ids, tracked_egos(objects, track_ids), repairs=dict(+repairs))


def _track_numbers(names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct names, shorter ones first so that numbers are in order, and each row's place or -1."""
    found, of_row = np.unique(names, return_inverse=True)
    ordered = sorted(set(found.tolist()) - {""}, key=lambda name: (len(name), name))
    place = {name: index for index, name in enumerate(ordered)}
    return np.array(ordered, str), np.array([place.get(name, -1) for name in found], np.int64)[of_row]


def _with_heading_and_size(walks: np.ndarray, walker: np.ndarray) -> np.ndarray:
    """A pedestrian faces the way that it last moved."""
    order = np.lexsort((walks[:, 0], walker))
    velocity = np.nan_to_num(walks[order, 4:6])
    known = (np.hypot(*velocity.T) > _WALKING_MPS) | (np.diff(walker[order], prepend=-1) != 0)
    last_known = np.maximum.accumulate(np.where(known, np.arange(len(order)), 0))
    heading = np.empty(len(walks))
    heading[order] = np.arctan2(velocity[:, 1], velocity[:, 0])[last_known]
    return np.column_stack(
        [walks[:, :3], heading, walks[:, 4:6], np.full((len(walks), 2), _PEDESTRIAN_SIZE_M)]
    )
