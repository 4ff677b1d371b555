"""run_training.py's arguments as those of `planner cache`, `planner train` or `planner test`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from planner.datasets.selection.filter import read_filter
from planner.devkit.scripts.arguments import Arguments, Options, Value
from planner.devkit.scripts.shared_keys import Translation, common_options, finished, local_path
from planner.support.errors import InputError
from planner.support.settings import convert
from planner.support.validation import Positive, check, require

_PARAMS = "lightning.trainer.params."
_PRECISIONS = {"16": "fp16", "32": "fp32", "bf16": "bf16"}


def translate_training(typed: Mapping[str, Value]) -> Translation:
    arguments = Arguments(typed, "training")
    command = arguments.choice("py_func", arguments.table["unused"])
    arguments.ignore(*arguments.table["unused"][command])
    options: Options = {"features": "devkit", "model": "lanegcn_devkit"} | common_options(arguments)
    has_cache = arguments.get("cache.cache_path") is not None
    cache = local_path(arguments, "cache.cache_path") if has_cache else options["output_dir"] / "cache"
    options["cache.path"] = cache
    if arguments.flag("cache.use_cache_without_dataset") and command != "cache":
        options = _without_logs(arguments, options)
    options = {"cache": _caching, "train": _training, "test": _testing}[command](arguments, options)
    return finished(arguments, command, options)


def _without(options: Options, *prefixes: str) -> Options:
    return {key: value for key, value in options.items() if not key.startswith(prefixes)}


def _without_logs(arguments: Arguments, options: Options) -> Options:
    """Of the filter, only the types count then."""
    types, file = "scenario_filter.scenario_types", options.get("scenario_filter.file")
    if file and types not in options:
        options = options | {types: read_filter(Path(file)).scenario_types}
    unused = (key for key in arguments.given if key.startswith(("scenario_filter.", "scenario_builder")))
    arguments.ignored += [key for key in unused if key != types]
    kept = {key: options[key] for key in ("data.splitter", "data.split_seed", types) if options.get(key)}
    return _without(options, "data.", "scenario_filter.") | kept


def _caching(arguments: Arguments, options: Options) -> Options:
    options = _without(options, "model", "trainer.")
    return options | ({"cache.overwrite": "true"} if arguments.flag("cache.cleanup_cache") else {})


def _testing(arguments: Arguments, options: Options) -> Options:
    checkpoint = arguments.get("checkpoint")
    if checkpoint is None:
        raise InputError(
            "py_func=test: add +checkpoint=FILE. Without one there is only an untrained network to test."
        )
    if any(key.startswith("features.") for key in options):
        raise InputError(
            "py_func=test: takes the features of its checkpoint. `planner export` can store others in it."
        )
    options |= _hardware(arguments, options)
    unused = "features", "model", "trainer.optimizer.", "trainer.schedule.", "trainer.max_"
    return _without(options, *unused) | {"checkpoint": checkpoint, "data.split": "test"}


def _training(arguments: Arguments, options: Options) -> Options:
    if checkpoint := arguments.get("checkpoint"):
        options["start_from"] = checkpoint
    monitors = arguments.table["monitors"]
    monitor = monitors[arguments.choice("lightning.trainer.checkpoint.monitor", monitors)]
    if monitor != "val/loss":
        options["trainer.monitor"] = monitor
    sampling = "scenario_type_weights.scenario_type_sampling_weights."
    if arguments.flag(sampling + "enable"):
        weights = arguments.under(sampling + "scenario_type_weights.")
        options |= {f"sampling.type_weights.{name}": w for name, w in ({"unknown": 1} | weights).items()}
    for part in (_objective, _augmentation, _one_cycle, _clipping, _time_limit):
        options |= part(arguments)
    options |= _hardware(arguments, options)
    options |= _resumption(arguments, options)
    if "start_from" in options:
        del options["model"]  # the checkpoint knows its network
    return options


def _objective(arguments: Arguments) -> Options:
    """The devkit's two presets write to the same key, so of several the last one counts."""
    names, terms = arguments.names("objective"), arguments.table["objectives"]
    for name in names or [None]:
        arguments.require_among("objective", name, terms)
    weight = arguments.get("objective.imitation_objective.weight", float)
    weights = {"loss.devkit_imitation": 0.0, f"loss.{terms[names[-1]]}": weight}
    return {} if weights == {"loss.devkit_imitation": 1} else weights


