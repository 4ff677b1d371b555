"""One Scenario record as arrays: its tracks and lights, and its map's features."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from planner.datasets.recording import LEAST_TRAVEL_M, Recording, tracked_egos
from planner.datasets.repair import plausible, sound_rows
from planner.datasets.waymo.levels import Ground, Level, is_overhead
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
from planner.scene.ragged import owners
from planner.scene.scene import STEP_S, Lights, LightStatus, ObjectKind, Objects
from planner.support.errors import InputError

_KINDS = {1: ObjectKind.VEHICLE, 2: ObjectKind.PEDESTRIAN, 3: ObjectKind.BICYCLE}
# By Waymo's number. A flashing red light is a stop sign, and will never turn green.
_STATUSES = {1: LightStatus.RED, 2: LightStatus.YELLOW, 3: LightStatus.GREEN, 8: LightStatus.YELLOW}
_STATUSES |= {4: LightStatus.RED, 5: LightStatus.YELLOW, 6: LightStatus.GREEN}
_JITTER_S = 0.05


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
        time_s, tracks = np.array(message.times_s), list(message.tracks)
        if not (
            len(time_s)
            and plausible(time_s / 1e3).all()
            and (abs(np.diff(time_s) - STEP_S) < _JITTER_S).all()
        ):
            raise InputError(f"its timestamps are missing, or not {STEP_S} s apart.")
        if not 0 <= message.recording_car < len(tracks):
            raise InputError(f"names track {message.recording_car} of {len(tracks)} as the recording car.")
        tracks.insert(0, tracks.pop(message.recording_car))
        offsets, table = states_of(tracks)
        valid = np.flatnonzero(table[:, VALID])
        track = owners(offsets)[valid]
        frame, state = (
            valid - offsets[track],
            table[valid][:, [X, Y, HEADING, VX, VY, LENGTH, WIDTH]].copy("C"),
        )
        repairs["rows without a track or a frame dropped"] += int((frame >= len(time_s)).sum())
        keep = sound_rows(np.where(frame < len(time_s), frame, -1), track, state, repairs)
        kind = np.array([_KINDS.get(one.type, ObjectKind.GENERIC_OBJECT) for one in tracks])[track]
        keep = keep[np.lexsort((kind[keep], frame[keep]))]  # the order of Objects
        state[keep, 2] = (state[keep, 2] + np.pi) % (2 * np.pi) - np.pi
        vertical = table[valid[keep, None], [Z, HEIGHT]]
        z, height = np.where(plausible(vertical), vertical, np.nan).T
        objects = Objects.from_rows(len(time_s), frame[keep], track[keep], kind[keep], state[keep], height)
        track_ids = np.array([str(one.id) for one in tracks])
        recording = Recording(
            np.round(time_s * 1e6).astype(np.int64),
            objects,
            track_ids,
            tracked_egos(objects, track_ids, LEAST_TRAVEL_M, has_recording_car=True),
            has_recording_car=True,
            lights=self._lights(len(time_s)),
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
    def _ground(self) -> Ground:
        return Ground(np.concatenate([self._boxes, *(self.centerlines.values() if self.has_heights else ())]))

    @cached_property
    def has_heights(self) -> bool:
        """Whether its map has. One that a converter has flattened lies at 0, wherever the tracks are."""
        return any(line[:, 2].any() for line in self.centerlines.values())

    def level_of(self, ego: int) -> Level | None:
        """None where no road passes over another."""
        if ego not in self._levels:
            self._levels[ego] = self._ground.level_of(self._boxes[self.recording.objects.track == ego])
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
