import sqlite3
from contextlib import closing

import numpy as np
import pytest

from planner.datasets.nuplan.database import open_database
from planner.datasets.nuplan.pages import Declined
from planner.datasets.nuplan.tables import Tables, as_keys

NUMBERS = [
    None,
    0,
    1,
    -1,
    127,
    -129,
    40_000,
    -(2**23),
    2**31,
    -(2**47),
    2**52,
    0.1,
    -1e300,
    np.inf,
    "n/a",
    b"x",
]
KEYS = [b"\xff" * 8, b"\0" * 7 + b"\1", "red", "a longer text", b"", None, 7, 0.5]
FRAMES = [np.random.default_rng(frame).bytes(8) for frame in range(100)]


def write(path, order, *statements, pragma="page_size = 512", note="n" * 70):
    rows = [(note, FRAMES[frame], KEYS[n % 8], NUMBERS[n % 16], n / 2) for n, frame in enumerate(order)]
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA {pragma}; CREATE TABLE t (note, frame BLOB, name, value, half FLOAT)")
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
        database.commit()
        database.executescript(";".join(statements))
    return path


def as_sqlite_gives(database, wanted):
    rows = [row for row in database.execute("SELECT frame, name, value, half FROM t") if row[0] in wanted]
    numbers = [[cell if isinstance(cell, int | float) else np.nan for cell in row[2:]] for row in rows]
    return [as_keys([row[column] for row in rows]) for column in (0, 1)], np.reshape(numbers, (-1, 2))


@pytest.mark.parametrize("pragma", ["page_size = 512", "page_size = 65536", "auto_vacuum = FULL"])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("index", ["", "CREATE INDEX i ON t (frame)"])
def test_pages_decode_to_what_sqlite_gives(tmp_path, pragma, shuffled, index):
    rng, order = np.random.default_rng(0), np.repeat(np.arange(100), 40)
    order = rng.permutation(order) if shuffled else order
    path = write(tmp_path / "t.db", order, index, "DELETE FROM t WHERE rowid % 7 = 0", pragma=pragma)
    with open_database(path, "table") as database:
        for wanted in (None, [FRAMES[n] for n in (99, 0, 41, 40, 40, 70)], [b"no frame"]):
            listed = wanted and as_keys(wanted)
            read = Tables(path, database)._from_pages("t", ["frame", "name"], ["value", "half"], listed)
            np.testing.assert_equal(read, as_sqlite_gives(database, wanted or FRAMES))


@pytest.mark.parametrize(
    ("statements", "options"),
    [
        ([], {"note": "spills onto other pages " * 100}),
        ([], {"pragma": "encoding = 'UTF-16le'"}),
        (["UPDATE t SET rowid = -rowid"], {}),
        (["ALTER TABLE t DROP COLUMN half", "ALTER TABLE t ADD COLUMN half DEFAULT 2.5"], {}),
        (["ALTER TABLE t DROP COLUMN half", "ALTER TABLE t ADD COLUMN half AS (length(note))"], {}),
        (["ALTER TABLE t RENAME TO u", "CREATE VIEW t AS SELECT * FROM u"], {}),
    ],
)
def test_a_table_that_is_not_plain_is_left_to_sqlite(tmp_path, statements, options):
    path = write(tmp_path / "t.db", np.arange(100), *statements, **options)
    with open_database(path, "table") as database:
        tables = Tables(path, database)
        with pytest.raises(Declined):
            tables._from_pages("t", ["frame", "name"], ["value", "half"], None)
        read = tables.read("t", "frame name", "value half", as_keys(FRAMES[:30]))
        np.testing.assert_equal(read, as_sqlite_gives(database, FRAMES[:30]))
