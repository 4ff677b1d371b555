"""Runs as a paper's table: a row for each variant, and a column for each mode and metric."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from planner.report.display_names import METRICS
from planner.report.run_scores import RunScores, pooled
from planner.report.table_formats import Figure, Layout, Line, as_csv, as_latex, as_markdown
from planner.report.variants import datasets_of, keys_ending_in, short_key, variants_of
from planner.runs.scores import HARD_CASES, NOT_OFFICIAL, OTHER_DATA, OTHER_TRAFFIC, Mean, length_text
from planner.scoring.aggregate import FEWEST_GROUPS
from planner.scoring.rollout import MODES
from planner.support.errors import InputError, did_you_mean, some_of
from planner.support.validation import require

Format = Literal["markdown", "csv", "latex"]
By = Literal["scenario_type", "dataset"]

_INCOMPARABLE, _FLAWED = "†", "‡"


class Cell(NamedTuple):
    """The runs of one variant in one mode."""

    runs: list[RunScores]
    usual: RunScores  # one that ran what most runs of the mode did

    def values(self, metric: str, without_failures: bool = False) -> list[float]:
        """One for each run. If any run lacks it there are none, as a mean of the others would pass for that of all."""
        scale = 100 if self.is_official(metric) else 1
        tables = (run.means_without_failures if without_failures else run.means for run in self.runs)
        means = [table[metric].value for table in tables if metric in table]
        return [scale * mean for mean in means] if len(means) == len(self.runs) else []

    def is_official(self, metric: str) -> bool:
        return metric == "score" or metric in self.usual.weights

    def interval(self, metric: str) -> tuple[float, float] | None:
        """That of the mean over scenarios, each of which has its mean over the seeds."""
        scale, estimate = 100 if self.is_official(metric) else 1, pooled(self.runs).estimate_of(metric)
        return (scale * estimate.low, scale * estimate.high) if estimate and estimate.interval else None

    def competes(self, metric: str) -> bool:
        """Whether it may be called the best. Of the user's own metrics, we do not know which way is better."""
        is_fair = not self.differences and not any(run.knew_the_answers for run in self.runs)
        return is_fair and self.is_official(metric) and bool(self.values(metric))

    def of_type(self, scenario_type: str) -> "Cell":
        def part(run: RunScores) -> RunScores:
            return replace(run, rows=[row for row in run.rows if row["scenario_type"] == scenario_type])

        return Cell(list(map(part, self.runs)), part(self.usual))

    def covered(self, metric: str) -> int:
        """The fewest scenarios that a run's mean is over."""
        return min(run.means.get(metric, Mean(0, 0)).scenarios for run in self.runs)

    def coverage(self, metric: str) -> str:
        """Empty if every mean is over all the scenarios of its run."""
        return ", ".join(dict.fromkeys(filter(None, (run.coverage(metric) for run in self.runs))))

    @property
    def failed(self) -> int:
        return sum(len(run.failed) for run in self.runs)

    @property
    def differences(self) -> list[str]:
        """Why it cannot be set beside the other figures of its column."""
        causes: dict[str, Callable[[RunScores, RunScores], bool]] = {
            f"covers other scenarios ({self.scenarios})": lambda run, usual: run.asked != usual.asked,
            OTHER_DATA: RunScores.has_other_data,
            OTHER_TRAFFIC: RunScores.has_other_traffic,
            "made by another release": RunScores.is_of_other_release,
        }
        return [cause for cause, holds in causes.items() if any(holds(run, self.usual) for run in self.runs)]

    def flaws(self, metrics: Sequence[str]) -> list[str]:
        failed = [f"Failed scenarios count as 0 ({self.failed:,})"] * bool(self.failed)
        gaps = (f"{name} covers {self.coverage(name)} scenarios" for name in metrics if self.coverage(name))
        warnings = (note.title for run in self.runs for note in run.notes if note.is_warning)
        return [*failed, *gaps, *dict.fromkeys(warnings)]

    @property
    def scenarios(self) -> str:
        low, high = (extreme(len(run.rows) for run in self.runs) for extreme in (min, max))
        return str(low) if low == high else f"{low} to {high}"


