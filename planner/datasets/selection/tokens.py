"""Scenario tokens, and the lists of them that users keep as text, CSV, JSON or Parquet."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from planner.support.errors import InputError
from planner.support.tables import open_parquet
from planner.support.text import read_text

_TOKEN = re.compile(r"[0-9a-fA-F]{16}")
_MANGLED = re.compile(r"[0-9a-fA-F]{10,}|\d[.,]\d+[eE]\+\d+")
_REMARK = re.compile(r"\s*(#|//|```)")
_SEPARATORS = ",;\t| "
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
    cleaned = [_bare(str(token)).lower() for token in tokens]
    for token in cleaned:
        if not _TOKEN.fullmatch(token):
            raise InputError(f"{source}: {token[:40]!r} is no token; {_RULE}.")
    return tuple(dict.fromkeys(cleaned))


def read_tokens(path: Path) -> tuple[str, ...]:
    """A JSON list, a table of tokens or results, or tokens alone, under a title or not."""
    if _is_parquet(path):
        tokens = _from_parquet(path)
    elif (lines := _lines(path)) and lines[0].lstrip().startswith(("[", "{")):
        tokens = _from_json(path, "\n".join(lines))
    else:
        tokens = _token_column(path, lines) or _bare_tokens(path, lines)
    if not tokens:
        raise InputError(f"{path}: lists no token.")
    return clean_tokens(tokens, path)


def read_scored_tokens(path: Path, below: float | None) -> tuple[str, ...]:
    """The scenarios of a run's folder or a Parquet file of results; with `below`, those that did not reach it."""
    path = path / "scores.parquet" if path.is_dir() else path
    if not (path.is_file() and _is_parquet(path)):
        raise InputError(f"{path}: there are no scores here. Name the folder of one finished run.")
    if not (tokens := _from_parquet(path, below)):
        raise InputError(f"{path}: no scenario failed or scored below {below}.")
    return clean_tokens(tokens, path)


def read_log_names(path: Path) -> tuple[str, ...]:
    """The names in a file that lists logs and nothing else, as projects ship them; none for another file."""
    lines = [] if _is_parquet(path) else _lines(path)
    if lines and path.suffix.lower() not in (".yaml", ".yml") and not re.search(r"[\d:]", lines[0]):
        lines = lines[1:]  # a header
    names = []
    for word in re.finditer(r"[^\s,;\[\]\"']+", "\n".join(line.partition("#")[0] for line in lines)):
        if name := _LOG_NAME.fullmatch(word[0]):
            names.append(name[1])
        elif word[0] != "-":
            return ()
    return tuple(dict.fromkeys(names))


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _lines(path: Path) -> list[str]:
    return [line for line in read_text(path).split("\n") if line.strip() and not _REMARK.match(line)]


def _from_parquet(path: Path, score_below: float | None = None) -> list[object]:
    try:
        with open_parquet(path.expanduser()) as parquet:
            names = parquet.schema_arrow.names
            if (column := next((name for name in _COLUMNS if name in names), None)) is None:
                raise InputError(f"{path}: has none of the columns {', '.join(_COLUMNS)}.")
            if score_below and "score" not in names:
                raise InputError(f"{path}: has no column `score`.")
            wanted = [name for name in (column, _TOTALS, "score") if name in names]
            rows = parquet.read(wanted, use_threads=False).to_pylist()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error}).") from error
    if score_below:
        rows = [row for row in rows if not (row["score"] or 0) >= score_below]
    return [row[column] for row in rows if row.get(_TOTALS) is None]


def _bare(cell: str) -> str:
    # Spreadsheets guard text with ="..." or a leading apostrophe.
    return cell.strip().lstrip("=").strip("'\"\u200b\ufeff").strip()


def _from_json(path: Path, text: str) -> list[object]:
    try:
        value = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}).") from error
    if isinstance(value, dict):
        value = next((value[key] for key in ("scenario_tokens", "tokens", "token") if key in value), None)
    if not isinstance(value, list):
        raise InputError(f"{path}: expected a JSON list of tokens, alone or under the key `tokens`.")
    return [
        next((item[key] for key in _COLUMNS if key in item), None) if isinstance(item, dict) else item
        for item in value
    ]


def _token_column(path: Path, lines: list[str]) -> list[object]:
    for number, line in enumerate(lines[:20]):
        if _TOKEN.search(line):
            break
        for separator in _SEPARATORS:
            try:
                header, *rows = csv.reader(lines[number:], delimiter=separator, skipinitialspace=True)
            except csv.Error as error:
                raise InputError(f"{path}: not a valid table ({error}).") from error
            names = [_bare(name).lower() for name in header]
            if names.count("token") > 1:
                raise InputError(f"{path}: more than one column is called `token`.")
            if "token" in names and len(names) > 1 and (separator != " " or number + 1 < len(lines)):
                column = names.index("token")
                cells = [cell for row in rows if (cell := _cell(path, row, column))]
                if separator != " " or (cells and _TOKEN.fullmatch(cells[0])):
                    return [cell for cell in cells if cell.lower() != "token"]
            elif separator != " " and len(names) > 1 and (scenarios := _result_column(path, names, rows)):
                return scenarios
    return []


def _result_column(path: Path, names: list[str], rows: list[list[str]]) -> list[object]:
    """A column such as `scenario` may hold anything, so it counts only if it has a token."""
    if _TOTALS in names:
        totals = names.index(_TOTALS)
        rows = [row for row in rows if not "".join(row[totals : totals + 1]).strip()]
    for name in filter(names.__contains__, _COLUMNS):
        column = names.index(name)
        if any(_MANGLED.fullmatch(_bare(row[column])) for row in rows if column < len(row)):
            return [cell for row in rows if (cell := _cell(path, row, column)) and cell.lower() != name]
    return []


def _cell(path: Path, row: list[str], column: int) -> str:
    """Empty for a row of units or totals."""
    cell = _bare(row[column]) if column < len(row) else ""
    if not cell and (stray := _TOKEN.search(" ".join(row))):
        raise InputError(f"{path}: the row that holds {stray[0]} has nothing in the column of tokens.")
    return cell


def _bare_tokens(path: Path, lines: list[str]) -> list[object]:
    rows = [[_bare(cell) for cell in re.split(r"[,;|\s]+", line.partition("#")[0])] for line in lines]
    rows = [cells for row in rows if (cells := [cell for cell in row if cell not in ("", "-")])]
    while rows and not any(_MANGLED.fullmatch(cell) for cell in rows[0]):
        rows.pop(0)  # a title or a header
    if len(rows) > 1 and len({len(row) for row in rows}) == 1 and len(rows[0]) > 1:
        columns = [column for column in zip(*rows, strict=True) if any(map(_TOKEN.fullmatch, column))]
        if len(columns) > 1:
            raise InputError(f"{path}: several columns hold tokens. Head the one to use `token`.")
        return list(columns[0]) if columns else []
    return [cell for row in rows for cell in row if cell.lower() != "token"]
