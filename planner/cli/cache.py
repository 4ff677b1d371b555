"""Builds the feature cache, or adds the selected samples that it lacks. An interrupted run continues."""

from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

from planner.cache.build import CacheResult, build_cache
from planner.cli import SOME_FAILED
from planner.cli.options import (
    FEATURES_HELP,
    CacheOptions,
    DataOptions,
    features_from,
    open_keys,
)
from planner.cli.output import free_folder, plain, recorded, write_summary
from planner.datasets.dataset import Dataset
from planner.features import FEATURE_SETS
from planner.learning.mixture import DataSource, about, name_in_cache
from planner.support.errors import InputError
from planner.support.files import write_json

EXAMPLE = "planner cache data.root=~/nuplan/dataset scenario_filter.limit_total_scenarios=100000"


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    cache: CacheOptions = field(default_factory=CacheOptions)
    features: dict[str, Any] = open_keys(FEATURES_HELP, FEATURE_SETS)


def run(options: Options) -> int:
    output, features = free_folder(options.output("cache"), "cache"), features_from(options.features)
    sources = options.several() or {
        "": DataSource(options.dataset(), 1, options.split(), options.scenario_filter)
    }
    datasets = {name: one.dataset for name, one in sources.items() if isinstance(one.dataset, Dataset)}
    if rootless := sources.keys() - datasets.keys():
        raise InputError(f"data.{min(rootless)}.root: name the folder or file that holds the logs.")
    results: list[CacheResult] = []
    with recorded(
        output, replace(options, features=resolved_features(options.features, features.settings()))
    ):
        for name, dataset in datasets.items():
            with about(name):
                built = build_cache(
                    dataset,
                    options.cache.path,
                    features=features,
                    scenario_filter=sources[name].scenario_filter,
                    split=sources[name].split,
                    seed=options.seed,
                    workers=options.pool(),
                    overwrite=options.cache.overwrite and not results,
                    name=name_in_cache(name, sources),
                )
            results.append(built)
    result = reduce(add, results)
    write_summary(output, result.summary())
    return status_of(result, output)


def resolved_features(typed: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """The feature keys with every default filled in. The user's own classes stay as they were named."""
    named = {key: typed[key] for key in ("name", "extra") if key in typed}
    return typed | {key: value for key, value in settings.items() if key != "extra"} | named


def status_of(result: CacheResult, output: Path) -> int:
    write_json(output / "failures.json", plain(result.failures))
    if result.failed:
        print(
            f"{result.failed:,} of {result.requested:,} samples failed; {output / 'failures.json'} says why."
        )
    return SOME_FAILED if result.failed else 0
