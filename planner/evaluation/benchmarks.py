"""The field's benchmarks by name, each a scenario filter over a side of nuPlan's official split, and our hard cases."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from planner.datasets.dataset import Dataset
from planner.datasets.nuplan import TRIMMED_SCENES, NuPlan
from planner.datasets.selection.filter import ScenarioFilter, read_filter
from planner.datasets.selection.select import Selection
from planner.datasets.selection.splits import OFFICIAL_SPLIT, Split, learnt_logs, official_sides
from planner.evaluation.hard_cases.cases import PER_KIND, make_cases
from planner.evaluation.hard_cases.kinds import KINDS
from planner.evaluation.scenarios import Scenarios
from planner.runs.scores import HARD_CASES
from planner.runs.writer import Coverage
from planner.scoring.rollout import Mode
from planner.simulation import Episode
from planner.simulation.episode import cut_episodes
from planner.support.downloads import PinnedFile
from planner.support.errors import InputError, did_you_mean, some_of
from planner.support.fingerprint import fingerprint
from planner.support.validation import require

PUBLISHED_BY = "the authors of Diffusion Planner"

_LOGGED_SCENARIOS = 100  # that hard cases are made from, unless the filter has a lower limit, or a share

log = logging.getLogger(__name__)

Select = Callable[[ScenarioFilter], Selection]


@dataclass(frozen=True)
class Benchmark:
    name: str
    side: str
    credit: str
    file: PinnedFile
    # By built-in planner, nonreactive and reactive: from the README of ZhengYinan-AIR/Diffusion-Planner at 5659e49.
    published: Mapping[str, tuple[float, float]]

    def require_source(self, source: Dataset | Sequence[Episode], split: Split) -> None:
        """Refuses what cannot be this benchmark, and files that cannot be had, before a planner is loaded."""
        require(isinstance(source, NuPlan), "benchmark", self.name, "needs nuPlan's logs, as a dataset")
        cause = f"benchmark={self.name} is of the official {self.side} logs. Leave it out"
        require(split.name in (None, "all", self.side), "data.split", split.name, cause)
        errors = []
        for file in (self.file, OFFICIAL_SPLIT):
            try:
                file.fetch()
            except InputError as error:
                errors.append(str(error))
        if errors:
            raise InputError(f"benchmark={self.name}: {' '.join(errors)}")

    def selection(
        self, dataset: Dataset, wanted: ScenarioFilter | None, select: Select, learnt: Set[str]
    ) -> tuple[Selection, bool]:
        """Its scenarios, or those of them that are `wanted`, and whether that is the whole benchmark."""
        own, sides = read_filter(self.file.fetch()), official_sides()
        logs = {name for name, side in sides.items() if side == self.side}
        present = dataset.layout.keys()
        absent = tuple(sorted(logs - present))
        # A token finds its scenario in a renamed log too.
        searched = present & logs | (present - sides.keys() if own.scenario_tokens else set())
        advice = f"Download nuPlan's {self.side} logs into data.root; it lacks {len(absent):,} of them."
        if not searched:
            raise InputError(f"benchmark={self.name}: none of its logs is here. {advice}")
        try:
            selection = select(replace(own, log_names=tuple(sorted(searched))))
        except InputError as error:
            raise InputError(f"benchmark={self.name}: {error}" + f" {advice}" * bool(absent)) from None

        if seen := learnt_logs(learnt, dataset.groups, selection.marks) & (logs | _logs_of(selection)):
            raise InputError(
                f"benchmark={self.name}: the model was trained on {len(seen):,} of its logs "
                f"({some_of(sorted(seen), 3)}). Train it again on the official split."
            )
        if own.scenario_tokens:
            is_whole = not selection.missing_tokens
        else:  # which scenarios are taken depends on all the others
            is_whole = not (absent or selection.failures) and dataset.trim_scenes == TRIMMED_SCENES
        if not is_whole:
            selection = replace(selection, missing_logs=absent)
        if wanted is None or wanted == ScenarioFilter():
            return selection, is_whole
        part = self._part(selection, own, wanted, select)
        return part, is_whole and len(part) == len(selection)

    def _part(
        self, whole: Selection, own: ScenarioFilter, wanted: ScenarioFilter, select: Select
    ) -> Selection:
        """The user's filter chooses among the benchmark's scenarios, and so can never add one."""
        wanted = wanted.resolved(official_sides(), None)
        tokens = [scenario.token for scenario in whole]
        if others := sorted(set(wanted.scenario_tokens or ()) - set(tokens)):
            raise InputError(f"scenario_filter: {some_of(others, 3)} is no scenario of {self.name} here.")
        part = select(
            replace(
                wanted,
                log_names=wanted.log_names or tuple(sorted(_logs_of(whole))),
                scenario_types=wanted.scenario_types or own.scenario_types,
                scenario_tokens=wanted.scenario_tokens or tuple(tokens),
            )
        )
        return replace(
            part,
            missing_tokens=whole.missing_tokens,
            missing_logs=tuple(dict.fromkeys(whole.missing_logs + part.missing_logs)),
            failures=whole.failures | part.failures,
        )

    def summary(self, is_whole: bool, built_in: str | None, mode: Mode) -> dict[str, Any]:
        """What a run's summary.json says of it."""
        scores = dict(zip(("nonreactive", "reactive"), self.published.get(built_in or "", ()), strict=False))
        return {
            "name": self.name,
            "whole": is_whole,
            "split": self.side,
            "credit": self.credit,
            "published_score": scores.get(mode),
        }


