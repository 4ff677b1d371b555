"""Writes the report: one HTML page, and beside it the files that its player loads."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, cycle
from pathlib import Path
from typing import Any

import numpy as np

from planner import __version__
from planner.report import display_names, palette
from planner.report.comparison import TIE, comparisons
from planner.report.replay import Replays
from planner.report.run_scores import RunScores, pooled
from planner.report.table import Cell, mean_and_spread
from planner.report.training import charts
from planner.report.variants import Variant, distinct_part, variants_of
from planner.runs.failures import ScenarioFailure
from planner.runs.run import Run
from planner.runs.scores import Key, Row, has_failed, is_number, key_of, length_text
from planner.runs.training import is_training, training_of
from planner.scoring.aggregate import FEWEST_GROUPS
from planner.scoring.weights import metric_weights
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

    Each of `runs` is a Run, or the path of a run, of a folder of runs or of a training folder. The first run
    of each mode is the baseline for the others of that mode.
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
        file.write(_render(views, variants, trainings, title).encode(errors="replace"))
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
    """A run as the templates and scripts see it."""

    place: int
    result: RunScores
    label: str
    color: str
    replays: dict[Key, str]

    @cached_property
    def columns(self) -> list[str]:
        return [*metric_weights(self.result.mode), *self.result.traffic_rules, *self.result.custom_metrics]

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
        weights = metric_weights(self.result.mode)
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
            "rows": [self._row(row) for row in self.result.rows],
        }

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
            "replay": self.replays.get(key_of(row)),
        }


@dataclass(frozen=True, eq=False)
class _SeedsView:
    """The runs of one variant in one mode. The overview gives them one card, and one bar in each chart."""

    variant: Variant
    runs: list[_RunView]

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

    @cached_property
    def pooled(self) -> RunScores:
        return pooled([run.result for run in self.runs])


def _mean_of(tables: list[dict[str, float]]) -> dict[str, float]:
    shared = [name for name in tables[0] if all(name in table for table in tables)]
    return {name: math.fsum(table[name] for table in tables) / len(tables) for name in shared}


def _render(runs: list[_RunView], variants: list[Variant], trainings: list[Path], title: str | None) -> str:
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
        "weights": metric_weights,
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
    curves = [{"name": distinct_part(folder, trainings), "charts": charts(folder)} for folder in trainings]
    data = {
        "runs": [run.as_json(runs) for run in runs],
        "trainings": curves,
        "tie": TIE,
        "palette": palette.MAP
        | {"kinds": palette.KINDS, "lights": palette.LIGHTS, "runs": palette.RUNS, "layers": palette.LAYERS},
    }
    views = {run.result: run for run in runs}
    modes = {
        run.result.challenge: [
            _SeedsView(variant, [views[one] for one in variant.runs[run.result.challenge]])
            for variant in variants
            if run.result.challenge in variant.runs
        ]
        for run in runs
    }
    return environment.get_template("index.html").render(
        title=title or ", ".join(dict.fromkeys(run.result.planner for run in runs)) or "Training",
        version=__version__,
        runs=runs,
        modes=modes,
        views=views,
        comparisons=comparisons([run.result for run in runs]),
        trainings=curves,
        data=data,
        asset=lambda name: (Path(__file__).parent / "assets" / name).read_text("utf-8"),
    )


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
