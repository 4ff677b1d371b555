import json
import os
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest

from planner.datasets.argoverse import Argoverse
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, select
from planner.evaluation.simulate import simulate
from planner.scene.frames import moved_ahead
from planner.scene.scene import AX, VX
from planner.support.errors import InputError
from tests.datasets.recordings import copy_scenario
from tests.scene.sides import assert_left_is_left

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture(scope="module")
def dataset(shared):
    return Argoverse(shared / "argoverse")


def read(folder):
    dataset = Argoverse(folder)
    scene = dataset.read(dataset.logs[0])
    return scene, dataset.lane_map(dataset.logs[0], scene.map_name)


def test_every_step_with_history_is_a_sample_and_every_file_one_simulation(dataset):
    assert len(select(dataset, needs=Needs(2.0, 8.0))) == 4 * 90 + 2 * 30
    frames = [scenario.frames for scenario in select(dataset, needs=Needs.simulation(future_s=8.0))]
    assert frames == [range(22, 110)] * 4 + [range(22, 50)] * 2
    assert len(select(dataset, ScenarioFilter(map_names="dearborn"))) == 100


def test_boundaries_and_area_ids_are_the_files_own(dataset):
    for log in dataset.logs:
        scene = dataset.read(log)
        lane_map = dataset.lane_map(log, scene.map_name)
        archive = json.loads(log.path.with_name(f"log_map_archive_{log.name}.json").read_text())
        for lane, lane_id in enumerate(lane_map.lanes.id):
            for side, line in (
                ("left", lane_map.left_boundary(lane)),
                ("right", lane_map.right_boundary(lane)),
            ):
                points = archive["lane_segments"][str(lane_id)][f"{side}_lane_boundary"]
                assert line.tolist() == [[point["x"], point["y"]] for point in points]
        listed = [*archive["drivable_areas"], *archive["pedestrian_crossings"]]
        assert [str(area) for area in lane_map.areas.id if area != -1] == listed
        assert np.isnan(scene.objects.height).all()
        assert_left_is_left(lane_map)


def test_the_ego_is_the_recording_car_with_its_ends_mended(dataset):
    for log in dataset.logs:
        scene = dataset.read(log)
        rows = pq.read_table(log.path, filters=[("track_id", "=", "AV")])
        logged = np.column_stack([rows["position_x"], rows["position_y"]])
        np.testing.assert_array_equal(scene.ego[10:-10, :2], logged[10:-10])
        assert "AV" not in scene.track_ids[scene.objects.track]
        assert set(np.diff(scene.time_us)) == {100_000}
        assert scene.repairs["ego positions that bunch up at an end spread out"] == (
            20 if len(scene) == 110 else 10
        )
        stepped_mps = np.hypot(*np.diff(scene.ego[:, :2], axis=0).T) * 10
        assert np.abs(stepped_mps - scene.ego[1:, VX]).max() < 0.6
        assert np.abs(scene.ego[:, AX]).max() < 5


def test_routes_are_whole_and_hold_the_drive(dataset):
    for log in dataset.logs:
        scene = dataset.read(log)
        lane_map = dataset.lane_map(log, scene.map_name)
        blocks = lane_map.route_blocks(scene.route(0))
        assert all(after in lane_map.blocks.successors.row(before) for before, after in pairwise(blocks))
        on_route = set(lane_map.route_lanes(scene.route(0)).tolist())
        centers = moved_ahead(scene.ego, scene.vehicle.rear_axle_to_center_m)
        assert all(on_route & set(lane_map.lanes_near(x, y, 3.0)) for x, y, _ in centers)


def test_cropped_links_are_named_and_neighbours_run_the_same_way(dataset):
    for log in dataset.logs:
        lane_map = dataset.parse_map(log, "any")
        assert lane_map.repairs
        segments = json.loads(dataset.map_file(log, "any").read_text())["lane_segments"]
        assert {note for note in lane_map.repairs if "not in the map" not in note} == {
            f"lane {key} is for bicycles and was left out"
            for key in segments
            if segments[key]["lane_type"] == "BIKE"
        }
        chords = np.array(
            [np.subtract(*lane_map.centerline(n)[[-1, 0]]) for n in range(len(lane_map.lanes.id))]
        )
        left = lane_map.lanes.left
        assert ((chords * chords[left]).sum(axis=1)[left >= 0] > 0).all()


def test_every_file_is_simulated(dataset, tmp_path):
    (run,) = simulate(dataset, "log_future", tmp_path / "run")
    assert run.summary["scored"] == 6
    assert run.summary["metrics"]["drivable_area_compliance"] == 1


