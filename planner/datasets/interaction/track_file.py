"""The rows of an INTERACTION track file. One of version 1.2 holds many short recordings, called cases."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from planner.support.errors import InputError
from planner.support.hashing import Stamp, file_stamp
from planner.support.tables import arrow_copy
from planner.support.text import read_text

_HEAD = 4096  # the header lies within this much of a file
_LABELS = ("track_id", "case_id", "agent_type")
_PEDESTRIAN_COLUMNS = ("frame_id", "x", "y", "vx", "vy")
_COLUMNS = ("frame_id", "x", "y", "psi_rad", "vx", "vy", "length", "width")


class Rows(NamedTuple):
    track_id: np.ndarray  # str [rows]; empty without one
    on_foot: np.ndarray  # bool [rows]: a pedestrian or a cyclist
    numbers: np.ndarray  # float64 [rows, 8]: frame_id, x, y, heading, vx, vy, length, width; NaN if not given


def read_rows(path: Path, *, pedestrians: bool = False) -> Rows:
    table = _read_table(path, _PEDESTRIAN_COLUMNS if pedestrians else _COLUMNS)
    return _rows(table, pedestrians)


def has_cases(path: Path) -> bool:
    """Told from the header's bytes, so that finding logs reads no more of the others."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD).replace(b"\0", b"").lower()
    except OSError:
        return False
    return any(b"case_id" in line and b"track_id" in line for line in head.splitlines())


def read_cases(path: Path) -> dict[str, Rows]:
    """By case, of which the empty one has the rows without any. The last file read is kept."""
    return _cases(path, file_stamp(path))


@lru_cache(maxsize=1)
def _cases(path: Path, stamp: Stamp) -> dict[str, Rows]:
    table = _read_table(path, _COLUMNS, "case_id")
    names, case = np.unique(_labels(table["case_id"]), return_inverse=True)
    order, edges = np.argsort(case, kind="stable"), np.cumsum(np.bincount(case))[:-1]
    parts = zip(*(np.split(column[order], edges) for column in _rows(table, False)), strict=True)
    return {name: Rows(*part) for name, part in zip(names.tolist(), parts, strict=False)}


def _rows(table: pa.Table, pedestrians: bool) -> Rows:
    on_foot, blank = np.full(len(table), pedestrians), np.full(len(table), np.nan)
    if "agent_type" in table.column_names:
        types = table["agent_type"].combine_chunks().dictionary_encode()
        walks = np.array(["pedestrian" in name.lower() for name in types.dictionary.to_pylist()], bool)
        on_foot |= walks[types.indices.to_numpy()]
    numbers = [table[name].to_numpy() if name in table.column_names else blank for name in _COLUMNS]
    return Rows(_labels(table["track_id"]), on_foot, np.column_stack(numbers))


def _labels(column: pa.ChunkedArray) -> np.ndarray:
    encoded = column.combine_chunks().dictionary_encode()
    found = [name.strip().removesuffix(".0") for name in encoded.dictionary.to_pylist()]
    return np.array(found, str)[encoded.indices.to_numpy()]


def _read_table(path: Path, columns: tuple[str, ...], *needed: str) -> pa.Table:
    """The labels that it has, and the named numbers. Title lines, the separator and the case of names are free."""
    text = read_text(path)
    header = re.search(
        r"^.*?track_id[\"' ]*([,;\t|]).*$|^.*([,;\t|])[\"' ]*track_id.*$", text[:_HEAD], re.I | re.M
    )
    if header is None:
        raise InputError(f"{path}: not an INTERACTION track file; it has no column `track_id`.")
    separator = header[1] or header[2]
    names = [name.strip("\"' ").lower() for name in header[0].split(separator)]
    if unclear := [name for name in ("track_id", *needed, *columns) if names.count(name) != 1]:
        raise InputError(f"{path}: needs exactly one column `{unclear[0]}`; it has {', '.join(names)}.")
    labels = [name for name in _LABELS if name in names]
    body = text[header.end() :]
    try:
        return csv.read_csv(
            arrow_copy(body.encode() + b"\n"),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(
                delimiter=separator, invalid_row_handler=lambda row: "error" if row.text.strip() else "skip"
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(labels, pa.string()) | dict.fromkeys(columns, pa.float64()),
                include_columns=[*labels, *columns],
                decimal_point="," if separator != "," and re.search(r"\d,\d", body[:_HEAD]) else ".",
            ),
        )
    except pa.ArrowException as error:
        raise InputError(f"{path}: truncated or damaged ({' '.join(str(error).split())[:200]}).") from error
