"""Translates the keys that both scripts take: data, scenarios, workers, the model and the output folder."""

import os
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

from planner.datasets.nuplan import SCENARIO_TYPES
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.splits import DRAW
from planner.devkit.scripts.arguments import DOCS, Arguments, Options, is_unset, read_table, refusal
from planner.devkit.scripts.search_path import check_unread_presets, find_preset, on_search_path, read_preset
from planner.evaluation.benchmarks import BENCHMARKS, find_benchmark
from planner.support.errors import InputError, did_you_mean
from planner.support.settings import convert
from planner.support.validation import require

VECTOR_MODEL = "nuplan.planning.training.modeling.models.lanegcn_model.LaneGCN"
_BUILDER = "nuplan.planning.scenario_builder.nuplan_db.nuplan_scenario_builder.NuPlanScenarioBuilder"


class Translation(NamedTuple):
    command: str
    options: Options
    ignored: list[str]  # the devkit's keys
    notes: list[str]


def common_options(arguments: Arguments, *, uses_model: bool = True, simulates: bool = False) -> Options:
    """Call it after reading every key that needs more than a new name."""
    for name, usual in (("NUPLAN_DATA_STORE", "local"), ("NUM_NODES", "1")):
        if (value := os.environ.get(name) or usual) != usual:
            raise refusal(f"{name}={value}", f"only {usual} can")
    check_unread_presets(arguments)
    if uses_model:
        _read_model(arguments)
    options = (
        _data(arguments) | _splitter(arguments) | _scenario_filter(arguments, simulates) | _cluster(arguments)
    )
    options |= arguments.presets() | arguments.renamed()
    if uses_model:
        _check_model(arguments)
    for key in ("group", "experiment", "experiment_name", "job_name", "experiment_uid", "date_format"):
        arguments.get(key)
    return options | {"output_dir": local_path(arguments, "output_dir")}


def finished(arguments: Arguments, command: str, options: Options) -> Translation:
    """Call it last. A key that the user added means nothing here, unless it picks a preset of theirs."""
    own = arguments.finish()
    for key in own:
        for name in arguments.names(key):
            if path := on_search_path(arguments, key, name):
                raise refusal(f"{key}={name}", f"give the keys of {path} instead")
    return Translation(command, options, arguments.ignored + own, arguments.notes)


def local_path(arguments: Arguments, key: str) -> Path:
    text = arguments.get(key, str)
    require("://" not in text, key, text, "must be a local folder; mount remote storage, or copy from it")
    return convert(Path, text, key)


def _data(arguments: Arguments) -> Options:
    builder, folders = arguments.get("scenario_builder", str), arguments.table["log_folders"]
    if path := find_preset(arguments, "scenario_builder", builder):
        _read_builder(arguments, path, folders.get(builder, ()))
    given, files = arguments.get("scenario_builder.data_root"), arguments.get("scenario_builder.db_files")
    if not (path and (given or files)):
        arguments.require_among("scenario_builder", builder, folders)
    home = convert(Path, os.environ.get("NUPLAN_DATA_ROOT") or "~/nuplan/dataset", "NUPLAN_DATA_ROOT")
    usual = [home / folder for folder in folders.get(builder, [""])]
    if not (home / "nuplan-v1.1").exists():
        usual.append(home)
    parts = sorted(path for part in arguments.table["log_parts"].get(builder, ()) for path in home.glob(part))
    found = next((path for path in usual if path.is_dir()), parts or usual[0])
    options = {"data.root": files or given or found}
    version = arguments.get(key := "scenario_builder.map_version")
    if maps := arguments.get("scenario_builder.map_root", Path | None):
        options["data.maps"] = maps / f"{version}.json" if version else maps
    require(bool(maps or not version), key, version, "needs scenario_builder.map_root or $NUPLAN_MAPS_ROOT")
    return options


