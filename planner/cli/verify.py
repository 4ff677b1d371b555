"""Repeats the scenarios of a nuplan-devkit result folder, and says for each metric how many agree.

For a sample of them, add scenario_filter.limit_total_scenarios. The exit status is 1 if any differs or fails.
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
from planner.devkit.read_results import RUNNER_REPORT, DevkitResult, read_devkit_results, written_here
from planner.devkit.scripts.recorded import recorded_options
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
    repeats, output = [_repeat_of(result, options) for result in results], options.output("verify")
    _require_one_planner(results, options)
    require_no_run(output)
    found = []
    with recorded(output, options):
        for index, (result, repeat) in enumerate(zip(results, repeats, strict=True)):
            (ours,) = simulate.simulate_with(repeat, output / str(index) / result.mode)
            agreed = agreement(result, ours)
            PlainConsole(sys.stdout).print(agreement_table(result, ours, agreed))
            found.append(
                {"results": result.path, "planner": result.planner, "mode": result.mode, "run": ours.path}
                | {"compared": agreed.compared, "differences": agreed.differences}
                | {"failed": ours.summary["failed"] + len(ours.summary["failed_logs"])}
                | {"not_found": len(ours.summary["missing_tokens"])}
            )
    is_sound = not any(one["differences"] or one["failed"] for one in found)
    write_summary(output, {"command": "verify", "agrees": is_sound, "results": found})
    print(
        f"All of this is in {output / SUMMARY}. To play the scenarios: planner report {shlex.quote(str(output))}"
    )
    return 0 if is_sound else SOME_FAILED


def _repeat_of(result: DevkitResult, options: Options) -> simulate.Options:
    if written_here(result.folder / RUNNER_REPORT) or (result.folder / MANIFEST).exists():
        raise InputError(
            f"{result.folder}: was written by tools/run_simulation.py, and not by nuplan-devkit."
        )
    is_named = bool(options.planner.get("name"))
    if options.planner and not is_named:
        raise InputError(f"planner.{min(options.planner)}: name the planner too, with planner=.")
    theirs = options_from(simulate.Options, recorded_options(result, with_planner=not is_named))
    ours = {field.name: getattr(options, field.name) for field in fields(options) if field.name != "paths"}
    wanted = options.scenario_filter.resolved(options.dataset().layout, options.split().splitter)
    ours |= {
        "planner": options.planner or theirs.planner,
        "scenario_filter": scenarios_of(result, wanted),
        "data": options.data | {"split": options.data.get("split") or "all"},
    }
    return replace(theirs, **ours)


def _require_one_planner(results: list[DevkitResult], options: Options) -> None:
    if options.planner:
        if len(ours := chosen_planners(options.planner, options.plugins)) > 1:
            raise InputError(f"planner: name one, and not {some_of(ours)}.")
        if len(theirs := sorted({result.planner for result in results})) > 1:
            raise InputError(
                f"planner: the results are of several ({some_of(theirs)}). Name the folder of one."
            )
