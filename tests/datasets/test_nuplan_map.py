import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import shapely

from planner.datasets.nuplan import NuPlan
from planner.datasets.nuplan.geopackage import GeoPackage, well_known_binary
from planner.datasets.selection.select import select
from planner.scene.lane_map import AreaKind
from planner.support.errors import InputError
from tests.datasets.recordings import copy_log
from tests.scene.sides import assert_left_is_left

pytestmark = pytest.mark.usefixtures("home")

NAME, FILE = "sg-one-north", "maps/sg-one-north/9.17.1964/map.gpkg"


@pytest.fixture
def copy(shared, tmp_path):
    """Makes a dataset of one log and one map, after some statements on the map."""

    def make(*statements):
        root = tmp_path / "a b?c#d%20e=é,"
        copy_log(shared / "standin" / FILE, root / FILE, *statements)
        shutil.copyfile(shared / "standin/maps/nuplan-maps-v1.0.json", root / "maps/nuplan-maps-v1.0.json")
        copy_log(min((shared / "standin/logs").iterdir()), root / "logs/one.db", "PRAGMA journal_mode = WAL")
        return root

    return make


def map_of(root, maps=None):
    dataset = NuPlan(root, maps)
    return dataset.lane_map(dataset.logs[0], NAME)


def test_boundaries_ids_and_types_are_the_files_own(copy):
    root = copy()
    lane_map = map_of(root)
    with closing(sqlite3.connect(root / FILE)) as database:
        rows = GeoPackage(root / FILE, database).rows
        lines = {fid: shapely.get_coordinates(line) for fid, line in rows("boundaries")}
        sides = ("left_boundary_fid", "right_boundary_fid")
        named = rows("lanes_polygons", "fid", *sides)
        named += rows("gen_lane_connectors_scaled_width_polygons", "lane_connector_fid", *sides)
        types = {fid: number for fid, _, number in rows("stop_polygons", "stop_polygon_type_fid")}
        walkways = [fid for fid, _ in rows("walkways")]
        crossed = {fid: junction for fid, _, junction in rows("lane_group_connectors", "intersection_fid")}
    lanes, areas = lane_map.lanes, lane_map.areas
    assert len(named) == len(lanes.id)
    for *_, fid, left, right in named:
        lane = lanes.id.tolist().index(int(fid))
        np.testing.assert_equal(lane_map.left_boundary(lane), lines[int(left)])
        np.testing.assert_equal(lane_map.right_boundary(lane), lines[int(right)])
        if lanes.is_connector[lane]:
            assert areas.id[lane_map.intersection(lane)] == crossed[lane_map.blocks.id[lanes.block[lane]]]
    stops = areas.kind == AreaKind.STOP_LINE
    assert dict(zip(areas.id[stops], areas.stop_line_type[stops], strict=True)) == types
    assert areas.id[areas.kind == AreaKind.WALKWAY].tolist() == walkways != []
    assert_left_is_left(lane_map)


def test_a_boundary_that_is_stored_backwards_is_turned(copy):
    root = copy()
    forwards = map_of(root)
    with closing(sqlite3.connect(root / FILE)) as database, database:
        for fid, blob in database.execute("SELECT fid, geom FROM boundaries").fetchall():
            line = well_known_binary(blob)
            turned = blob.removesuffix(line) + shapely.from_wkb(line).reverse().wkb
            database.execute("UPDATE boundaries SET geom = ? WHERE fid = ?", (turned, fid))
    dataset = NuPlan(root)
    np.testing.assert_equal(dataset.parse_map(dataset.logs[0], NAME).boundaries, forwards.boundaries)


