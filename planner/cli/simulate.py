"""Runs planners through scenarios and gives nuPlan's scores. Run again into its folder, a self-contained one continues.

Several planners or modes, as in planner=idm,pdm_closed, write a run each under output_dir/PLANNER/MODE.
"""

import shlex
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from planner.cli import SOME_FAILED, ForTheDebugger
from planner.cli.options import DataOptions, functions_from, open_keys
from planner.cli.output import recorded
from planner.cli.planners import chosen_planners
from planner.cli.scores import show_scores
from planner.evaluation.benchmarks import NAMES, choose_benchmark, usual_mode
from planner.evaluation.run_planner import LOCKSTEP, TIME_LIMIT_S
from planner.evaluation.simulate import MOST_DRAWN, Planners, simulate
from planner.evaluation.worker import as_traffic
from planner.planners import OFFICIAL_TRAFFIC, PLANNERS
from planner.runs.run import Run
from planner.scoring.rollout import Mode
from planner.simulation import LQR, PlanError, Traffic
from planner.support.errors import InputError
from planner.support.settings import from_mapping, option

EXAMPLE = """\
planner simulate data.root=~/nuplan/dataset planner=ml,idm mode=reactive \\
    planner.checkpoint=runs/first/checkpoints/last.pt scenario_filter.limit_total_scenarios=100"""


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    planner: dict[str, Any] = open_keys(
        "or your own as file.py:Name or preset.yaml. Among several, "
        "planner.key sets all that have it and planner.NAME.key one",
        PLANNERS,
    )
    benchmark: str | None = option(
        None,
        f"{', '.join(NAMES)}. The last is made on any dataset's maps; the others' files are fetched once",
    )
    resume: bool = option(
        False, "continue the run of a planner or metric of your own, whose files have not changed"
    )
    mode: tuple[Mode, ...] | None = option(
        None, "open_loop, nonreactive or reactive; if unset, nonreactive, or reactive for hard-cases"
    )
    controller: Literal["lqr", "perfect"] = option("lqr", "how the ego follows its plan in closed loop")
    lqr: LQR = field(default_factory=LQR)
    traffic: dict[str, Any] = open_keys(
        "who drives the other vehicles in reactive mode. The default is the official traffic. Any other planner "
        "can, built in or as file.py:Name, and then traffic.key sets its keys",
        {OFFICIAL_TRAFFIC: Traffic},
    )
    metrics: tuple[str, ...] = option((), "metrics of your own, each as file.py:name; they add columns")
    time_limit_s: float | None = option(TIME_LIMIT_S, "a planner's call that takes longer fails its scenario")
    lockstep: int = option(
        LOCKSTEP, "the most scenarios that a network or self-contained planner drives at once"
    )
    draw: tuple[str, ...] | None = option(
        None, f"keep the planner's drawings: true, false or tokens; if unset, in runs of up to {MOST_DRAWN}"
    )
    debug: str | None = option(
        None, "drive only this token, here and with no time limit, and raise its error; it writes nothing"
    )


def run(options: Options) -> int:
    output = options.output("simulate")
    if options.debug:
        try:
            simulate_with(options, output)
        except Exception as error:
            if isinstance(error, InputError) and not isinstance(error, PlanError):
                if error.__cause__ is None:
                    raise
                raise ForTheDebugger(error.__cause__) from None  # such as that of a planner's constructor
            raise ForTheDebugger(error) from None
        return 0
    return conclude(simulate_with(options, output), output)


def conclude(runs: list[Run], output: Path, *, reported: bool = False) -> int:
    show_scores(runs)
    next_step = "" if reported else f" To play them: planner report {shlex.quote(str(output))}"
    print(f"Results are in {output}.{next_step}")
    return SOME_FAILED if any(run.has_failures for run in runs) else 0


def simulate_with(options: Options, output: Path, only: str | None = None) -> list[Run]:
    """`only` names the one of the chosen planners to run."""
    planners, dataset = chosen_planners(options.planner, options.plugins), options.dataset()
    resolved = {"name": options.planner["name"]} | {name: one.settings for name, one in planners.items()}
    traffic, traffic_keys, is_own_traffic = _traffic(options)
    has_own_planner = is_own_traffic or any(one.is_own for one in planners.values())
    runs_own_code = bool(options.plugins or options.metrics) or has_own_planner
    chosen = choose_benchmark(options.benchmark) if options.benchmark else None
    benchmark, modes = (
        chosen.name if chosen else None,
        (usual_mode(chosen),) if options.mode is None else options.mode,
    )
    options = replace(options, planner=resolved, traffic=traffic_keys, benchmark=benchmark, mode=modes)
    with nullcontext() if options.debug else recorded(output, options):
        runs = simulate(
            dataset,
            {name: one.factory for name, one in planners.items() if only in (None, name)},
            output,
            modes=options.mode,
            benchmark=benchmark,
            scenario_filter=options.scenario_filter,
            split=options.split(),
            workers=replace(options.pool(), isolate=runs_own_code),
            seed=options.seed,
            metrics=functions_from(options.metrics, "metrics"),
            controller=options.lqr if options.controller == "lqr" else "perfect",
            traffic=traffic,
            time_limit_s=options.time_limit_s,
            lockstep=options.lockstep,
            resume=options.resume,
            draw=_drawn(options.draw),
            debug=options.debug,
        )
    for found in runs:  # a later command may add other runs to the folder, and replace its config.yaml
        if found.path != output.absolute():
            with recorded(found.path, options):
                pass
    return runs


def _traffic(options: Options) -> tuple[Traffic | Planners, dict[str, Any], bool]:
    """What `simulate` takes, the keys that config.yaml keeps, and whether it is the user's own code."""
    keys = dict(options.traffic)
    if (target := keys.pop("name", None) or OFFICIAL_TRAFFIC) in (OFFICIAL_TRAFFIC, [OFFICIAL_TRAFFIC]):
        official = from_mapping(Traffic, keys, "traffic.")
        return official, asdict(official), False
    with as_traffic():
        chosen = chosen_planners(options.traffic, options.plugins)
    first = next(iter(chosen.values()))  # `simulate` refuses several
    return (
        {name: one.factory for name, one in chosen.items()},
        {"name": target, **first.settings},
        first.is_own,
    )


def _drawn(words: tuple[str, ...] | None) -> bool | tuple[str, ...] | None:
    word = ",".join(words or ()).lower()
    return word == "true" if word in ("true", "false") else words
