import json

import numpy as np
import pytest

from planner import Cache, DevkitFeatures, InputError, NuPlan, ScenarioFilter, Workers, build_cache
from tests.devkit.samples import vectors_of

FEATURES = DevkitFeatures()


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


def pairs(edges):
    return sorted(map(tuple, edges.tolist()))


@pytest.fixture(scope="module")
def cached(shared, tmp_path_factory):
    """The listed stand-in scenarios, as training reads them."""
    tokens = [entry["token"] for entry in json.loads((shared / "standin/scenarios.json").read_text())]
    path = tmp_path_factory.mktemp("devkit")
    result = build_cache(
        NuPlan(shared / "standin/logs", shared / "standin/maps"),
        path,
        features=FEATURES,
        scenario_filter=ScenarioFilter(scenario_tokens=tokens),
        workers=Workers(1),
    )
    cache = Cache(path)
    return result, {cache.name(row).partition("/")[2]: cache[row] for row in range(len(cache))}


@pytest.mark.slow
@pytest.mark.xdist_group("devkit_cache")
def test_cached_samples_equal_the_devkits(shared, cached):
    assert len(cached[1]) == 16
    for token, sample in cached[1].items():
        arrays = np.load(shared / f"golden/features/{token}.npz")
        golden = vectors_of(arrays)
        assert tuple(sample["counts"][0]) == (len(golden.agents), len(golden.segments))
        assert_close(sample["ego_history"][0], golden.ego)
        assert_close(sample["agent_history"][1 : 1 + len(golden.agents)], golden.agents)
        assert_close(sample["target"][0], golden.target)
        if len(golden.segments):
            middle, half = sample["lane_position"], sample["lane_direction"] / 2
            assert_close(np.stack([middle - half, middle + half], axis=1), golden.segments)
            np.testing.assert_array_equal(sample["lane_status"], golden.status)
            for hops in range(1, 5):
                onward = sample["lane_to_lane"].T[sample["lane_relation"] == 2 * hops - 1]
                assert pairs(onward) == pairs(arrays[f"connections_scale{hops}"])


@pytest.mark.xdist_group("devkit_cache")
def test_stand_ins_are_not_counted(cached):
    result, samples = cached
    assert (result.empty_agents, result.empty_lanes) == (6, 1)
    off_map = samples["f52ba493c2e47c28"]
    assert off_map["lane_status"].tolist() == [[0] * 6]
    assert sorted(off_map["lane_relation"]) == list(range(8))


def test_real_logs_equal_the_devkits(shared):
    dataset, compared = NuPlan(shared / "nuplan-real/logs", "none"), 0
    for log in dataset.logs:
        scene = dataset.read(log)
        lane_map = dataset.lane_map(log, scene.map_name)
        for frame in json.loads((shared / f"golden/real-logs/{log.name}.json").read_text())["frames"]:
            moment = FEATURES.moment(scene, lane_map, frame["frame_index"])
            vectors = FEATURES.vectors(moment)
            assert all(np.isfinite(array).all() for array in vectors)
            if frame["target_trajectory"] is not None:
                assert_close(vectors.target, frame["target_trajectory"])
            if frame["ego_history"] is not None and len(frame["ego_history"]) == 5:
                assert_close(vectors.ego, frame["ego_history"])
                assert_close(vectors.agents.swapaxes(0, 1), np.reshape(frame["agents_history"], (5, -1, 8)))
                compared += len(vectors.agents)
    assert compared > 50


def test_history_is_spaced_by_frames_not_time():
    assert FEATURES.offsets(0.05)[0].tolist() == [-28, -21, -14, -7, 0]
    assert FEATURES.offsets(0.1)[0].tolist() == [-16, -12, -8, -4, 0]


@pytest.mark.parametrize("setting", [{"lane_radius_m": 0}, {"history_poses": 40}, {"future_s": float("nan")}])
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=f"features.{next(iter(setting))}"):
        DevkitFeatures(**setting)
