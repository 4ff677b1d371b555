"""The work of one caching task: from some logs to one shard."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from planner.cache.folder import CacheFolder
from planner.cache.shard import Origin, Piece, SampleRows, write_shard
from planner.datasets.dataset import Dataset, Log
from planner.datasets.selection.filter_by_index import EgoFrames
from planner.datasets.selection.tokens import token_text
from planner.features.feature_set import FeatureSet
from planner.scene.lane_map import LaneMap, is_own_map
from planner.scene.route_check import route_faults
from planner.scene.scene import Scene
from planner.support.errors import InputError, describe
from planner.support.hashing import short_hash

_MAP_REPAIRS = "repairs noted in its map"


class Request(NamedTuple):
    """The samples wanted of one drive."""

    drive: EgoFrames
    source: str
    map_file: str | None  # None for a map that is the log's own, and goes into its shard
    frame: np.ndarray  # of each sample's anchor
    type: np.ndarray

    @property
    def log(self) -> Log:
        return self.drive.entry.log

    def take(self, rows: np.ndarray) -> "Request":
        return self._replace(frame=self.frame[rows], type=self.type[rows])


class SampleFailure(NamedTuple):
    log_name: str
    token: str | None  # None when the reason holds for several samples, or the log could not be listed
    samples: int
    reason: str


@dataclass
class Outcome:
    failures: list[SampleFailure] = field(default_factory=list)
    repairs: dict[str, dict[str, int]] = field(default_factory=dict)  # by log or map: what, and how often


@dataclass(frozen=True)
class ShardWriter:
    folder: CacheFolder
    dataset: Dataset
    features: FeatureSet
    type_names: list[str]
    wait: bool

    def __call__(self, requests: list[Request]) -> Outcome:
        wanted = [
            (r.log.name, r.drive.ego, r.source, hashlib.sha256(r.frame.tobytes()).hexdigest())
            for r in requests
        ]
        name = f"shard-{short_hash(self.features.settings(), wanted)}.npz"
        with self.folder.lock(name, wait=self.wait) as held:
            if not held or (self.folder.path / name).exists():
                return Outcome()  # another process has it
            outcome, pieces = Outcome(), []
            for request in requests:
                try:
                    piece, lane_map = self._piece(request, outcome)
                except Exception as error:
                    count, reason = len(request.frame), describe(error, request.log.path)
                    outcome.failures.append(SampleFailure(request.log.name, None, count, reason))
                    continue
                if len(piece.samples.frame):
                    if request.map_file:
                        self._store_map(request.map_file, lane_map)
                    pieces.append(piece if request.map_file else replace(piece, own_map=lane_map))
            if pieces:
                write_shard(self.folder.path / name, *self._with_own_types(pieces))
                self.folder.drop_lock(name)
            return outcome

    def _piece(self, request: Request, outcome: Outcome) -> tuple[Piece, LaneMap]:
        features, drive, step_s = self.features, request.drive, self.dataset.step_s
        offsets = [*features.offsets(step_s), *([features.builder_offsets(step_s)] if features.extra else [])]
        needed = np.unique(np.add.outer(request.frame, np.concatenate(offsets)))
        scene = self.dataset.read(request.log, request.drive.ego, needed[needed >= 0])
        if (
            request.frame[-1] >= len(scene)
            or (scene.time_us[request.frame] != drive.time_us[request.frame]).any()
        ):
            raise InputError(f"{request.log.path}: changed while it was being cached. Run again.")
        lane_map = self.dataset.lane_map(request.log, scene.map_name)

        built, extra = [], []
        for row, frame in enumerate(request.frame.tolist()):
            try:
                extra.append(features.build_extra(scene, lane_map, frame))
            except Exception as error:
                outcome.failures.append(
                    SampleFailure(scene.log_name, token_text(drive.token[frame]), 1, describe(error))
                )
                continue
            built.append(row)
        request = request.take(np.array(built, np.int64))
        past, future = features.frames(scene, request.frame)
        samples = SampleRows(
            request.frame,
            drive.token[request.frame],
            drive.time_us[request.frame],
            request.type,
            *features.count_each(scene, lane_map, past, future).T,
        )
        self._note_repairs(outcome, scene, lane_map, request.frame)
        origin = Origin(
            scene.log_name,
            request.drive.ego,
            request.source,
            request.log.split,
            request.map_file,
            step_s,
            scene.vehicle,
            features.stores_all,
            request.log.group,
        )
        return Piece(origin, samples, *self._excerpt(scene, past, future), extra), lane_map

    def _excerpt(self, scene: Scene, past: np.ndarray, future: np.ndarray) -> tuple[Scene, np.ndarray]:
        features, present = self.features, past[:, -1]
        for_builders = (
            [np.add.outer(present, features.builder_offsets(scene.step_s))] if features.extra else []
        )
        frames = np.unique(np.hstack([past, future, *for_builders]))
        frames = frames[frames >= 0]
        if not features.stores_all:
            lights, counts = scene.lights.take(present), np.zeros(len(scene) + 1, np.int64)
            counts[present + 1] = np.diff(lights.offsets)
            objects = scene.objects.where(features.object_rows(scene, past, future))
            scene = replace(scene, objects=objects, lights=lights._replace(offsets=counts.cumsum()))
        return scene.take(frames), frames

    def _note_repairs(self, outcome: Outcome, scene: Scene, lane_map: LaneMap, frames: np.ndarray) -> None:
        repairs = Counter(scene.repairs)
        _, first, counts = np.unique(scene.routes.of_frame[frames], return_index=True, return_counts=True)
        for frame, count in zip(frames[first].tolist(), counts.tolist(), strict=True):
            faults = (
                route_faults(lane_map, scene.route(frame), scene.ego[frame]) if len(lane_map.lanes.id) else {}
            )
            repairs.update({f"samples whose {fault}": count for fault in faults})
        if lane_map.repairs and is_own_map(lane_map.name, scene.log_name):
            repairs[_MAP_REPAIRS] = len(lane_map.repairs) * (
                _MAP_REPAIRS not in outcome.repairs.get(scene.log_name, ())
            )
        elif lane_map.repairs:
            outcome.repairs[f"map {lane_map.name}"] = dict.fromkeys(lane_map.repairs, 1)
        if repairs:
            outcome.repairs[scene.log_name] = dict(repairs + Counter(outcome.repairs.get(scene.log_name)))

    def _store_map(self, name: str, lane_map: LaneMap) -> None:
        if not (self.folder.path / name).exists():
            with self.folder.lock(name):
                if not (self.folder.path / name).exists():
                    lane_map.save(self.folder.path / name)

    def _with_own_types(self, pieces: list[Piece]) -> tuple[list[Piece], list[str]]:
        """A shard lists only its own types, so that its bytes do not depend on what else was selected."""
        used = sorted({self.type_names[code] for piece in pieces for code in np.unique(piece.samples.type)})
        codes = np.searchsorted(used, self.type_names).astype(np.int16)
        return [replace(p, samples=p.samples._replace(type=codes[p.samples.type])) for p in pieces], used
