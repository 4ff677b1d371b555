"""What holds for every feature set, a user's included."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import planner
from examples.own_features import DeepSet, Neighbours
from examples.own_model import Crowding
from examples.transformer import Transformer
from planner.devkit.network import DevkitLaneGCN
from planner.learning.dagger.stored import AtState
from planner.scene.frames import rotate
from planner.scene.map_builder import build_map
from planner.scene.shapes import Shapes
from tests.features.handmade import moved

SETS = {
    "default": (planner.DefaultFeatures(extra=(Crowding(),)), planner.LaneGCN),
    "polylines": (planner.PolylineFeatures(future_poses=16, map_radius_m=50), Transformer),
    "devkit": (planner.DevkitFeatures(history_s=2.0), DevkitLaneGCN),  # 1.5 s is other frames in simulation
    "own": (Neighbours(), DeepSet),
}
FUTURE = ("target", "target_valid", "actor_future", "actor_future_valid")
seeded = settings(max_examples=12, deadline=None, derandomize=True)


@pytest.fixture(params=SETS, scope="module")
def name(request):
    return request.param


@pytest.fixture(scope="module")
def drive(town):
    scene = town.read(town.logs[0])
    return scene, town.lane_map(town.logs[0], scene.map_name)


@pytest.fixture(scope="module")
def episodes(town):
    moving = planner.ScenarioFilter(
        limit_total_scenarios=6, scenario_types=["traversing_traffic_light_intersection"]
    )
    return planner.load_episodes(town, moving, split="all")


@pytest.fixture(scope="module")
def cache_of(town, episodes, tmp_path_factory):
    """Of the first frames of the episodes."""
    frames = {(e.scenario.log, e.scenario.frames.start): e for e in episodes}
    tokens = {f"{town.frames(log).token[frame]:016x}": episode for (log, frame), episode in frames.items()}

    @cache
    def build(name):
        path, wanted = tmp_path_factory.mktemp(name), planner.ScenarioFilter(scenario_tokens=tuple(tokens))
        planner.build_cache(town, path, features=SETS[name][0], scenario_filter=wanted)
        built = planner.Cache(path)
        return built, [tokens[built.name(row).partition("/")[2]] for row in range(len(built))]

    return build


def assert_alike(first, second, skipped=(), atol=1e-4):
    assert set(first.keys()) == set(second.keys())
    for key in set(first.keys()) - set(skipped):
        np.testing.assert_allclose(first[key], second[key], rtol=0, atol=atol, err_msg=key)
        assert first[key].dtype == second[key].dtype and (
            key != "actor_track" or (first[key] == second[key]).all()
        )


def test_simulation_builds_what_the_cache_holds(name, cache_of):
    (cached, episodes), features = cache_of(name), SETS[name][0]
    observations = planner.Simulation(episodes).reset()
    stored = planner.collate([cached[row] for row in range(len(cached))], features)
    assert len(cached) == 6
    assert_alike(planner.model_input(features, observations), stored, FUTURE)


def moved_map(lane_map, pose):
    def placed(shapes):
        return Shapes.from_flat(shapes.offsets, rotate(shapes.xy, pose[2]) + pose[:2])

    lanes = lane_map.lanes._replace(centerlines=placed(lane_map.lanes.centerlines))
    areas = lane_map.areas._replace(polygons=placed(lane_map.areas.polygons))
    boundaries = lane_map.boundaries._replace(values=rotate(lane_map.boundaries.values, pose[2]) + pose[:2])
    return replace(lane_map, lanes=lanes, areas=areas, boundaries=boundaries)


# The devkit's features copy its quirks: a square query along the world's axes, and world positions in float32.
@pytest.mark.parametrize("name", ["default", "polylines", "own"])
@seeded
@given(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6), st.floats(-np.pi, np.pi), st.integers(40, 600))
def test_moving_and_turning_the_world_changes_nothing(name, drive, x, y, angle, frame):
    (scene, lane_map), features, pose = drive, SETS[name][0], np.array([x, y, angle])
    there = features.build(moved(scene, pose), moved_map(lane_map, pose), frame)
    assert_alike(features.build(scene, lane_map, frame), there)
    assert name == "own" or max(map(len, there.values())) > 5


class Recording(planner.Augmentation):
    """Keeps the moment that another augmentation made."""

    def __init__(self, inner):
        self.inner = inner

    def vary(self, moment, random):
        self.moment = self.inner.vary(moment, random)
        return self.moment


@seeded
@given(st.integers(0, 5), st.integers(0, 10**6))
def test_a_perturbed_sample_is_that_of_a_log_whose_ego_was_there(name, town, cache_of, row, seed):
    """So all its arrays agree with each other, a builder's too."""
    (cached, episodes), features = cache_of(name), SETS[name][0]
    perturbation = Recording(planner.Perturbation(probability=1.0, along_m=4.0))
    sample, moment = cached.sample(row, perturbation, seed), perturbation.moment
    scenario = episodes[row].scenario
    logged = town.read(scenario.log)
    ego = logged.ego.copy()
    ego[logged.time_us.searchsorted(moment.scene.time_us)] = moment.scene.ego
    # Of the objects that the unperturbed sample holds.
    is_held = np.isin(logged.track_ids, moment.scene.track_ids[moment.scene.objects.track])
    scene = replace(logged, ego=ego, objects=logged.objects.where(is_held[logged.objects.track]))
    assert_alike(sample, features.build(scene, episodes[row].lane_map, scenario.frames.start))
    assert np.abs(sample["target"] - cached[row]["target"]).max() > 0.01


