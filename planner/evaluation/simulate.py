"""Runs planners through a dataset's scenarios, and scores them."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from planner.datasets.dataset import Dataset, Scenario
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, Selection, select
from planner.datasets.selection.splits import (
    UNKNOWN_TRAINING_LOGS,
    Split,
    SplitName,
    as_split,
    knows_all_logs,
    logs_of,
)
from planner.evaluation.benchmarks import Benchmark, HardCases, choose_benchmark, usual_mode
from planner.evaluation.dispatch import execute
from planner.evaluation.provenance import PlannerProvenance, code_settings, factory_codes, loop_settings
from planner.evaluation.run_planner import LOCKSTEP, TIME_LIMIT_S, LoadedPlanner, LoopSettings, run_episodes
from planner.evaluation.scenarios import Scenarios
from planner.evaluation.worker import Failures, PendingScenario, ScenarioWorker, as_traffic, load_planners
from planner.planners import OFFICIAL_TRAFFIC, PLANNERS
from planner.runs.custom_metrics import Metrics, named_metrics
from planner.runs.failures import ScenarioFailure
from planner.runs.run import Run, keys_of
from planner.runs.scores import challenge_of
from planner.runs.writer import Coverage, RunWriter, check_parent, list_runs
from planner.scoring.rollout import OPEN_LOOP_HORIZON_S, Mode
from planner.scoring.score import CustomMetric, score_rollout
from planner.simulation import Controller, Episode, PlannerFactory, Traffic
from planner.simulation.episode import cut_episodes, reading_order, require_episodes
from planner.support.errors import InputError, some_of
from planner.support.fingerprint import fingerprint
from planner.support.locks import claim_output_dir
from planner.support.plugins import by_name
from planner.support.progress import progress
from planner.support.record import running_command
from planner.support.validation import NonNegativeInt, check, require
from planner.support.workers import Workers

Planners = str | PlannerFactory | Sequence[str | PlannerFactory] | Mapping[str, str | PlannerFactory]

MOST_DRAWN = 200  # scenarios, in a run that keeps its drawings without being asked to

log = logging.getLogger(__name__)


def simulate(
    dataset: Dataset | Sequence[Episode],
    planners: Planners,
    output_dir: str | Path,
    *,
    modes: Mode | Sequence[Mode] | None = None,
    benchmark: str | None = None,
    scenario_filter: ScenarioFilter | None = None,
    split: Split | SplitName | None = None,
    workers: Workers | None = None,
    seed: int = 0,
    metrics: Metrics = (),
    controller: Controller = "lqr",
    traffic: Traffic | Planners | None = None,
    time_limit_s: float | None = TIME_LIMIT_S,
    lockstep: int = LOCKSTEP,
    resume: bool = False,
    draw: bool | Collection[str] | None = None,
    debug: str | None = None,
) -> list[Run]:
    """Makes a run for each planner in each mode: in `output_dir`, or if several, in `<planner>/<mode>` below.

    A planner is a built-in's name, a class (nuplan-devkit's kind too), or anything else that builds one when
    called; a mapping also names them. `metrics` take a Rollout and add columns to the scores. `time_limit_s`
    is for one call of a planner, and `lockstep` is the most scenarios that one drives at once.

    A `benchmark`, such as "val14", chooses the scenarios, and `scenario_filter` then chooses among those. A planner
    that was trained on its logs is refused. "hard-cases" are made on the roads of the scenarios that the filter
    selects, and have a score of their own. Their mode is "reactive"; otherwise the default is "nonreactive".

    In reactive mode, `traffic` is the settings of the official IDM, or one planner to drive the other vehicles.

    Logs that any of these planners was trained on are left out, unless `split` is "all" or "train". In place of a
    dataset, a list of episodes is simulated as it is, or refused for such a log.

    `draw` says whether to keep the planners' drawings, or lists the tokens to keep them for; by default, small runs
    do. `debug` is the token of one scenario to drive in this process, with no time limit. A planner's error is then
    raised, and nothing is written or returned.

    Called again with the same arguments and code, it runs only the scenarios that have no score yet. For a metric
    of your own, or a planner that is not `self_contained`, that takes `resume`: it may read files that have changed.
    """
    chosen = None if benchmark is None else choose_benchmark(benchmark)
    factories, custom = _named_planners(planners), named_metrics(metrics)
    modes = _checked_modes(usual_mode(chosen) if modes is None else modes)
    check(NonNegativeInt, "seed", seed)
    loop = LoopSettings(
        controller=controller,
        traffic=traffic if isinstance(traffic, Traffic) else Traffic(),
        time_limit_s=time_limit_s,
        lockstep=lockstep,
        seed=int(seed),
    )
    root, workers = Path(output_dir).expanduser().absolute(), workers or Workers()

    if not isinstance(dataset, Dataset):
        require_episodes(dataset, bool(scenario_filter) or as_split(split).name in ("val", "test"))
    if chosen:
        chosen.require_source(dataset, as_split(split))

    loaders = workers if debug is None else Workers()
    driver = _traffic_planner(traffic, modes, loaders, loop)
    if isinstance(chosen, HardCases):
        chosen.require_traffic(modes, is_idm=driver is None)
    request = _Request(dataset, chosen, scenario_filter, split, int(seed), modes, custom, loop, driver)
    runs = _plan_runs(request, factories, root, loaders)
    if debug is not None:
        _debug(request, runs, debug)
        return []
    request = replace(request, loop=replace(loop, drawn=_drawn(draw, runs)))
    has_own_code = bool(custom or (driver and not driver.provenance.is_complete))
    with _claim_folders(root, runs, resume, has_own_code):
        if draw and any(token in request.loop.drawn for run in runs for _, token in run.writer.done()):
            log.warning(
                "Scenarios that are already done are not drawn again. For that, choose another output_dir."
            )
        failures = _simulate_pending(request, runs, workers)
        return [
            run.finish([failure for i, failure in failures if i == index]) for index, run in enumerate(runs)
        ]


class _TrafficPlanner(NamedTuple):
    planner: LoadedPlanner
    provenance: PlannerProvenance


def _traffic_planner(
    given: Traffic | Planners | None, modes: list[Mode], workers: Workers, loop: LoopSettings
) -> _TrafficPlanner | None:
    if given is None or isinstance(given, Traffic) or given in (OFFICIAL_TRAFFIC, [OFFICIAL_TRAFFIC]):
        return None
    with as_traffic():
        factories = _named_planners(given)
        (name, factory), *others = factories.items()
        require(not others, "traffic", ",".join(factories), "takes one planner")
        require("reactive" in modes, "traffic", name, "drives only with mode=reactive")
        codes = factory_codes(factory)
        planner = load_planners(factories, workers, loop.time_limit_s, loop.seed)[name]
    return _TrafficPlanner(planner, PlannerProvenance.of(planner, codes))


@dataclass(frozen=True)
class _Request:
    """What all the runs of one call have in common."""

    source: Dataset | Sequence[Episode]
    benchmark: Benchmark | HardCases | None
    scenario_filter: ScenarioFilter | None
    split: Split | SplitName | None
    seed: int
    modes: list[Mode]
    metrics: dict[str, CustomMetric]
    loop: LoopSettings
    traffic: _TrafficPlanner | None

    @property
    def dataset(self) -> Dataset | None:
        return self.source if isinstance(self.source, Dataset) else None


@dataclass(frozen=True)
class _PlannedRun:
    writer: RunWriter
    planner: LoadedPlanner
    provenance: PlannerProvenance
    scenarios: Scenarios
    traffic: _TrafficPlanner | None
    history_s: float
    benchmark: Benchmark | HardCases | None

    def start(self) -> list[Scenario]:
        """Opens the folder, and says and returns what is left to do."""
        done, name, count = self.writer.start(), self.writer.planner, len(self.scenarios.listed)
        continuing = f"; {len(done):,} are already done" if done else ""
        log.info(
            f"Simulating {count:,} scenario{'s' * (count != 1)} with %s, %s{continuing}.",
            name,
            challenge_of(self.writer.mode, self.writer.traffic, self.writer.settings),
        )
        if self.provenance.checkpoint and not knows_all_logs(self.provenance.training_logs):
            log.warning(UNKNOWN_TRAINING_LOGS, self.provenance.checkpoint)
        if trained_on := self._coverage().training_logs:
            who = f"{name} or its traffic" if self.traffic else name
            log.warning("%s was trained on logs that it is scored on: %s.", who, some_of(trained_on, 3))
        return [
            scenario for scenario in self.scenarios.listed if (scenario.log.name, scenario.token) not in done
        ]

    def finish(self, failures: list[ScenarioFailure]) -> Run:
        return self.writer.finish(
            failures, self._coverage(), self.scenarios.lane_map, self.scenarios.sources()
        )

    def _coverage(self) -> Coverage:
        instance = self.planner.instance
        learnt = self.provenance.training_logs | (
            self.traffic.provenance.training_logs if self.traffic else set()
        )
        return replace(
            self.scenarios.coverage,
            training_logs=sorted(self.scenarios.learnt(learnt)),
            drawn_split=self.provenance.drawn_split,
            sees_future=bool(getattr(instance, "sees_future", False)),
            own_name=getattr(instance, "_own_name", None),
            benchmark=self._benchmark_summary(),
        )

    def _benchmark_summary(self) -> Mapping[str, Any] | None:
        if not isinstance(self.benchmark, Benchmark):
            return self.scenarios.coverage.benchmark
        built_in = None if self.traffic else PLANNERS.name_of(type(self.planner.instance))
        return self.benchmark.summary(self.scenarios.is_whole_benchmark, built_in, self.writer.mode)


def _plan_runs(
    request: _Request, factories: dict[str, PlannerFactory], root: Path, workers: Workers
) -> list[_PlannedRun]:
    """Loads the planners, and selects the scenarios of each in each mode. It writes nothing."""
    dataset, seed = request.dataset, request.seed
    codes = {name: factory_codes(factory) for name, factory in factories.items()}
    planners = load_planners(factories, workers, request.loop.time_limit_s, seed)
    for name, planner in planners.items():
        if "open_loop" in request.modes and getattr(planner.instance, "_plans_briefly", False):
            raise InputError(
                f"mode=open_loop: scores plans of 8 s, and a policy's, as in {name}, are shorter."
            )
    provenances = {name: PlannerProvenance.of(planner, codes[name]) for name, planner in planners.items()}
    drivers = [*zip(planners.values(), provenances.values(), strict=True), *filter(None, [request.traffic])]
    learnt = set().union(*(provenance.training_logs for _, provenance in drivers))
    if any(getattr(one.instance, "training_logs", ()) is None for one, _ in drivers):
        learnt |= _usual_training_logs(request)
    common = code_settings(dataset) | {"metrics": fingerprint(request.metrics), "seed": seed}

    @cache
    def hard_cases(benchmark: HardCases, history_s: float) -> Scenarios:
        assert dataset is not None
        needs = Needs.simulation(history_s)
        choose = partial(
            select, dataset, needs=needs, split=request.split, seed=seed, workers=workers, learnt=learnt
        )
        return benchmark.scenarios(request.scenario_filter, choose, history_s, seed)

    @cache
    def selected(needs: Needs) -> tuple[Selection, Scenarios]:
        assert dataset is not None
        choose = partial(select, dataset, needs=needs, seed=seed, workers=workers)
        if isinstance(request.benchmark, Benchmark):
            selection, is_whole = request.benchmark.selection(
                dataset, request.scenario_filter, choose, learnt
            )
        else:
            selection, is_whole = choose(request.scenario_filter, split=request.split, learnt=learnt), False
        return selection, replace(Scenarios.selected(selection), is_whole_benchmark=is_whole)

    def scenarios_for(history_s: float, mode: Mode) -> Scenarios:
        if isinstance(request.benchmark, HardCases):
            return hard_cases(request.benchmark, history_s)
        if not isinstance(request.source, Dataset):
            given = Scenarios.given(request.source, history_s, mode)
            seen = given.learnt(learnt)
            if seen and not as_split(request.split).keeps_training_logs:
                raise InputError(
                    f"The model was trained on the logs of some episodes ({some_of(sorted(seen), 3)}). Give "
                    'load_episodes split="val", or score it on these with split="all".'
                )
            return given
        future_s = OPEN_LOOP_HORIZON_S if mode == "open_loop" else 0.0
        selection, scenarios = selected(Needs.simulation(history_s, future_s))
        if mode != "open_loop":
            selection.require_maps(f"mode={mode}")
        return scenarios

    runs, command = [], running_command()
    for (name, planner), folder_name in zip(planners.items(), _folder_names(planners), strict=True):
        keys, training = (
            keys_of(name, command.options if command else {}),
            provenances[name].training_record(),
        )
        for mode in request.modes:
            traffic = request.traffic if mode == "reactive" else None
            history_s = max(planner.history_s, traffic.planner.history_s if traffic else 0)
            scenarios = scenarios_for(history_s, mode)
            path = root / folder_name / mode if len(planners) * len(request.modes) > 1 else root
            loop = loop_settings(request.loop, mode, traffic.provenance if traffic else None)
            settings = common | provenances[name].settings() | loop | scenarios.settings
            driven_by = traffic.planner.name if traffic else None
            writer = RunWriter(
                path, name, mode, settings, provenances[name].checkpoint, keys, training, driven_by
            )
            runs.append(
                _PlannedRun(
                    writer, planner, provenances[name], scenarios, traffic, history_s, request.benchmark
                )
            )
    return runs


def _usual_training_logs(request: _Request) -> set[str]:
    """What a planner that has learnt, but does not know from which logs, is taken to have seen."""
    dataset, wanted = request.dataset, request.scenario_filter or ScenarioFilter()
    split = as_split(request.split)
    is_official = isinstance(request.benchmark, Benchmark)
    is_chosen = is_official or split.name or wanted.log_names or wanted.scenario_tokens or wanted.file
    if dataset is None or is_chosen:
        return set()
    return logs_of(replace(split, name="train"), dataset.layout, groups=dataset.groups)


@contextmanager
def _claim_folders(root: Path, runs: list[_PlannedRun], resume: bool, has_own_code: bool) -> Iterator[None]:
    """Refuses folders that hold other results. Afterwards, `root` lists its runs if there are several."""
    with ExitStack() as locks:
        for folder in dict.fromkeys([root, *(run.writer.path for run in runs)]):
            locks.enter_context(claim_output_dir(folder))
            if folder == root and len(runs) > 1:
                check_parent(root)
        for run in runs:
            run.writer.check(may_continue=resume or (run.provenance.is_complete and not has_own_code))
        if command := running_command():
            command.save()
        yield
        if len(runs) > 1:
            list_runs(root)


def _simulate_pending(request: _Request, runs: list[_PlannedRun], workers: Workers) -> Failures:
    lacking: dict[tuple[Scenario, float], list[int]] = defaultdict(list)
    for index, run in enumerate(runs):
        for scenario in run.start():
            lacking[scenario, run.history_s].append(index)
    pending = [
        PendingScenario(scenario, history_s, tuple(indices), runs[indices[0]].scenarios.listed[scenario])
        for (scenario, history_s), indices in lacking.items()
    ]
    pending.sort(key=lambda item: reading_order(item.scenario))
    traffic = request.traffic.planner if request.traffic else None
    with progress("Simulating", sum(len(item.runs) for item in pending)) as advance:
        worker = ScenarioWorker(
            dataset=None if isinstance(request.benchmark, HardCases) else request.dataset,
            writers=[run.writer for run in runs],
            factories={run.planner.name: run.planner.factory for run in runs},
            metrics=request.metrics,
            settings=request.loop,
            planners={run.planner.name: run.planner for run in runs},
            traffic_factory=(traffic.name, traffic.factory) if traffic else None,
            traffic=traffic,
            advance=advance,
        )
        return execute(worker, pending, workers)


def _tokens_among(runs: list[_PlannedRun], key: str, tokens: Collection[str]) -> frozenset[str]:
    wanted = frozenset(str(token).lower() for token in tokens)
    if absent := wanted - {scenario.token for run in runs for scenario in run.scenarios.listed}:
        raise InputError(f"{key}={some_of(sorted(absent), 3)}: not among the selected scenarios.")
    return wanted


def _drawn(draw: bool | Collection[str] | None, runs: list[_PlannedRun]) -> frozenset[str]:
    if not (draw is None or isinstance(draw, bool)):
        return _tokens_among(runs, "draw", [draw] if isinstance(draw, str) else draw)
    tokens = frozenset(scenario.token for run in runs for scenario in run.scenarios.listed)
    return tokens if (len(tokens) <= MOST_DRAWN if draw is None else draw) else frozenset()


def _debug(request: _Request, runs: list[_PlannedRun], token: str) -> None:
    loop = replace(request.loop, time_limit_s=None, drawn=_tokens_among(runs, "debug", [token]))
    traffic = request.traffic.planner if request.traffic else None
    for run in runs:
        for scenario, episode in run.scenarios.listed.items():
            if scenario.token not in loop.drawn:
                continue
            if episode is None:
                (episode,) = cut_episodes(request.source, [scenario], run.history_s)  # type: ignore[arg-type]
            (outcome,) = run_episodes([episode], run.planner, run.writer.mode, loop, traffic=traffic)
            if isinstance(outcome, Exception):
                raise outcome
            result = score_rollout(outcome, request.metrics)
            log.info(
                "%s, %s: score %.4f. %s", run.writer.planner, run.writer.mode, result.score, result.reason
            )


def _named_planners(planners: Planners) -> dict[str, PlannerFactory]:
    named = by_name(planners, "planner", PLANNERS)
    if not named:
        raise InputError("planner: none was given.")
    for name, given in named.items():
        is_instance = not isinstance(given, type) and (hasattr(given, "plan") or hasattr(given, "plan_batch"))
        if is_instance or not (isinstance(given, str) or callable(given)):
            raise InputError(
                f"planner={name}: pass the class, or a functools.partial of it, not an instance."
            )
    return {
        name: PLANNERS.choose(given) if isinstance(given, str) else given for name, given in named.items()
    }


def _checked_modes(modes: Mode | Sequence[Mode]) -> list[Mode]:
    listed = list(dict.fromkeys([modes] if isinstance(modes, str) else modes))
    require(bool(listed), "mode", listed, "needs at least one mode")
    for mode in listed:
        check(Mode, "mode", mode)
    return listed


def _folder_names(planners: Iterable[str]) -> list[str]:
    folders = [re.sub(r"[^\w.=+-]|^\.", "_", name)[:60] or "_" for name in planners]
    if len({folder.casefold() for folder in folders}) < len(folders):
        raise InputError(f"planner: the names {some_of(planners)} are too alike to get a folder each.")
    return folders
