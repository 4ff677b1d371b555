"""One Scenario record as arrays: its tracks and lights, and its map's features."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from planner.datasets.recording import LEAST_TRAVEL_M, Recording, tracked_egos
from planner.datasets.repair import mend_flips_in_frames, plausible, sound_rows
from planner.datasets.waymo.levels import Ground, Level, heights_agree, is_overhead
from planner.datasets.waymo.messages import (
    HEADING,
    HEIGHT,
    LENGTH,
    VALID,
    VX,
    VY,
    WIDTH,
    X,
    Y,
    Z,
    parse,
    points_of,
    states_of,
)
from planner.scene.frames import wrapped
from planner.scene.ragged import owners
from planner.scene.scene import STEP_S, Lights, LightStatus, ObjectKind, Objects
from planner.support.errors import InputError

_KINDS = {1: ObjectKind.VEHICLE, 2: ObjectKind.PEDESTRIAN, 3: ObjectKind.BICYCLE}
# By Waymo's number. A flashing red light is a stop sign, and will never turn green.
_STATUSES = {1: LightStatus.RED, 2: LightStatus.YELLOW, 3: LightStatus.GREEN, 8: LightStatus.YELLOW}
_STATUSES |= {4: LightStatus.RED, 5: LightStatus.YELLOW, 6: LightStatus.GREEN}
_LONGEST_STEP_S = 1.0


class Scenario:
    """Each part is made when it is first asked for, so that indexing leaves the map alone."""

    def __init__(self, data: bytes) -> None:
        if (message := parse("Scenario", data)) is None:
            raise InputError("not a Scenario message.")
        self.message = message
        self._levels: dict[int, Level | None] = {}

    @property
    def recording(self) -> Recording:
        return self._tracks[0]

    @cached_property
    def _tracks(self) -> tuple[Recording, np.ndarray]:
        """Also the height of the ground under each of its boxes."""
        message, repairs = self.message, Counter[str]()
        tracks = list(message.tracks)
        time_s, steps = _timeline(np.array(message.times_s))
        if not 0 <= message.recording_car < len(tracks):
            raise InputError(f"names track {message.recording_car} of {len(tracks)} as the recording car.")
        tracks.insert(0, tracks.pop(message.recording_car))
        table = states_of(tracks)
        if odd := next((one for one in tracks if len(one.states) != len(steps)), None):
            raise InputError(f"its track {odd.id} has {len(odd.states)} states for {len(steps)} timestamps.")
        if len(steps) < len(time_s):
            repairs["dropped frames interpolated"] += len(time_s) - len(steps)
            table = _filled(table.reshape(len(tracks), len(steps), -1), steps).reshape(-1, table.shape[1])
        if message.signals:
            repairs["steps of lights missing or left over"] += abs(len(message.signals) - len(steps))
        valid = np.flatnonzero(table[:, VALID])
        track, frame = np.divmod(valid, len(time_s))
        state = table[valid][:, [X, Y, HEADING, VX, VY, LENGTH, WIDTH]].copy("C")
        keep = sound_rows(frame, track, state, repairs)
        kind = np.array([_KINDS.get(one.type, ObjectKind.GENERIC_OBJECT) for one in tracks])[track]
        mend_flips_in_frames(state, kind, keep, frame, track, repairs)
        keep = keep[np.lexsort((kind[keep], frame[keep]))]  # the order of Objects
        state[keep, 2] = wrapped(state[keep, 2])
        vertical = table[valid[keep, None], [Z, HEIGHT]]
        z, height = np.where(plausible(vertical), vertical, np.nan).T
        objects = Objects.from_rows(len(time_s), frame[keep], track[keep], kind[keep], state[keep], height)
        track_ids, is_logged = (
            _distinct([str(one.id) for one in tracks], repairs),
            np.isin(frame[keep], steps),
        )
        recording = Recording(
            np.round(time_s * 1e6).astype(np.int64),
            objects,
            track_ids,
            tracked_egos(objects, track_ids, LEAST_TRAVEL_M, has_recording_car=True, is_logged=is_logged),
            has_recording_car=True,
            lights=self._lights(len(steps)).take(_step_before(steps)),
            repairs=dict(+repairs),
        )
        return recording, z - np.nan_to_num(height) / 2

    def _lights(self, frames: int) -> Lights:
        rows = [
            (frame, signal.lane, _STATUSES.get(signal.state, LightStatus.UNKNOWN))
            for frame, signals in enumerate(self.message.signals[:frames])
            for signal in signals.lanes
        ]
        return Lights.from_rows(frames, *np.array(rows, np.int64).reshape(-1, 3).T)

    def features(self, kind: str) -> dict[int, Any]:
        """By id, those of one kind, such as `lane`."""
        return self._features[kind]

    def points(self, kind: str) -> dict[int, np.ndarray]:
        """Their [points, 3]."""
        features = self.features(kind)
        return dict(zip(features, points_of(list(features.values())), strict=True))

    @cached_property
    def _features(self) -> dict[str, dict[int, Any]]:
        by_kind: dict[str, dict[int, Any]] = defaultdict(dict)
        for feature in self.message.features:
            for field, value in feature.ListFields():
                by_kind[field.name][feature.id] = value
        return by_kind

    @cached_property
    def centerlines(self) -> dict[int, np.ndarray]:
        """By lane, [vertices, 3]."""
        return self.points("lane")

    @cached_property
    def _boxes(self) -> np.ndarray:
        return np.column_stack([self.recording.objects.position, self._tracks[1]])

    @cached_property
    def _ground(self) -> tuple[Ground, bool]:
        """Also whether the map is part of it. At other heights than the tracks, all of it would seem a bridge."""
        lanes = np.concatenate([np.empty((0, 3)), *self.centerlines.values()])
        ground = Ground(np.concatenate([self._boxes, lanes]))
        vehicles = self._boxes[self.recording.objects.kind == ObjectKind.VEHICLE]
        if not ground.has_levels or heights_agree(lanes, vehicles):
            return ground, True
        return Ground(self._boxes), False

    @property
    def has_heights(self) -> bool:
        """Whether its map's heights can be compared with its tracks'."""
        return self._ground[1]

    def level_of(self, ego: int) -> Level | None:
        """None where no road passes over another."""
        if ego not in self._levels:
            self._levels[ego] = self._ground[0].level_of(self._boxes[self.recording.objects.track == ego])
        return self._levels[ego]

    def seen_by(self, ego: int, level: Level | None) -> Recording:
        """Without the boxes that are above or below the ego's road."""
        recording, boxes = self.recording, self._boxes
        objects, frame = recording.objects, owners(recording.objects.offsets)
        is_ego, own = objects.track == ego, np.full((len(recording.time_us), 3), np.nan)
        own[frame[is_ego]] = boxes[is_ego]
        apart = is_overhead(boxes, own[frame]) | (level.excludes(boxes) & ~is_ego if level else False)
        if not apart.any():
            return recording
        repairs = recording.repairs | {"boxes above or below the ego's road dropped": int(apart.sum())}
        return replace(recording, objects=objects.where(~apart), repairs=repairs)


