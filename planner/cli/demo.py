"""Generates a small town in nuPlan's file format, then caches, trains, simulates and reports."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from planner.cli import simulate, train
from planner.cli.options import CommandOptions
from planner.cli.output import free_folder, recorded, write_summary
from planner.cli.overrides import parse
from planner.datasets.town import TownConfig, generate_log, generate_map
from planner.report import write_report
from planner.support.progress import progress
from planner.support.settings import option, require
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
    shared = [f"data.root={output / 'town'}", f"seed={options.seed}", f"workers={options.workers or 'null'}"]
    with recorded(output, options):
        _heading("Generating a town and its traffic")
        _generate(output / "town", TownConfig(seed=options.seed, logs=options.logs), Workers(options.workers))

        _heading("Caching and training")
        keys = ["recipe=demo", f"cache.path={output / 'cache'}", "trainer.resume=true"]
        if options.steps:
            keys += [f"trainer.max_steps={options.steps}", f"rollouts.at_steps=[{options.steps // 2}]"]
            keys += [f"rollouts.scenarios={max(options.steps // 10, 1)}"]
        trained = train.train_with(parse(train.Options, [*shared, *keys]), output / "train")
        if trained.stopped_by == "signal":
            raise KeyboardInterrupt

        _heading("Simulating")
        keys = ["planner=ml,simple", f"planner.checkpoint={trained.checkpoint}"]
        keys += [f"scenario_filter.log_names={','.join(trained.val_logs)}"]
        keys += [f"scenario_filter.limit_total_scenarios={options.scenarios}"]
        runs = simulate.simulate_with(parse(simulate.Options, [*shared, *keys]), output / "simulate")
        status = simulate.conclude(runs, output / "simulate", reported=True)

    page = write_report([*runs, output / "train"], output / "report", title="Generated town")
    ade, baseline = (
        trained.metrics.get(f"val/{name}", math.nan) for name in ("ade", "constant_velocity_ade")
    )
    scores = {found.planner: found.score for found in runs}
    write_summary(output, {"ade": ade, "constant_velocity_ade": baseline, "scores": scores})
    _heading("On generated logs that the model has not trained on")
    print(f"ADE over 8 s: {ade:.2f} m for the model, {baseline:.2f} m for constant velocity.")
    print(
        "Closed-loop score: "
        + ", ".join(f"{score or 0:.3f} for {name}" for name, score in scores.items())
        + "."
    )
    print(f"The report: {page.resolve().as_uri()}")
    return status


def _heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def _generate(root: Path, town: TownConfig, workers: Workers) -> None:
    generate_map(root, town)
    with progress("Generating logs", town.logs) as advance:
        for _, outcome in workers.run(partial(generate_log, root, town), range(town.logs)):
            if isinstance(outcome, Exception):
                raise outcome
            advance(1)
