"""Writes the report: one HTML page, and beside it the files that its player loads."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, count, cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from planner import __version__
from planner.report import display_names, palette
from planner.report.comparison import TIE, Comparison, baselines_among
from planner.report.replay import Replays
from planner.report.run_scores import RunScores, pooled, worst_of
from planner.report.table import Cell, mean_and_spread
from planner.report.training import charts
from planner.report.variants import Variant, training_names, variants_of
from planner.runs.failures import ScenarioFailure
from planner.runs.run import Run
from planner.runs.scores import Key, Row, has_failed, is_number, key_of, length_text
from planner.runs.training import is_training, training_of
from planner.scoring.aggregate import FEWEST_GROUPS
from planner.scoring.weights import points_lost
from planner.support.errors import InputError
from planner.support.files import atomic_write
from planner.support.progress import progress

Source = Run | RunScores | str | Path

_SIGNATURE = b'<meta name="generator" content="planner'
_HISTOGRAM_BINS = 20


def write_report(
    runs: Source | Iterable[Source], output_dir: str | Path, *, title: str | None = None
) -> Path:
    """Writes `index.html` and `replays/` in `output_dir`, and returns the page's path.

    Each of `runs` is a Run, or the path of a run, of a folder of runs or of a training folder. In each mode,
    the first run with a score is the baseline, until the reader chooses another.
    """
    results, trainings = _open([runs] if isinstance(runs, Source) else runs)
    index = Path(output_dir).expanduser() / "index.html"
    if index.exists() and _SIGNATURE not in index.read_bytes():
        raise InputError(f"{index}: is not a report, and would be lost. Choose another output_dir.")
    replays = Replays(index.parent)
    with progress("Writing the report", sum(len(each.rows) for each in results if each.run)) as advance:
        files = [replays.add(each.run, advance) if each.run else {} for each in results]
    variants = variants_of(results)
    looks = {
        run: (variant.label + (f", {variant.seeds[run]}" if len(some) > 1 else ""), color)
        for variant, color in zip(variants, cycle(palette.RUNS))
        for some in variant.runs.values()
        for run in some
    }
    views = [_RunView(place, run, *looks[run], files[place]) for place, run in enumerate(results)]
    with atomic_write(index) as file:
        file.write(_render(views, variants, trainings, replays.layers, title).encode(errors="replace"))
    replays.remove_others()
    return index


def _open(sources: Iterable[Source]) -> tuple[list[RunScores], list[Path]]:
    results: dict[tuple[Path, str, str], RunScores] = {}
    trainings: list[Path | None] = []
    for source in sources:
        if isinstance(source, RunScores):
            found = [source]
        elif isinstance(source, Run):
            found = [RunScores.of(source)]
        elif is_training(path := Path(source).expanduser()):
            found = []
            trainings.append(path)
        else:
            found = [RunScores.of(run) for run in Run.open_all(path)]
        results |= {(each.path.resolve(), each.planner, each.mode): each for each in found}
    if not results and not trainings:
        raise InputError("A report needs at least one run or training folder.")
    trainings += [training_of(each.run) for each in results.values() if each.run]
    return list(results.values()), list(dict.fromkeys(path.resolve() for path in trainings if path))


@dataclass(frozen=True, eq=False)
class _RunView:
    """A run, or the mean of some `seeds`, as the templates and scripts see it."""

    place: int
    result: RunScores
    label: str
    color: str
    replays: dict[Key, str]
    seeds: list["_RunView"] = field(default_factory=list)

    @cached_property
    def rows(self) -> dict[Key, Row]:
        return {key_of(row): row for row in self.result.rows}

    @property
    def worst(self) -> Row | None:
        """The scenario to look at first, if any fell short."""
        row = min(self.result.counted.values(), key=lambda row: row["score"], default=None)
        return row if row and row["score"] < 1 else None

    @cached_property
    def columns(self) -> list[str]:
        return [*self.result.weights, *self.result.traffic_rules, *self.result.custom_metrics]

    @cached_property
    def failures(self) -> dict[Key, ScenarioFailure]:
        return (
            {(one.log_name, one.scenario): one for one in self.result.run.failures} if self.result.run else {}
        )

    @property
    def histogram(self) -> list[int]:
        scores = [row["score"] for row in self.result.counted.values()]
        return list(np.histogram(np.clip(scores, 0, 1), _HISTOGRAM_BINS, (0, 1))[0].tolist())

    def as_json(self, runs: list["_RunView"]) -> dict[str, Any]:
        weights = self.result.weights
        return {
            "label": self.label,
            "color": self.color,
            "mode": self.result.challenge,
            "traffic": self.result.traffic,
            "peers": [
                run.place
                for run in runs
                if run is not self
                and run.result.challenge == self.result.challenge
                and not run.result.has_other_data(self.result)
            ],
            "metrics": [
                {"key": name, "official": name in weights}
                | display_names.METRICS.get(name, display_names.DisplayName(name, name))._asdict()
                for name in self.columns
            ],
            "seeds": [seed.place for seed in self.seeds],
            "rows": [self._mean_row(row) if self.seeds else self._row(row) for row in self.result.rows],
        }

    def _mean_row(self, mean: Row) -> dict[str, Any]:
        """It has the words and the replay of the seed that did worst."""
        tries = {seed: seed.rows[key] for seed in self.seeds if (key := key_of(mean)) in seed.rows}
        worst = worst_of(list(tries.values()))
        seed, own = next(seed for seed, row in tries.items() if row is worst), self._row(mean)
        return seed._row(worst) | {
            "seed": seed.place,
            "score": own["score"],
            "metrics": own["metrics"],
            "lost": sorted({place for row in tries.values() for place in self._lost_on(row)}),
        }

    def _lost_on(self, row: Row) -> list[int]:
        """The columns that cost it points. One that fell short cost none if a multiplier took them all."""
        lost = points_lost(row) if is_number(row["score"]) else {}
        return [place for place, name in enumerate(self.columns) if lost.get(name)]

    def _row(self, row: Row) -> dict[str, Any]:
        """A row of the scenario table, whose columns are in assets/scenario_table.js."""
        return {
            "token": row["scenario"],
            "log": row["log_name"],
            "type": row["scenario_type"],
            "score": row["score"] if is_number(row["score"]) else None,
            "failed": has_failed(row),
            "reason": row.get("error") or row.get("reason") or "",
            "traceback": failure.traceback if (failure := self.failures.get(key_of(row))) else None,
            "notes": row.get("notes") or "",
            "metrics": [row[name] if is_number(row.get(name)) else None for name in self.columns],
            "lost": self._lost_on(row),
            "replay": self.replays.get(key_of(row)),
        }


@dataclass(frozen=True, eq=False)
class _SeedsView:
    """The runs of one variant in one mode. They have one card, one bar in each chart, and one comparison."""

    variant: Variant
    runs: list[_RunView]
    whole: _RunView  # the only run, or their mean

    @classmethod
    def of(cls, variant: Variant, runs: list[_RunView], places: Iterator[int]) -> "_SeedsView":
        if len(runs) == 1:
            return cls(variant, runs, runs[0])
        mean, label = pooled([run.result for run in runs]), f"{variant.label}, {len(runs)} seeds"
        replays = {key: name for run in runs for key, name in run.replays.items()}
        return cls(variant, runs, _RunView(next(places), mean, label, runs[0].color, replays, runs))

    @property
    def label(self) -> str:
        return self.variant.label

    @property
    def color(self) -> str:
        return self.runs[0].color

    @property
    def score(self) -> tuple[float | None, float | None]:
        scores = [run.result.score.mean for run in self.runs if run.result.score]
        return mean_and_spread(scores if len(scores) == len(self.runs) else [])

    @cached_property
    def means(self) -> dict[str, float]:
        return _mean_of([{name: mean.value for name, mean in run.result.means.items()} for run in self.runs])

    def coverage(self, metric: str) -> str:
        return Cell([run.result for run in self.runs], self.runs[0].result).coverage(metric)

    @cached_property
    def points_lost(self) -> dict[str, float]:
        return _mean_of([{"failed": 0.0} | run.result.points_lost for run in self.runs])


def _mean_of(tables: list[dict[str, float]]) -> dict[str, float]:
    shared = [name for name in tables[0] if all(name in table for table in tables)]
    return {name: math.fsum(table[name] for table in tables) / len(tables) for name in shared}


def _render(
    runs: list[_RunView], variants: list[Variant], trainings: list[Path], layers: list[str], title: str | None
) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("planner.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"heading": display_names.heading, "METRICS": display_names.METRICS, "TIE": TIE}
    environment.globals |= {
        "best_first": _best_first,
        "comparisons": _comparisons,
        "types_of": _types_of,
        "costliest_first": _costliest_first,
        "have_same_scenarios": _have_same_scenarios,
        "have_same_data": _have_same_data,
        "length_text": length_text,
        "FEWEST_GROUPS": FEWEST_GROUPS,
    }
    environment.filters |= {
        "thousands": "{:,}".format,
        "fixed": "{:.3f}".format,
        "signed": _signed,
        "bound": _bound,
    }
    views, places = {run.result: run for run in runs}, count(len(runs))
    modes = {
        challenge: [
            _SeedsView.of(variant, [views[one] for one in variant.runs[challenge]], places)
            for variant in variants
            if challenge in variant.runs
        ]
        for challenge in dict.fromkeys(run.result.challenge for run in runs)
    }
    listed = [*runs, *(group.whole for groups in modes.values() for group in groups if group.whole.seeds)]
    curves = _curves(trainings, runs, len(variants))
    data = {
        "runs": [run.as_json(listed) for run in listed],
        "trainings": curves,
        "tie": TIE,
        "palette": palette.MAP
        | {"kinds": palette.KINDS, "lights": palette.LIGHTS, "runs": palette.RUNS}
        | {"layers": list(palette.DARK.layer_colors(layers).items())},
    }
    return environment.get_template("index.html").render(
        title=title or ", ".join(dict.fromkeys(run.result.planner for run in runs)) or "Training",
        version=__version__,
        runs=runs,
        modes=modes,
        trainings=curves,
        data=data,
        asset=lambda name: (Path(__file__).parent / "assets" / name).read_text("utf-8"),
    )


def _curves(trainings: list[Path], runs: list[_RunView], colors_used: int) -> list[dict[str, Any]]:
    """A training has the colour of a run that scored it, and so have its other seeds."""
    names = dict(zip(trainings, training_names(trainings), strict=True))
    colors: dict[str, str] = {}
    for run in runs:
        if run.result.run and (folder := training_of(run.result.run)):
            colors.setdefault(names[folder.resolve()][0], run.color)
    spare = islice(cycle(palette.RUNS), colors_used, None)
    return [
        {
            "name": ", ".join(filter(None, (name, seed))),
            "color": colors.get(name) or colors.setdefault(name, next(spare)),
            "charts": charts(folder),
        }
        for folder, (name, seed) in names.items()
    ]


def _best_first(groups: list[_SeedsView]) -> list[_SeedsView]:
    return sorted(groups, key=lambda group: (group.score[0] is None, -(group.score[0] or 0)))


def _comparisons(groups: list[_SeedsView]) -> dict[_SeedsView, dict[_SeedsView, Comparison]]:
    """Of the others with each baseline that the reader may choose."""
    by_result = {group.whole.result: group for group in groups}
    return {
        by_result[baseline]: {
            group: Comparison(baseline, result)
            for result, group in by_result.items()
            if result is not baseline
        }
        for baseline in baselines_among(list(by_result))
    }


def _types_of(runs: list[_RunView]) -> list[tuple[str, int]]:
    """Each scenario type with the scenarios of it that any run counts, from the lowest mean score up."""
    scores, scenarios = defaultdict(list), defaultdict(set)
    for run in runs:
        for key, row in run.result.counted.items():
            scores[row["scenario_type"]].append(row["score"])
            scenarios[row["scenario_type"]].add(key)
    return [(name, len(scenarios[name])) for name in sorted(scores, key=lambda name: np.mean(scores[name]))]


def _costliest_first(groups: list[_SeedsView]) -> list[str]:
    """The official metrics, and then the user's own."""
    names = dict.fromkeys(name for group in groups for run in group.runs for name in run.columns)
    return sorted(names, key=lambda name: -sum(group.points_lost.get(name, 0.0) for group in groups))


def _have_same_scenarios(runs: list[_RunView]) -> bool:
    return all(run.result.asked == runs[0].result.asked for run in runs)


def _have_same_data(runs: list[_RunView]) -> bool:
    return not any(one.result.has_other_data(other.result) for one, other in combinations(runs, 2))


def _signed(value: float) -> str:
    return ("0.000" if abs(value) < TIE else f"{value:+.3f}").replace("-", "\N{MINUS SIGN}")


def _bound(value: float) -> str:
    """An interval's end, with the digits that show on which side of 0 it lies."""
    return (
        f"{value:+.1g}".replace("-", "\N{MINUS SIGN}", value < 0) if 0 < abs(value) < TIE else _signed(value)
    )