class Part(NamedTuple):
    """The runs that one group of columns sets side by side."""

    dataset: str  # empty unless the table is split by it
    challenge: str

    def __str__(self) -> str:
        return f"{self.dataset} {self.challenge}".lstrip()


Cells = dict[Part, Cell]  # of one row


class Table:
    def __init__(
        self,
        runs: Sequence[RunScores],
        metrics: Sequence[str] = ("score",),
        *,
        keys: Sequence[str] | None = None,
        names: Sequence[str] = (),
        intervals: bool = False,
        by: By | None = None,
    ) -> None:
        self.variants, self.intervals = variants_of(runs, across_datasets=by == "dataset"), intervals
        labels = [variant.label for variant in self.variants]
        cause = f"needs one for each row, in this order: {'; '.join(labels)}"
        require(len(names) in (0, len(labels)), "names", ",".join(names), cause)
        self.names = names
        self.differing = sorted({key for variant in self.variants for key in variant.keys})
        self.keys = None if keys is None else [_key_meant(key, self.differing) for key in keys]

        datasets = datasets_of(runs) if by == "dataset" else dict.fromkeys(runs, "")
        order = list(datasets.values())
        members = defaultdict(list)
        for run in sorted(runs, key=lambda r: (order.index(datasets[r]), MODES.index(r.mode), r.challenge)):
            members[Part(datasets[run], run.challenge)].append(run)
        self.metrics = _metrics_by_part(members, metrics)
        self.usual = {part: _usual(members[part]) for part in self.metrics}
        self.cells: list[Cells] = [
            {
                part: Cell(own, usual)
                for part, usual in self.usual.items()
                if (own := [run for run in variant.runs.get(part.challenge, ()) if run in members[part]])
            }
            for variant in self.variants
        ]
        self.blocks = _by_type(self.cells) if by == "scenario_type" else {(): self.cells}
        self.block_headings = ["scenario type"] * (by == "scenario_type")

    def text(self, format: Format) -> str:
        if format == "csv":
            return as_csv(self._spreadsheet())
        return as_markdown(self.layout()) if format == "markdown" else as_latex(self.layout())

    def layout(self) -> Layout:
        titles, columns = (
            self._key_titles(),
            [(p, name) for p, names in self.metrics.items() for name in names],
        )
        shows_seeds = len(self._seed_counts()) > 1
        blocks = []
        for block, rows in self.blocks.items():
            figures = [self._column([cells.get(part) for cells in rows], name) for part, name in columns]
            lines, scenarios = [], max((len(run.rows) for run in _runs_in(rows)), default=0)
            for place, names in enumerate(self._names(list(titles))):
                seeds = [self._seeds(self.cells[place])] * shows_seeds
                start = [f"{name} ({scenarios:,})" if place == 0 else "" for name in block]
                lines.append(Line([*start, *names, *seeds], [column[place] for column in figures]))
            blocks.append(lines)
        is_plain = {name for _, name in columns} == {"score"}
        headings = [
            (*filter(None, part), *([] if is_plain else [METRICS[name].name if name in METRICS else name]))
            for part, name in columns
        ]
        left = [*self.block_headings, "planner", *titles.values(), *["seeds"] * shows_seeds]
        return Layout(left, headings, blocks, [" ".join(self._method(titles)), *self._remarks()])

    def _key_titles(self) -> dict[str, str]:
        """Rows that the user has named need no keys."""
        known = {key: short for one in self.variants for key, short in one.telling.items()}
        if self.keys is None:
            return {} if self.names else dict(sorted(known.items()))
        return {key: known.get(key) or short_key(key, self.differing) for key in self.keys}

    def _names(self, keys: Sequence[str]) -> list[list[str]]:
        names = self.names or [variant.planner for variant in self.variants]
        return [
            [name, *(variant.keys.get(key, "") for key in keys)]
            for name, variant in zip(names, self.variants, strict=True)
        ]

    def _seed_counts(self) -> set[int]:
        """Of the figures that have a spread."""
        return {len(cell.runs) for cells in self.cells for cell in cells.values()} - {1}

    def _seeds(self, cells: Cells) -> str:
        counts = [str(len(cells[part].runs)) if part in cells else "0" for part in self.metrics]
        return counts[0] if len(set(counts) - {"0"}) == 1 and counts[0] != "0" else "/".join(counts)

    def _column(self, cells: list[Cell | None], metric: str) -> list[Figure]:
        """Figures that print alike are equally good."""
        figures = [_figure(cell, metric, self.intervals) if cell else Figure() for cell in cells]
        rivals = {
            place: round(statistics.fmean(cell.values(metric)), 2)
            for place, cell in enumerate(cells)
            if cell and cell.competes(metric)
        }
        for place, mean in rivals.items():
            figures[place] = figures[place]._replace(is_best=len(rivals) > 1 and mean == max(rivals.values()))
        return figures

    def _method(self, keys: dict[str, str]) -> Iterator[str]:
        yield f"Scenarios: {', '.join(_extent(run, part) for part, run in self.usual.items())}."
        yield "Official metrics are out of 100."
        if any(cell.failed for cells in self.cells for cell in cells.values()):
            yield "With a figure that has failures is nuplan-devkit's, which leaves them out."
        if counts := self._seed_counts():
            yield f"± is the sample standard deviation over {f'{min(counts)} ' * (len(counts) == 1)}seeds."
        if self.intervals:
            yield f"Brackets hold 95% intervals over scenarios, given {FEWEST_GROUPS} independent groups of them."
        untold = sorted({key for variant in self.variants for key in variant.untold} - keys.keys())
        if untold and self.keys is None and not self.names:
            yield f"Rows of one planner also differ in {some_of(untold)}."

    def _remarks(self) -> Iterator[str]:
        """One that holds in several modes is made once."""
        for name, cells in zip(self.names or [one.label for one in self.variants], self.cells, strict=True):
            remarks = defaultdict(list)
            for part, cell in cells.items():
                remarks[_INCOMPARABLE, "; ".join(cell.differences)].append(str(part))
                remarks[_FLAWED, ". ".join(cell.flaws(self.metrics[part]))].append(str(part))
            for (mark, remark), parts in remarks.items():
                if remark:
                    yield f"{mark} {name}, {' and '.join(parts)}: {remark}."

    def _spreadsheet(self) -> list[list[object]]:
        """With every key that differs, and with numbers in cells of their own, unrounded."""
        keys = self.differing if self.keys is None else self.keys
        endings = ["", " std", " without failures", " scenarios", *[" low", " high"] * self.intervals]
        titles = {
            part: [name + end for name in names for end in endings]
            + ["seeds", "scenarios", "failed", "remarks"]
            for part, names in self.metrics.items()
        }
        heading = [f"{part} {title}" for part in titles for title in titles[part]]
        table: list[list[object]] = [[*self.block_headings, "planner", *keys, *heading]]
        for block, rows in self.blocks.items():
            for names, cells in zip(self._names(keys), rows, strict=True):
                row: list[object] = [*block, *names]
                for part, metrics in self.metrics.items():
                    cell = cells.get(part)
                    row += _csv_cells(cell, metrics, self.intervals) if cell else [None] * len(titles[part])
                table.append(row)
        return table


