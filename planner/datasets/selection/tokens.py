"""Scenario tokens, and the files that hold them: a list, or a table with a column `token`."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from itertools import product, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from planner.support.errors import InputError
from planner.support.tables import open_parquet
from planner.support.text import read_text

_TOKEN = re.compile(r"[0-9a-fA-F]{16}")
_ALMOST_TOKEN = re.compile(r"[0-9a-fA-F]{10}|\d[.,]\d+[eE]\+\d")  # as a spreadsheet leaves one
_COMMENT = re.compile(r"\s*(#|//|```)")
_SEPARATORS = ",;\t|"
_MOST_HEADING_LINES = 20
_COLUMNS = ("token", "scenario_token", "scenario", "scenario_name")  # the last two are those of results
_TOTALS = "num_scenarios"  # the devkit fills this column in the rows that sum up others
_LOG_NAME = re.compile(  # of nuPlan, Argoverse 2 and INTERACTION
    r"(?:.*/)?([\d.]{19}_veh-\d+_\d+_\d+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|DR_\w+_\d+)(?:\.db)?"
)
_RULE = "a token has 16 hex digits (a spreadsheet may have turned it into a number)"


def token_text(token: int | np.integer) -> str:
    return f"{int(token):016x}"


def token_numbers(tokens: Iterable[str]) -> np.ndarray:
    return np.array([int(token, 16) for token in tokens], np.uint64)


def among(tokens: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """`np.isin`, which sorts both sides, spared the tokens whose low bits already rule them out."""
    possible = np.zeros(1 << 16, bool)
    possible[listed.astype(np.uint16)] = True
    found = possible[tokens.astype(np.uint16)]
    found[found] = np.isin(tokens[found], listed)
    return found


def clean_tokens(tokens: Iterable[object], source: object) -> tuple[str, ...]:
    """Lower-case tokens without repeats. `source` is the file or key to blame for a bad one."""
    cleaned = [_bare(token).lower() for token in tokens]
    if not cleaned:
        raise InputError(f"{source}: lists no token.")
    for token in cleaned:
        if not _TOKEN.fullmatch(token):
            raise InputError(f"{source}: {token[:40]!r} is no token; {_RULE}.")
    return tuple(dict.fromkeys(cleaned))


def as_log_names(entries: Sequence[object]) -> tuple[str, ...]:
    """The names of the logs, if that is what all the entries of a list are."""
    names = [name[1] for entry in entries if (name := _LOG_NAME.fullmatch(str(entry)))]
    return tuple(dict.fromkeys(names)) if len(names) == len(entries) else ()


def read_list(path: Path) -> list[Any]:
    """The entries of a list in text or JSON, or the tokens of a table in CSV, JSON or Parquet."""
    if _is_parquet(path):
        return _from_parquet(path)
    lines = [line for line in read_text(path).split("\n") if line.strip() and not _COMMENT.match(line)]
    if lines and lines[0].lstrip().startswith(("[", "{")):
        return _from_json(path, "\n".join(lines))
    try:
        return _from_text(path, lines)
    except csv.Error as error:
        raise InputError(f"{path}: not a valid table ({error}).") from error


def read_scored_tokens(path: Path, below: float | None) -> tuple[str, ...]:
    """The scenarios of a run's folder or a Parquet file of results; with `below`, those that did not reach it."""
    path = path / "scores.parquet" if path.is_dir() else path
    if not (path.is_file() and _is_parquet(path)):
        raise InputError(f"{path}: there are no scores here. Name the folder of one finished run.")
    if not (tokens := _from_parquet(path, below)):
        raise InputError(f"{path}: no scenario failed or scored below {below}.")
    return clean_tokens(tokens, path)


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _from_parquet(path: Path, score_below: float | None = None) -> list[object]:
    with open_parquet(path.expanduser()) as parquet:
        names = parquet.schema_arrow.names
        column = _token_column(path, names)
        if score_below and "score" not in names:
            raise InputError(f"{path}: has no column `score`.")
        wanted = [name for name in (column, _TOTALS, "score") if name in names]
        rows = parquet.read(wanted, use_threads=False).to_pylist()
    if score_below:
        rows = [row for row in rows if not (row["score"] or 0) >= score_below]
    return [row[column] for row in rows if row.get(_TOTALS) is None]


def _from_json(path: Path, text: str) -> list[object]:
    try:
        entries = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}).") from error
    if not isinstance(entries, list):
        raise InputError(f"{path}: expected a JSON list, as in [TOKEN, TOKEN], and found an object.")
    return [one[_token_column(path, list(one))] if isinstance(one, dict) else one for one in entries]


def _from_text(path: Path, lines: list[str]) -> list[str]:
    """The lines above the first token or log name are a title or a header."""
    heading = list(takewhile(_is_heading, lines[:_MOST_HEADING_LINES]))
    for start, separator in product(reversed(range(len(heading))), _SEPARATORS):
        rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
        names = [_bare(name).lower() for name in next(rows)]
        if len(names) > 1 and set(names) & set(_COLUMNS):
            return _from_table(path, names, rows)
    listed = [words for line in lines[len(heading) :] if (words := _words(line))]
    if len(listed) > 1 and min(map(len, listed)) == max(map(len, listed)) > 1:
        names = _words("".join(heading[-1:]).lower())  # spaces make a header only above columns
        if len(names) != len(listed[0]) or "token" not in names:
            raise InputError(f"{path}: has several columns. Head each, and the one to use `token`.")
        return _from_table(path, names, listed)
    return [word for words in listed for word in words if word.lower() != "token"]


def _from_table(path: Path, names: list[str], rows: Iterable[list[str]]) -> list[str]:
    column, tokens = _token_column(path, names), []
    for row in rows:
        cells = dict(zip(names, map(_bare, row), strict=False))
        token = cells.get(column, "")
        if not token and (stray := _TOKEN.search(" ".join(row))):
            raise InputError(f"{path}: the row that holds {stray[0]} has nothing in the column of tokens.")
        if token.lower() not in ("", column) and not cells.get(_TOTALS):  # no units, totals or second header
            tokens.append(token)
    return tokens


def _token_column(path: Path, names: list[str]) -> str:
    if (column := next((name for name in _COLUMNS if name in names), None)) is None:
        raise InputError(f"{path}: has none of the columns {', '.join(_COLUMNS)}.")
    if names.count(column) > 1:
        raise InputError(f"{path}: more than one column is called `{column}`.")
    return column


def _is_heading(line: str) -> bool:
    return not (_ALMOST_TOKEN.search(line) or any(map(_LOG_NAME.fullmatch, _words(line))))


def _words(line: str) -> list[str]:
    words = map(_bare, re.split(rf"[{_SEPARATORS}\s]+", line.partition("#")[0]))
    return [word for word in words if word not in ("", "-")]


def _bare(cell: object) -> str:
    # Spreadsheets guard text with ="..." or a leading apostrophe.
    return str(cell).strip().lstrip("=").strip("'\"\u200b\ufeff").strip()
