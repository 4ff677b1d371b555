import io
import sys
import threading
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq

from planner.support.tables import arrow_copy, open_parquet


def test_a_parquet_file_is_read_on_the_callers_thread_alone(tmp_path):
    table, readers = pa.table({"a": [1, 2], "b": ["x", "y"]}), set()
    pq.write_table(table, tmp_path / "table.parquet")

    class Watched(io.FileIO):
        def read(self, size=-1):
            readers.add(threading.get_ident())
            return super().read(size)

    with open_parquet(SimpleNamespace(open=lambda _: Watched(tmp_path / "table.parquet"))) as parquet:
        assert parquet.read(use_threads=False) == table
    assert readers == {threading.get_ident()}


def test_arrows_copy_does_not_hold_the_original():
    data = bytes(range(9))
    holders = sys.getrefcount(data)
    copy = arrow_copy(data)
    assert (sys.getrefcount(data), copy.read()) == (holders, data)
