"""Runs planners through scenarios and gives nuPlan's scores. Run again into its folder, a built-in one continues.

Several planners or modes, as in planner=idm,pdm_closed, write a run each under output_dir/PLANNER/MODE.
"""

import inspect
import shlex
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from planner.cli import SOME_FAILED
from planner.cli.options import DataOptions, functions_from, open_keys
from planner.cli.output import recorded
from planner.cli.scores import show_scores
from planner.evaluation.run_planner import LOCKSTEP, TIME_LIMIT_S
from planner.evaluation.simulate import simulate
from planner.planners import PLANNERS
from planner.runs.run import Run
from planner.scoring.rollout import Mode
from planner.simulation import LQR, Traffic
from planner.support.errors import InputError
from planner.support.files import exists
from planner.support.plugins import is_plugin, load, typed_arguments
from planner.support.settings import convert, option

EXAMPLE = """\
planner simulate data.root=~/nuplan/dataset planner=ml,idm mode=reactive \\
    planner.checkpoint=runs/first/checkpoints/best.pt scenario_filter.limit_total_scenarios=100"""


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    planner: dict[str, Any] = open_keys(
        "or your own as file.py:Name. Among several, planner.key sets all that have it and planner.NAME.key one",
        PLANNERS,
    )
    resume: bool = option(
        False, "continue the run of a planner or metric of your own, whose files have not changed"
    )
    mode: tuple[Mode, ...] = option(("nonreactive",), "open_loop, nonreactive or reactive")
    controller: Literal["lqr", "perfect"] = option("lqr", "how the ego follows its plan in closed loop")
    lqr: LQR = field(default_factory=LQR)
    traffic: Traffic = field(default_factory=Traffic)
    metrics: tuple[str, ...] = option((), "metrics of your own, each as file.py:name; they add columns")
    time_limit_s: float | None = option(TIME_LIMIT_S, "a planner's call that takes longer fails its scenario")
    lockstep: int = option(LOCKSTEP, "the most scenarios that a network or built-in planner drives at once")


def run(options: Options) -> int:
    output = options.output("simulate")
    return conclude(simulate_with(options, output), output)


def conclude(runs: list[Run], output: Path, *, reported: bool = False) -> int:
    show_scores(runs)
    next_step = "" if reported else f" To play them: planner report {shlex.quote(str(output))}"
    print(f"Results are in {output}.{next_step}")
    return SOME_FAILED if any(run.has_failures for run in runs) else 0


def simulate_with(options: Options, output: Path) -> list[Run]:
    planners, dataset = _planners(options.planner, options.plugins), options.dataset()
    resolved = {"name": options.planner["name"]} | {
        name: _settings(factory) for name, factory in planners.items()
    }
    runs_own_code = bool(options.plugins or options.metrics) or is_plugin(str(options.planner["name"]))
    with recorded(output, replace(options, planner=resolved)):
        return simulate(
            dataset,
            planners,
            output,
            modes=options.mode,
            scenario_filter=options.scenario_filter,
            split=options.split(),
            workers=replace(options.pool(), isolate=runs_own_code),
            seed=options.seed,
            metrics=functions_from(options.metrics, "metrics"),
            controller=options.lqr if options.controller == "lqr" else "perfect",
            traffic=options.traffic,
            time_limit_s=options.time_limit_s,
            lockstep=options.lockstep,
            resume=options.resume,
        )


def _planners(values: dict[str, Any], plugins: tuple[str, ...]) -> dict[str, partial]:
    shared = dict(values)
    chosen = shared.pop("name", None)
    if not chosen:
        raise InputError(f"planner: choose one of {', '.join(PLANNERS)}, or your own as file.py:Name.")
    file, _, name = str(chosen).rpartition(":")
    is_one_file = (
        name.isidentifier() and file.endswith(".py") and exists(file)
    )  # even with a comma in its path
    targets = (chosen,) if is_one_file else convert(tuple[str, ...], chosen, "planner")
    kinds = {
        target.rpartition(":")[2]: load(target, "planner") if is_plugin(target) else PLANNERS.choose(target)
        for target in targets
    }
    if len(kinds) < len(targets):
        raise InputError(f"planner={','.join(targets)}: two have the same name.")
    own: dict[str, Any] = {
        name: shared.pop(name) if isinstance(shared.get(name), dict) else {} for name in kinds
    }
    takes = {name: inspect.signature(kind).parameters for name, kind in kinds.items()}
    factories = {}
    for name, kind in kinds.items():
        # A key that no planner has goes to each, for the error to name it.
        settings = {
            k: v for k, v in shared.items() if k in takes[name] or not any(k in t for t in takes.values())
        }
        if plugins and "plugins" in takes[name]:
            settings["plugins"] = plugins
        factories[name] = partial(
            kind, **_settings(partial(kind, **typed_arguments(kind, settings | own[name], "planner")))
        )
    return factories


def _settings(factory: partial) -> dict[str, Any]:
    """Those given, and the defaults that a config file can hold."""
    defaults = {name: p.default for name, p in inspect.signature(factory.func).parameters.items()}
    return {k: v for k, v in defaults.items() if isinstance(v, int | float | str | tuple)} | factory.keywords
