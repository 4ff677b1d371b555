"""Generates a small town in nuPlan's file format, then caches, trains, simulates and reports."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from planner.cli import simulate, train
from planner.cli.options import CacheOptions, CommandOptions
from planner.cli.output import free_folder, recorded, write_summary
from planner.cli.overrides import options_from
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.town import TownConfig, generate_log, generate_map
from planner.report import write_report
from planner.support.progress import progress
from planner.support.settings import option
from planner.support.validation import require
from planner.support.workers import Workers

EXAMPLE = "planner demo output_dir=runs/demo"


@dataclass(frozen=True, kw_only=True)
class Options(CommandOptions):
    logs: int = option(20, "one-minute logs to generate")
    steps: int | None = option(None, "training steps, if not the recipe's")
    scenarios: int = option(24, "scenarios to simulate, from logs that the model has not trained on")


def run(options: Options) -> int:
    require(options.logs >= 2, "logs", options.logs, "must be at least 2, as one is kept from training")
    output = free_folder(options.output("demo"), "demo")
    with recorded(output, options):
        _heading("Generating a town and its traffic")
        _generate(output / "town", TownConfig(seed=options.seed, logs=options.logs), Workers(options.workers))

        _heading("Caching and training")
        trained = train.train_with(_training_options(options, output), output / "train")
        if trained.stopped_by == "signal":
            raise KeyboardInterrupt

        _heading("Simulating")
        wanted = ScenarioFilter(log_names=tuple(trained.val_logs), limit_total_scenarios=options.scenarios)
        planners = {"name": ("ml", "policy", "simple"), "ml": {"checkpoint": trained.checkpoint}}
        simulation = simulate.Options(
            **_shared_options(options, output), planner=planners, scenario_filter=wanted
        )
        runs = simulate.simulate_with(simulation, output / "simulate")
        status = simulate.conclude(runs, output / "simulate", reported=True)

    page = write_report([*runs, output / "train"], output / "report", title="Generated town")
    ade, baseline = (
        trained.metrics.get(f"val/{name}", math.nan) for name in ("ade", "constant_velocity_ade")
    )
    scores = {found.planner: found.summary["score_failures_as_zero"] for found in runs}
    write_summary(output, {"ade": ade, "constant_velocity_ade": baseline, "scores": scores})
    _heading("On generated logs that the model has not trained on")
    print(f"ADE over 8 s: {ade:.2f} m for the model, {baseline:.2f} m for constant velocity.")
    print(
        "Closed-loop score: " + ", ".join(f"{score:.3f} for {name}" for name, score in scores.items()) + "."
    )
    print(f"The report: {page.resolve().as_uri()}")
    return status


def _shared_options(options: Options, output: Path) -> dict[str, Any]:
    return {"data": {"root": output / "town"}, "seed": options.seed, "workers": options.workers}


def _training_options(options: Options, output: Path) -> train.Options:
    recipe = options_from(train.Options, {"recipe": "demo"})
    trainer, rollouts = replace(recipe.trainer, resume=True), recipe.rollouts
    if steps := options.steps:
        trainer = replace(trainer, max_steps=steps)
        rollouts = replace(rollouts, at_steps=(steps // 2,), scenarios=max(steps // 10, 1))
    cache = CacheOptions(path=output / "cache")
    return replace(
        recipe, **_shared_options(options, output), cache=cache, trainer=trainer, rollouts=rollouts
    )


def _heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def _generate(root: Path, town: TownConfig, workers: Workers) -> None:
    generate_map(root, town)
    with progress("Generating logs", town.logs) as advance:
        for _, outcome in workers.run(partial(generate_log, root, town), range(town.logs)):
            if isinstance(outcome, Exception):
                raise outcome
            advance(1)