def test_wal_files_in_a_read_only_folder_are_read_and_nothing_is_created(copy):
    root = copy("PRAGMA journal_mode = WAL")
    paths = [root, *root.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    # Permissions do not stop root, but even a short-lived file changes its folder's time.
    before = [path.stat().st_mtime_ns for path in paths]
    dataset = NuPlan(root)
    assert len(dataset.read(select(dataset)[0].log).objects.track) > 0
    assert len(map_of(root).lanes.id) > 0
    assert [path.stat().st_mtime_ns for path in paths] == before
    for path in paths:
        path.chmod(0o755)


def test_a_stored_map_equals_the_parsed_one_and_is_rebuilt_when_damaged(copy, home):
    root = copy()
    dataset = NuPlan(root)
    parsed = dataset.parse_map(dataset.logs[0], NAME)
    assert parsed.repairs == ()
    np.testing.assert_equal(map_of(root).arrays(), parsed.arrays())
    (stored,) = (home / "maps").iterdir()
    stored.write_bytes(stored.read_bytes().replace(parsed.lanes.arc_m[:9].tobytes(), bytes(72)))
    np.testing.assert_equal(map_of(root).arrays(), parsed.arrays())


@pytest.mark.parametrize("given", ["", "maps", "maps/nuplan-maps-v1.0.json", "maps/sg-one-north", FILE])
def test_maps_may_be_given_a_level_too_high_or_low(copy, given):
    root = copy()
    assert NuPlan(root, root / given).map_index == root / "maps/nuplan-maps-v1.0.json"


def test_missing_maps_say_what_to_type(copy, monkeypatch):
    root = copy()
    (root / FILE).unlink()
    with pytest.raises(InputError, match=r"map\.gpkg: cannot be read"):
        map_of(root)
    (root / "maps").rename(root / "elsewhere")
    monkeypatch.delenv("NUPLAN_MAPS_ROOT", raising=False)
    with pytest.raises(InputError, match=r"data\.maps=none"):
        map_of(root)
    assert len(map_of(root, "none").lanes.id) == 0
    monkeypatch.setenv("NUPLAN_MAPS_ROOT", str(root / "elsewhere"))
    assert NuPlan(root).map_index.parent.name == "elsewhere"


@pytest.mark.parametrize(
    ("statement", "repair"),
    [
        ("UPDATE lane_connectors SET entry_lane_fid = 987654", "links to lane 987654"),
        ("UPDATE lane_connectors SET exit_lane_fid = 987654", "starts at lane 987654"),
        ("UPDATE lanes_polygons SET lane_group_fid = 987654", "links to block 987654"),
        ("DELETE FROM baseline_paths WHERE lane_fid % 2 = 0", "has no baseline"),
        ("UPDATE lanes_polygons SET geom = substr(geom, 1, 60) WHERE fid % 2 = 0", "no readable geometry"),
        ("UPDATE lanes_polygons SET geom = NULL WHERE fid % 2 = 0", "no readable geometry"),
        ("DELETE FROM gpkg_geometry_columns WHERE table_name = 'crosswalks'", "crosswalks is missing"),
        ("DELETE FROM gpkg_geometry_columns WHERE table_name = 'boundaries'", "boundaries is missing"),
        ("DELETE FROM boundaries WHERE fid % 2 = 0", "lacks a boundary"),
        ("ALTER TABLE lanes_polygons DROP COLUMN left_boundary_fid", "no column left_boundary_fid"),
        ("UPDATE stop_polygons SET stop_polygon_type_fid = 9", "unknown type 9"),
    ],
)
def test_dangling_links_and_lost_shapes_are_named_and_the_rest_loads(copy, statement, repair):
    lane_map = map_of(copy(statement))
    assert any(repair in note for note in lane_map.repairs)
    assert lane_map.lanes.successors.values.max(initial=0) < len(lane_map.lanes.id) > 0
    assert np.diff(lane_map.boundaries.offsets).min() >= 2


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("DELETE FROM meta", "projectedCoordSystem"),
        ("UPDATE meta SET value = 'flat earth'", "coordinate system"),
        ("UPDATE meta SET value = NULL", "coordinate system"),
        (
            "DELETE FROM gpkg_geometry_columns WHERE table_name = 'lanes_polygons'",
            "no layer `lanes_polygons`",
        ),
    ],
)
def test_a_foreign_geopackage_is_refused_by_name(copy, statement, cause):
    with pytest.raises(InputError, match=f"map.gpkg: .*{cause}"):
        map_of(copy(statement))


@pytest.mark.slow
def test_damaged_geometries_cost_only_themselves(copy):
    root, rng = copy(), np.random.default_rng(0)
    with closing(sqlite3.connect(root / FILE)) as database, database:
        for (layer,) in database.execute("SELECT table_name FROM gpkg_geometry_columns").fetchall():
            for fid, blob in database.execute(f"SELECT fid, geom FROM {layer} WHERE fid % 2 = 0").fetchall():
                damaged = bytearray(blob)
                damaged[rng.integers(min(len(blob), 64))] = rng.integers(rng.choice([20, 256]))
                database.execute(f"UPDATE {layer} SET geom = ? WHERE fid = ?", (damaged, fid))
    lane_map = map_of(root)
    assert any("no readable geometry" in note for note in lane_map.repairs)
    assert np.isfinite(lane_map.lanes.polygons.bounds).all()
    assert len(lane_map.lanes.id) > 0
