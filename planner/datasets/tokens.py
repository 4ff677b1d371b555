"""Scenario tokens, and the lists of them that users keep as text, CSV or JSON."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from planner.support.errors import InputError
from planner.support.text import read_text

_TOKEN = re.compile(r"[0-9a-fA-F]{16}")
_MANGLED = re.compile(r"[0-9a-fA-F]{10,}|\d[.,]\d+[eE]\+\d+")
_REMARK = re.compile(r"\s*(#|//|```)")
_SEPARATORS = ",;\t| "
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
    """A JSON list, a table with the column `token`, or tokens alone, under a title or not."""
    lines = [line for line in read_text(path).split("\n") if line.strip() and not _REMARK.match(line)]
    if lines and lines[0].lstrip().startswith(("[", "{")):
        tokens = _from_json(path, "\n".join(lines))
    else:
        tokens = _token_column(path, lines) or _bare_tokens(path, lines)
    if not tokens:
        raise InputError(f"{path}: lists no token.")
    return clean_tokens(tokens, path)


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
    return [item.get("token") if isinstance(item, dict) else item for item in value]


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
    return []


def _cell(path: Path, row: list[str], column: int) -> str:
    """Empty for a row of units or totals."""
    cell = _bare(row[column]) if column < len(row) else ""
    if not cell and (stray := _TOKEN.search(" ".join(row))):
        raise InputError(f"{path}: the row that holds {stray[0]} has nothing in the column `token`.")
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
