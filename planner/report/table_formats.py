"""A table as Markdown, LaTeX or CSV. In each, users' text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from planner.support.terminal import printable

_LATEX = {
    **{letter: rf"\{letter}" for letter in "&%$#{}"},
    **{"\\": r"\textbackslash{}", "_": r"\_", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    **{"`": r"\textasciigrave{}", "[": "{[}", "*": "{*}", "-": "{-}"},
    **{"±": r"$\pm$", "†": r"\dag{}", "‡": r"\ddag{}"},
}


class Figure(NamedTuple):
    text: str = ""
    details: Sequence[str] = ()  # such as an interval
    marks: str = ""  # which lead to the notes
    is_best: bool = False


class Line(NamedTuple):
    names: list[str]
    figures: list[Figure]


class Layout(NamedTuple):
    names: list[str]  # the headings on the left
    headings: list[tuple[str, ...]]  # those of the figures, each from its widest part to its narrowest
    blocks: list[list[Line]]
    notes: list[str]


def as_markdown(layout: Layout) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))

    def shown(figure: Figure) -> str:
        text = f"**{figure.text}**" if figure.is_best else figure.text
        return " ".join([text, *figure.details, figure.marks]).strip()

    heading = [escaped(text) for text in (*layout.names, *map(" ".join, layout.headings))]
    body = [
        [*map(escaped, line.names), *map(shown, line.figures)] for block in layout.blocks for line in block
    ]
    columns = []
    for place, (title, *cells) in enumerate(zip(heading, *body, strict=True)):
        width, is_name = max(3, len(title), *map(len, cells)), place < len(layout.names)
        rule = "-" * (width - 1) + ("-" if is_name else ":")
        columns.append(
            [cell.ljust(width) if is_name else cell.rjust(width) for cell in (title, rule, *cells)]
        )
    lines = (f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    return "\n\n".join(["\n".join(lines), *map(escaped, layout.notes)]) + "\n"


def as_latex(layout: Layout) -> str:
    """It needs no package. To keep it narrow, headings are stacked and details stand under their figure."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(letter, letter) for letter in _one_line(text))

    def shown(figure: Figure) -> str:
        text = rf"\textbf{{{escaped(figure.text)}}}" if figure.is_best else escaped(figure.text)
        if figure.marks:  # in the margin, so that the digits line up
            text += rf"\rlap{{\textsuperscript{{{escaped(figure.marks)}}}}}"
        if not figure.details:
            return text
        under = "".join(rf"\\[-2pt]\scriptsize {escaped(detail)}" for detail in figure.details)
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}{under}\end{{tabular}}"

    def row(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    lines = [rf"\begin{{tabular}}{{{'l' * len(layout.names)}{'r' * len(layout.headings)}}}", r"\hline"]
    for depth in range(1, len(layout.headings[0])):
        spans = groupby(heading[:depth] for heading in layout.headings)
        cells = [rf"\multicolumn{{{len(list(same))}}}{{c}}{{{escaped(parts[-1])}}}" for parts, same in spans]
        lines.append(row([""] * len(layout.names) + cells))
    lines.append(row([escaped(text) for text in (*layout.names, *(parts[-1] for parts in layout.headings))]))
    for block in layout.blocks:
        lines += [r"\hline", *(row([*map(escaped, line.names), *map(shown, line.figures)]) for line in block)]
    lines += [r"\hline", r"\end{tabular}", r"\par\smallskip"]
    lines += (rf"{{\footnotesize\raggedright {escaped(note)}\par}}" for note in layout.notes)
    return "\n".join(lines) + "\n"


def as_csv(rows: Sequence[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue()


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
