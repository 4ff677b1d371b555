"""Runs as a paper's table: a row for each variant, and a column for each mode and metric."""

import csv
import io
import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from planner.report.run_scores import RunScores
from planner.report.variants import variants_of
from planner.runs.scores import OTHER_DATA, OTHER_TRAFFIC, Mean, length_text
from planner.scoring.rollout import MODES
from planner.scoring.weights import metric_weights
from planner.support.errors import InputError, did_you_mean
from planner.support.terminal import printable

Format = Literal["markdown", "csv", "latex"]

_LATEX = {
    **{letter: rf"\{letter}" for letter in "&%$#{}"},
    **{"\\": r"\textbackslash{}", "_": r"\_", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    **{
        "`": r"\textasciigrave{}",
        "[": "{[}",
        "*": "{*}",
        "-": "{-}",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
    },
}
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
        return metric == "score" or metric in metric_weights(self.usual.mode)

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


class Table:
    def __init__(self, runs: Sequence[RunScores], metrics: Sequence[str] = ("score",)) -> None:
        self.variants = variants_of(runs)
        self.keys = sorted({key for variant in self.variants for key in variant.keys})
        in_order = sorted(runs, key=lambda run: (MODES.index(run.mode), run.traffic or ""))
        known = {run.challenge: {"score"} for run in in_order}
        for run in runs:
            known[run.challenge] |= {*metric_weights(run.mode), *run.custom_metrics}
        for metric in metrics:
            if metric not in (names := sorted(set().union(*known.values()))):
                raise InputError(
                    f"metrics={metric}: must be one of {', '.join(names)}.{did_you_mean(metric, names)}"
                )
        self.columns = [
            (mode, name) for mode in known for name in dict.fromkeys(metrics) if name in known[mode]
        ]
        self.modes = list(dict.fromkeys(mode for mode, _ in self.columns))
        self.usual = {mode: _usual([run for run in runs if run.challenge == mode]) for mode in known}
        self.cells = [
            {mode: Cell(some, self.usual[mode]) for mode, some in variant.runs.items()}
            for variant in self.variants
        ]

    def text(self, format: Format) -> str:
        if format == "csv":
            return self._csv()
        rows, notes = self.rows(), self.notes()
        return (
            _markdown(rows, notes, 1 + len(self.keys))
            if format == "markdown"
            else _latex(rows, notes, 1 + len(self.keys))
        )

    def rows(self) -> list[list[str]]:
        """The headings, and then the variants."""
        has_seeds = any(len(cell.runs) > 1 for cells in self.cells for cell in cells.values())
        is_plain = {name for _, name in self.columns} == {"score"}
        rows = [["planner", *self.keys, *["seeds"] * has_seeds]]
        rows[0] += [mode if is_plain else f"{mode} {name}" for mode, name in self.columns]
        for names, cells in zip(self._names(), self.cells, strict=True):
            counts = [str(len(cells[mode].runs)) if mode in cells else "0" for mode in self.modes]
            seeds = counts[0] if len(set(counts) - {"0"}) == 1 and counts[0] != "0" else "/".join(counts)
            rows.append(
                [
                    *names,
                    *[seeds] * has_seeds,
                    *(_figure(cells.get(mode), name) for mode, name in self.columns),
                ]
            )
        return rows

    def notes(self) -> list[str]:
        counts = ", ".join(_extent(self.usual[mode]) for mode in self.modes)
        notes = [f"Scenarios: {counts}. Official metrics are out of 100."]
        if any(cell.failed for cells in self.cells for cell in cells.values()):
            notes[0] += " Beside a figure with failures is nuplan-devkit's, which leaves them out."
        if any(len(cell.runs) > 1 for cells in self.cells for cell in cells.values()):
            notes[0] += " ± is the sample standard deviation over seeds."
        for variant, cells in zip(self.variants, self.cells, strict=True):
            for mode in filter(cells.__contains__, self.modes):
                if differences := cells[mode].differences:
                    notes.append(f"{_INCOMPARABLE} {variant.label}, {mode}: {'; '.join(differences)}.")
                if flaws := cells[mode].flaws(self._metrics(mode)):
                    notes.append(f"{_FLAWED} {variant.label}, {mode}: {'. '.join(flaws)}.")
        return notes

    def _metrics(self, mode: str) -> list[str]:
        return [name for other, name in self.columns if other == mode]

    def _names(self) -> list[list[str]]:
        return [[one.planner, *(one.keys.get(key, "") for key in self.keys)] for one in self.variants]

    def _csv(self) -> str:
        """With numbers in cells of their own, and unrounded."""
        rows: list[list[object]] = [["planner", *self.keys], *map(list, self._names())]  # type: ignore[list-item]
        for mode in self.modes:
            metrics = self._metrics(mode)
            titles = [
                f"{name}{end}" for name in metrics for end in ("", " std", " without failures", " scenarios")
            ]
            titles += ["seeds", "scenarios", "failed", "remarks"]
            rows[0] += [f"{mode} {title}" for title in titles]
            for row, cells in zip(rows[1:], self.cells, strict=True):
                row += _csv_cells(cells[mode], metrics) if mode in cells else [None] * len(titles)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
        return text.getvalue()


def _usual(runs: list[RunScores]) -> RunScores:
    """A run with the commonest scenarios, and of those with the commonest data. The devkit's do not tell theirs."""
    uses = Counter(run.asked for run in runs)
    asked = max(reversed(uses), key=lambda one: (uses[one], len(one)))
    peers = [run for run in runs if run.asked == asked]
    return min(peers, key=lambda run: (not run.settings, sum(map(run.has_other_data, peers))))


def _extent(run: RunScores) -> str:
    return f"{len(run.rows):,} in {run.challenge}" + (
        f" ({length_text(*run.lengths_s)})" if run.lengths_s else ""
    )


def mean_and_spread(values: Sequence[float]) -> tuple[float | None, float | None]:
    mean = math.fsum(values) / len(values) if values else None
    return mean, statistics.stdev(values) if len(values) > 1 else None


def _figure(cell: Cell | None, metric: str) -> str:
    if cell is None:
        return ""

    def text(without_failures: bool) -> str:
        numbers = mean_and_spread(cell.values(metric, without_failures))
        spec = ".2f" if cell.is_official(metric) else ".4g"
        return " ± ".join(f"{number:{spec}}" for number in numbers if number is not None) or "none"

    figure = text(False)
    if cell.failed and cell.is_official(metric):
        figure += f" ({text(True)})"
    if coverage := cell.coverage(metric):
        figure += f" ({coverage})"
    marks = _INCOMPARABLE * bool(cell.differences) + _FLAWED * bool(cell.flaws([metric]))
    return f"{figure} {marks}".rstrip()


def _csv_cells(cell: Cell, metrics: list[str]) -> list[object]:
    numbers: list[object] = []
    for name in metrics:
        devkits, _ = mean_and_spread(cell.values(name, without_failures=True))
        numbers += [*mean_and_spread(cell.values(name)), devkits, cell.covered(name)]
    remarks = [*map(str.capitalize, cell.differences), *cell.flaws(metrics)]
    return [*numbers, len(cell.runs), cell.scenarios, cell.failed, ". ".join(remarks)]


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = (
        isinstance(cell, str)
        and re.match(r"\s*[=+\-@]", cell)
        and not re.fullmatch(r"-[\d.]+(e[+-]?\d+)?", cell)
    )
    return f"'{cell}" if is_formula else cell


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _markdown(rows: list[list[str]], notes: list[str], names: int) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))

    rows = [[escaped(cell) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(
        1, ["-" * width if place < names else "-" * (width - 1) + ":" for place, width in enumerate(widths)]
    )
    lines = [
        "| "
        + " | ".join(
            f"{cell:{'<' if place < names else '>'}{widths[place]}}" for place, cell in enumerate(row)
        )
        + " |"
        for row in rows
    ]
    return "\n\n".join(["\n".join(lines), *map(escaped, notes)]) + "\n"


def _latex(rows: list[list[str]], notes: list[str], names: int) -> str:
    """It needs no package."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(letter, letter) for letter in _one_line(text))

    heading, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    start = rf"\begin{{tabular}}{{{'l' * names}{'r' * (len(rows[0]) - names)}}}"
    footer = (rf"\par{{\footnotesize {escaped(note)}\par}}" for note in notes)
    lines = [start, r"\hline", heading, r"\hline", *body, r"\hline", r"\end{tabular}", *footer]
    return "\n".join(lines) + "\n"
