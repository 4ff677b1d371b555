"""Changes that SQLite makes without a trace in a file's size or header."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from planner.datasets.nuplan import NuPlan
from planner.datasets.selection.select import select
from planner.support.errors import InputError
from tests.datasets.recordings import copy_log

PADDING = "CREATE TABLE padding AS SELECT zeroblob(40000000)"


@pytest.fixture
def root(town_root, tmp_path, home):
    return shutil.copytree(town_root, tmp_path / "town")


def test_every_update_of_a_large_log_in_wal_mode_is_noticed(town, tmp_path, home):
    path = copy_log(town.logs[0].path, tmp_path / "a.db", PADDING, "PRAGMA journal_mode = WAL")
    digests, size = set(), path.stat().st_size
    for row in range(1, 500, 100):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE ego_pose SET x = x + 0.01 WHERE rowid = ?", (row,))
        digests.add(select(NuPlan(path, "none")).drives[0].entry.digest)
    assert (len(digests), path.stat().st_size) == (5, size)


def test_a_log_with_a_hot_journal_is_refused_until_it_is_rolled_back(root):
    dataset = NuPlan(root)
    log, clean = dataset.logs[0], dataset.read(dataset.logs[0])
    with closing(sqlite3.connect(log.path)) as database:
        database.execute("PRAGMA cache_size = 1")  # so that the uncommitted rows reach the file
        database.execute("UPDATE lidar_box SET x = x + 50")
        crashed = shutil.copytree(log.path.parent, root / "crashed")
    before = {path: path.read_bytes() for path in crashed.iterdir()}
    dataset = NuPlan(crashed)
    assert "unsaved changes" in select(dataset).failures[log.name]
    with pytest.raises(InputError, match="db-journal"):
        dataset.read(dataset.logs[0])
    assert {path: path.read_bytes() for path in crashed.iterdir()} == before
    with closing(sqlite3.connect(dataset.logs[0].path)) as database:
        database.execute("SELECT * FROM log")
    np.testing.assert_array_equal(dataset.read(dataset.logs[0]).objects.position, clean.objects.position)


def test_a_journal_that_is_done_with_is_no_obstacle(town, tmp_path, home):
    path = copy_log(
        town.logs[0].path, tmp_path / "a.db", "PRAGMA journal_mode = PERSIST", "DELETE FROM scenario_tag"
    )
    assert path.with_name("a.db-journal").stat().st_size > 0
    assert not select(NuPlan(path, "none")).failures


def test_a_stored_index_or_map_does_not_hide_changes_that_wait_in_the_wal(root):
    log_path, map_path = min(root.glob("logs/*.db")), next(root.rglob("map.gpkg"))
    with closing(sqlite3.connect(log_path)) as of_log, closing(sqlite3.connect(map_path)) as of_map:
        for database in (of_log, of_map):
            database.execute("PRAGMA journal_mode = WAL")
        found, name, _ = select(NuPlan(root)).drives[0].entry
        NuPlan(root).lane_map(found, name)
        of_log.executescript("UPDATE ego_pose SET x = x + 1")
        of_map.executescript("UPDATE lanes_polygons SET speed_limit_mps = 1")
        assert "unsaved changes" in select(NuPlan(root)).failures[found.name]
        with pytest.raises(InputError, match=r"map\.gpkg: has unsaved changes"):
            NuPlan(root).lane_map(found, name)


def test_rows_that_a_log_loses_are_counted(town, tmp_path):
    changes = (
        "UPDATE lidar_box SET lidar_pc_token = x'0102030405060708' WHERE rowid = 1",
        "UPDATE lidar_box SET vx = 1e300 WHERE rowid = 2",
        "UPDATE traffic_light_status SET lidar_pc_token = NULL WHERE rowid = 1",
        "UPDATE traffic_light_status SET lane_connector_id = NULL WHERE rowid = 2",
        "UPDATE traffic_light_status SET status = 'blue' WHERE rowid = 3",
    )
    dataset = NuPlan(copy_log(town.logs[0].path, tmp_path / "a.db", *changes), "none")
    assert list(dataset.read(dataset.logs[0]).repairs.values()) == [1] * len(changes)