@pytest.mark.parametrize("name", ["default", "polylines"])
@seeded
@given(st.integers(0, 5), st.integers(0, 10**6), st.booleans())
def test_the_moved_egos_past_motion_and_future_agree(name, cache_of, row, seed, is_reached):
    cached, episodes = cache_of(name)
    augmentation = planner.Perturbation(probability=1.0)
    if is_reached:
        poses = episodes[row].log_ego[:161:10, :3] + (0.5, 0.5, 0.1)
        augmentation = AtState(np.array([5.0, -1.0, 0.2], np.float32), poses)
    sample = cached.sample(row, augmentation, seed)
    history, future, target = sample["actor_history"][0], sample["actor_future"][0], sample["target"][0]
    np.testing.assert_allclose(history[-1, :5], (0, 0, 1, 0, sample["ego_motion"][0, 0]), atol=1e-4)
    np.testing.assert_allclose(
        np.diff(history[:, :2], axis=0) / 0.1, (history[1:, 4:] + history[:-1, 4:]) / 2, atol=0.3
    )
    np.testing.assert_allclose(
        future, np.column_stack([target[:, :2], np.cos(target[:, 2]), np.sin(target[:, 2])]), atol=1e-4
    )
    if is_reached:
        np.testing.assert_allclose(sample["ego_motion"][0], (5, -1, 0.2), atol=0.01)


def test_mirroring_negates_y_and_swaps_the_boundaries(cache_of):
    cached = cache_of("polylines")[0]
    plain, mirrored = cached[0], cached.sample(0, planner.Mirror(probability=1.0))
    is_lane = ~plain["map_flags"][:, -1]
    np.testing.assert_allclose(
        mirrored["map_lines"][is_lane], plain["map_lines"][is_lane][:, [0, 2, 1]] * (1, -1), atol=1e-4
    )
    np.testing.assert_allclose(
        mirrored["actor_history"], plain["actor_history"] * (1, -1, 1, -1, 1, -1), atol=1e-4
    )
    np.testing.assert_allclose(mirrored["target"], plain["target"] * (1, -1, -1), atol=1e-4)
    assert is_lane.sum() > 5 and (mirrored["map_flags"] == plain["map_flags"]).all()


def test_batched_equals_one_at_a_time_with_an_empty_scene_among_them(name, drive):
    (scene, lane_map), (features, kind) = drive, SETS[name]
    empty = replace(scene, objects=scene.objects.where(np.zeros(len(scene.objects.track), bool)))
    samples = [
        features.build(scene, lane_map, 60),
        features.build(empty, build_map("none"), 60),
        features.build(scene, lane_map, 500),
    ]
    torch.manual_seed(0)
    model = kind(features, width=16).eval()

    def plans(some):
        return planner.Prediction.of(model(planner.collate(some, features))).trajectories

    torch.testing.assert_close(
        plans(samples), torch.cat([plans([one]) for one in samples]), atol=1e-3, rtol=1e-4
    )