def _read_builder(arguments: Arguments, path: Path, usual_folders: list[str]) -> None:
    preset, shipped = read_preset(path), arguments.table["shipped_builder"]
    if preset.get("_target_", _BUILDER) != _BUILDER:
        raise refusal(path, "of the scenario builders only nuPlan's is here")
    if foreign := [entry for entry in preset.pop("defaults", None) or () if entry not in shipped["defaults"]]:
        raise InputError(f"{path}: its defaults entry {foreign[0]} cannot be honoured. {DOCS}")
    # What a copy of the devkit's file leaves unchanged has its defaults here, which look in more places.
    unchanged = shipped | {"data_root": "${oc.env:NUPLAN_DATA_ROOT}/" + "".join(usual_folders[:1])}
    changed = {key: value for key, value in preset.items() if str(value).rstrip("/") != unchanged.get(key)}
    arguments.add_preset("scenario_builder", changed)


def _splitter(arguments: Arguments) -> Options:
    name = arguments.get("splitter", str | None)
    path = name and (find_preset(arguments, "splitter", name) or (name == DRAW and DRAW))
    require(bool(path) or name in (None, "nuplan"), "splitter", name, "is no file, nor on hydra.searchpath")
    return {"data.splitter": path} if path else {}


def _scenario_filter(arguments: Arguments, simulates: bool) -> Options:
    name, changes = arguments.get("scenario_filter", str), arguments.under("scenario_filter.")
    presets = read_table("filters")
    if path := find_preset(arguments, "scenario_filter", name):
        preset = {"file": path}
    elif name in presets:
        preset = {"remove_invalid_goals": "true"} | presets[name]
        if preset.get("scenario_types") == "all":
            preset["scenario_types"] = SCENARIO_TYPES
    elif benchmark := find_benchmark(name):
        if simulates and not changes:  # with changes, which may add scenarios, it is no longer the benchmark
            return {"benchmark": benchmark.name}
        preset = {"file": benchmark.file.fetch()}
    else:
        raise InputError(
            f"scenario_filter={name}: no such preset or file.{did_you_mean(name, [*presets, *BENCHMARKS])} "
            "Give a filter file's path, or name the folder above its scenario_filter/ in hydra.searchpath."
        )
    keys = preset | changes
    # Beside a file, a null unsets the file's value. Any other null is as good as no key.
    nullable = {field.name for field in fields(ScenarioFilter)} - {"file"} if keys.get("file") else set()
    return {f"scenario_filter.{k}": v for k, v in keys.items() if v is not None or k in nullable}


def _cluster(arguments: Arguments) -> Options:
    head = arguments.get("worker.master_node_ip")
    launched = arguments.flag("worker.use_distributed") and "ip_head" in os.environ  # as Slurm scripts set it
    if arguments.get("worker") != "ray_distributed" or not (head or launched):
        return {}
    return {"executor": "ray", "ray.address": f"ray://{head}:10001" if head else "auto"}


def is_vector_model(arguments: Arguments) -> bool:
    name, path = _model(arguments)
    return read_preset(path).get("_target_") == VECTOR_MODEL if path else name == "vector_model"


def _model(arguments: Arguments) -> tuple[str, Path | None]:
    name = str(arguments.referred("model"))
    name = "vector_model" if is_unset(name) else name
    return name, find_preset(arguments, "model", name)


def _read_model(arguments: Arguments) -> None:
    arguments.get("model", str | None)
    name, path = _model(arguments)
    if not is_vector_model(arguments):
        raise refusal(f"model={name}", "of the devkit's models only vector_model is trained here")
    if path:
        arguments.add_preset("model", read_preset(path))


def _check_model(arguments: Arguments) -> None:
    hops = arguments.get("model.map_net_scales", int)
    scales = arguments.get(key := "model.vector_map_connection_scales", tuple[int, ...] | None) or (1,)
    needed = set(range(1, hops + 1))
    require(needed <= set(scales), key, list(scales), f"must hold 1 to {hops}, which the network reads")
    poses = arguments.get("model.future_trajectory_sampling.num_poses", int)
    outputs = arguments.get(key := "model.num_output_features", int | None)
    require(outputs in (None, 3 * poses), key, outputs, f"must be three for each of the {poses} future poses")
