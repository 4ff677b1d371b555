"""What a feature set provides: from a moment of a log to a sample, and from samples to a batch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from planner.features import FEATURE_SETS
from planner.features.actors import local_poses
from planner.features.batching import Sample, edge_ends, join_graphs, row_owners
from planner.features.builders import FeatureBuilder, describe_builder, numbers, run_builders, stored_builder
from planner.features.moment import Moment
from planner.scene.lane_map import LaneMap
from planner.scene.scene import STEP_S, Objects, Scene
from planner.support.errors import InputError
from planner.support.plugins import as_json, imported_subclass
from planner.support.settings import from_mapping, option
from planner.support.validation import between, check_fields, number, require, whole

# Far beyond any use. Arrays are sized by such settings before a log is read.
Span = Annotated[float, number("a positive number, at most 600", lambda seconds: 0 < seconds <= 600)]
Hops = Annotated[int, whole(1, 1000)]
Poses = Annotated[int, whole(1, 10**5)]


class Sketch(NamedTuple):
    """A sample as `planner inspect` draws it. The ego is the first actor; what is masked is NaN."""

    poses: np.ndarray  # [actors, 3], of each box's centre
    size: np.ndarray  # [actors, 2]
    kind: np.ndarray  # [actors]
    past: np.ndarray  # [actors, steps, 2]
    future: np.ndarray  # [actors, steps, 2]
    lane_position: np.ndarray  # [lane nodes, 2]
    lane_direction: np.ndarray
    lane_flags: np.ndarray  # bool [lane nodes, 5 or more]: a column for each LightStatus, then on the route
    outlines: Sequence[np.ndarray] = ()  # lines, each [points, 2]


@dataclass(frozen=True, kw_only=True)
class FeatureSet(ABC):
    """The base of every feature set. A subclass is a frozen dataclass, whose fields are its settings.

    It defines `encode`, and may define `batch`. A cache holds the rows of the logs, and calls `encode` as it loads.
    """

    name: ClassVar[str]
    usual_augmentation: ClassVar[str] = "perturb"
    # Names in `models.METRICS`.
    metrics: ClassVar[tuple[str, ...]] = ("ade", "fde", "ahe", "fhe", "miss_rate", "min_ade")
    # Whether `encode` reads only the present lights and the rows of `object_rows`, and gives a finished sample,
    # with the future in none but the usual labels. It is not inherited.
    is_compact: ClassVar[bool] = False
    # Whether it is a `BatchEncoder`, whose batches are those of `encode` and `batch`. Nor is this inherited.
    encodes_batches: ClassVar[bool] = False

    history_s: Annotated[float, between(0, 600)] = option(2.0, "how far back the history reaches")
    future_s: Span = option(8.0, "how far ahead the target reaches")
    future_poses: Poses = option(16, "poses in the target")
    extra: tuple[FeatureBuilder, ...] = option((), "builders of your own, each as file.py:Name")

    def __init_subclass__(cls) -> None:
        own = vars(cls)
        cls.name = own["name"] if own.get("name") in FEATURE_SETS else cls.__name__
        cls.is_compact = own.get("is_compact", False)
        cls.encodes_batches = own.get("encodes_batches", False)
        if "__init__" in own:
            raise InputError(
                f"features={cls.name}: must be a frozen dataclass, with fields in place of __init__."
            )
        if ignored := {field.name for field in fields(cls)} & (
            own.keys() - own.get("__annotations__", {}).keys()
        ):
            raise InputError(
                f"features={cls.name}: {min(ignored)} needs a type, as in `{min(ignored)}: float = ...`."
            )

    def __post_init__(self) -> None:
        if "__dataclass_fields__" not in vars(type(self)) and vars(type(self)).get("__annotations__"):
            raise InputError(f"features={self.name}: to have settings, it needs @dataclass(frozen=True).")
        check_fields(self, FeatureSet, "features.")
        for key, span, step in (
            ("history_step_s", self.history_spacing_s, STEP_S),
            ("history_s", self.history_s, self.history_spacing_s),
            ("future_s", self.future_s, self.future_poses * STEP_S),
        ):
            fits = abs(span / step - round(span / step)) < 1e-6 and (span == 0 or round(span / step) > 0)
            require(
                fits, f"features.{key}", span, f"must be a multiple of {step:g}, to fit a {STEP_S} s grid"
            )

    @abstractmethod
    def encode(self, moment: Moment) -> Mapping[str, np.ndarray]:
        """One sample's arrays by name. `target` and `target_valid` are added to them."""

    def batch(self, samples: Sequence[Sample]) -> Mapping[str, Any]:
        """A batch's arrays or tensors by name. By default, each is joined along its first axis.

        `<name>_batch` then gives the sample of each row.
        """
        own = () if self.is_compact else (key for key in samples[0] if not edge_ends(key))
        return {f"{key}_batch": row_owners(samples, key) for key in own} | join_graphs(samples)

    def decode(self, history: Scene, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The times and states of a plan, from a model's poses in the world frame with the ego's before them."""
        return history.time_us[-1] + round(self.pose_step_s * 1e6) * np.arange(len(poses)), poses

    def sketch(self, sample: Sample) -> Sketch:
        raise InputError(f"sample: the arrays of features={self.name} cannot be drawn.")

    # Which frames a sample has.

    @property
    def history_spacing_s(self) -> float:
        return getattr(self, "history_step_s", STEP_S)

    @property
    def history_steps(self) -> int:
        return round(self.history_s / self.history_spacing_s) + 1

    @property
    def pose_step_s(self) -> float:
        return self.future_s / self.future_poses

    @property
    def lookback_s(self) -> float:
        """How much history a simulation must show."""
        return -STEP_S * float(self.offsets(STEP_S)[0][0])

    def offsets(self, step_s: float) -> tuple[np.ndarray, np.ndarray]:
        """The past (ending in 0) and the future, in frames from the present, for frames `step_s` apart."""
        past = np.arange(1 - self.history_steps, 1) * round(self.history_spacing_s / step_s)
        return past, np.arange(1, self.future_poses + 1) * round(self.pose_step_s / step_s)

    def builder_offsets(self, step_s: float) -> np.ndarray:
        """The frames that the user's builders see: the whole history, on the simulation's grid."""
        return np.arange(self.offsets(STEP_S)[0][0], 1) * round(STEP_S / step_s)

    def frames(self, scene: Scene, present: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """The past and future frames of one present frame, or of each of several."""
        past, future = (np.add.outer(present, offsets) for offsets in self.offsets(scene.step_s))
        return np.maximum(past, -1), np.where(future < len(scene), future, -1)

    def moment(self, scene: Scene, lane_map: LaneMap, frame: int) -> Moment:
        return Moment(scene, lane_map, *self.frames(scene, frame), self.pose_step_s)

    # Making a sample.

    def build(self, scene: Scene, lane_map: LaneMap, frame: int) -> Sample:
        """The sample at a frame, with the arrays of the user's builders. Frames that the scene lacks are masked."""
        return self.sample(self.moment(scene, lane_map, frame)) | self.build_extra(scene, lane_map, frame)

    def sample(self, moment: Moment) -> Sample:
        encoded: Any = self.encode(moment)
        if self.is_compact:
            return encoded
        if not isinstance(encoded, Mapping):
            raise InputError(
                f"features={self.name}: `encode` must return arrays by name, not a {type(encoded).__name__}."
            )
        target = local_poses(moment.scene.ego, moment.future, moment.scene.ego[moment.present, :3].copy())
        arrays = {name: numbers(value, f"features={self.name}: {name}") for name, value in encoded.items()}
        return {"target": target, "target_valid": moment.future[None] >= 0} | arrays

    def build_extra(self, scene: Scene, lane_map: LaneMap, frame: int) -> Sample:
        if not self.extra:
            return {}
        return run_builders(self.extra, scene, lane_map, frame + self.builder_offsets(scene.step_s))

    # What a cache keeps of a compact feature set, and how large each sample is.

    def object_rows(self, scene: Scene, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        """A mask of the object rows that `encode` reads, for [samples, frames] arrays of moments."""
        return np.ones(len(scene.objects.track), bool)

    def objects_of(self, moment: Moment, frames: np.ndarray) -> Objects:
        """Some frames of a cached scene, without the objects that only other samples read."""
        return moment.scene.objects.take(frames)

    def count_each(self, scene: Scene, lane_map: LaneMap, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        """[samples, 2]: each one's agents and lane nodes. Without knowing better, the map counts as one node."""
        agents = np.diff(scene.objects.offsets)[past[:, -1]]
        return np.column_stack([agents, np.full(len(past), min(len(lane_map.lanes.id), 1))]).astype(np.int32)

    @property
    def stores_all(self) -> bool:
        """Whether a cache keeps every object and light of a sample's frames."""
        return bool(self.extra) or not self.is_compact

    def settings(self, like: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Everything that decides the features, as JSON values. `like` are stored ones, to compare them with."""
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        stored = next(iter((like or {}).get("extra") or ()), None)
        extra = [describe_builder(builder, stored) for builder in self.extra]
        return as_json({"name": self.name, **own, "extra": extra}, f"features={self.name}")


def stored_features(settings: Mapping[str, Any], source: object, *, with_extra: bool) -> FeatureSet:
    """The inverse of `FeatureSet.settings`. The user's builders are needed only to build new samples."""
    name = str(settings.get("name")) if isinstance(settings, Mapping) else "default"
    kind = FEATURE_SETS[name] if name in FEATURE_SETS else imported_subclass(FeatureSet, name, source)
    try:
        own = {key: value for key, value in settings.items() if key not in ("name", "extra")}
        features = from_mapping(kind, own, "features.")
        listed = [
            dict(extra) | {"name": str(extra["name"]), "settings": dict(extra["settings"])}
            for extra in settings["extra"]
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{source}: its feature settings cannot be read ({error}).") from error
    return replace(features, extra=tuple(stored_builder(extra, source) for extra in listed if with_extra))


def require_feature_set(features: object) -> None:
    is_one = features is None or isinstance(features, FeatureSet)
    require(is_one, "features", features, "pass an instance of a FeatureSet")
