"""Measures a checkpoint's open-loop errors on cached samples. With data.root it first caches what is missing."""

from dataclasses import dataclass, field
from pathlib import Path

from planner.cli.cache import status_of
from planner.cli.options import CacheOptions, DataOptions, InferenceOptions, functions_from
from planner.cli.output import free_folder, recorded, write_summary
from planner.support.errors import InputError
from planner.support.settings import option
from planner.support.signals import holding_stop_requests
from planner.trainer import TrainerConfig

EXAMPLE = "planner test checkpoint=runs/first/checkpoints/last.pt cache.path=cache data.split=val"


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    checkpoint: Path | None = option(None, "the checkpoint to measure")
    accept_changed_code: bool = option(
        False, "use it though the code of your own model or features has changed"
    )
    planner: InferenceOptions = field(default_factory=InferenceOptions)
    cache: CacheOptions = field(default_factory=CacheOptions)
    metrics: tuple[str, ...] = option((), "metrics of your own, each as file.py:name")
    trainer: TrainerConfig = field(default_factory=TrainerConfig)


@holding_stop_requests()
def run(options: Options) -> int:
    if options.checkpoint is None:
        raise InputError("checkpoint: name the checkpoint to measure, such as checkpoints/best.pt.")
    from planner.cli.ranks import joint_output
    from planner.learning.open_loop_test import evaluate
    from planner.trainer import is_main_process

    output = free_folder(joint_output(options, options.trainer, "test"), "test")
    dataset = options.source()
    with recorded(output, options, write=is_main_process()):
        result = evaluate(
            options.checkpoint,
            options.cache.path,
            output,
            dataset=dataset,
            scenario_filter=options.scenario_filter,
            split=options.split(),
            model_settings=options.planner.model,
            metrics=functions_from(options.metrics, "metrics"),
            trainer=options.trainer,
            workers=options.pool(),
            seed=options.seed,
            accept_changed_code=options.accept_changed_code,
        )
    if not is_main_process():
        return 0
    write_summary(output, {key: value for key, value in vars(result).items() if key != "cache"})
    print("\n".join(f"{name:32}{value:10.4f}" for name, value in result.metrics.items()))
    return status_of(result.cache, output) if result.cache else 0
