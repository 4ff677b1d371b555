"""Datasets with a map for each log."""

import numpy as np
import pytest

import planner
from planner import Cache, InputError, ScenarioFilter, Waymo, Workers, build_cache
from planner.scene.map_builder import build_map
from planner.scene.map_pack import pack_maps, unpack_map
from tests.datasets.made_up_waymo import drive, lane, write_drives, write_shard


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_packed_maps_come_back_whole(town):
    maps = [town.lane_map(log := town.logs[0], town.read(log).map_name), build_map("é", repairs=["a note"])]
    maps.append(maps[0].mirrored)
    arrays, layout = pack_maps(maps)
    for index, lane_map in enumerate(maps):
        copy = unpack_map(arrays, layout, index)
        assert (copy.name, copy.repairs) == (lane_map.name, lane_map.repairs)
        np.testing.assert_equal(copy.arrays(), lane_map.arrays())
        assert all(array.flags.aligned and not array.flags.writeable for array in copy.arrays().values())


@pytest.mark.slow
@pytest.mark.parametrize("maps", [None, "none"])
def test_there_is_no_file_for_each_map(tmp_path, maps):
    dataset = Waymo(write_drives(tmp_path / "data", 200, steps=22), maps)
    assert build_cache(dataset, tmp_path / "cache", workers=Workers(2)).cached == 400
    assert len(files_in(tmp_path / "cache")) <= 6


def test_each_sample_has_the_map_of_its_log(tmp_path):
    records = [
        drive(f"{n}", 20.0 * n, 22, features=[lane(5, (0, 20 * n + 3 + n, 0), (40, 20 * n + 3, 0))])
        for n in range(5)
    ]
    dataset = Waymo(write_shard(tmp_path / "a.tfrecord", records))
    for some in (("1", "3"), None):
        build_cache(dataset, tmp_path / "cache", scenario_filter=ScenarioFilter(log_names=some))
    cache = Cache(tmp_path / "cache")
    for log in dataset.logs:
        expected = cache.features.build(dataset.read(log), dataset.lane_map(log, log.name), 21)
        (row,) = cache.contents.find(log.name, 0, np.array([21]))
        np.testing.assert_equal(cache[row], expected)


def test_a_changed_record_is_cached_again_and_its_neighbours_are_not(tmp_path):
    path = write_shard(tmp_path / "a.tfrecord", [drive("a", 0.0, 22), drive("b", 20.0, 22)])
    build_cache(Waymo(path), tmp_path / "cache")
    write_shard(path, [drive("a", 0.0, 23), drive("b", 20.0, 22)])
    result = build_cache(Waymo(path), tmp_path / "cache")
    assert (result.built, result.cached) == (3, 5)


@pytest.mark.parametrize("maps", [(None, "none"), ("none", None)])
def test_samples_with_and_without_maps_are_not_mixed(tmp_path, maps):
    path = write_drives(tmp_path / "data", 2, steps=22)
    build_cache(Waymo(path, maps[0]), tmp_path / "cache")
    with pytest.raises(InputError, match=r"data\.maps=none"):
        build_cache(Waymo(path, maps[1]), tmp_path / "cache")


def test_a_run_keeps_such_maps_with_its_rollouts(tmp_path):
    (run,) = planner.simulate(Waymo(path := write_drives(tmp_path / "data", 3)), "idm", tmp_path / "run")
    path.unlink()
    assert not (tmp_path / "run/maps").exists() and 0 < run.score == planner.rescore(run).score
    for rollout, _ in planner.Run.open(tmp_path / "run"):
        assert rollout.lane_map.name == rollout.log_name and rollout.lane_map.lanes_at(*rollout.ego[0, :2])
