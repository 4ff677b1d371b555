import json
import os
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from planner.datasets.dataset import Window
from planner.datasets.nuplan import NuPlan
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, select
from planner.datasets.selection.tokens import token_text
from planner.scene.scene import LightStatus, ObjectKind, Vehicle
from planner.support.errors import InputError
from tests.datasets.recordings import copy_log

pytestmark = pytest.mark.usefixtures("home")


def read(path, frames=None):
    dataset = NuPlan(path, "none")
    return dataset.read(dataset.logs[0], frames=frames)


def frame(number, column="token"):
    return f"(SELECT {column} FROM lidar_pc ORDER BY timestamp LIMIT 1 OFFSET {number})"


@pytest.fixture
def edited(real_logs, tmp_path):
    return lambda *statements: copy_log(real_logs[2], tmp_path / "edited.db", *statements)


@pytest.mark.parametrize("whole", [True, False])
def test_real_logs_read_as_the_devkit_reads_them(shared, real_logs, whole):
    dataset = NuPlan(real_logs, "none")
    assert len(dataset.logs) == 3
    for log in dataset.logs:
        golden = json.loads((shared / f"golden/real-logs/{log.name}.json").read_text())
        listed = np.array([expected["frame_index"] for expected in golden["frames"]])
        scene, tokens = dataset.read(log, frames=None if whole else listed), dataset.frames(log).token
        assert (scene.map_name, len(scene), scene.repairs) == (golden["map_name"], golden["frame_count"], {})
        for at, expected in zip(listed, golden["frames"], strict=True):
            assert (token_text(tokens[at]), scene.time_us[at]) == (
                expected["token"],
                expected["timestamp_us"],
            )
            np.testing.assert_allclose(scene.ego[at], expected["ego_state"], rtol=0, atol=1e-9)
            now = scene.take(np.array([at]))
            boxes = zip(scene.track_ids[now.objects.track], now.objects.kind, strict=True)
            assert [(track, ObjectKind(kind).name) for track, kind in boxes] == [
                (box["track_token"], box["type"]) for box in expected["objects"]
            ]
            states = np.reshape([box["state"][:7] for box in expected["objects"]], (-1, 7))
            np.testing.assert_array_equal(np.column_stack(now.objects[3:7]), states)
            lights = zip(now.lights.lane_id, now.lights.status, strict=True)
            assert [[lane, LightStatus(status).name] for lane, status in lights] == expected["traffic_lights"]
            assert scene.route(at).tolist() == [int(id) for id in expected["route_roadblock_ids"] if id]
            np.testing.assert_allclose(scene.goal(at), expected["mission_goal"] or np.nan, rtol=0, atol=1e-9)


def test_boxes_keep_their_height_unless_it_is_impossible(edited):
    path = edited(
        f"UPDATE lidar_box SET height = NULL WHERE lidar_pc_token = {frame(1)}",
        f"UPDATE lidar_box SET height = iif(rowid % 2, -1, 9e999) WHERE lidar_pc_token = {frame(2)}",
    )
    with closing(sqlite3.connect(path)) as database:
        query = f"SELECT lower(hex(track_token)), height FROM lidar_box WHERE lidar_pc_token = {frame(0)}"
        logged = dict(database.execute(query))
    scene = read(path, np.arange(3))
    first, lacking, impossible = (scene.objects.take(np.array([at])) for at in range(3))
    assert dict(zip(scene.track_ids[first.track], first.height, strict=True)) == logged != {}
    assert np.isnan([*lacking.height, *impossible.height]).all()
    assert scene.repairs == {"impossible box heights set to unknown": len(impossible.track)}


@pytest.mark.parametrize(
    "change", ["x = NULL", "y = 9e999", "x = 1e300", "x = 'n/a'", "qw = 0, qx = 0, qy = 0, qz = 0"]
)
def test_a_frame_without_a_pose_is_dropped_and_counted(real_logs, edited, change):
    scene = read(edited(f"UPDATE ego_pose SET {change} WHERE token = {frame(7, 'ego_pose_token')}"))
    assert scene.repairs == {"frames without a finite ego pose dropped": 1}
    np.testing.assert_array_equal(scene.ego, np.delete(read(real_logs[2]).ego, 7, axis=0))