def test_the_missing_steps_of_a_focal_track_are_absent(dataset, tmp_path):
    log = dataset.logs[2]
    focal = pq.read_table(log.path)["focal_track_id"][0].as_py()

    def without_six(rows):
        return [row for row in rows if not (row["track_id"] == focal and 60 <= row["timestep"] < 66)]

    scene, _ = read(copy_scenario(log, tmp_path, without_six))
    seen = np.diff(scene.objects.where(scene.track_ids[scene.objects.track] == focal).offsets)
    assert np.flatnonzero(seen == 0).tolist() == list(range(60, 66))


def test_shuffled_repeated_and_bad_rows_are_repaired(dataset, tmp_path):
    def spoiled(rows):
        ego = [row for row in rows if row["track_id"] == "AV"]
        ego[100]["heading"], rows[0]["timestep"], rows[1]["object_type"] = float("nan"), None, None
        return [*rows, ego[5]][::-1]

    scene, _ = read(copy_scenario(dataset.logs[1], tmp_path, spoiled))
    np.testing.assert_array_equal(scene.ego, dataset.read(dataset.logs[1]).ego[:100])
    assert scene.repairs["frames cut off by a gap in the ego's track"] == 9
    assert (
        scene.repairs["repeated boxes dropped"]
        == scene.repairs["rows without a track or a frame dropped"]
        == 1
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (lambda rows: [row for row in rows if row["track_id"] != "AV"], "no pose of the recording car"),
        (lambda rows: [row | {"heading": "north"} for row in rows], "not a readable Parquet file"),
        (lambda rows: [row | {"start_timestamp": None} for row in rows], "start_timestamp"),
        (lambda _: [{"a": 1}], "no column `track_id`"),
    ],
)
def test_a_foreign_table_is_refused_by_name(dataset, tmp_path, rows, cause):
    with pytest.raises(InputError, match=f".parquet: .*{cause}"):
        read(copy_scenario(dataset.logs[4], tmp_path, rows))


@pytest.mark.parametrize("pattern", ["*.parquet", "*.json"])
@pytest.mark.parametrize("size", [0, 9000])
def test_a_truncated_file_is_refused_by_name(dataset, tmp_path, pattern, size):
    (path,) = copy_scenario(dataset.logs[1], tmp_path).glob(pattern)
    os.truncate(path, size)
    with pytest.raises(InputError, match=path.name):
        read(tmp_path)


def test_a_missing_map_costs_only_its_scenario_and_a_link_finds_its_own(dataset, tmp_path):
    next(copy_scenario(dataset.logs[1], tmp_path / "val/one").glob("*.json")).unlink()
    (tmp_path / "train").mkdir()
    (tmp_path / "train" / dataset.logs[4].path.name).symlink_to(dataset.logs[4].path)
    assert [log.split for log in Argoverse(tmp_path).logs] == ["train", "val"]
    selection = select(Argoverse(tmp_path))
    assert len(selection) == 50
    assert "log_map_archive" in selection.failures[dataset.logs[1].name]
    assert len(select(Argoverse(tmp_path, maps="none"))) == 160


def test_a_damaged_lane_costs_only_itself(dataset, tmp_path):
    rng, oddities = np.random.default_rng(0), [None, "", [], {}, [{"x": 1}], [{"x": 1e300, "y": 0}] * 3, 1e30]

    def spoil(archive):
        for segment in list(archive["lane_segments"].values())[::2]:
            segment[rng.choice(list(segment))] = oddities[rng.integers(len(oddities))]

    for _ in range(10):
        _, lane_map = read(copy_scenario(dataset.logs[1], tmp_path, archive=spoil))
        assert 9 <= len(lane_map.lanes.id) == 18 - sum("skipped" in note for note in lane_map.repairs)


def test_the_goal_is_the_end_of_the_route_and_not_of_the_drive(dataset):
    for log in dataset.logs:
        scene = dataset.read(log)
        lane_map = dataset.lane_map(log, scene.map_name)
        ends = [lane_map.centerline(lane)[-1].tolist() for lane in lane_map.route_lanes(scene.route(0)[-1:])]
        assert scene.goal(0)[:2].tolist() in ends


def test_boxes_that_are_left_out_or_of_a_foreign_type_are_counted(dataset, tmp_path):
    def added(rows):
        box = rows[0] | {"track_id": "new", "object_type": "tram"}
        return [*rows, box | {"timestep": 3}, box | {"timestep": 500}]

    scene, _ = read(copy_scenario(dataset.logs[1], tmp_path, added))
    assert scene.repairs["boxes before or after the ego's track dropped"] == 1
    assert scene.repairs["boxes of the foreign type 'tram' taken as generic objects"] == 1
