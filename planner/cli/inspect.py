"""Summarises a dataset, cache, checkpoint, training folder, run, or results of nuplan-devkit.

It writes nothing, unless it is given output_dir or a sample to draw.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

from planner.cache.folder import CacheFolder
from planner.cache.reader import Cache
from planner.cli import SOME_FAILED
from planner.cli.options import DataOptions
from planner.cli.output import record_unless_taken
from planner.cli.scores import show_scores
from planner.datasets.dataset import Dataset
from planner.datasets.find_files import files_below, name_left_out
from planner.datasets.interaction.track_file import has_cases
from planner.datasets.selection.index import Entry, load_index
from planner.datasets.selection.select import select
from planner.datasets.selection.splits import as_metadata
from planner.datasets.selection.tokens import token_text
from planner.devkit.read_results import devkit_results_beside
from planner.report.training import read_history
from planner.runs.run import Run
from planner.runs.training import is_training, results_in
from planner.support.arrays import map_arrays
from planner.support.errors import InputError, describe, some_of
from planner.support.settings import option

EXAMPLE = "planner inspect cache sample=0"

_LOG_FILES = {
    "*.db": "nuplan",
    "scenario_*.parquet": "argoverse",
    "vehicle_tracks_*.csv": "interaction",
    "*.tfrecord*": "waymo",
}
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt")
_MAPS_OPENED = 12  # some datasets have a map for each log
_TOKEN_LENGTH = 16

Facts = dict[str, Any]  # `kind` says what they are of, and `problems` what cannot be read


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    paths: tuple[Path, ...] = ()
    output_dir: Path | None = option(None, "where to save the summary, and the sample's picture")
    sample: str | None = option(
        None, "a token or an index: draws that sample of a cache as the model sees it"
    )


def run(options: Options) -> int:
    paths, output = options.paths, options.output("inspect")
    has_dataset = options.data.get("root") or (not paths and options.optional_dataset())
    if not (paths or has_dataset):
        raise InputError(f"Name what to inspect, as in `{EXAMPLE}`, or give data.root.")
    if options.sample is not None and not (len(paths) == 1 and _is_cache(paths[0])):
        raise InputError(f"sample={options.sample}: needs the path of one cache, as in `{EXAMPLE}`.")
    found = [facts for path in paths for facts in _inspect(path, options)]
    if has_dataset:
        found.append(_dataset(options))
    for facts in found:
        _show(facts)
    if options.sample is not None:
        print(f"Drew the sample in {_draw(Cache(paths[0]), options.sample, output)}")
    if options.output_dir is not None or options.sample is not None:
        record_unless_taken(output, "inspect", options, {"found": found})
    return SOME_FAILED if any(facts.get("problems") for facts in found) else 0


def _inspect(path: Path, options: Options) -> list[Facts]:
    if not path.exists():
        from planner.planners.policy_checkpoint import policy_file  # which imports torch

        if not (path := policy_file(path)).exists():
            raise InputError(f"{path}: no such file or folder.")
    if path.is_file() and path.suffix.lower() in _CHECKPOINT_SUFFIXES:
        return [_checkpoint(path)]
    if _is_cache(path):
        return [_cache(path)]
    results = results_in(path)
    datasets = [options.data["name"]] if options.data.get("name") and not results else _datasets_in(path)
    if results:
        name_left_out(
            datasets, f"{path} also holds results; give data=NAME data.root={path} for these datasets"
        )
        ours = [_training(folder) if is_training(folder) else _run(Run.open(folder)) for folder in results]
        return [*_devkit_results(path, results), *ours]
    found = [
        _dataset(replace(options, data=options.data | {"name": name, "root": str(path)})) for name in datasets
    ]
    if path.is_dir() or not found:
        found += _devkit_results(path, [])
    if found:
        return found
    raise InputError(
        f"{path}: not a cache, a training folder, a run, results of nuplan-devkit, a checkpoint "
        f"({', '.join(_CHECKPOINT_SUFFIXES)}) or a dataset ({', '.join(_LOG_FILES)})."
    )


def _is_cache(path: Path) -> bool:
    folder = CacheFolder(path)
    return bool(folder.files("shard")) or (folder.has_manifest() and not _datasets_in(path))


def _datasets_in(path: Path) -> list[str]:
    files = [path] if path.is_file() else list(files_below(path, "*", []))
    found = (
        name
        for pattern, name in _LOG_FILES.items()
        if any(fnmatch(file.name.lower(), pattern) for file in files)
    )
    datasets = list(dict.fromkeys(found))
    if "interaction" not in datasets and any(file.suffix == ".csv" and has_cases(file) for file in files):
        datasets.append("interaction")
    return datasets


def _dataset(options: Options) -> Facts:
    dataset = options.dataset()
    pages, failures = load_index(dataset, dataset.logs, options.pool())
    entries = [entry for page in pages for entry in page.entries if entry]
    frames = sum(
        count
        for page in pages
        for log, count in zip(page.rows.log, np.diff(page.rows.offsets).tolist(), strict=True)
        if page.entries[log]
    )
    maps, map_failures = _maps(dataset, entries)
    facts = {
        "kind": f"{type(dataset).__name__} dataset",
        "path": some_of(dataset.roots),
        "logs": len(entries),
        "splits": dict(Counter(entry.log.split for entry in entries if entry.log.split)),
        "frames": frames,
        "minutes": round(frames * dataset.step_s / 60, 1),
        "maps": maps,
    }
    try:
        chosen = select(
            dataset, options.scenario_filter, split=options.split(), seed=options.seed, hashed=False
        )
        facts |= {"scenarios": len(chosen), "scenario_types": _counts(chosen.type_names, chosen.anchors.type)}
    except InputError as error:
        facts |= {"scenarios": 0, "because": str(error)}
    return facts | {"problems": [*failures.values(), *map_failures]}


def _maps(dataset: Dataset, entries: list[Entry]) -> tuple[dict[str, str], list[str]]:
    logs = Counter(entry.map_name for entry in entries)
    log_on = {entry.map_name: entry.log for entry in entries}
    maps, failures = {}, []
    for name, count in logs.most_common(_MAPS_OPENED):
        try:
            lane_map = dataset.lane_map(log_on[name], name)
            maps[name] = (
                f"logs {count:,}, lanes {len(lane_map.lanes.id):,}, repairs {len(lane_map.repairs):,}"
            )
            maps[name] += f": {some_of(lane_map.repairs, 2)}" if lane_map.repairs else ""
        except Exception as error:
            failures.append(describe(error, f"map {name}"))
    if len(logs) > _MAPS_OPENED:
        maps["not opened"] = f"{len(logs) - _MAPS_OPENED:,} more"
    return maps, failures


def _cache(path: Path) -> Facts:
    folder = CacheFolder(path)
    manifest = folder.read_manifest()
    files = [path / name for name in (*manifest.shards, *folder.files("map"))]
    size_mb = round(sum(file.stat().st_size for file in files if file.exists()) / 1e6, 1)
    facts = {"kind": "cache", "path": path, "features": manifest.features, "size_mb": size_mb}
    try:
        contents = Cache(path).contents
    except InputError as error:
        return facts | {
            "problems": list(_damage(files)) or [str(error)],
            "to_mend": "run `planner cache` again",
        }
    samples = contents.samples
    return facts | {
        "samples": len(contents),
        "without_agents": int(np.sum(samples.agents == 0)),
        "without_lanes": int(np.sum(samples.lane_nodes == 0)),
        "scenario_types": _counts(contents.type_names, samples.type),
        "logs": len(contents.log_splits),
        "log_names": list(contents.log_splits),
    }


def _damage(files: list[Path]) -> Iterator[str]:
    for file in files:
        try:
            map_arrays(file, verify=True)
        except InputError as error:
            yield str(error)


def _draw(cache: Cache, wanted: str, output: Path) -> Path:
    from planner.report.sample import draw_sample

    samples, typed = cache.contents.samples, wanted.strip().lower()
    rows: Any = []
    with suppress(ValueError, OverflowError):
        is_token = len(typed) == _TOKEN_LENGTH
        rows = np.flatnonzero(samples.token == np.uint64(int(typed, 16))) if is_token else [int(typed)]
    if not (len(rows) and 0 <= rows[0] < len(cache)):
        raise InputError(
            f"sample={wanted}: not a token in {cache.path}, nor an index from 0 to {len(cache) - 1}."
        )
    row = int(rows[0])
    title = (
        f"{cache.name(row)}\n{cache.contents.type_names[samples.type[row]]}, {cache.features.name} features: "
    )
    title += f"{samples.agents[row]} agents, {samples.lane_nodes[row]} lane nodes"
    path = output / f"sample-{token_text(samples.token[row])}.png"
    draw_sample(cache.features, cache[row], title, path)
    return path


def _checkpoint(path: Path) -> Facts:
    from planner.models.checkpoint import load_trained
    from planner.models.policy import HoldsAPolicy
    from planner.planners.policy_checkpoint import load_policy
    from planner.support.checkpoint_file import load_checkpoint

    facts: Facts = {"kind": "checkpoint", "path": path}
    try:
        trained = load_trained(path)
        facts["model"] = {"name": trained.description["name"]} | trained.description["settings"]
        facts["features"] = trained.model.features.settings()
        network: Any = trained.model
    except HoldsAPolicy:
        network = load_policy(path)
        facts["policy"] = network.description | {"action_repeat": network.action_repeat}
    facts |= {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "training_logs": as_metadata(network.training_logs)["training_logs"],
        "drawn_split": network.drawn_split,
    }
    with suppress(InputError):  # one of nuplan-devkit's has none of these
        stored = load_checkpoint(path)
        facts["can_resume"] = "training" in stored
        try:
            facts |= {key: int(stored[key]) for key in ("step", "epoch")}
            facts["metrics"] = {str(name): float(value) for name, value in stored["metrics"].items()}
        except (AttributeError, TypeError, ValueError):
            facts["problems"] = ["Its step, epoch or metrics are damaged."]
    return facts


def _training(path: Path) -> Facts:
    history = read_history(path)
    return {
        "kind": "training",
        "path": path,
        "steps": max((points[-1][0] for points in history.values()), default=0),
        "metrics": {name: points[-1][1] for name, points in history.items() if "train_epoch/" not in name},
        "checkpoints": sorted(file.name for file in path.glob("checkpoints/*.pt")),
    }


def _run(found: Run) -> Facts:
    facts = {"kind": "run", "path": found.path, "planner": found.planner, "mode": found.challenge}
    if not found.finished:
        return facts | {"problems": ["It is unfinished. Run the same command again to continue it."]}
    return facts | {"summary": found.summary}


def _devkit_results(path: Path, ours: list[Path]) -> Iterator[Facts]:
    for result in devkit_results_beside(path, ours):
        errors = Counter(filter(None, result.scores["error"].to_pylist()))
        named = {key: getattr(result, key) for key in ("path", "planner", "mode", "score", "scored")}
        yield (
            {"kind": "results of nuplan-devkit"}
            | named
            | {
                "failed": errors.total(),
                "failures": [f"{error} ({count:,})" for error, count in errors.most_common()],
                "metrics": {name: mean for name, mean in result.metrics.items() if mean is not None},
                "no_score_for_want_of": list(result.lacking),
            }
        )


def _counts(names: list[str], codes: np.ndarray) -> dict[str, int]:
    counts = Counter(dict(zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True)))
    return dict((+counts).most_common())


def _show(facts: Facts) -> None:
    print(f"{facts['path']}: {facts['kind']}")
    if "summary" in facts:
        show_scores([Run.open(facts["path"])])
    else:
        _show_table(
            {key.replace("_", " "): value for key, value in facts.items() if key not in ("kind", "path")}, 1
        )
    print()


def _show_table(table: Mapping[str, Any], depth: int) -> None:
    filled = {key: value for key, value in table.items() if value not in ({}, [])}
    width, indent = max(map(len, filled), default=0), "  " * depth
    for key, value in filled.items():
        if isinstance(value, Mapping):
            print(indent + key)
            _show_table(value, depth + 1)
        elif key == "problems":
            print(indent + key, *value, sep=f"\n{indent}  ")
        else:
            print(f"{indent}{key:{width}}  {_text(value)}")


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.5g}"
    return some_of(value, 6) if isinstance(value, list | tuple) else str(value)
