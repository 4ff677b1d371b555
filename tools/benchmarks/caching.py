"""Building the feature cache, and its size."""

import math
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import SAMPLE, Bench, linked, spread_tokens
from benchmarks.meters import folder_bytes, warm_median
from benchmarks.table import Row, gain
from planner import DefaultFeatures, DevkitFeatures, NuPlan, ScenarioFilter, build_cache
from planner.datasets.selection.select import select
from planner.datasets.selection.tokens import token_text
from planner.features.feature_set import FeatureSet


def caching(bench: Bench) -> Iterator[Row]:
    """The devkit does the same work for a sample whatever its neighbours, so it is run on the first set alone."""
    dense = bench.dense
    tokens = spread_tokens(dense, bench.samples, SAMPLE)
    theirs = bench.peer.measure("caching", dense, tokens=tokens) if bench.peer else None
    their_ms, their_kb = (1e3 * theirs["seconds"], theirs["bytes"] / 1e3) if theirs else (None, None)
    sets = {
        "spread": (dense, ScenarioFilter(scenario_tokens=tokens)),
        "neighbouring": (dense, ScenarioFilter(log_names=tuple(log.name for log in dense.logs[:2]))),
        "isolated": _isolated(bench),
    }
    for kind, (dataset, wanted) in sets.items():
        for features in (DefaultFeatures(), DevkitFeatures()):
            seconds, count, path = _build(bench, dataset, wanted, features)
            what = f"{features.name} features, a sample of {count:,} {kind}"
            yield gain(f"caching, {what}", "ms", 1e3 * seconds / count, their_ms)
            if features.name == "default":
                maps = sum(file.stat().st_size for file in path.glob("map-*"))
                yield gain(f"cache size, {what}", "kB", folder_bytes(path) / count / 1e3, their_kb)
                yield gain(
                    "the same without the map", "kB", (folder_bytes(path) - maps) / count / 1e3, their_kb
                )


def _isolated(bench: Bench) -> tuple[NuPlan, ScenarioFilter]:
    """Samples that share no frame. A log has few, so the logs are linked until there are `--samples`."""
    logs = bench.dense.logs[:2]
    selection = select(bench.dense, ScenarioFilter(log_names=tuple(log.name for log in logs)), SAMPLE)
    stride = round((SAMPLE.history_s + SAMPLE.future_s) / bench.dense.step_s) + 1
    tokens = [
        token
        for drive, span in selection.by_drive()
        for token in drive.token[selection.anchors.frame[span][::stride]]
    ]
    source = NuPlan([log.path for log in logs], bench.dense.map_index)
    dataset = linked(source, bench.folder(), len(logs) * math.ceil(bench.samples / len(tokens)))
    return dataset, ScenarioFilter(scenario_tokens=tuple(map(token_text, tokens)))


def _build(
    bench: Bench, dataset: NuPlan, wanted: ScenarioFilter, features: FeatureSet
) -> tuple[float, int, Path]:
    """The seconds that a whole cache takes, its samples and its folder."""
    path, results = bench.folder(), []

    def build() -> None:
        reader = type(dataset)(dataset.roots, dataset.map_index)
        results.append(build_cache(reader, path, features=features, scenario_filter=wanted, overwrite=True))

    seconds = warm_median(build, bench.repeats)
    if results[-1].failed:
        raise RuntimeError(f"Some samples could not be cached: {results[-1].failures}")
    return seconds, results[-1].built, path
