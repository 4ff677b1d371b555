"""Columns of an SQLite table as arrays, without a Python object for each cell."""

import mmap
import sqlite3
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from planner.datasets.nuplan.pages import Declined, PagedFile, decode, leaf_pages

_ALL_ROWS = np.array([[0], [1 << 62]])
_ROWS_WORTH_A_LOOKUP = 200  # scanning this many takes as long as asking an index about one key
_KEYS_A_QUERY = 5000


def as_key(value: object) -> int:
    """Up to 8 bytes of blob or text as a big-endian number, padded on the right; anything else is 0."""
    content = value.encode() if isinstance(value, str) else value
    return int.from_bytes(content.ljust(8, b"\0")) if isinstance(content, bytes) and len(content) <= 8 else 0


def as_keys(values: Sequence[object]) -> np.ndarray:
    return np.array([as_key(value) for value in values], np.uint64)


class Tables:
    """Reads the file's pages itself, several times faster than SQLite, which it asks only for the layout."""

    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self.path, self.database = path, database

    def read(
        self, table: str, keys: str, numbers: str = "", wanted: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """uint64 [keys, rows] and float64 [rows, numbers], in the table's order. What is no number is NaN.

        `keys` and `numbers` are column names with spaces between. `wanted` picks rows by their first key.
        """
        key_names, number_names = keys.split(), numbers.split()
        if wanted is not None and len(wanted) == 0:
            return np.empty((len(key_names), 0), np.uint64), np.empty((0, len(number_names)))
        try:
            return self._from_pages(table, key_names, number_names, wanted)
        except (Declined, OSError, sqlite3.OperationalError):
            return self._from_sqlite(table, key_names, number_names, wanted)

    def _from_sqlite(
        self, table: str, keys: list[str], numbers: list[str], wanted: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        def cells(row: tuple) -> tuple:
            values = [value if isinstance(value, int | float) else np.nan for value in row[len(keys) :]]
            return [as_key(value) for value in row[: len(keys)]], values

        rows = self.database.execute(f"SELECT {', '.join(keys + numbers)} FROM {table} NOT INDEXED")
        read = np.fromiter(
            map(cells, rows), [("keys", "u8", (len(keys),)), ("numbers", "f8", (len(numbers),))]
        )
        if wanted is not None:
            read = read[np.isin(read["keys"][:, 0], wanted)]
        return read["keys"].T.copy(), read["numbers"].copy()

    def _from_pages(
        self, table: str, keys: list[str], numbers: list[str], wanted: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        query = self.database.execute
        root = query(
            "SELECT rootpage FROM sqlite_master WHERE type = 'table' AND name = ?", (table,)
        ).fetchone()
        layout = query(f"PRAGMA table_xinfo({table})").fetchall()
        # A generated column is not where its number says, and an integer primary key is stored as the rowid.
        plain = not any(
            hidden or (primary and name in numbers) for _, name, _, _, _, primary, hidden in layout
        )
        place = {name: index for index, name, *_ in layout}
        if not (root and isinstance(root[0], int) and plain and place.keys() >= {*keys, *numbers}):
            raise Declined
        with self.path.open("rb") as file:
            data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        (page_bytes,), reserved_bytes, is_utf8 = query("PRAGMA page_size").fetchone(), data[20], data[59] == 1
        if reserved_bytes or not is_utf8:
            raise Declined
        listed = np.empty(0, np.uint64) if wanted is None else np.sort(wanted)
        paged = PagedFile(data, page_bytes)
        leaves, rows = leaf_pages(paged, root[0], self._spans(table, keys[0], listed))
        read_keys, read_numbers = np.empty((len(keys), rows), np.uint64), np.empty((rows, len(numbers)))
        columns = np.array([place[name] for name in keys + numbers])
        rows = decode(paged, leaves, columns, listed, read_keys, read_numbers)
        return read_keys[:, :rows], read_numbers[:rows]

    def _spans(self, table: str, column: str, tokens: np.ndarray) -> np.ndarray:
        """Stretches of rowids that hold all rows of some tokens. A frame's rows tend to lie together."""
        query = self.database.execute
        (last,) = query(f"SELECT max(rowid) FROM {table}").fetchone()
        indexes = "pragma_index_list(?) AS l, pragma_index_info(l.name) AS i"
        if not (
            0 < len(tokens) <= min((last or 0) // _ROWS_WORTH_A_LOOKUP, _KEYS_A_QUERY)
            and query(f"SELECT 1 FROM {indexes} WHERE seqno = 0 AND i.name = ?", (table, column)).fetchone()
        ):
            return _ALL_ROWS
        ends = ", ".join(
            f"(SELECT {end}(rowid) FROM {table} WHERE {column} = column1)" for end in ("min", "max")
        )
        values = ",".join(f"(x'{token:016x}')" for token in tokens.tolist())
        found = sorted(span for span in query(f"SELECT {ends} FROM (VALUES {values})") if span[0] is not None)
        if not found or found[0][0] < 0:
            return _ALL_ROWS
        first, reach = np.array(found, np.int64).T
        reach = np.maximum.accumulate(reach)
        starts = np.append(True, first[1:] > reach[:-1])
        return np.array([first[starts], reach[np.roll(starts, -1)]])
