"""One INTERACTION recording: its objects, and the cars that can be egos."""

from collections import Counter
from pathlib import Path

import numpy as np

from planner.datasets.interaction.track_file import Rows, read_cases, read_rows
from planner.datasets.recording import Recording, tracked_egos
from planner.datasets.repair import mend_flips_in_frames, sound_rows
from planner.scene.scene import STEP_US, ObjectKind, Objects
from planner.support.errors import InputError

_MOST_FRAMES = 1_000_000
_PEDESTRIAN_SIZE_M = 0.7
_WALKING_MPS = 0.2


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
    car_ids, car = _numbered(rows.track_id[~rows.on_foot])
    walker_ids, walker = _numbered(rows.track_id[rows.on_foot])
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


def _numbered(names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