@pytest.mark.parametrize(
    ("statement", "repair"),
    [
        (
            f"UPDATE lidar_pc SET timestamp = {frame(8, 'timestamp')} WHERE token = {frame(9)}",
            "repeated timestamp",
        ),
        (
            f"UPDATE lidar_pc SET timestamp = timestamp - 70000 WHERE token = {frame(9)}",
            "order of their timestamps",
        ),
        (f"UPDATE lidar_pc SET timestamp = NULL WHERE token = {frame(9)}", "frames without"),
        (f"UPDATE lidar_pc SET scene_token = NULL WHERE token = {frame(9)}", "unknown scene"),
        (f"DELETE FROM ego_pose WHERE token = {frame(9, 'ego_pose_token')}", "frames without"),
        (f"UPDATE ego_pose SET vx = NULL WHERE token = {frame(9, 'ego_pose_token')}", "velocities"),
        ("UPDATE lidar_box SET yaw = NULL WHERE rowid = 5", "finite pose or size"),
        ("UPDATE lidar_box SET width = -1 WHERE rowid = 5", "finite pose or size"),
        ("UPDATE lidar_box SET track_token = x'0102030405060708' WHERE rowid = 5", "unknown track"),
        (
            "CREATE TEMP TABLE t AS SELECT * FROM lidar_box LIMIT 1; UPDATE t SET token = x'0102030405060708';"
            "INSERT INTO lidar_box SELECT * FROM t",
            "repeated boxes",
        ),
    ],
)
def test_a_bad_row_is_repaired_and_counted(edited, statement, repair):
    scene = read(edited(statement))
    ((name, count),) = scene.repairs.items()
    assert repair in name
    assert count == 1
    assert np.isfinite(scene.ego).all()
    assert np.isfinite(scene.objects.heading).all()
    assert (np.diff(scene.time_us) > 0).all()


def test_lights_of_any_status_and_goals_of_any_type_are_read(edited):
    scene = read(
        edited(
            "UPDATE traffic_light_status SET status = "
            "CASE rowid % 4 WHEN 0 THEN 'green' WHEN 1 THEN 'yellow' WHEN 2 THEN 'green arrow' END",
            "UPDATE scene SET goal_ego_pose_token = 'text', roadblock_ids = '7,8, 9'",
        )
    )
    assert np.bincount(scene.lights.status).tolist() == [16, 17, 0, 33]
    assert scene.route(0).tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("DROP TABLE lidar_box", "no such table: lidar_box"),
        ("ALTER TABLE ego_pose DROP COLUMN qx", "no such column: qx"),
        ("DELETE FROM log", "names no map"),
        ("DELETE FROM ego_pose", "no frame with an ego pose"),
        ("UPDATE lidar_pc SET token = hex(token)", "8-byte blobs"),
        ("UPDATE category SET name = 'tram' WHERE name = 'vehicle'", "'tram'"),
    ],
)
def test_a_foreign_database_is_refused_by_name(edited, statement, cause):
    with pytest.raises(InputError, match=f"edited.db: .*{cause}"):
        read(edited(statement))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: os.truncate(path, path.stat().st_size // 2), "truncated"),
        (lambda path: os.truncate(path, 0), "empty"),
        (lambda path: os.truncate(path, 17 << 30), "limit of 16 GB"),
        (lambda path: path.write_text("<html>" * 100), "no SQLite database"),
        (lambda path: path.with_name(path.name + "-wal").write_text("x"), "unsaved changes"),
        (lambda path: (path.unlink(), path.symlink_to("gone")), "cannot be read"),
    ],
)
def test_one_bad_log_of_three_is_named_and_the_rest_are_selected(real_logs, tmp_path, spoil, cause):
    for source in real_logs[:2]:
        (tmp_path / source.name).symlink_to(source)
    spoil(copy_log(real_logs[2], tmp_path / "bad.db"))
    selection = select(NuPlan(tmp_path, "none", trim_scenes=0))
    assert len(selection) == 1380 + 1220
    assert list(selection.failures) == ["bad"]
    assert cause in selection.failures["bad"]
    assert str(tmp_path / "bad.db") in selection.failures["bad"]


def test_damaged_bytes_give_a_scene_or_an_input_error(real_logs, tmp_path):
    rng, content, refused = np.random.default_rng(0), np.fromfile(real_logs[2], np.uint8), 0
    for _ in range(25):
        damaged = content.copy()
        page_heads = rng.integers(1, len(content) // 4096, 3) * 4096 + rng.integers(0, 16, 3)
        damaged[np.append(page_heads, rng.integers(4096, len(content), 30))] = rng.integers(0, 256, 33)
        damaged.tofile(tmp_path / "damaged.db")
        try:
            assert np.isfinite(read(tmp_path / "damaged.db").ego).all()
        except InputError:
            refused += 1
    assert 0 < refused < 25


def test_a_log_that_changes_is_read_again(real_logs, edited):
    dataset = NuPlan(edited(), "none")
    assert len(dataset.read(dataset.logs[0])) == 1280
    edited(f"DELETE FROM lidar_pc WHERE token = {frame(0)}")
    assert len(dataset.read(dataset.logs[0])) == 1279


def test_the_vehicle_and_the_windows_can_be_replaced(shared):
    dataset = NuPlan(shared / "standin")
    dataset.vehicle, dataset.windows = Vehicle(length_m=4.0), {"stationary": Window(5.0, 1.0)}
    scenario = select(dataset, ScenarioFilter(scenario_types="stationary"), Needs.simulation())[0]
    assert scenario.frames[0] - scenario.anchor in (20, 21)
    assert len(scenario.frames) in (50, 51)
    assert dataset.read(scenario.log).vehicle.length_m == 4.0
