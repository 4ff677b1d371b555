"""SQLite files that are built in memory and reach the disk whole."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from planner.support.files import atomic_write


@contextmanager
def new_database(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(":memory:")) as database:
        yield database
        database.commit()
        with atomic_write(path) as file:
            file.write(database.serialize())


def insert(database: sqlite3.Connection, table: str, **columns: Any) -> None:
    """Add rows, given as lists or arrays by column. Any other value fills its whole column."""
    values = [column.tolist() if isinstance(column, np.ndarray) else column for column in columns.values()]
    count = max((len(column) for column in values if isinstance(column, list)), default=1)
    rows = zip(
        *(column if isinstance(column, list) else repeat(column, count) for column in values), strict=True
    )
    marks = ", ".join("?" * len(columns))
    database.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", rows)