def _key_meant(typed: str, differing: list[str]) -> str:
    found = keys_ending_in(typed, differing)
    cause = f"must be a key in which the rows differ: {', '.join(found or differing) or 'there is none'}"
    require(len(found) == 1, "keys", typed, cause)
    return found[0]


def _metrics_by_part(members: dict[Part, list[RunScores]], metrics: Sequence[str]) -> dict[Part, list[str]]:
    """Without the parts that have none of them."""
    known = {
        part: {
            "score",
            *runs[0].weights,
            *(name for run in runs for name in (*run.traffic_rules, *run.custom_metrics)),
        }
        for part, runs in members.items()
    }
    for metric in metrics:
        if metric not in (names := sorted(set().union(*known.values()))):
            raise InputError(
                f"metrics={metric}: must be one of {', '.join(names)}.{did_you_mean(metric, names)}"
            )
    chosen = {part: [name for name in dict.fromkeys(metrics) if name in known[part]] for part in known}
    return {part: names for part, names in chosen.items() if names}


def _runs_in(rows: list[Cells]) -> list[RunScores]:
    return [run for cells in rows for cell in cells.values() for run in cell.runs]


def _by_type(rows: list[Cells]) -> dict[tuple[str, ...], list[Cells]]:
    blocks: dict[tuple[str, ...], list[Cells]] = {}
    for name in sorted({row["scenario_type"] for run in _runs_in(rows) for row in run.rows}):
        split = [{part: cell.of_type(name) for part, cell in cells.items()} for cells in rows]
        blocks[name,] = [
            {part: cell for part, cell in cells.items() if any(run.rows for run in cell.runs)}
            for cells in split
        ]
    return blocks