def _timeline(logged_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times of frames 0.1 s apart, and which of them the record has. Real records drop a frame now and then."""
    apart = np.round(np.diff(logged_s) / STEP_S) if plausible(logged_s / 1e3).all() else np.zeros(1)
    if not (len(logged_s) and ((apart >= 1) & (apart <= _LONGEST_STEP_S / STEP_S)).all()):
        raise InputError(f"its timestamps are missing, or not {STEP_S} to {_LONGEST_STEP_S:g} s apart.")
    steps = np.append(0, apart.cumsum()).astype(np.int64)
    return np.interp(np.arange(steps[-1] + 1), steps, logged_s), steps


def _step_before(steps: np.ndarray) -> np.ndarray:
    """For each frame, the last of the record's steps that is not later."""
    return steps.searchsorted(np.arange(steps[-1] + 1), "right") - 1


def _filled(states: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """[tracks, frames, fields] from the states at some frames. A state between two is valid if both are."""
    filled = states[:, before := _step_before(steps)]
    missing = np.flatnonzero(steps[before] != np.arange(len(before)))
    before = before[missing]
    with np.errstate(invalid="ignore", over="ignore"):  # such boxes are dropped
        change = states[:, before + 1] - states[:, before]
        change[..., HEADING] = wrapped(2 * change[..., HEADING]) / 2  # a box that flips does not swing round
        filled[:, missing] += change * ((missing - steps[before]) / np.diff(steps)[before])[:, None]
    filled[:, missing, VALID] = states[:, before, VALID] * states[:, before + 1, VALID]
    return filled


def _distinct(ids: list[str], repairs: Counter[str]) -> np.ndarray:
    first = {name: index for index, name in reversed(list(enumerate(ids)))}
    repairs["tracks with another's id renamed"] += len(ids) - len(first)
    return np.array([name if first[name] == index else f"{name}#{index}" for index, name in enumerate(ids)])
