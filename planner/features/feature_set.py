"""What a set of features provides."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from planner.features import FEATURE_SETS
from planner.features.builders import FeatureBuilder, describe_builder, stored_builder
from planner.scene.lane_map import LaneMap
from planner.scene.scene import STEP_S, Scene
from planner.support.errors import InputError
from planner.support.settings import from_mapping, option
from planner.support.validation import (
    number,
    whole,
)

EXTRA = "extra."  # marks the arrays of the user's builders in a sample

# One sample's arrays. Batching joins each along its first axis, except that `a_to_b` is a [2, edges] index
# from the nodes `a_position` to the nodes `b_position`.
Sample = dict[str, np.ndarray]

# Far beyond any use. Arrays are sized by such settings before a log is read.
Span = Annotated[float, number("a positive number, at most 600", lambda seconds: 0 < seconds <= 600)]
Hops = Annotated[int, whole(1, 1000)]


class Moment(NamedTuple):
    """A frame of a scene, with the frames around it that features sample. -1 stands for one that is missing."""

    scene: Scene
    lane_map: LaneMap
    past: np.ndarray  # int64, oldest first; the last is the present
    future: np.ndarray  # int64

    @property
    def present(self) -> int:
        return int(self.past[-1])


class Sketch(NamedTuple):
    """A sample as `planner inspect` draws it. The ego is the first actor; what is masked is NaN."""

    poses: np.ndarray  # [actors, 3], of each box's centre
    size: np.ndarray  # [actors, 2]
    kind: np.ndarray  # [actors]
    past: np.ndarray  # [actors, steps, 2]
    future: np.ndarray  # [actors, steps, 2]
    light: np.ndarray  # bool [lane nodes, 4], a column for each LightStatus
    on_route: np.ndarray  # bool [lane nodes]


@dataclass(frozen=True, kw_only=True)
class FeatureSet(ABC):
    """Settings, and the code that encodes a moment with them.

    A cache keeps only the rows of a log that `object_rows` asks for, and calls `encode` on them as it loads.
    """

    name: ClassVar[str]
    usual_augmentation: ClassVar[str] = "none"
    metrics: ClassVar[tuple[str, ...]] = (
        "ade",
        "fde",
        "ahe",
        "fhe",
        "miss_rate",
        "min_ade",
    )  # in `models.METRICS`
    future_s: float = 8.0
    future_poses: int = 16
    extra: tuple[FeatureBuilder, ...] = option((), "builders of your own, each as file.py:Name")

    @abstractmethod
    def offsets(self, step_s: float) -> tuple[np.ndarray, np.ndarray]:
        """The past (ending in 0) and the future, in frames from the present, for frames `step_s` apart."""

    @abstractmethod
    def object_rows(self, scene: Scene, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        """A mask of the object rows that `encode` reads, for [samples, frames] arrays of moments."""

    @abstractmethod
    def encode(self, moment: Moment) -> Sample:
        """Holds `actor_position`, `lane_position`, `target` and `target_valid`, among others."""

    @abstractmethod
    def sketch(self, sample: Sample) -> Sketch: ...

    def decode(self, history: Scene, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The times and states of a plan, from a model's poses in the world frame with the ego's before them."""
        return history.time_us[-1] + round(self.pose_step_s * 1e6) * np.arange(len(poses)), poses

    @property
    def pose_step_s(self) -> float:
        return self.future_s / self.future_poses

    @property
    def lookback_s(self) -> float:
        """How much history a simulation must show."""
        return -STEP_S * float(self.offsets(STEP_S)[0][0])

    def counts(self, sample: Sample) -> tuple[int, int]:
        """How many agents and lane nodes of the scene a sample holds."""
        return len(sample["actor_position"]) - 1, len(sample["lane_position"])

    def count_each(self, scene: Scene, lane_map: LaneMap, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        """[samples, 2]: the `counts` for [samples, frames] arrays of moments."""
        moments = (Moment(scene, lane_map, *frames) for frames in zip(past, future, strict=True))
        return np.array([self.counts(self.encode(moment)) for moment in moments], np.int32).reshape(-1, 2)

    def map_to_store(self, lane_map: LaneMap) -> LaneMap:
        """The map without what `encode` does not read."""
        return lane_map

    def frames(self, scene: Scene, present: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """The past and future frames of one present frame, or of each of several."""
        past, future = (np.add.outer(present, offsets) for offsets in self.offsets(scene.step_s))
        return np.maximum(past, -1), np.where(future < len(scene), future, -1)

    def build(self, scene: Scene, lane_map: LaneMap, frame: int) -> Sample:
        """The features at a frame. Frames that the scene lacks are masked."""
        moment = Moment(scene, lane_map, *self.frames(scene, frame))
        return self.encode(moment) | self.build_extra(scene, lane_map, frame)

    def extra_offsets(self, step_s: float) -> np.ndarray:
        """The frames that the user's builders see: the features' whole history, on the simulation's grid."""
        return np.arange(self.offsets(STEP_S)[0][0], 1) * round(STEP_S / step_s)

    def build_extra(self, scene: Scene, lane_map: LaneMap, frame: int) -> Sample:
        sample: Sample = {}
        if not self.extra:
            return sample
        frames = frame + self.extra_offsets(scene.step_s)
        history = scene.take(frames[frames >= 0], STEP_S).with_own_tracks()
        for builder in self.extra:
            for name, value in builder.build(history, lane_map).items():
                array = np.atleast_1d(value)
                if array.dtype.kind not in "biuf" or not name.isidentifier() or EXTRA + name in sample:
                    raise InputError(f"{type(builder).__name__}: {name!r} must be a new name for numbers.")
                sample[EXTRA + name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return sample

    def settings(self, like: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Everything that decides the features, as JSON values. `like` are stored ones, to compare them with."""
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        stored = next(iter((like or {}).get("extra") or ()), None)
        extra = [describe_builder(builder, stored) for builder in self.extra]
        return dict(json.loads(json.dumps({"name": self.name, **own, "extra": extra})))


def stored_features(settings: Mapping[str, Any], source: object, *, with_extra: bool) -> FeatureSet:
    """The inverse of `FeatureSet.settings`. The user's builders are needed only to build new samples."""
    try:
        own = {key: value for key, value in settings.items() if key not in ("name", "extra")}
        features = from_mapping(FEATURE_SETS[settings["name"]], own, "features.")
        listed = [
            dict(extra) | {"name": str(extra["name"]), "settings": dict(extra["settings"])}
            for extra in settings["extra"]
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{source}: its feature settings cannot be read ({error}).") from error
    return replace(features, extra=tuple(stored_builder(extra, source) for extra in listed if with_extra))