def _usual(runs: list[RunScores]) -> RunScores:
    """A run with the commonest scenarios, and of those with the commonest data. The devkit's do not tell theirs."""
    uses = Counter(run.asked for run in runs)
    asked = max(reversed(uses), key=lambda one: (uses[one], len(one)))
    peers = [run for run in runs if run.asked == asked]
    return min(peers, key=lambda run: (not run.settings, sum(map(run.has_other_data, peers))))


def _extent(run: RunScores, part: Part) -> str:
    benchmark = run.run.summary["benchmark"] if run.run and not part.dataset else None
    if HARD_CASES in run.settings:
        return f"{len(run.rows):,} in {part} ({NOT_OFFICIAL})"
    source = f" of {benchmark['name']}" if benchmark else ""
    return f"{len(run.rows):,}{source} in {part}" + (
        f" ({length_text(*run.lengths_s)})" if run.lengths_s else ""
    )


def mean_and_spread(values: Sequence[float]) -> tuple[float | None, float | None]:
    mean = math.fsum(values) / len(values) if values else None
    return mean, statistics.stdev(values) if len(values) > 1 else None


def _figure(cell: Cell, metric: str, with_interval: bool) -> Figure:
    spec = ".2f" if cell.is_official(metric) else ".4g"

    def text(without_failures: bool) -> str:
        numbers = mean_and_spread(cell.values(metric, without_failures))
        return " ± ".join(f"{number:{spec}}" for number in numbers if number is not None) or "none"

    details = []
    if with_interval and (interval := cell.interval(metric)):
        details.append(f"[{interval[0]:{spec}}, {interval[1]:{spec}}]")
    if cell.failed and cell.is_official(metric):
        details.append(f"({text(True)})")
    if coverage := cell.coverage(metric):
        details.append(f"({coverage})")
    marks = _INCOMPARABLE * bool(cell.differences) + _FLAWED * bool(cell.flaws([metric]))
    return Figure(text(False), details, marks)


def _csv_cells(cell: Cell, metrics: list[str], with_intervals: bool) -> list[object]:
    numbers: list[object] = []
    for name in metrics:
        devkits, _ = mean_and_spread(cell.values(name, without_failures=True))
        numbers += [*mean_and_spread(cell.values(name)), devkits, cell.covered(name)]
        if with_intervals:
            numbers += cell.interval(name) or (None, None)
    remarks = [*map(str.capitalize, cell.differences), *cell.flaws(metrics)]
    return [*numbers, len(cell.runs), cell.scenarios, cell.failed, ". ".join(remarks)]