def _augmentation(arguments: Arguments) -> Options:
    names, steps = arguments.names("data_augmentation"), arguments.table["augmentations"]
    if not names:
        return {"augmentation": "none"}
    renamed, options = arguments.table["augmentation_keys"], {}
    for name in names:
        arguments.require_among("data_augmentation", name, steps)
        for key, value in arguments.under(f"data_augmentation.{name}.").items():
            if key != "trajectory_length":
                options[f"augmentation.{steps[name]}.{renamed.get(key, key)}"] = value
    return {"augmentation.steps": [steps[name] for name in names]} | options


def _one_cycle(arguments: Arguments) -> Options:
    if arguments.get("lr_scheduler") != "one_cycle_lr":
        return {}
    check(Positive, key := "lr_scheduler.div_factor", first := arguments.get(key, float))
    check(Positive, key := "lr_scheduler.final_div_factor", last := arguments.get(key, float))
    momenta = [arguments.get(f"lr_scheduler.{key}_momentum") for key in ("base", "max")]
    return {
        "trainer.schedule.start_factor": 1 / first,
        "trainer.schedule.final_factor": 1 / (first * last),
        "trainer.schedule.momentum_range": momenta if arguments.flag("lr_scheduler.cycle_momentum") else None,
    }


def _clipping(arguments: Arguments) -> Options:
    limit = arguments.get(_PARAMS + "gradient_clip_val", float | None)
    kind = arguments.choice(_PARAMS + "gradient_clip_algorithm", ("norm", "value"))
    return {f"trainer.clip_grad_{kind}": limit} if limit else {}


def _time_limit(arguments: Arguments) -> Options:
    if (text := arguments.get(key := _PARAMS + "max_time", str | None)) is None:
        return {}
    require(bool(re.fullmatch(r"\d+(:\d+){3}", text)), key, text, "must be DD:HH:MM:SS, or null")
    days, hours, minutes, seconds = map(int, text.split(":"))
    return {"trainer.max_time": ((days * 24 + hours) * 60 + minutes) * 60 + seconds}


def _hardware(arguments: Arguments, options: Options) -> Options:
    """The devkit takes every GPU, and rescales the optimiser by their number; here the command shows it."""
    import torch

    precision = _PRECISIONS[arguments.choice(_PARAMS + "precision", _PRECISIONS)]
    backend = arguments.get(_PARAMS + "accelerator")
    by_root = arguments.flag("lightning.distributed_training.equal_variance_scaling_strategy")
    gpus = torch.cuda.device_count() if arguments.flag("gpu") else 0
    if gpus == 0:
        arguments.ignored += [_PARAMS + "precision", _PARAMS + "accelerator"]
        return {"trainer.accelerator": "cpu"}
    chosen: Options = {"trainer.devices": gpus, "trainer.precision": precision}
    if "trainer.loader_workers" not in options:
        chosen["trainer.loader_workers"] = 8
    if gpus > 1 and backend == "ddp":
        factor = gpus**0.5 if by_root else gpus
        lr, betas = options["trainer.optimizer.lr"], options.get("trainer.optimizer.betas", [0.9, 0.999])
        chosen["trainer.optimizer.lr"] = convert(float, lr, "optimizer.lr") * factor
        betas = convert(tuple[float, float], betas, "optimizer.betas")
        chosen["trainer.optimizer.betas"] = [beta**factor for beta in betas]
    return chosen


def _resumption(arguments: Arguments, options: Options) -> Options:
    """Continues the run in the output folder, or else the newest beside it, for `max_epochs` more."""
    from planner.trainer import TrainerConfig
    from planner.trainer.checkpoints import CheckpointFolder

    if not arguments.flag(key := "lightning.trainer.checkpoint.resume_training"):
        return {}
    output: Path = options["output_dir"]
    for run in (output, *_runs_in(output.parent, arguments.get("date_format", str))):
        if found := CheckpointFolder(run / "checkpoints", TrainerConfig()).load_latest():
            more = convert(int, options["trainer.max_epochs"], _PARAMS + "max_epochs")
            epochs = found[1]["epoch"] + 1 + more
            return {"output_dir": run, "trainer.resume": "true", "trainer.max_epochs": epochs}
        if saved := list(run.glob("checkpoints/epoch=*.ckpt")):
            last = max(saved, key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)])
            arguments.notes.append(f"Only the weights of {last} carry over; the optimiser starts afresh.")
            return {"start_from": last}
    raise InputError(
        f"{key}=true: neither {output} nor a run beside it, named by its time, has a checkpoint."
    )


def _runs_in(folder: Path, date_format: str) -> list[Path]:
    """Newest first. A folder that is not named by a time is another experiment's, and must not be written to."""
    started = {}
    for run in folder.glob("*/"):
        with suppress(ValueError):
            started[run] = datetime.strptime(run.name, date_format)
    return sorted(started, key=started.__getitem__, reverse=True)