@dataclass(frozen=True)
class HardCases:
    """Its scenarios are made, on the roads of those that a filter selects."""

    name: str = "hard-cases"

    def require_source(self, source: Dataset | Sequence[Episode], split: Split) -> None:
        has_maps = isinstance(source, Dataset) and source.has_maps
        require(has_maps, "benchmark", self.name, "needs a dataset with maps")

    def require_traffic(self, modes: Sequence[Mode], is_idm: bool) -> None:
        cause = f"benchmark={self.name} is driven among IDM's cars, in reactive mode. Leave it out"
        require(list(modes) == ["reactive"], "mode", ",".join(modes), cause)
        if not is_idm:
            raise InputError(f"traffic: {cause}.")

    def scenarios(
        self, wanted: ScenarioFilter | None, select: Select, history_s: float, seed: int
    ) -> Scenarios:
        wanted = wanted or ScenarioFilter()
        types = wanted.scenario_types or ()
        kinds = [kind for kind in KINDS if kind in types] or list(KINDS)
        wanted = replace(wanted, scenario_types=tuple(one for one in types if one not in KINDS) or None)
        if wanted.limit_total_scenarios is None or wanted.limit_total_scenarios > _LOGGED_SCENARIOS:
            wanted = replace(wanted, limit_total_scenarios=_LOGGED_SCENARIOS, shuffle=True)
        selection = select(wanted)
        log.info("Making hard cases on the roads of %d scenarios.", len(selection))
        cases, dropped = make_cases(cut_episodes(selection.dataset, selection, history_s), seed, kinds=kinds)
        if not cases:
            raise InputError(f"benchmark={self.name}: no case fits the roads of the selected scenarios.")
        made = Scenarios.given([case.episode for case in cases], history_s, "reactive")
        counts = Counter(scenario.type for scenario in made.listed)
        summary = {
            "name": self.name,
            "whole": all(counts[kind] == PER_KIND for kind in KINDS),
            "split": "any",
            "credit": "Hallgarten et al. (2024)",
            "published_score": None,
            "cases": {kind: counts[kind] for kind in kinds},
            "dropped": dropped,
        }
        left_out = selection.missing_tokens, selection.missing_logs, selection.failures
        return replace(
            made,
            settings=made.settings | {HARD_CASES: fingerprint(make_cases)},
            coverage=Coverage(0, *left_out, (), benchmark=summary),
            groups=selection.dataset.groups,
            marks=selection.marks,
        )


def _logs_of(selection: Selection) -> set[str]:
    return {drive.entry.log.name for drive, _ in selection.by_drive()}


_of_plantf = partial(PinnedFile, "jchengai/planTF", "f54060850649710af8999c12d50598c8aeaa69aa")
_DAUNER, _CHENG = "Dauner et al. (2023)", "Cheng et al. (2024)"

BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark(
            "val14",
            "val",
            _DAUNER,
            _of_plantf(
                "config/scenario_filter/val14.yaml",
                "18bc1fef68d42447664ce60282cc3467126beb3b7f1ed5c7830f4aa329af5818",
            ),
            {"log_future": (0.9353, 0.8032), "idm": (0.7560, 0.7733), "pdm_closed": (0.9284, 0.9212)},
        ),
        Benchmark(
            "val14-reduced",
            "val",
            _DAUNER,
            PinnedFile(
                "autonomousvision/tuplan_garage",
                "b51d5d04fac1bd4389653b9ab2ff73ea88f435a3",
                "tuplan_garage/planning/script/config/common/scenario_filter/reduced_val14_split.yaml",
                "30843cfa021653274bfaedc37179ca963c7a054f2fff2ca05699edcd974bca7a",
            ),
            {},
        ),
        Benchmark(
            "test14-hard",
            "test",
            _CHENG,
            _of_plantf(
                "config/scenario_filter/test14-hard.yaml",
                "4a8b8ba533f7c08855b1b06446c9ed94bf4f83826667a265d95b60496a1655c0",
            ),
            {"log_future": (0.8596, 0.6880), "idm": (0.5615, 0.6226), "pdm_closed": (0.6508, 0.7519)},
        ),
        Benchmark(
            "test14-random",
            "test",
            _CHENG,
            _of_plantf(
                "config/scenario_filter/test14-random.yaml",
                "a0c48d6b66ee3460317c881411fd445b544306583a1a93ab855bcde0fdf77b9c",
            ),
            {"log_future": (0.9403, 0.7586), "idm": (0.7039, 0.7442), "pdm_closed": (0.9005, 0.9163)},
        ),
    )
}
NAMES = (*BENCHMARKS, HardCases.name)
_TUPLAN_GARAGES_NAMES = {"val14_split": "val14", "reduced_val14_split": "val14-reduced"}


def find_benchmark(name: str) -> Benchmark | None:
    """By our name, or that of its filter in the devkit's scripts."""
    name = name.lower()
    return BENCHMARKS.get(_TUPLAN_GARAGES_NAMES.get(name, name.replace("_", "-")))


def choose_benchmark(name: str) -> Benchmark | HardCases:
    if str(name).lower().replace("_", "-") == HardCases.name:
        return HardCases()
    if benchmark := find_benchmark(str(name)):
        return benchmark
    raise InputError(f"benchmark={name}: must be one of {', '.join(NAMES)}.{did_you_mean(str(name), NAMES)}")


def usual_mode(benchmark: Benchmark | HardCases | None) -> Mode:
    return "reactive" if isinstance(benchmark, HardCases) else "nonreactive"
