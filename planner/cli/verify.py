"""Repeats the scenarios of a nuplan-devkit result folder, and says for each metric how many agree.

For a sample of them, add scenario_filter.limit_total_scenarios. The exit status is 0 only if all agree.
"""

import shlex
import sys
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from planner.cli import SOME_FAILED, simulate
from planner.cli.options import DataOptions, open_keys
from planner.cli.output import recorded, require_no_run, write_summary
from planner.cli.overrides import options_from
from planner.cli.planners import chosen_planners
from planner.devkit.agreement import agreement, scenarios_of
from planner.devkit.planners import class_behind
from planner.devkit.read_results import RUNNER_REPORT, DevkitResult, read_devkit_results, written_here
from planner.devkit.scripts.arguments import read_table
from planner.devkit.scripts.recorded import NotBuiltIn, recorded_options
from planner.evaluation.run_planner import TIME_LIMIT_S
from planner.report.terminal_tables import agreement_table
from planner.runs.run import MANIFEST, SUMMARY
from planner.support.console import PlainConsole
from planner.support.errors import InputError, some_of
from planner.support.settings import option

EXAMPLE = """\
planner verify ~/nuplan/exp/exp/simulation/closed_loop_reactive_agents data.root=~/nuplan/dataset \\
    scenario_filter.limit_total_scenarios=100"""


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    paths: tuple[Path, ...] = ()
    planner: dict[str, Any] = open_keys(
        "the planner, as for `planner simulate`; a built-in one is found by itself"
    )
    resume: bool = option(False, "continue with a planner of your own, whose files have not changed")
    time_limit_s: float | None = option(TIME_LIMIT_S, "a planner's call that takes longer fails its scenario")


def run(options: Options) -> int:
    if not options.paths:
        raise InputError("Name nuplan-devkit's result folder, as in `planner verify RESULTS data.root=DATA`.")
    results = [result for path in options.paths for result in read_devkit_results(path)]
    named, output = _named_planners(results, options), options.output("verify")
    repeats, skipped = [], []
    for result in results:
        try:
            repeats.append((result, _repeat_of(result, options, result.planner in named)))
        except NotBuiltIn as error:
            skipped.append(str(error))
    if not repeats:
        raise InputError(skipped[0])
    require_no_run(output)
    found, is_whole = [], not skipped
    with recorded(output, options):
        for index, (result, repeat) in enumerate(repeats):
            (ours,) = simulate.simulate_with(
                repeat, output / str(index) / result.mode, named.get(result.planner)
            )
            agreed = agreement(result, ours)
            PlainConsole(sys.stdout).print(agreement_table(result, ours, agreed))
            names = {"results": result.path, "planner": result.planner, "mode": result.mode, "run": ours.path}
            found.append(names | vars(agreed))
            is_whole &= agreed.is_whole
    write_summary(output, {"command": "verify", "agrees": is_whole, "results": found, "skipped": skipped})
    for reason in skipped:
        print(f"Not checked: {reason}")
    print(
        f"All of this is in {output / SUMMARY}. To play the scenarios: planner report {shlex.quote(str(output))}"
    )
    return 0 if is_whole else SOME_FAILED


def _named_planners(results: list[DevkitResult], options: Options) -> dict[str, str]:
    """By the devkit's name for a planner, the one of `planner=` that is meant: by its class, or as the one left."""
    if not options.planner:
        return {}
    ours = {
        name: class_behind(one.factory).__name__
        for name, one in chosen_planners(options.planner, options.plugins).items()
    }
    theirs = {result.planner for result in results}
    named = {kind: name for name, kind in ours.items() if kind in theirs}
    left, others = sorted(ours.keys() - set(named.values())), sorted(theirs - named.keys())
    if len(others) > 1:
        built_in = {target.rpartition(".")[2] for _, target in read_table("simulation")["planners"].values()}
        others = [name for name in others if name not in built_in]
    if left and (len(left), len(others)) != (1, 1):
        raise InputError(f"planner={left[0]}: cannot be matched with one of {some_of(sorted(theirs))}.")
    return named | dict(zip(others, left, strict=False))


def _repeat_of(result: DevkitResult, options: Options, is_named: bool) -> simulate.Options:
    if written_here(result.folder / RUNNER_REPORT) or (result.folder / MANIFEST).exists():
        raise InputError(
            f"{result.folder}: was written by tools/run_simulation.py, and not by nuplan-devkit."
        )
    theirs = options_from(simulate.Options, recorded_options(result, with_planner=not is_named))
    ours = {field.name: getattr(options, field.name) for field in fields(options) if field.name != "paths"}
    wanted = options.scenario_filter.resolved(options.dataset().layout, options.split().splitter)
    ours |= {
        "planner": options.planner if is_named else theirs.planner,
        "scenario_filter": scenarios_of(result, wanted),
        "data": options.data | {"split": options.data.get("split") or "all"},
    }
    return replace(theirs, **ours)
