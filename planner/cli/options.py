"""The options that several commands share, and the objects that they stand for."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from planner.datasets import DATASETS
from planner.datasets.dataset import Dataset
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.splits import Split, SplitName
from planner.features import FEATURE_SETS
from planner.learning.mixture import DataSource, about, checked_sources
from planner.support.errors import InputError, did_you_mean
from planner.support.plugins import (
    build,
    imported_subclass,
    is_plugin,
    load,
    load_module,
    load_subclass,
    typed_arguments,
)
from planner.support.registry import Registry
from planner.support.settings import convert, from_mapping, option, table_of
from planner.support.validation import (
    NonNegativeInt,
    check,
    require,
)
from planner.support.workers import Workers


def open_keys(help: str, kinds: Registry | dict[str, type] | None = None) -> Any:
    """Keys that depend on a choice, such as those of the chosen dataset. `kinds` lists the classes, for help."""
    return field(default_factory=dict, metadata={"help": help, "kinds": kinds})


@dataclass(frozen=True, kw_only=True)
class RayOptions:
    address: str | None = option(
        None, "your Ray cluster; without one, executor=ray starts a private local Ray"
    )


@dataclass(frozen=True, kw_only=True)
class InferenceOptions:
    model: dict[str, Any] = open_keys(
        "a setting of the checkpoint's model to replace, such as a sampler's steps"
    )


@dataclass(frozen=True, kw_only=True)
class CacheOptions:
    path: Path = option(Path("cache"), "the cache's folder")
    overwrite: bool = option(False, "empty the cache first; for `planner cache`")


@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    output_dir: Path | None = option(None, "where results go; runs/COMMAND/TIME if unset")
    seed: int = option(0, "the source of everything random")
    workers: int | None = option(None, "processes for caching and simulation; one for each core if unset")

    def __post_init__(self) -> None:
        check(NonNegativeInt, "seed", self.seed)

    def output(self, command: str) -> Path:
        if self.output_dir is not None:
            return self.output_dir.expanduser()
        return Path("runs", command, datetime.now().strftime("%Y.%m.%d-%H.%M.%S.%f")[:-4])


@dataclass(frozen=True, kw_only=True)
class DataOptions(CommandOptions):
    executor: Literal["local", "ray"] = option("local", "where the processes run")
    ray: RayOptions = field(default_factory=RayOptions)
    plugins: tuple[str, ...] = option((), "files or modules that define your own model, features or policy")
    data: dict[str, Any] = open_keys(
        "or your own as file.py:Name; nuplan if unset. All take data.root, data.split (all, train, val, test), "
        "data.splitter (a file, or draw) and data.split_seed. To cache or train on several, list them, and give each "
        "data.NAME.root, data.NAME.weight and so on",
        DATASETS,
    )
    scenario_filter: ScenarioFilter = field(default_factory=ScenarioFilter)

    def __post_init__(self) -> None:
        super().__post_init__()
        for source in self.plugins:
            load_module(source, "plugins")

    def pool(self) -> Workers:
        return Workers(self.workers, self.executor, self.ray.address)

    def split(self) -> Split:
        return Split(
            convert(SplitName | None, self.data.get("split"), "data.split"),
            convert(Path | None, self.data.get("splitter"), "data.splitter"),
            convert(int | None, self.data.get("split_seed"), "data.split_seed"),
        )

    def several(self) -> dict[str, DataSource]:
        """By name, the datasets of data=a,b. It is empty unless there are two or more."""
        sources = {}
        for name, (one, weight) in self._each().items():
            with about(name):
                sources[name] = DataSource(
                    one.optional_dataset() or one._kind(), weight, one.split(), one.scenario_filter
                )
        return sources and checked_sources(sources)

    def first(self) -> "DataOptions":
        """These options for the first of their datasets that trains."""
        return next((one for one, weight in self._each().values() if weight), self)

    def _each(self) -> dict[str, tuple["DataOptions", float]]:
        """The options and the weight of each of several datasets."""
        targets = self._targets()
        names = [target.rpartition(":")[2] for target in targets]
        if len(names) < 2:
            return {}
        cause = "two have one name. Call each what you like, and add data.NAME.name=KIND"
        require(len(set(names)) == len(names), "data", ",".join(targets), cause)
        shared = {key: value for key, value in self.data.items() if key not in names}
        if key := next((key for key, value in shared.items() if isinstance(value, dict)), None):
            raise InputError(
                f"data.{key}: is not among the datasets, {', '.join(names)}.{did_you_mean(key, names)}"
            )
        each = {}
        for name, target in zip(names, targets, strict=True):
            own = shared | {"name": target} | dict(table_of(self.data.get(name, {}), f"data.{name}"))
            weight = convert(float, own.pop("weight", 1), f"data.{name}.weight")
            changes, prefix = own.pop("scenario_filter", {}), f"data.{name}.scenario_filter."
            with about(name):
                wanted = from_mapping(ScenarioFilter, changes, prefix, self.scenario_filter)
                each[name] = replace(self, data=own, scenario_filter=wanted), weight
        return each

    def source(self) -> Dataset | type[Dataset] | None:
        """The dataset; or without data.root, the kind whose cached samples are meant, if one was chosen."""
        return self.optional_dataset() or (self._kind() if self._targets() else None)

    def optional_dataset(self) -> Dataset | None:
        kind = self._kind()
        settings = {
            key: value
            for key, value in self.data.items()
            if key not in ("name", "split", "splitter", "split_seed")
        }
        has_root = convert(Path | tuple[Path, ...] | None, settings.get("root"), "data.root")
        if has_root or not getattr(kind, "needs_root", True):
            return build(kind, settings, "data")
        typed_arguments(kind, {key: value for key, value in settings.items() if key != "root"}, "data")
        return None

    def _targets(self) -> tuple[str, ...]:
        return convert(tuple[str, ...] | None, self.data.get("name"), "data") or ()

    def _kind(self) -> type[Dataset]:
        target, *others = self._targets() or ("nuplan",)
        require(not others, "data", ",".join([target, *others]), "only cache and train take several datasets")
        if not is_plugin(target):
            return DATASETS.choose(target, "file.py:Name")
        return load_subclass(target, "data", Dataset, "TrackDataset")

    def dataset(self) -> Dataset:
        if (dataset := self.optional_dataset()) is None:
            raise InputError("data.root: name the folder or file that holds the logs.")
        return dataset


FEATURES_HELP = (
    "or your own as file.py:Name. Add a builder with features.extra=file.py:Name and features.Name.key=value"
)


def features_from(values: dict[str, Any]) -> Any:
    """The FeatureSet that the `features` keys describe."""
    from planner.features.builders import FeatureBuilder

    own, builders = dict(values), []
    feature_set = _feature_set(str(own.pop("name", "default")))
    for target in convert(tuple[str, ...], own.pop("extra", ()), "features.extra"):
        kind = load_subclass(target, "features.extra", FeatureBuilder)
        builders.append(build(kind, own.pop(kind.__name__, {}), f"features.{kind.__name__}"))
    return replace(from_mapping(feature_set, own, "features."), extra=tuple(builders))


def _feature_set(name: str) -> type:
    from planner.features.feature_set import FeatureSet

    if not is_plugin(name):
        with suppress(InputError):  # the config.yaml of a training names the cache's own by its class
            return FEATURE_SETS[name] if name in FEATURE_SETS else imported_subclass(FeatureSet, name, "")
        return FEATURE_SETS.choose(name, "file.py:Name")
    return load_subclass(name, "features", FeatureSet)


def functions_from(targets: tuple[str, ...], key: str) -> dict[str, Any]:
    """The user's own functions, each under its name."""
    functions = {target.rpartition(":")[2]: load(target, key) for target in targets}
    require(len(functions) == len(targets), key, ",".join(targets), "two have the same name")
    return functions
